//! Octavia's states, one step at a time.

use neutron_fake::{Account, FakeCloud, Provisioning};
use serde_json::{Value, json};

use crate::http::{Patience, column, id, subnet_of};

const BALANCERS: &str = "lbaas/loadbalancers";

struct Scene {
    fake: FakeCloud,
    demo: Account,
    balancer: Value,
    /// The path of its one pool's members.
    members: String,
}

fn member(address: &str) -> Value {
    json!({"address": address, "protocol_port": 80})
}

impl Scene {
    /// A tree with one member, just accepted.
    async fn new(provisioning: Provisioning) -> Self {
        let fake = FakeCloud::start().await;
        fake.set_provisioning(provisioning);
        let demo = fake.account("demo");
        let network = demo.create("networks", json!({})).unwrap();
        let subnet = demo.create("subnets", subnet_of(&network, "10.0.0.0/24")).unwrap();
        let pool = json!({"name": "web", "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": [member("10.0.0.7")]});
        let balancer = demo
            .create(BALANCERS, json!({"vip_subnet_id": subnet["id"], "pools": [pool]}))
            .unwrap();
        let members = format!("lbaas/pools/{}/members", id(&balancer["pools"][0]));
        Self { fake, demo, balancer, members }
    }

    async fn active() -> Self {
        let scene = Self::new(Provisioning::Manual).await;
        scene.step();
        scene.step();
        scene
    }

    /// The load balancer's status, then each member's address and status.
    fn statuses(&self) -> String {
        let balancer = self.demo.get(BALANCERS, id(&self.balancer)).unwrap();
        let members =
            self.demo.list(&format!("{}?sort_key=address&sort_dir=asc", self.members)).unwrap();
        let members =
            members.iter().flat_map(|member| [&member["address"], &member["provisioning_status"]]);
        let words = [&balancer["provisioning_status"]].into_iter().chain(members);
        words.map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    fn step(&self) -> String {
        self.fake.advance_provisioning();
        self.statuses()
    }

    fn set_members(&self, address: &str) {
        self.demo.request("PUT", &self.members, json!({"members": [member(address)]})).unwrap();
    }
}

#[tokio::test]
async fn children_lag_behind_an_active_parent() {
    let scene = Scene::new(Provisioning::Manual).await;
    assert_eq!(scene.statuses(), "PENDING_CREATE 10.0.0.7 PENDING_CREATE");
    assert_eq!(scene.demo.create(&scene.members, member("10.0.0.8")).unwrap_err().status, 409);
    assert_eq!(scene.step(), "ACTIVE 10.0.0.7 PENDING_CREATE");
    assert_eq!(scene.step(), "ACTIVE 10.0.0.7 ACTIVE");

    scene.set_members("10.0.0.8");
    assert_eq!(scene.statuses(), "PENDING_UPDATE 10.0.0.7 PENDING_DELETE 10.0.0.8 PENDING_CREATE");
    assert_eq!(scene.step(), "ACTIVE 10.0.0.7 ACTIVE 10.0.0.8 ACTIVE");
    assert_eq!(scene.step(), "ACTIVE 10.0.0.8 ACTIVE");
}

#[tokio::test]
async fn a_member_that_is_put_back_too_early_is_lost() {
    let scene = Scene::active().await;
    scene.set_members("10.0.0.8");
    scene.step();
    scene.set_members("10.0.0.7");
    scene.step();
    assert_eq!(scene.step(), "ACTIVE");
}

#[tokio::test]
async fn a_failed_load_balancer_can_only_be_deleted() {
    let scene = Scene::new(Provisioning::Fail).await;
    let patience = Patience::new();
    while scene.statuses() != "ERROR 10.0.0.7 ERROR" {
        patience.wait_for("the failure").await;
    }
    let Scene { fake, demo, balancer, members } = &scene;
    assert_eq!(demo.create(members, member("10.0.0.8")).unwrap_err().status, 409);
    assert_eq!(
        demo.update(BALANCERS, id(balancer), json!({"name": "again"})).unwrap_err().status,
        409
    );

    fake.set_provisioning(Provisioning::Manual);
    demo.request("DELETE", &format!("{BALANCERS}/{}?cascade=true", id(balancer)), Value::Null)
        .unwrap();
    assert_eq!(scene.statuses(), "PENDING_DELETE 10.0.0.7 ERROR");
    fake.advance_provisioning();
    assert_eq!(
        fake.snapshot().as_object().unwrap().keys().collect::<Vec<_>>(),
        ["networks", "subnets"]
    );
}

#[tokio::test]
async fn a_failed_child_leaves_its_parent_active() {
    let scene = Scene::active().await;
    scene.fake.set_provisioning(Provisioning::Fail);
    scene.demo.create(&scene.members, member("10.0.0.8")).unwrap();
    let patience = Patience::new();
    while scene.statuses() != "ACTIVE 10.0.0.7 ACTIVE 10.0.0.8 ERROR" {
        patience.wait_for("the failure").await;
    }
}

#[tokio::test]
async fn another_provider_accepts_what_ovn_refuses() {
    let Scene { fake, demo, balancer, .. } = Scene::active().await;
    let pool = json!({"name": "web", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN",
        "healthmonitor": {"type": "HTTP", "delay": 5, "timeout": 3, "max_retries": 2}});
    let listener = json!({"protocol": "HTTP", "protocol_port": 80, "allowed_cidrs": ["192.0.2.0/24"], "default_pool": pool});
    let tree = json!({"vip_network_id": balancer["vip_network_id"], "listeners": [listener]});
    assert_eq!(demo.create(BALANCERS, tree.clone()).unwrap_err().status, 501);
    fake.set_providers(&["amphora"]);
    assert_eq!(demo.create(BALANCERS, tree).unwrap()["pools"][0]["healthmonitor"]["url_path"], "/");
    assert_eq!(column(&demo.list(BALANCERS).unwrap().into(), "provider"), ["amphora", "ovn"]);
}
