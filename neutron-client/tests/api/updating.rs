//! An update says what was meant and no more, and waits end.

use std::net::IpAddr;
use std::time::Duration;

use neutron_client::ErrorKind;
use neutron_client::neutron::*;
use serde_json::json;

use crate::common::*;

#[tokio::test]
async fn only_what_is_mentioned_is_sent() {
    let (server, ports) = mock_ports().await;
    script(&server, "PUT", &port_path(1), [one_port(1, json!({}))]).await;
    ports.update(id(1), &PortUpdate::new().name("db")).await.unwrap();
    ports
        .update(id(1), &PortUpdate::new().clear_security_groups().clear_qos_policy())
        .await
        .unwrap();
    let sent = [
        json!({"port": {"name": "db"}}),
        json!({"port": {"security_groups": [], "qos_policy_id": null}}),
    ];
    assert_eq!(bodies(&server, "PUT").await, sent);
}

#[test]
fn an_address_pair_goes_back_as_it_was_written_without_what_the_server_added() {
    let held =
        json!({"ip_address": "192.0.2.5/32", "mac_address": "fa:16:3e:00:00:02", "active": true});
    let pairs =
        [serde_json::from_value(held).unwrap(), AddressPair::new(IpAddr::from([192, 0, 2, 6]))];
    let sent = json!([{"ip_address": "192.0.2.5/32", "mac_address": "fa:16:3e:00:00:02"}, {"ip_address": "192.0.2.6"}]);
    assert_eq!(
        json!(PortUpdate::new().allowed_address_pairs(pairs))["allowed_address_pairs"],
        sent
    );
}

fn add_group(now: &Port) -> PortUpdate {
    PortUpdate::new().security_groups(now.security_groups.iter().copied().chain([id(9)]))
}

#[tokio::test]
async fn a_modification_starts_again_from_what_the_other_writer_left() {
    let (server, ports) = mock_ports().await;
    let read = [
        json!({"revision_number": 1}),
        json!({"revision_number": 2, "security_groups": ["theirs"]}),
    ];
    script(&server, "GET", &port_path(1), read.map(|it| one_port(1, it))).await;
    script(
        &server,
        "PUT",
        &port_path(1),
        [refusal(412, "RevisionNumberConstraintFailed", ""), one_port(1, json!({}))],
    )
    .await;

    ports.modify(id(1), add_group).await.unwrap();
    let writes = received(&server, "PUT").await;
    assert_eq!(
        Vec::from_iter(writes.iter().map(|it| &it.headers["if-match"])),
        ["revision_number=1", "revision_number=2"]
    );
    assert_eq!(
        bodies(&server, "PUT").await[1],
        json!({"port": {"security_groups": ["theirs", id::<()>(9)]}})
    );
}

#[tokio::test]
async fn a_modification_writes_nothing_that_is_empty_unguarded_or_built_on_a_misreading() {
    let (server, ports) = mock_ports().await;
    let read = [
        json!({"revision_number": 1}),
        json!({}),
        json!({"revision_number": 1, "security_groups": 7}),
    ];
    script(&server, "GET", &port_path(1), read.map(|it| one_port(1, it))).await;

    ports.modify(id(1), |_| PortUpdate::new()).await.unwrap();
    assert_eq!(ports.modify(id(1), add_group).await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(ports.modify(id(1), add_group).await.unwrap_err().kind(), ErrorKind::InvalidReply);
    assert!(received(&server, "PUT").await.is_empty());
}

#[tokio::test]
async fn a_modification_is_never_applied_twice_and_does_not_try_for_ever() {
    let (server, ports) = mock_ports().await;
    script(&server, "GET", &port_path(1), [one_port(1, json!({"revision_number": 1}))]).await;
    script(&server, "PUT", &port_path(1), [status(504), status(412)]).await;
    assert!(ports.modify(id(1), add_group).await.unwrap_err().is_outcome_unknown());
    assert_eq!(received(&server, "PUT").await.len(), 1);
    assert!(ports.modify(id(1), add_group).await.unwrap_err().is_stale());
}

#[tokio::test]
async fn only_neutrons_own_404_means_deleted() {
    let (server, ports) = mock_ports().await;
    let web_server = status(404).set_body_string("<html><title>404 Not Found</title></html>");
    script(&server, "DELETE", &port_path(1), [refusal(404, "PortNotFound", ""), web_server]).await;
    ports.delete(id(1)).await.unwrap();
    assert_eq!(ports.delete(id(1)).await.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn tags_are_added_without_touching_the_others_where_neutron_has_no_post() {
    let (server, ports) = mock_ports().await;
    let tags = format!("{}/tags", port_path(1));
    script(&server, "POST", &tags, [refusal(404, "HTTPNotFound", "")]).await;
    script(&server, "PUT", &format!("{tags}/plain"), [status(201)]).await;
    script(&server, "GET", &port_path(1), [one_port(1, json!({"tags": ["theirs"]}))]).await;
    script(&server, "PUT", &tags, [ok(json!({}))]).await;

    ports.add_tags(id(1), ["plain"]).await.unwrap();
    assert!(received(&server, "GET").await.is_empty());
    ports.add_tags(id(1), ["a/b"]).await.unwrap();
    let rewrite = received(&server, "PUT").await[1].body_json::<serde_json::Value>().unwrap();
    assert_eq!(rewrite, json!({"tags": ["a/b", "theirs"]}));
}

#[tokio::test]
async fn a_wait_outlasts_failures_and_gives_the_fresh_port() {
    let (server, ports) = mock_ports().await;
    let mut polls = vec![one_port(1, json!({"status": "DOWN"}))];
    polls.extend(vec![status(503); 6]);
    polls.push(one_port(1, json!({"status": "ACTIVE", "name": "fresh"})));
    script(&server, "GET", &port_path(1), polls).await;
    // Spawned, to show that the future is Send.
    let waiting = tokio::spawn(async move { ports.wait(id(1), Port::is_active).await });
    assert_eq!(waiting.await.unwrap().unwrap().name, "fresh");
}

#[tokio::test]
async fn a_wait_that_ends_badly_says_what_it_saw() {
    let (server, ports) = mock_ports().await;
    script(&server, "GET", &port_path(1), [one_port(1, json!({"status": "DOWN"}))]).await;
    script(&server, "GET", &port_path(2), [refusal(404, "PortNotFound", "")]).await;

    let late =
        ports.wait(id(1), Port::is_active).timeout(Duration::from_secs(3)).await.unwrap_err();
    assert_eq!(
        late.to_string(),
        format!("waiting for port {}: timed out after 3.0s while it was DOWN", id::<()>(1))
    );
    assert!(ports.wait(id(2), Port::is_active).await.unwrap_err().is_not_found());
    ports.wait_deleted(id(2)).await.unwrap();
}
