//! One odd field never fails a whole reply.

use neutron_client::neutron::*;
use neutron_client::{ErrorKind, ProjectId};
use serde_json::{Value, from_value, json};

use crate::common::*;

fn decoded(fields: Value) -> Port {
    from_value(port(1, fields)).unwrap()
}

#[test]
fn every_spelling_of_a_time_is_the_same_time() {
    for time in [
        "2031-03-04 05:06:07.250000+00:00",
        "2031-03-04T05:06:07.25",
        "2031-03-04T05:06:07.25Z",
        "2031-03-04T07:06:07.25+02:00",
    ] {
        assert_eq!(
            decoded(json!({"created_at": time})).created_at.unwrap().to_string(),
            "2031-03-04T05:06:07.25Z"
        );
    }
}

#[test]
fn a_mac_address_is_read_in_every_spelling_that_neutron_has_stored() {
    for mac in
        ["FA-16-3E-00-0A-01", "fa:16:3e:0:a:1", "fa16.3e00.a01", "fa163e:000a01", "fa163e000a01"]
    {
        assert_eq!(
            decoded(json!({"mac_address": mac})).mac_address.to_string(),
            "fa:16:3e:00:0a:01"
        );
    }
    for bad in ["1", "10.0.0.1", "fa:16:3e:0:a:+1", "fa:16:3e:0:a:100", "fa16..a01"] {
        assert!(from_value::<Port>(port(1, json!({"mac_address": bad}))).is_err(), "{bad}");
    }
}

#[test]
fn numbers_booleans_and_nothing_are_read_however_they_are_written() {
    let port = decoded(json!({
        "revision_number": "2", "admin_state_up": "False", "name": 42, "description": null,
        "qos_policy_id": "", "project_id": "", "tags": null, "updated_at": null,
        "extra_dhcp_opts": [{"opt_name": "mtu", "opt_value": 1400, "ip_version": "6"}],
    }));
    assert_eq!((port.revision_number, port.admin_state_up), (Some(2), false));
    assert_eq!((port.name.as_str(), port.description.as_str()), ("42", ""));
    assert_eq!((port.qos_policy_id, port.project_id, port.tags.len()), (None, None, 0));
    assert_eq!(port.dhcp_options, [DhcpOption::new(IpVersion::V6, "mtu", "1400")]);
}

#[test]
fn a_count_of_addresses_may_exceed_64_bits() {
    let two_to_the_128 = "340282366920938463463374607431768211456";
    for (written, count) in [
        ("4722366482869645213694", 1 << 72),
        ("4.722366482869645e+21", 1 << 72),
        (two_to_the_128, u128::MAX),
    ] {
        let json = format!(r#"{{"network_id": "n", "total_ips": {written}, "used_ips": "2"}}"#);
        assert_eq!(serde_json::from_str::<IpAvailability>(&json).unwrap().total_ips, count);
    }
}

#[test]
fn hidden_is_not_the_same_as_empty() {
    assert_eq!(decoded(json!({})).host_id, None);
    assert_eq!(decoded(json!({})).port_security_enabled, None);
    assert_eq!(decoded(json!({"binding:host_id": ""})).host_id.as_deref(), Some(""));
    let network: Network = from_value(json!({"id": "n"})).unwrap();
    assert_eq!((&network.network_type, network.provider_segments().len()), (&None, 0));
}

#[test]
fn tenant_id_stands_in_for_project_id_and_never_overrides_it() {
    let owner = |json: &str| serde_json::from_str::<Network>(json).unwrap().project_id.unwrap();
    assert_eq!(owner(r#"{"id": "n", "tenant_id": "t"}"#), ProjectId::new("t"));
    assert_eq!(owner(r#"{"id": "n", "tenant_id": "t", "project_id": "p"}"#), ProjectId::new("p"));
    assert_eq!(owner(r#"{"id": "n", "project_id": "p", "tenant_id": "t"}"#), ProjectId::new("p"));
}

#[test]
fn unknown_fields_and_words_survive_a_round_trip() {
    let port = decoded(json!({
        "status": "MIGRATING", "binding:vif_type": "vrouter", "acme:colour": {"deep": [1]},
        "fixed_ips": [{"subnet_id": "s", "ip_address": "192.0.2.1", "acme:primary": true}],
    }));
    assert_eq!(port.status, Status::Other("MIGRATING".into()));
    let json = json!(port);
    assert_eq!(
        (&json["binding:vif_type"], &json["acme:colour"]),
        (&json!("vrouter"), &json!({"deep": [1]}))
    );
    assert_eq!(json["fixed_ips"][0]["acme:primary"], true);
    assert_eq!(from_value::<Port>(json).unwrap(), port);
}

#[tokio::test]
async fn an_unreadable_field_is_set_aside_and_the_listing_is_whole() {
    let (server, ports) = mock_ports().await;
    let odd = json!({
        "name": "odd", "created_at": "yesterday", "binding:profile": [1],
        "dns_assignment": [{"hostname": "a", "ip_address": "nowhere"}],
        "allowed_address_pairs": [{"ip_address": "192.0.2.1", "mac_address": "?"}],
    });
    script(
        &server,
        "GET",
        "/v2.0/ports",
        [ok(json!({"ports": [port(1, json!({})), port(2, odd)]}))],
    )
    .await;

    let listed = ports.list_all(&PortFilter::new()).await.unwrap();
    let odd = &listed[1];
    assert_eq!((listed.len(), odd.name.as_str(), odd.created_at), (2, "odd", None));
    assert_eq!(
        Vec::from_iter(odd.extra.keys()),
        ["unreadable:binding:profile", "unreadable:created_at", "unreadable:dns_assignment"]
    );
    assert_eq!(odd.allowed_address_pairs[0].extra["unreadable:mac_address"], "?");
}

#[tokio::test]
async fn an_item_without_a_required_field_is_an_error_among_the_others() {
    let (server, ports) = mock_ports().await;
    let items = [port(1, json!({"mac_address": "none"})), port(2, json!({}))];
    script(&server, "GET", "/v2.0/ports", [ok(json!({"ports": items}))]).await;

    let mut listing = ports.list(&PortFilter::new());
    assert_eq!(listing.try_next().await.unwrap().unwrap().id, id(2));
    let error = listing.try_next().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidReply);
    assert!(
        error.to_string().contains(&format!("item \"{}\": mac_address: ", id::<()>(1))),
        "{error}"
    );
    assert!(listing.try_next().await.unwrap().is_none());
}
