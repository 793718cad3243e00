//! Whatever a client sends, the fake answers.

use std::time::Duration;

use neutron_fake::{Account, FakeCloud, Provisioning};
use serde_json::{Value, json};

use crate::http::{Answer, User, id, on, subnet_of, with};

/// One resource of every kind: its collection, the fields that it was made from, and itself.
fn one_of_each(account: &Account) -> Vec<(String, Value, Value)> {
    let mut all = Vec::new();
    let mut make = |collection: &str, fields: Value| {
        let made = account.create(collection, fields.clone()).unwrap();
        all.push((collection.to_owned(), fields, made.clone()));
        made
    };
    let outer = make("networks", json!({"router:external": true}));
    make("subnets", subnet_of(&outer, "10.1.0.0/16"));
    let inner = make("networks", json!({"segments": [{"provider:network_type": "vlan"}]}));
    let subnet = make("subnets", subnet_of(&inner, "10.2.0.0/16"));
    let top =
        make("subnetpools", json!({"name": "top", "prefixes": ["ffff::/16"], "min_prefixlen": 16}));
    make("subnets", on(&inner, json!({"ip_version": 6, "subnetpool_id": top["id"]})));
    let router = make("routers", json!({"external_gateway_info": {"network_id": outer["id"]}}));
    let add = format!("routers/{}/add_router_interface", id(&router));
    account.request("PUT", &add, json!({"subnet_id": subnet["id"]})).unwrap();
    let port = make("ports", on(&inner, json!({})));
    make("trunks", json!({"port_id": port["id"]}));
    let floating = make("floatingips", json!({"floating_network_id": outer["id"]}));
    let forward = json!({"internal_port_id": port["id"], "internal_ip_address": "10.2.0.2", "internal_port": 1, "external_port": 1});
    make(&format!("floatingips/{}/port_forwardings", id(&floating)), forward);
    let group = make("security-groups", json!({}));
    make(
        "security-group-rules",
        json!({"security_group_id": group["id"], "direction": "ingress", "protocol": "tcp"}),
    );
    make("address-groups", json!({}));
    let policy = make("qos/policies", json!({}));
    make(&format!("qos/policies/{}/bandwidth_limit_rules", id(&policy)), json!({"max_kbps": 1}));
    let balancer = make("lbaas/loadbalancers", json!({"vip_subnet_id": subnet["id"]}));
    make(
        "lbaas/listeners",
        json!({"loadbalancer_id": balancer["id"], "protocol": "TCP", "protocol_port": 1}),
    );
    let pool = make(
        "lbaas/pools",
        json!({"loadbalancer_id": balancer["id"], "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}),
    );
    make(
        &format!("lbaas/pools/{}/members", id(&pool)),
        json!({"address": "10.2.0.9", "protocol_port": 1}),
    );
    make(
        "lbaas/healthmonitors",
        json!({"pool_id": pool["id"], "type": "TCP", "delay": 1, "timeout": 1, "max_retries": 1}),
    );
    all
}

#[tokio::test]
async fn an_odd_value_in_any_field_is_taken_or_refused() {
    let fake = FakeCloud::start().await;
    fake.set_provisioning(Provisioning::Every(Duration::ZERO));
    let service = fake.account("service");
    let odd = json!([null, -1, 1e300, "", "::/0", "255.255.255.255", [7], [{}], {"a": []}]);
    let mut refused = 0;
    for (collection, fields, made) in one_of_each(&service) {
        for (name, value) in made
            .as_object()
            .unwrap()
            .keys()
            .flat_map(|name| odd.as_array().unwrap().iter().map(move |value| (name, value)))
        {
            let change = json!({name: value});
            let outcomes = [
                service.create(&collection, with(fields.clone(), change.clone())),
                service.update(&collection, id(&made), change),
            ];
            for error in outcomes.into_iter().filter_map(Result::err) {
                // The real services answer 500 in these two cases as well.
                let expected = error.status != 500
                    || ["SubnetAllocationError", "ProviderDriverError"]
                        .contains(&&*error.fault_type);
                assert!(
                    expected && !error.message.is_empty(),
                    "{collection} {name}={value}: {error}"
                );
                refused += 1;
            }
        }
    }
    assert!(refused > 1000, "only {refused} were refused");
}

#[tokio::test]
async fn a_body_that_is_not_the_expected_json_is_refused() {
    let fake = FakeCloud::start().await;
    let demo = User::on(&fake, "demo").await;
    let deep = "[".repeat(100_000);
    for path in ["networks", "lbaas/loadbalancers", "identity/auth/tokens"] {
        for body in ["", "{", "[]", r#"{"network": 7, "loadbalancer": 7}"#, &deep] {
            Answer::of(demo.request("POST", path, &Value::Null).body(body.to_owned()))
                .await
                .unwrap()
                .is(400);
        }
    }
    assert_eq!(fake.snapshot(), json!({}));
}
