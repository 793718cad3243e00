//! NetworkPolicies, from the API server through the controller and a node to the ports.

use kuryr_core::cni::{PodRef, Workload};
use kuryr_core::placement::Resolver;
use kuryr_core::ports::Lease;
use serde_json::{Value, json};

use super::{Cluster, Node};
use crate::kubernetes_rules::Connection;
use crate::policy::groups::Groups;
use crate::world::eventually;

const LEDGER: &str = "configmaps/kube-system/kuryr-network-policy";

fn admit_web(cluster: &Cluster) {
    let app = |name| json!({"matchLabels": {"app": name}});
    let rule = json!({"from": [{"podSelector": app("web")}], "ports": [{"port": 80}]});
    let spec = json!({"podSelector": app("db"), "ingress": [rule]});
    cluster.kube.put("networkpolicies/shop/db", json!({"spec": spec}));
}

fn schedule(cluster: &Cluster, name: &str, app: &str) -> PodRef {
    cluster.pod(name, "n1", json!({"labels": {"app": app}}))
}

/// Starts a pod, and reports its address as a kubelet does.
async fn start(cluster: &Cluster, node: &Node, name: &str, app: &str) -> Lease {
    let lease = node.add(&schedule(cluster, name, app)).await.unwrap();
    let path = format!("pods/shop/{name}");
    let mut pod = cluster.kube.get(&path).unwrap();
    pod["status"] = json!({"podIPs": [{"ip": lease.port.addresses[0].ip}]});
    cluster.kube.put(&path, pod);
    lease
}

fn connects(cluster: &Cluster, from: &Lease, to: &Lease, port: u16) -> bool {
    let (from, to) = (from.port.addresses[0].ip, to.port.addresses[0].ip);
    Groups::held(&cluster.world.demo).allows(Connection { from, to, protocol: "TCP", port })
}

fn ours(cluster: &Cluster) -> Vec<Value> {
    let mut all = cluster.world.demo.list("security-groups").unwrap();
    all.extend(cluster.world.demo.list("address-groups").unwrap());
    all.retain(|it| it["name"].as_str().unwrap().starts_with("policy "));
    all
}

#[tokio::test]
async fn running_and_new_pods_follow_a_policy_until_it_goes_with_its_groups() {
    let cluster = Cluster::new().await;
    let node = cluster.node("n1", 2).await;
    let web = start(&cluster, &node, "web", "web").await;
    let db = start(&cluster, &node, "db", "db").await;
    assert!(connects(&cluster, &web, &db, 81));

    let _controller = cluster.controller().await;
    admit_web(&cluster);
    eventually("the running pod was isolated, and could still reach the other", || {
        !connects(&cluster, &web, &db, 81)
            && connects(&cluster, &web, &db, 80)
            && connects(&cluster, &db, &web, 81)
    })
    .await;
    let second = start(&cluster, &node, "db-2", "db").await;
    assert!(connects(&cluster, &web, &second, 80) && !connects(&cluster, &web, &second, 81));

    cluster.kube.delete("networkpolicies/shop/db");
    eventually("the pods were open, and no warm port kept a group alive", || {
        connects(&cluster, &web, &db, 81)
            && ours(&cluster).is_empty()
            && cluster.kube.get(LEDGER).is_none()
    })
    .await;
}

#[tokio::test]
async fn a_pod_does_not_start_open_under_a_policy_that_no_watch_has_seen() {
    let cluster = Cluster::new().await;
    let node = cluster.node("n1", 1).await;
    start(&cluster, &node, "first", "db").await;
    cluster.kube.stall_watches(true);
    admit_web(&cluster);
    let error = node.add(&schedule(&cluster, "db", "db")).await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("is not ready"), "{error}");
}

#[tokio::test]
async fn a_quota_closes_a_running_pod_and_is_an_event_on_the_policy() {
    let cluster = Cluster::new().await;
    let node = cluster.node("n1", 0).await;
    let other = start(&cluster, &node, "other", "other").await;
    let db = start(&cluster, &node, "db", "db").await;
    let (project, quota) = (cluster.world.demo.project_id(), json!({"security_group": 2}));
    cluster.world.admin.update("quotas", project, quota).unwrap();
    let _controller = cluster.controller().await;
    admit_web(&cluster);
    eventually("the pod was closed, and the policy's author told", || {
        let is_told =
            |it: &Value| it["reason"] == "QuotaExceeded" && it["involvedObject"]["name"] == "db";
        !connects(&cluster, &other, &db, 80) && cluster.kube.list("events").iter().any(is_told)
    })
    .await;
}

#[tokio::test]
async fn an_address_is_refused_to_the_next_pod_until_the_controller_has_removed_it() {
    let cluster = Cluster::new().await;
    let (controller, node) = (cluster.controller().await, cluster.node("n1", 0).await);
    let web = start(&cluster, &node, "web", "web").await;
    let address = format!("{}/32", web.port.addresses[0].ip);
    admit_web(&cluster);
    let is_admitted = || json!(ours(&cluster)).to_string().contains(&address);
    eventually("the address was admitted", is_admitted).await;
    // This one starts only once the node has the ledger.
    start(&cluster, &node, "db", "db").await;

    controller.crash().await;
    cluster.kube.delete("pods/shop/web");
    let mut heir = Workload::new("kuryr", "heir", "eth0".parse().unwrap());
    heir.pod = Some(schedule(&cluster, "heir", "other"));
    assert!(node.agent.vet(&heir, &web.port).await.unwrap_err().is_transient());

    cluster.kube.delete("leases/kube-system/kuryr-controller");
    let _controller = cluster.controller().await;
    eventually("the address was removed", || !is_admitted()).await;
    node.agent.vet(&heir, &web.port).await.unwrap();
}
