use kuryr_core::ErrorKind;
use kuryr_core::cluster::Cluster;
use serde_json::{Value, json};

use super::Site;
use crate::world::id;

impl Site {
    /// One of each kind that the drivers make, partly on a VM that is not the cluster's.
    pub(super) fn play_the_drivers(&self, mark: &str, vm: &Value, router: &str, cidr: &str) {
        let make = |collection, mut fields: Value| {
            fields["description"] = mark.into();
            self.make(collection, fields)
        };
        make("subnetpools", json!({"name": "kuryr-anchor-x", "prefixes": ["192.0.2.0/32"]}));
        let network = make("networks", json!({}));
        let subnet =
            make("subnets", json!({"network_id": network["id"], "cidr": cidr, "ip_version": 4}));
        self.put(
            format!("routers/{router}/add_router_interface"),
            json!({"subnet_id": subnet["id"]}),
        );

        let peers = make("address-groups", json!({"addresses": ["192.0.2.0/24"]}));
        let group = make("security-groups", json!({}));
        let rule = json!({"security_group_id": group["id"], "direction": "ingress", "remote_address_group_id": peers["id"]});
        self.make("security-group-rules", rule);
        let pod = json!({"network_id": network["id"], "security_groups": [group["id"]]});
        let pod = make("ports", pod);
        make(
            "floatingips",
            json!({"floating_network_id": self.public["id"], "port_id": pod["id"]}),
        );

        let trunk = &self.list("trunks?name=vm")[0];
        let vlan = trunk["sub_ports"].as_array().unwrap().len() + 1;
        let sub_port =
            json!({"port_id": pod["id"], "segmentation_type": "vlan", "segmentation_id": vlan});
        self.put(format!("trunks/{}/add_subports", id(trunk)), json!({"sub_ports": [sub_port]}));

        let reserved = make("ports", json!({"network_id": vm["network_id"]}));
        let mut pairs = self.demo.get("ports", id(vm)).unwrap()["allowed_address_pairs"].take();
        pairs
            .as_array_mut()
            .unwrap()
            .push(json!({"ip_address": reserved["fixed_ips"][0]["ip_address"]}));
        self.demo.update("ports", id(vm), json!({"allowed_address_pairs": pairs})).unwrap();

        let vip = json!({"network_id": network["id"], "description": "neutron-client/1 vip"});
        make("lbaas/loadbalancers", json!({"vip_port_id": self.make("ports", vip.clone())["id"]}));
        self.make("ports", vip);
    }

    pub(super) fn foreign_vm(&self) -> Value {
        let network = &self.world.subnet("172.16.0.0/24")["network_id"];
        let pairs = json!([{"ip_address": "172.16.0.200"}]);
        let vm = self.make("ports", json!({"network_id": network, "allowed_address_pairs": pairs}));
        self.make("trunks", json!({"name": "vm", "port_id": vm["id"]}));
        vm
    }
}

#[tokio::test]
async fn destroy_removes_what_the_clusters_drivers_made_and_nothing_else() {
    let site = Site::new().await;
    let vm = site.foreign_vm();
    let neighbour = Cluster::new(&site.world.cloud, "Prod").await.unwrap();
    let plan = neighbour.plan(&Default::default()).await.unwrap();
    let router = neighbour.apply(&plan, |_| {}).await.unwrap().router;
    for (index, mark) in
        ["kuryr/1 cluster=prod2 instance=x", "like kuryr/1 cluster=prod instance=x"]
            .iter()
            .enumerate()
    {
        site.play_the_drivers(mark, &vm, router.as_str(), &format!("10.20{index}.0.0/24"));
    }
    let elsewhere =
        json!({"description": "kuryr/1 cluster=prod instance=cluster part=nodes", "shared": true});
    site.world.admin.create("networks", elsewhere).unwrap();
    let before = site.fake.snapshot();

    let router = site.settle("").await.router;
    site.play_the_drivers(
        "kuryr/1 cluster=prod host=h instance=node x=y",
        &vm,
        router.as_str(),
        "10.200.0.0/24",
    );
    assert_eq!(site.plan("").await, "nothing to change\n");
    site.down().await.unwrap();
    assert_eq!(site.fake.snapshot(), before);
}

#[tokio::test]
async fn whatever_foreign_relies_on_the_cluster_stops_a_destroy_and_survives_a_forced_one() {
    let site = Site::new().await;
    let network = site.settle("").await;
    let pods = &site.list("networks?name=prod-pods")[0]["id"];
    let port = site.make("ports", json!({"network_id": network.node_network, "name": "bastion"}));
    let subnet = site.world.subnet_on(pods, "172.17.0.0/24", json!({}));
    let balancer =
        site.make("lbaas/loadbalancers", json!({"vip_subnet_id": network.service_subnet}));
    site.demo
        .update("ports", network.nodes[0].port.as_str(), json!({"device_id": "vm-1"}))
        .unwrap();

    let (teardown, writes) = (site.cluster.plan_destroy().await.unwrap(), site.writes());
    assert_eq!(teardown.obstacles().len(), 4, "{teardown}");
    assert_eq!(site.down().await.unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(site.writes(), writes);

    let error = site.cluster.destroy(&teardown.force(), |_| {}).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InUse, "{error:#}");
    assert_eq!((site.list("routers").len(), site.list("trunks").len()), (0, 0));
    for (collection, foreign) in
        [("ports", port), ("subnets", subnet), ("lbaas/loadbalancers", balancer)]
    {
        site.demo.delete(collection, id(&foreign)).unwrap();
    }
    site.down().await.unwrap();
    assert_eq!(site.list("networks?router:external=false"), [] as [Value; 0]);
}

#[tokio::test]
async fn a_driver_that_is_still_running_is_named_as_the_cause() {
    let site = Site::new().await;
    let make = || site.make("networks", json!({"description": "kuryr/1 cluster=prod instance=x"}));
    make();
    let teardown = site.cluster.plan_destroy().await.unwrap();
    let error = site.cluster.destroy(&teardown, |_| _ = make()).await.unwrap_err();
    assert!(error.to_string().contains("stop the drivers first"), "{error}");
}

#[tokio::test]
async fn a_qos_policy_takes_the_role_that_made_it_and_holds_up_nothing_else() {
    let site = Site::new().await;
    let before = site.fake.snapshot();
    site.settle("").await;
    let mark = "kuryr/1 cluster=prod host=h instance=node";
    let policy = json!({"description": mark, "project_id": site.demo.project_id()});
    site.world.admin.create("qos/policies", policy).unwrap();

    let error = site.down().await.unwrap_err();
    assert!(format!("{error:#}").contains("needs the admin role"), "{error:#}");
    assert_eq!(site.cluster.plan_destroy().await.unwrap().steps().len(), 1);
    site.fake.add_account("demo", neutron_fake::Role::Admin);
    site.fake.expire_tokens();
    site.down().await.unwrap();
    assert_eq!(site.fake.snapshot(), before);
}
