//! The time until a Service with five members is ready on a real Octavia, beside making the same
//! load balancer call by call, as kuryr-kubernetes does.
//!
//! It runs under `lab/lab exec`. `MEMBERS` and `ROUNDS` change the sizes.

use std::net::IpAddr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kuryr_benches::{Row, median, setting, table};
use kuryr_core::Owner;
use kuryr_core::service::{Definition, Services, Settings, Wanted};
use lab_support::{Account, text};
use neutron_client::octavia::{
    Algorithm, ListenerCreate, LoadBalancerCreate, LoadBalancerFilter, MemberCreate, Octavia,
    PoolCreate, Protocol, ProvisioningStatus,
};
use neutron_client::{CloudBuilder, SubnetId};
use serde_json::json;

const VIP: &str = "10.96.0.7";

struct Scene {
    octavia: Octavia,
    services: Services,
    service_subnet: SubnetId,
    pod_subnet: SubnetId,
    members: Vec<IpAddr>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (members, rounds) = (setting("MEMBERS", 5)?.min(200) as u8, setting("ROUNDS", 7)?);

    let account = Account::in_new_project();
    let (network, router) =
        (account.create("network", json!({})), account.create("router", json!({})));
    let subnet = |cidr| {
        let subnet = account.subnet_on(text(&network, "id"), cidr, json!({"enable_dhcp": false}));
        account.route(&router, &subnet);
        text(&subnet, "id").parse::<SubnetId>()
    };
    let (pod_subnet, service_subnet) = (subnet("10.0.0.0/24")?, subnet("10.96.0.0/24")?);
    let members: Vec<_> = (0..members).map(|n| IpAddr::from([10, 0, 0, 10 + n])).collect();
    let node = Owner::daemon("bench", "node", "kuryr")?.mark();
    for address in &members {
        let fixed_ips = json!([{"subnet_id": pod_subnet, "ip_address": address}]);
        account.create(
            "port",
            json!({"network_id": network["id"], "description": node, "fixed_ips": fixed_ips}),
        );
    }
    let cloud = CloudBuilder::from_vars(account.env()).await?.build().await?;
    let (owner, settings) =
        (Owner::cluster_wide("bench", "services")?, Settings::new([service_subnet.as_str()]));
    let scene = Scene {
        octavia: cloud.octavia()?,
        services: Services::connect(&cloud, owner, settings).await?,
        service_subnet,
        pod_subnet,
        members,
    };

    let mut times = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for side in [round % 2, 1 - round % 2] {
            let started = Instant::now();
            let made =
                if side == 0 { scene.as_planned().await } else { scene.call_by_call().await };
            times[side].push(started.elapsed());
            let checked = scene.check().await;
            scene.clear().await?;
            made.and(checked)?;
        }
    }
    let method = format!(
        "The lab's Octavia, beside the same load balancer made call by call, as kuryr-kubernetes \
         does. Both use our client, so they poll\nalike, and both end when every part is ACTIVE. Ours \
         also looks for what the Service has, tags the members' ports and sets a\nDNS name. \
         Medians of {rounds}, by turns."
    );
    table("Services", &method);
    let [ours, theirs] = times.map(median);
    let row = Row::new(format!("A Service with {} members is ready", scene.members.len()), ours);
    row.beside("call by call", theirs).at_most(0.6).print();
    Ok(())
}

impl Scene {
    async fn as_planned(&self) -> Result<()> {
        let addresses: Vec<_> = self.members.iter().map(|ip| json!({"ip": ip})).collect();
        let (metadata, subset) =
            (json!({"name": "web"}), json!({"addresses": addresses, "ports": [{"port": 8080}]}));
        let definitions = Definition::gather([
            json!({"kind": "Service", "metadata": metadata, "spec": {"clusterIP": VIP, "ports": [{"port": 80}]}}),
            json!({"kind": "Endpoints", "metadata": metadata, "subsets": [subset]}),
        ])?;
        self.services.reconcile(&self.services.wanted(&definitions[0]).await?).await?;
        Ok(())
    }

    async fn call_by_call(&self) -> Result<()> {
        let body = LoadBalancerCreate::on_subnet(self.service_subnet).vip_address(VIP.parse()?);
        let editor = self.octavia.edit(self.octavia.create(&body).await?.load_balancer.id);
        let listener = editor.add_listener(&ListenerCreate::new(Protocol::Tcp, 80)).await?;
        let pool =
            PoolCreate::new("web", Protocol::Tcp, Algorithm::SourceIpPort).listener(listener.id);
        let pool = editor.add_pool(&pool).await?;
        for address in &self.members {
            editor
                .add_member(pool.id, &MemberCreate::new(*address, 8080).subnet(self.pod_subnet))
                .await?;
        }
        Ok(())
    }

    async fn check(&self) -> Result<()> {
        let balancer = self.octavia.load_balancers().find_one(&LoadBalancerFilter::new()).await?;
        let tree = self.octavia.tree(balancer.context("there is no load balancer")?.id).await?;
        let members = tree.pools.iter().flat_map(|pool| &pool.members);
        let ready =
            members.filter(|it| it.provisioning_status == ProvisioningStatus::Active).count();
        ensure!(ready == self.members.len(), "only {ready} members are ready");
        Ok(())
    }

    async fn clear(&self) -> Result<()> {
        for name in self.services.in_cloud().await? {
            self.services.reconcile(&Wanted::nothing(name)).await?;
        }
        for balancer in self.octavia.load_balancers().list_all(&LoadBalancerFilter::new()).await? {
            self.octavia.edit(balancer.id).delete().await?;
        }
        Ok(())
    }
}
