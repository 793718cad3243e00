//! Security groups, their rules, and address groups.

use serde_json::json;

use super::Cloud;
use crate::http::{column, id, items, on, with};

cases!(
    a_group_starts_open_outwards_and_is_held_by_ports,
    rules_are_checked_and_never_doubled,
    address_groups_hold_prefixes
);

async fn a_group_starts_open_outwards_and_is_held_by_ports(cloud: Cloud) {
    let Cloud { demo, alt, .. } = &cloud;
    let default = demo.list("security-groups?name=default").await;
    assert_eq!(
        column(&default[0]["security_group_rules"], "direction"),
        ["egress", "egress", "ingress", "ingress"]
    );
    cloud.refused(
        demo.post("security-groups", json!({"name": "default"})).await,
        409,
        "SecurityGroupDefaultAlreadyExists",
    );
    let group = demo.create("security-groups", json!({"name": "conformance"})).await;
    assert_eq!(column(&group["security_group_rules"], "direction"), ["egress", "egress"]);
    assert_eq!(column(&group["security_group_rules"], "ethertype"), ["IPv4", "IPv6"]);

    let network = demo.create("networks", json!({})).await;
    let foreign = alt.create("security-groups", json!({"name": "conformance"})).await;
    let borrowed = on(&network, json!({"security_groups": [foreign["id"]]}));
    cloud.refused(demo.post("ports", borrowed.clone()).await, 404, "SecurityGroupNotFound");
    cloud.admin.create("ports", with(borrowed, json!({"project_id": demo.project}))).await;
    let port = demo.port(&network, json!({"security_groups": [group["id"]]})).await;
    assert_eq!(
        column(&demo.list(&format!("ports?security_groups={}", id(&group))).await, "id"),
        [id(&port)]
    );
    cloud.refused(demo.delete("security-groups", &group).await, 409, "SecurityGroupInUse");
    demo.update("ports", &port, json!({"security_groups": []})).await;

    let other = demo.create("security-groups", json!({"name": "conformance"})).await;
    let fields = json!({"security_group_id": other["id"], "direction": "ingress", "remote_group_id": group["id"]});
    let rule = demo.create("security-group-rules", fields).await;
    demo.delete("security-groups", &group).await.is(204);
    cloud.refused(
        demo.delete("security-group-rules", &rule).await,
        404,
        "SecurityGroupRuleNotFound",
    );
}

async fn rules_are_checked_and_never_doubled(cloud: Cloud) {
    let demo = &cloud.demo;
    let group = demo.create("security-groups", json!({"name": "conformance"})).await;
    let rule =
        |fields| with(json!({"security_group_id": group["id"], "direction": "ingress"}), fields);
    let post = async |fields| demo.post("security-group-rules", rule(fields)).await;
    let ports = |protocol, min: u16, max: u16| json!({"protocol": protocol, "port_range_min": min, "port_range_max": max});

    let whole = post(with(ports(json!(6), 1, 65535), json!({"remote_ip_prefix": "0.0.0.0/0"})))
        .await
        .is(201);
    cloud.has(&whole["security_group_rule"], json!({"protocol": "6", "port_range_min": null, "remote_ip_prefix": "0.0.0.0/0", "ethertype": "IPv4"}));
    let twice = post(json!({"protocol": "tcp"})).await;
    assert!(twice.body.to_string().contains(id(&whole["security_group_rule"])), "{}", twice.body);
    cloud.refused(twice, 409, "SecurityGroupRuleExists");
    let narrow = post(json!({"protocol": "UDP", "remote_ip_prefix": "192.0.2.9/24"})).await.is(201);
    cloud.has(&narrow["security_group_rule"], json!({"protocol": "udp", "remote_ip_prefix": "192.0.2.9/24", "normalized_cidr": "192.0.2.0/24"}));
    let ping = post(json!({"protocol": "icmp", "ethertype": "IPv6"})).await.is(201);
    cloud.has(&ping["security_group_rule"], json!({"protocol": "ipv6-icmp"}));

    for (fields, reason) in [
        (ports(json!("tcp"), 9, 8), "SecurityGroupInvalidPortRange"),
        (ports(json!(null), 8, 9), "SecurityGroupProtocolRequiredWithPorts"),
        (ports(json!("gre"), 8, 9), "SecurityGroupInvalidProtocolForPort"),
        (json!({"protocol": "nonsense"}), "SecurityGroupRuleInvalidProtocol"),
        (json!({"remote_ip_prefix": "fd00::/64"}), "SecurityGroupRuleParameterConflict"),
        (
            json!({"remote_ip_prefix": "192.0.2.0/24", "remote_group_id": group["id"]}),
            "SecurityGroupMultipleRemoteEntites",
        ),
    ] {
        cloud.refused(post(fields).await, 400, reason);
    }
    let bulk = json!({"security_group_rules": [rule(ports(json!("sctp"), 1, 1)), rule(ports(json!("sctp"), 2, 2))]});
    demo.send("POST", "security-group-rules", bulk).await.is(201);
    let now = demo.get("security-groups", &group).await;
    assert_eq!(items(&now["security_group_rules"]).len(), 7);
    assert!(now["revision_number"].as_u64() > group["revision_number"].as_u64());
}

async fn address_groups_hold_prefixes(cloud: Cloud) {
    let demo = &cloud.demo;
    let addresses = |prefix| json!({"addresses": [prefix]});
    cloud.refused(demo.post("address-groups", addresses("192.0.2.9")).await, 400, "");
    let group = demo.create("address-groups", addresses("192.0.2.9/24")).await;
    cloud.has(&group, addresses("192.0.2.0/24"));
    let act =
        async |action, prefix| demo.act("address-groups", &group, action, addresses(prefix)).await;
    act("add_addresses", "fd00::1/128").await.is(200);
    cloud.refused(act("add_addresses", "fd00::1/128").await, 400, "AddressesAlreadyExist");
    cloud.has(
        &act("remove_addresses", "192.0.2.0/24").await.is(200)["address_group"],
        addresses("fd00::1/128"),
    );
    cloud.refused(act("remove_addresses", "192.0.2.0/24").await, 404, "AddressesNotFound");

    let holder = demo.create("security-groups", json!({"name": "conformance"})).await;
    let rule = json!({"security_group_id": holder["id"], "direction": "ingress", "remote_address_group_id": group["id"]});
    demo.create("security-group-rules", rule).await;
    cloud.refused(demo.delete("address-groups", &group).await, 409, "AddressGroupInUse");
}
