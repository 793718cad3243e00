//! An enforcer of random NetworkPolicies, in the project `alt`, with nodes that lag behind.

use std::rc::Rc;

use kuryr_core::async_trait;
use kuryr_core::policy::Enforcer;
use serde_json::json;

use super::Actor;
use super::foreign::look_alikes;
use super::scene::{Cut, Scene, insist};
use crate::kubernetes_rules::Cluster as Manifests;
use crate::policy::generate::{Generator, connections};
use crate::policy::read;
use crate::policy::stage::Stage;
use crate::world::World;

const NAME: &str = "policies";

pub struct Policies {
    scene: Rc<Scene>,
    generator: Generator,
    stage: Stage,
    enforcer: Enforcer,
    cluster: Manifests,
}

impl Policies {
    pub async fn new(scene: &Rc<Scene>, dice: fastrand::Rng) -> Self {
        let (demo, cloud) = (scene.fake.account("alt"), scene.log_in("alt").await);
        let mut generator = Generator(dice);
        let mut cluster = generator.cluster();
        cluster.pods.truncate(4);
        cluster.policies.truncate(2);
        let stage = Stage::on(World { demo, cloud, ..scene.world().clone() }, &cluster.pods);
        let marks = look_alikes("kuryr/1 cluster=test instance=controller", "test");
        for collection in ["security-groups", "address-groups"] {
            let fields = json!({"name": "policy old", "description": generator.0.choice(&marks)});
            stage.world.demo.create(collection, fields).unwrap();
        }
        Self { scene: scene.clone(), generator, enforcer: stage.enforcer(), stage, cluster }
    }

    async fn settle(&mut self) {
        insist(async || {
            let report = self.stage.round(&mut self.enforcer, &self.cluster).await;
            self.scene.log.note(NAME, format_args!("a round: {report:?}"));
            report.again_in.is_none()
        })
        .await;
    }
}

#[async_trait(?Send)]
impl Actor for Policies {
    async fn step(&mut self) {
        if self.generator.0.bool() {
            self.cluster = self.generator.changed(&self.cluster);
        }
        let (dice, cluster) = (&mut self.generator.0, read(&self.cluster));
        let round =
            async { self.enforcer.reconcile(&cluster).await.errors.pop().map_or(Ok(()), Err) };
        let what = format!("a round for {} policies", self.cluster.policies.len());
        let round = self.scene.attempt(NAME, what, round);
        if self.scene.imperil(NAME, dice, 15, round).await == Some(Cut::Crash) {
            self.stage.world.cloud = self.scene.log_in("alt").await;
            self.enforcer = self.stage.enforcer();
        }
        for pod in &self.cluster.pods {
            if dice.bool() {
                self.stage.move_port(pod, &self.cluster, dice.bool());
            }
        }
    }

    /// The controller has everything read again now and then.
    async fn recover(&mut self) {
        self.enforcer.forget();
        self.settle().await;
    }

    async fn check(&mut self) {
        let (groups, mut all) = (self.stage.groups(), connections(&self.cluster));
        all.retain(|_| self.generator.0.u8(..8) == 0);
        let wrong = all.into_iter().find(|it| groups.allows(*it) != self.cluster.allows(*it));
        assert!(wrong.is_none(), "the groups and the policies disagree on {wrong:?}");
        let plan = self.stage.enforcer().plan(&read(&self.cluster)).await.unwrap();
        assert!(plan.is_empty(), "a new enforcer finds work: {plan}");
    }

    async fn leave(&mut self) {
        self.cluster.policies.clear();
        self.settle().await;
    }
}
