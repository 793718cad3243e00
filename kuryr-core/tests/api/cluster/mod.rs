//! Cluster networks, as the plain member `demo`.

mod destroy;
mod existing;
mod faults;
mod lifecycle;

use kuryr_core::Result;
use kuryr_core::cluster::{Cluster, ClusterNetwork, Spec};
use neutron_fake::{Account, Calls, FakeCloud, Provisioning};
use serde_json::{Value, json};

use crate::world::World;

/// A cloud with an external network, and the cluster `prod` that does not exist yet.
struct Site {
    world: World,
    fake: FakeCloud,
    demo: Account,
    public: Value,
    cluster: Cluster,
}

impl Site {
    async fn new() -> Self {
        let fake = FakeCloud::start().await;
        fake.set_provisioning(Provisioning::Every(Default::default()));
        let world = World::on(&fake, FakeCloud::HOST, "demo").await;
        let cluster = Cluster::connect(&world.cloud, "prod").await.unwrap();
        let public = external(&world.admin, "public", "203.0.113.0/24");
        Self { demo: world.demo.clone(), world, fake, public, cluster }
    }

    async fn up(&self, yaml: &str) -> Result<ClusterNetwork> {
        let plan = self.cluster.plan(&Spec::from_yaml(yaml)?).await?;
        self.cluster.apply(&plan, |_| {}).await
    }

    async fn down(&self) -> Result<()> {
        self.cluster.destroy(&self.cluster.plan_destroy().await?, |_| {}).await
    }

    async fn plan(&self, yaml: &str) -> String {
        self.cluster.plan(&Spec::from_yaml(yaml).unwrap()).await.unwrap().to_string()
    }

    /// Applies `yaml`, and checks that doing so again writes nothing and gives the same.
    async fn settle(&self, yaml: &str) -> ClusterNetwork {
        let (network, writes) = (self.up(yaml).await.unwrap(), self.writes());
        assert_eq!(self.up(yaml).await.unwrap(), network);
        assert_eq!(self.writes(), writes, "{}", self.plan(yaml).await);
        network
    }

    /// The error, after checking that nothing was written.
    async fn refusal(&self, yaml: &str) -> String {
        let writes = self.writes();
        let error = self.up(yaml).await.expect_err(yaml);
        assert_eq!(self.writes(), writes, "{error:#}");
        format!("{error:#}")
    }

    fn writes(&self) -> usize {
        self.fake.count(Calls::writes())
    }

    fn make(&self, collection: &str, fields: Value) -> Value {
        self.demo.create(collection, fields).unwrap()
    }

    fn list(&self, query: &str) -> Vec<Value> {
        self.demo.list(query).unwrap()
    }

    fn put(&self, path: String, body: Value) {
        self.demo.request("PUT", &path, body).unwrap();
    }

    /// The addresses of the one pool's members.
    fn members(&self) -> Vec<String> {
        let pools = self.list("lbaas/pools");
        let members = self.list(&format!("lbaas/pools/{}/members", crate::world::id(&pools[0])));
        let mut all: Vec<_> =
            members.iter().map(|it| it["address"].as_str().unwrap().into()).collect();
        all.sort();
        all
    }
}

fn external(admin: &Account, name: &str, cidr: &str) -> Value {
    let network = admin.create("networks", json!({"name": name, "router:external": true})).unwrap();
    admin
        .create("subnets", json!({"network_id": network["id"], "cidr": cidr, "ip_version": 4}))
        .unwrap();
    network
}
