//! Changing a load balancer that is busy, slow, broken or old.

use neutron_client::ErrorKind;
use neutron_client::octavia::*;
use serde_json::json;

use crate::common::{NEVER, bodies, eventually, id, ok, received, status};
use crate::octavia_mock::{
    Mocked, busy, fault, gone, lost, member, members, one, part, refs, tree, wanted,
};

const STATUS: &str = "GET loadbalancers/1/statuses";

fn web_pool() -> PoolCreate {
    PoolCreate::new("web", Protocol::Tcp, Algorithm::SourceIpPort)
}

async fn with_pool(states: &[&str]) -> Mocked {
    let mock = Mocked::octavia().await;
    mock.states(states).await;
    mock.on(
        "GET pools/2",
        [one("pool", 2, json!({"name": "web", "tags": ["a", "b"], "description": ""}))],
    )
    .await;
    mock
}

#[tokio::test]
async fn a_change_waits_until_the_load_balancer_is_ready() {
    let mock = with_pool(&["PENDING_UPDATE", "PENDING_UPDATE", "PENDING_UPDATE", "ACTIVE"]).await;
    mock.on("GET pools/2/members", [members(&[]), members(&[5])]).await;
    mock.on("PUT pools/2/members", [status(202)]).await;
    assert_eq!(mock.balancer.set_members(id(2), &wanted(&[5])).await.unwrap()[0].id, id(5));

    let calls = mock.calls().await;
    assert_eq!(
        calls.iter().take_while(|it| !it.starts_with("PUT")).filter(|it| *it == STATUS).count(),
        4
    );
    assert_eq!(
        bodies(&mock.server, "PUT").await,
        [json!({"members": [{"address": "192.0.2.5", "protocol_port": 80}]})]
    );
}

#[tokio::test]
async fn an_active_load_balancer_with_a_pending_part_is_not_ready() {
    let mock = Mocked::octavia().await;
    let with_member = |state| {
        json!([part(
            3,
            json!({"pools": [part(2, json!({"members": [part(5, json!({"provisioning_status": state}))]}))]})
        )])
    };
    mock.on(
        STATUS,
        [tree("ACTIVE", with_member("PENDING_CREATE")), tree("ACTIVE", with_member("ERROR"))],
    )
    .await;
    mock.on("GET pools/2", [one("pool", 2, json!({}))]).await;
    mock.on("PUT pools/2", [one("pool", 2, json!({}))]).await;
    // A part in ERROR does not keep the others from being changed.
    mock.balancer.update_pool(id(2), &PoolUpdate::new().name("new")).await.unwrap();
    assert_eq!(mock.calls().await[..4], [STATUS, STATUS, "GET pools/2", "PUT pools/2"]);
}

#[tokio::test]
async fn a_busy_conflict_is_sent_again_and_a_duplicate_is_not() {
    let mock = Mocked::octavia().await;
    mock.states(&["ACTIVE"]).await;
    mock.on("GET loadbalancers/1", [one("loadbalancer", 1, json!({}))]).await;
    let listener = one("listener", 3, json!({"protocol_port": 80}));
    let other_words = fault(409, "Invalid state PENDING_UPDATE of loadbalancer resource 1");
    let duplicate = fault(
        409,
        "Another Listener on this Load Balancer is already using protocol TCP and port 80",
    );
    mock.on("POST listeners", [busy(), other_words, listener.clone(), duplicate]).await;
    mock.on("GET listeners/3", [listener]).await;

    let body = ListenerCreate::new(Protocol::Tcp, 80);
    assert_eq!(mock.balancer.add_listener(&body).await.unwrap().id, id(3));
    assert_eq!(mock.count("POST").await, 3);
    let error = mock.balancer.add_listener(&body).await.unwrap_err();
    assert!(error.is_conflict() && !error.is_busy() && !error.is_outcome_unknown(), "{error}");
    assert_eq!(mock.count("POST").await, 4);
}

#[tokio::test]
async fn a_load_balancer_that_stays_busy_times_out_with_its_last_state() {
    let mock = with_pool(&["ACTIVE", "PENDING_UPDATE"]).await;
    mock.on("PUT pools/2", [busy()]).await;
    let balancer = mock.octavia.with_timeout(NEVER).edit(id(1));
    let change =
        tokio::spawn(
            async move { balancer.update_pool(id(2), &PoolUpdate::new().name("new")).await },
        );
    eventually(async || mock.calls().await.iter().filter(|it| *it == STATUS).count() > 2).await;
    tokio::time::pause();
    tokio::time::advance(NEVER).await;
    let error = change.await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.is_outcome_unknown()), (ErrorKind::Timeout, false));
    assert!(error.to_string().ends_with("is PENDING_UPDATE"), "{error}");
}

#[tokio::test]
async fn an_error_state_stops_a_change_at_once() {
    let rename = PoolUpdate::new().name("new");
    let mock = with_pool(&["ERROR"]).await;
    let error = mock.balancer.update_pool(id(2), &rename).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_outcome_unknown(), mock.calls().await.len()),
        (ErrorKind::Failed, false, 1)
    );

    let mock = Mocked::octavia().await;
    mock.states(&["ACTIVE"]).await;
    mock.on(
        "GET pools/2",
        [one("pool", 2, json!({})), one("pool", 2, json!({"provisioning_status": "ERROR"}))],
    )
    .await;
    mock.on("PUT pools/2", [one("pool", 2, json!({}))]).await;
    let error = mock.balancer.update_pool(id(2), &rename).await.unwrap_err();
    assert_eq!((error.kind(), error.is_outcome_unknown()), (ErrorKind::Failed, true));
    assert_eq!(error.message(), format!("pool {} is ERROR", id::<()>(2)));
}

#[tokio::test]
async fn a_load_balancer_in_error_can_be_deleted() {
    let mock = with_pool(&["ERROR"]).await;
    let state = |state| one("loadbalancer", 1, json!({"provisioning_status": state}));
    mock.on("GET loadbalancers/1", [state("ERROR"), state("PENDING_DELETE"), status(503), gone()])
        .await;
    mock.on("DELETE loadbalancers/1", [busy(), status(204)]).await;
    mock.balancer.delete().await.unwrap();
    let deletes = received(&mock.server, "DELETE").await;
    assert_eq!(
        deletes.iter().map(|it| it.url.query()).collect::<Vec<_>>(),
        [Some("cascade=true"); 2]
    );
}

#[tokio::test]
async fn a_change_that_changes_nothing_is_not_sent() {
    let mock = with_pool(&["ACTIVE"]).await;
    mock.on("GET pools/2/members", [members(&[5, 6])]).await;
    mock.balancer
        .update_pool(id(2), &PoolUpdate::new().name("web").description("").tags(["b", "a"]))
        .await
        .unwrap();
    mock.balancer.set_members(id(2), &wanted(&[6, 5])).await.unwrap();
    assert_eq!(mock.writes().await, [""; 0]);

    mock.on("PUT pools/2/members", [status(202)]).await;
    let heavier: Vec<_> = wanted(&[5, 6]).into_iter().map(|it| it.weight(2)).collect();
    mock.balancer.set_members(id(2), &heavier).await.unwrap();
    assert_eq!(mock.writes().await, ["PUT pools/2/members"]);
}

#[tokio::test]
async fn batches_take_turns_and_each_lasts_until_its_members_are_listed() {
    let mock = with_pool(&["ACTIVE"]).await;
    let listings = [&[5, 6][..], &[5, 6], &[5, 6], &[5], &[5], &[5], &[5, 6]];
    mock.on("GET pools/2/members", listings.map(members)).await;
    mock.on("PUT pools/2/members", [status(202)]).await;
    let (other_handle, fewer, more) =
        (mock.octavia.clone().edit(id(1)), wanted(&[5]), wanted(&[5, 6]));
    let (first, second) = tokio::join!(biased; mock.balancer.set_members(id(2), &fewer), other_handle.set_members(id(2), &more));
    assert_eq!((first.unwrap().len(), second.unwrap().len()), (1, 2));

    let calls = mock.calls().await;
    let verbs: Vec<_> = calls.iter().filter_map(|it| it.strip_suffix(" pools/2/members")).collect();
    assert_eq!(verbs, ["GET", "PUT", "GET", "GET", "GET", "GET", "PUT", "GET", "GET"]);
}

#[tokio::test]
async fn the_next_change_waits_for_the_removals_of_an_abandoned_batch() {
    let mock = with_pool(&["ACTIVE"]).await;
    // Member 6 is still listed, and ACTIVE, when the second batch wants it back.
    let listings = [&[5, 6][..], &[5, 6], &[5, 6], &[5], &[5], &[5, 6]];
    mock.on("GET pools/2/members", listings.map(members)).await;
    mock.on("PUT pools/2/members", [status(202).set_delay(NEVER), status(202)]).await;
    let balancer = mock.balancer.clone();
    let abandoned = tokio::spawn(async move { balancer.set_members(id(2), &wanted(&[5])).await });
    eventually(async || mock.count("PUT").await == 1).await;
    abandoned.abort();

    mock.balancer.set_members(id(2), &wanted(&[5, 6])).await.unwrap();
    assert_eq!(mock.count("PUT").await, 2);
}

#[tokio::test]
async fn a_batch_whose_reply_is_lost_is_not_sent_again() {
    let mock = with_pool(&["ACTIVE"]).await;
    mock.on("GET pools/2/members", [members(&[5])]).await;
    mock.on("PUT pools/2/members", [lost()]).await;
    assert!(mock.balancer.set_members(id(2), &[]).await.unwrap_err().is_outcome_unknown());
    assert_eq!(mock.count("PUT").await, 1);
}

#[tokio::test]
async fn mistakes_are_refused_before_anything_is_written() {
    let mock = with_pool(&["ACTIVE"]).await;
    let twice = mock.balancer.set_members(id(2), &wanted(&[5, 5])).await.unwrap_err();
    let nested = mock.balancer.add_pool(&web_pool().members(wanted(&[5]))).await.unwrap_err();
    assert_eq!([twice.kind(), nested.kind()], [ErrorKind::Invalid; 2]);
    assert!(twice.to_string().ends_with("192.0.2.5:80 is named twice"), "{twice}");
    assert_eq!(mock.writes().await, [""; 0]);
}

#[tokio::test]
async fn a_part_of_another_load_balancer_is_left_alone() {
    let mock = with_pool(&["ACTIVE"]).await;
    mock.on("GET pools/8", [one("pool", 8, json!({"loadbalancers": refs(&[9])}))]).await;
    mock.on(
        "GET healthmonitors/7",
        [one("healthmonitor", 7, json!({"loadbalancers": null, "pools": refs(&[8])}))],
    )
    .await;
    let balancer = &mock.balancer;
    for outcome in [
        balancer.remove_pool(id(8)).await,
        balancer.remove_member(id(8), id(5)).await,
        balancer.remove_health_monitor(id(7)).await,
        balancer.set_members(id(8), &[]).await.map(drop),
    ] {
        assert!(
            outcome
                .unwrap_err()
                .message()
                .contains(&format!("belongs to load balancer {}", id::<()>(9)))
        );
    }
    assert_eq!(mock.writes().await, [""; 0]);
}

/// Adds the pool "web" beside an older one of that name and a stranger's new one, while the load
/// balancer lists each of `pools` in turn. Gives the number of POSTs.
async fn add_pool_through(posts: Vec<wiremock::ResponseTemplate>, pools: &[&[usize]]) -> usize {
    let mock = with_pool(&["ACTIVE"]).await;
    let listings: Vec<_> =
        pools.iter().map(|it| one("loadbalancer", 1, json!({"pools": refs(it)}))).collect();
    mock.on("GET loadbalancers/1", listings).await;
    mock.on("POST pools", posts).await;
    mock.on("GET pools/3", [one("pool", 3, json!({"name": "theirs", "protocol": "TCP"}))]).await;
    mock.on("GET pools/4", [one("pool", 4, json!({"name": "web", "protocol": "TCP"}))]).await;
    let balancer = mock.balancer.clone();
    let added = tokio::spawn(async move { balancer.add_pool(&web_pool()).await });
    assert_eq!(added.await.unwrap().unwrap().id, id(4));
    mock.count("POST").await
}

#[tokio::test]
async fn an_addition_whose_reply_is_lost_is_made_exactly_once() {
    let stored = add_pool_through(vec![lost()], &[&[2], &[2, 3, 4]]).await;
    let not_stored =
        add_pool_through(vec![lost(), one("pool", 4, json!({}))], &[&[2], &[2, 3]]).await;
    let stored_late = add_pool_through(vec![lost(), busy()], &[&[2], &[2], &[2, 4]]).await;
    assert_eq!((stored, not_stored, stored_late), (1, 2, 2));
}

#[tokio::test]
async fn a_next_link_without_the_filter_does_not_widen_a_listing() {
    let mock = Mocked::octavia().await;
    let next = json!([{"rel": "next", "href": format!("http://backend.invalid/v2/lbaas/pools?limit=1&marker={}", id::<()>(2))}]);
    let pages = [
        json!({"pools": [part(2, json!({}))], "pools_links": next}),
        json!({"pools": [], "pools_links": []}),
    ];
    mock.on("GET pools", pages.map(ok)).await;
    assert_eq!(
        mock.octavia.pools().list_all(&PoolFilter::new().load_balancer(id(1))).await.unwrap().len(),
        1
    );
    let second = received(&mock.server, "GET").await.remove(1).url;
    assert!(
        second.query().unwrap().contains(&format!("loadbalancer_id={}", id::<()>(1))),
        "{second}"
    );
}

#[tokio::test]
async fn lbaas_v2_is_deleted_part_by_part_without_another_load_balancers_pools() {
    let mock = Mocked::lbaas_v2().await;
    mock.states(&["ACTIVE"]).await;
    // This server ignores filters, and its first release names a pool only in its listener.
    mock.on(
        "GET pools",
        [ok(json!({"pools": [part(2, json!({})), part(8, json!({"loadbalancers": refs(&[9])}))]}))],
    )
    .await;
    let parts = [
        ("loadbalancers/1", one("loadbalancer", 1, json!({"listeners": refs(&[3])}))),
        (
            "listeners/3",
            one("listener", 3, json!({"protocol_port": 80, "default_pool_id": id::<()>(2)})),
        ),
        (
            "pools/2",
            one(
                "pool",
                2,
                json!({"loadbalancers": null, "listeners": refs(&[3]), "healthmonitor_id": id::<()>(4)}),
            ),
        ),
        (
            "healthmonitors/4",
            one("healthmonitor", 4, json!({"delay": 1, "timeout": 1, "max_retries": 1})),
        ),
    ];
    for (path, part) in parts {
        mock.until_deleted(path, part).await;
    }
    mock.on("GET pools/2/members", [members(&[5])]).await;

    assert!(mock.octavia.is_lbaas_v2().await.unwrap());
    mock.balancer.delete().await.unwrap();
    assert_eq!(
        mock.writes().await,
        [
            "DELETE healthmonitors/4",
            "DELETE pools/2",
            "DELETE listeners/3",
            "DELETE loadbalancers/1"
        ]
    );
    assert!(received(&mock.server, "DELETE").await.iter().all(|it| it.url.query().is_none()));
}

#[tokio::test]
async fn lbaas_v2_gets_its_members_one_by_one() {
    let mock = Mocked::lbaas_v2().await;
    mock.states(&["ACTIVE"]).await;
    mock.on("GET pools/2", [one("pool", 2, json!({"members": refs(&[5, 6])}))]).await;
    mock.on("GET pools/2/members", [members(&[5, 6]), members(&[6, 7])]).await;
    mock.until_deleted("pools/2/members/5", ok(json!({"member": member(5)}))).await;
    for call in ["POST pools/2/members", "GET pools/2/members/7"] {
        mock.on(call, [ok(json!({"member": member(7)}))]).await;
    }
    mock.balancer.set_members(id(2), &wanted(&[6, 7])).await.unwrap();
    assert_eq!(mock.writes().await, ["POST pools/2/members", "DELETE pools/2/members/5"]);

    let whole = mock.octavia.create(&LoadBalancerCreate::on_subnet(id(7)).pool(web_pool())).await;
    assert_eq!(whole.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn the_status_tree_of_lbaas_v2_decodes() {
    let mock = Mocked::lbaas_v2().await;
    let sample = serde_json::from_str(include_str!("lbaas-v2-statuses.json")).unwrap();
    mock.on(STATUS, [ok(sample)]).await;
    let tree = mock.octavia.load_balancers().status(id(1)).await.unwrap();
    assert!(!tree.is_pending() && !json!(tree).to_string().contains("unreadable:"));
    assert_eq!((tree.listeners.len(), &tree.listeners[1].pools[0]), (2, &tree.pools[1]));
    assert_eq!(
        tree.pools[1].members.iter().map(|it| it.protocol_port).collect::<Vec<_>>(),
        [Some(9000); 2]
    );
    assert_eq!(tree.pools[1].health_monitor.as_ref().and_then(|it| it.id), None);
}
