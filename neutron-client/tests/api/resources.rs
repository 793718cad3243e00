//! What Neutron's resources add to the shared verbs.

use neutron_client::neutron::IpVersion::{V4, V6};
use neutron_client::neutron::*;
use neutron_client::{IpNet, Neutron};
use serde_json::{Value, from_value, json};
use wiremock::MockServer;

use crate::common::{bodies, direct, id, ok, refusal, script, server, status};

const RULES: &str = "/v2.0/security-group-rules";

async fn mock_neutron() -> (MockServer, Neutron) {
    let server = server().await;
    let neutron = direct(&server.uri()).build().await.unwrap().neutron().unwrap();
    (server, neutron)
}

fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

fn rule(n: usize, fields: Value) -> Value {
    let mut rule = json!({"id": id::<()>(n), "security_group_id": id::<()>(1), "direction": "ingress", "ethertype": "IPv4"});
    rule.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    rule
}

fn spec(fields: Value) -> RuleSpec {
    from_value::<SecurityGroupRule>(rule(2, fields)).unwrap().spec().unwrap()
}

async fn group_holds(server: &MockServer, states: &[&[Value]]) {
    let group =
        |rules| ok(json!({"security_group": {"id": id::<()>(1), "security_group_rules": rules}}));
    let path = format!("/v2.0/security-groups/{}", id::<()>(1));
    script(server, "GET", &path, states.iter().map(group).collect::<Vec<_>>()).await;
}

async fn verbs(server: &MockServer) -> Vec<String> {
    server.received_requests().await.unwrap().iter().map(|it| it.method.to_string()).collect()
}

#[test]
fn spellings_of_one_rule_are_equal() {
    let tcp = RuleSpec::ingress(V4).protocol(IpProtocol::TCP);
    for (fields, same) in [
        (
            json!({"protocol": 6, "port_range_min": 1, "port_range_max": "65535", "remote_ip_prefix": "0.0.0.0/0"}),
            tcp.clone(),
        ),
        (
            json!({"protocol": "TCP", "remote_ip_prefix": "192.0.2.9/24"}),
            tcp.clone().remote(net("192.0.2.0/24")),
        ),
        (
            json!({"protocol": "6", "remote_ip_prefix": "192.0.2.9"}),
            tcp.remote(net("192.0.2.9/32")),
        ),
        (json!({"protocol": "any"}), RuleSpec::ingress(V4)),
        (json!({"protocol": "vrrp"}), RuleSpec::ingress(V4).protocol(IpProtocol::Number(112))),
        (
            json!({"ethertype": "IPv6", "protocol": "icmp", "port_range_min": 128}),
            RuleSpec::ingress(V6).icmp(128, None),
        ),
        (
            json!({"ethertype": "IPv6", "protocol": "icmpv6", "remote_ip_prefix": "::/0"}),
            RuleSpec::ingress(V6).protocol("1".into()),
        ),
    ] {
        assert_eq!(spec(fields), same);
    }
}

#[test]
fn narrower_rules_are_not_taken_for_wider_ones() {
    let any = RuleSpec::ingress(V4);
    for fields in [
        json!({"protocol": "0"}),
        json!({"protocol": "future"}),
        json!({"remote_group_id": id::<()>(1)}),
        json!({"direction": "egress"}),
    ] {
        assert_ne!(spec(fields), any);
    }
    assert_ne!(any.clone().remote(net("::/0")), any);
    assert_ne!(any.clone().icmp(0, None), any.clone().icmp(0, Some(0)));
    assert_ne!(any.clone().icmp(0, None), any.protocol(IpProtocol::ICMP));
}

#[tokio::test]
async fn a_group_that_is_as_wanted_is_only_read() {
    let (server, neutron) = mock_neutron().await;
    group_holds(
        &server,
        &[&[rule(2, json!({"protocol": "tcp", "port_range_min": null, "remote_ip_prefix": null}))]],
    )
    .await;
    let wanted =
        RuleSpec::ingress(V4).protocol("6".into()).ports(1..=65535).remote(net("0.0.0.0/0"));
    assert!(
        neutron
            .security_groups()
            .set_rules(id(1), &[wanted.clone(), wanted])
            .await
            .unwrap()
            .is_empty()
    );
    assert_eq!(verbs(&server).await, ["GET"]);
}

#[tokio::test]
async fn rules_are_added_before_others_are_removed() {
    let (server, neutron) = mock_neutron().await;
    group_holds(&server, &[&[rule(2, json!({"direction": "egress"}))]]).await;
    script(&server, "POST", RULES, [ok(json!({"security_group_rules": [rule(3, json!({}))]}))])
        .await;
    script(&server, "DELETE", &format!("{RULES}/{}", id::<()>(2)), [status(204)]).await;
    let wanted =
        [RuleSpec::ingress(V4).protocol(IpProtocol::UDP).ports(53).remote(net("192.0.2.0/24"))];
    let changes = neutron.security_groups().set_rules(id(1), &wanted).await.unwrap();
    assert_eq!(
        changes.to_string(),
        "+ ingress IPv4 udp 53 from 192.0.2.0/24\n- egress IPv4 any to anywhere\n"
    );
    assert_eq!(verbs(&server).await, ["GET", "POST", "DELETE"]);
    let sent = json!({
        "security_group_id": id::<()>(1), "direction": "ingress", "ethertype": "IPv4", "protocol": "udp",
        "port_range_min": 53, "port_range_max": 53, "remote_ip_prefix": "192.0.2.0/24",
    });
    assert_eq!(bodies(&server, "POST").await, [json!({"security_group_rules": [sent]})]);
}

#[tokio::test]
async fn rules_that_arrived_unseen_are_not_added_again() {
    for reply in [status(504), refusal(409, "SecurityGroupRuleExists", "It exists.")] {
        let (server, neutron) = mock_neutron().await;
        group_holds(&server, &[&[], &[rule(2, json!({}))]]).await;
        script(&server, "POST", RULES, [reply]).await;
        let change = async move {
            neutron.security_groups().set_rules(id(1), &[RuleSpec::ingress(V4)]).await
        };
        tokio::spawn(change).await.unwrap().unwrap();
        assert_eq!(verbs(&server).await, ["GET", "POST", "GET"]);
    }
}

#[tokio::test]
async fn a_rule_with_an_unreadable_remote_does_not_pass_for_an_open_one() {
    let (server, neutron) = mock_neutron().await;
    group_holds(&server, &[&[rule(2, json!({"remote_ip_prefix": "nonsense"}))]]).await;
    assert_eq!(neutron.security_groups().get(id(1)).await.unwrap().rules[0].spec(), None);
    let error =
        neutron.security_groups().set_rules(id(1), &[RuleSpec::ingress(V4)]).await.unwrap_err();
    assert!(error.message().contains("remote_ip_prefix"), "{error}");
}

#[tokio::test]
async fn an_address_group_is_sent_only_the_difference() {
    let (server, neutron) = mock_neutron().await;
    let path = format!("/v2.0/address-groups/{}", id::<()>(1));
    let group = ok(
        json!({"address_group": {"id": id::<()>(1), "addresses": ["192.0.2.0/24", "198.51.100.1/32"]}}),
    );
    for (verb, action) in [("GET", ""), ("PUT", "/add_addresses"), ("PUT", "/remove_addresses")] {
        script(&server, verb, &format!("{path}{action}"), [group.clone()]).await;
    }
    neutron
        .address_groups()
        .set_addresses(id(1), &[net("192.0.2.9/24"), net("2001:db8::/64")])
        .await
        .unwrap();
    assert_eq!(
        bodies(&server, "PUT").await,
        [json!({"addresses": ["2001:db8::/64"]}), json!({"addresses": ["198.51.100.1/32"]})]
    );
}

#[tokio::test]
async fn an_interface_whose_reply_is_lost_is_not_added_again() {
    let (server, neutron) = mock_neutron().await;
    script(
        &server,
        "PUT",
        &format!("/v2.0/routers/{}/add_router_interface", id::<()>(1)),
        [status(504)],
    )
    .await;
    let error =
        neutron.routers().add_interface(id(1), InterfaceSpec::Subnet(id(2))).await.unwrap_err();
    assert!(error.is_outcome_unknown());
    assert_eq!(bodies(&server, "PUT").await, [json!({"subnet_id": id::<()>(2)})]);
}

#[tokio::test]
async fn an_activated_binding_is_read_with_or_without_its_envelope() {
    let (server, neutron) = mock_neutron().await;
    let binding = json!({"host": "node-2", "status": "ACTIVE"});
    let path = format!("/v2.0/ports/{}/bindings/node-2/activate", id::<()>(1));
    script(&server, "PUT", &path, [ok(json!({"binding": binding})), ok(binding)]).await;
    for _ in 0..2 {
        assert_eq!(
            neutron.port_bindings(id(1)).activate("node-2".into()).await.unwrap().status,
            BindingStatus::Active
        );
    }
}

#[test]
fn counts_are_read_however_they_are_written() {
    let usage: QuotaUsage = from_value(json!({"limit": 10, "used": 9, "reserved": "2"})).unwrap();
    assert_eq!((usage.reserved, usage.headroom()), (2, Limit::AtMost(0)));
    for total in ["4722366482869645213694", "4.722366482869645e+21"] {
        let text = format!(r#"{{"network_id": "n", "total_ips": {total}, "used_ips": 0}}"#);
        let total = serde_json::from_str::<IpAvailability>(&text).unwrap().total_ips;
        assert!(total.abs_diff(1 << 72) <= 1 << 20, "{total}");
    }
}
