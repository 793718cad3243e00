//! Faults on demand.

use std::time::{Duration, Instant};

use neutron_fake::{Calls, FakeCloud, Fault, Service};
use serde_json::{Value, json};

use crate::http::{Answer, Patience, User};

const CREATE: &str = "POST /v2.0/networks";

async fn start() -> (FakeCloud, User) {
    let fake = FakeCloud::start().await;
    let demo = User::on(&fake, "demo").await;
    (fake, demo)
}

/// Asks for a network, and gives the status if there was an answer.
fn create(user: &User) -> impl Future<Output = Option<u16>> + use<> {
    let request = user.request("POST", "networks", &json!({"network": {}}));
    async { Answer::of(request).await.ok().map(|answer| answer.status) }
}

fn networks(fake: &FakeCloud) -> usize {
    fake.account("demo").list("networks").unwrap().len()
}

#[tokio::test]
async fn each_fault_strikes_once_before_or_after_acting() {
    for (fault, status, made) in [
        (Fault::DropRequest, None, 0),
        (Fault::LoseReply, None, 1),
        (Fault::Fail(503), Some(503), 0),
        (Fault::FailAfterActing(504), Some(504), 1),
        (Fault::Answer(502, json!("<html>")), Some(502), 0),
    ] {
        let (fake, demo) = start().await;
        let injection = fake.on(CREATE).inject(fault.clone());
        assert_eq!((create(&demo).await, networks(&fake)), (status, made), "{fault:?}");
        assert_eq!(create(&demo).await, Some(201));
        let logged: Vec<_> = fake.calls(CREATE).iter().map(|call| call.status).collect();
        assert_eq!((logged, injection.hits()), (vec![status, Some(201)], 1));
    }
}

#[tokio::test]
async fn only_the_chosen_calls_fail() {
    let (fake, demo) = start().await;
    fake.on(CREATE).nth(2).times(2).inject(Fault::Fail(500));
    fake.on(CREATE).nth(5).inject(Fault::Fail(503));
    let mut statuses = Vec::new();
    for _ in 0..6 {
        demo.list("networks").await;
        statuses.extend(create(&demo).await);
    }
    assert_eq!(statuses, [201, 500, 500, 201, 503, 201]);
}

#[tokio::test]
async fn a_held_call_waits_while_others_pass() {
    for (fault, made_meanwhile) in [(Fault::Hold, 0), (Fault::HoldReply, 1)] {
        let (fake, demo) = start().await;
        let hold = fake.on(CREATE).inject(fault);
        let held = tokio::spawn(create(&demo));
        hold.wait_for_hits(1).await;
        assert_eq!(networks(&fake), made_meanwhile);
        assert_eq!(create(&demo).await, Some(201));
        assert!(!held.is_finished());
        fake.clear_faults();
        assert_eq!((held.await.unwrap(), networks(&fake)), (Some(201), 2));
    }
}

#[tokio::test]
async fn a_held_call_acts_although_its_client_has_gone() {
    let (fake, demo) = start().await;
    let hold = fake.on(CREATE).inject(Fault::Hold);
    let held = tokio::spawn(create(&demo));
    hold.wait_for_hits(1).await;
    held.abort();
    assert!(held.await.unwrap_err().is_cancelled());
    assert_eq!(demo.list("networks").await, json!([]));
    hold.clear();
    let patience = Patience::new();
    while networks(&fake) == 0 {
        patience.wait_for("the network").await;
    }
}

#[tokio::test]
async fn a_delayed_call_is_not_answered_early() {
    let (fake, demo) = start().await;
    let (delay, began) = (Duration::from_millis(80), Instant::now());
    fake.on(CREATE).inject(Fault::Delay(delay));
    assert_eq!(create(&demo).await, Some(201));
    assert!(began.elapsed() >= delay);
}

#[tokio::test]
async fn an_expired_token_is_refused_until_the_next_login() {
    let (fake, demo) = start().await;
    fake.expire_tokens();
    assert_eq!(create(&demo).await, Some(401));
    let demo = User::on(&fake, "demo").await;
    fake.on(CREATE).nth(2).inject(Fault::ExpireTokens);
    assert_eq!([create(&demo).await, create(&demo).await], [Some(201), Some(401)]);
    fake.set_token_lifetime(Duration::ZERO);
    assert_eq!(create(&User::on(&fake, "demo").await).await, Some(401));
}

#[tokio::test]
async fn a_service_that_is_down_refuses_connections_and_keeps_its_state() {
    let (fake, demo) = start().await;
    assert_eq!(create(&demo).await, Some(201));
    let hold = fake.on(CREATE).inject(Fault::Hold);
    let held = tokio::spawn(create(&demo));
    hold.wait_for_hits(1).await;

    fake.take_down(Service::Neutron).await;
    assert_eq!(held.await.unwrap(), None);
    let newcomer = User::on(&fake, "demo").await;
    assert!(
        newcomer.request("GET", "networks", &Value::Null).send().await.unwrap_err().is_connect()
    );

    fake.bring_up(Service::Neutron).await;
    assert_eq!((create(&newcomer).await, networks(&fake)), (Some(201), 2));
}

#[tokio::test]
async fn a_hook_can_play_another_writer() {
    let (fake, demo) = start().await;
    let network = demo.create("networks", json!({})).await;
    let rival = fake.account("admin");
    fake.on("PUT /v2.0/networks/*").inject_with(move |call| {
        rival.delete("networks", call.path.rsplit('/').next().unwrap()).unwrap();
        None
    });
    demo.put("networks", &network, json!({"name": "late"})).await.is(404);
}

#[tokio::test]
async fn a_seed_fixes_the_random_faults() {
    let campaign = async |seed| {
        let (fake, demo) = start().await;
        fake.on(Calls::writes()).always().inject_at_random(seed, 0.5);
        let mut statuses = Vec::new();
        for _ in 0..20 {
            statuses.push(create(&demo).await);
        }
        statuses
    };
    let first = campaign(1).await;
    assert_eq!(first, campaign(1).await);
    assert_ne!(first, campaign(2).await);
}
