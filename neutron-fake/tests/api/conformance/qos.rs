//! QoS policies.

use serde_json::json;

use super::Cloud;
use crate::http::{id, on};

cases!(a_member_uses_a_policy_that_an_administrator_made);

async fn a_member_uses_a_policy_that_an_administrator_made(cloud: Cloud) {
    let Cloud { admin, demo, .. } = &cloud;
    cloud.refused(
        demo.post("qos/policies", json!({"name": "mine"})).await,
        403,
        "PolicyNotAuthorized",
    );
    let policy = admin.create("qos/policies", json!({"name": "conformance"})).await;
    let rules = format!("qos/policies/{}/bandwidth_limit_rules", id(&policy));
    let rule = admin.create(&rules, json!({"max_kbps": 1000})).await;
    assert_eq!(
        rule,
        json!({"id": rule["id"], "max_kbps": 1000, "max_burst_kbps": 0, "direction": "egress"})
    );
    cloud.refused(admin.post(&rules, json!({"max_kbps": 2000})).await, 409, "QoSRulesConflict");
    cloud.has(
        &admin.update(&rules, &rule, json!({"direction": "ingress"})).await,
        json!({"direction": "ingress"}),
    );

    let network = demo.create("networks", json!({})).await;
    let limited = json!({"qos_policy_id": policy["id"]});
    cloud.refused(
        demo.post("ports", on(&network, limited.clone())).await,
        404,
        "QosPolicyNotFound",
    );
    admin.update("qos/policies", &policy, json!({"shared": true})).await;
    cloud.has(
        &demo.get("qos/policies", &policy).await["rules"][0],
        json!({"type": "bandwidth_limit", "max_kbps": 1000, "qos_policy_id": policy["id"]}),
    );
    let port = demo.port(&network, limited.clone()).await;
    cloud.has(&port, limited);
    cloud.refused(admin.delete("qos/policies", &policy).await, 409, "QosPolicyInUse");
    demo.update("ports", &port, json!({"qos_policy_id": null})).await;
    admin.delete("qos/policies", &policy).await.is(204);
}
