//! The example helper, against a mock: no nova-network is left to run it against.

#[path = "../../examples/nova_network/helper.rs"]
mod helper;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use manila_network::config::Registry;
use manila_network::conformance::Suite;
use manila_network::{ErrorKind, Flat, Helper, Request};
use serde_json::{Value, json};
use wiremock::matchers::{body_json, header, method, path, path_regex};
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::common::{flat_of, ip, kind, load_with, memory};

type Reserved = Arc<Mutex<BTreeSet<String>>>;

/// A /28 on which .2 is reserved for someone else and an instance has .3.
async fn nova() -> (MockServer, Reserved, Arc<dyn Helper<Flat>>) {
    let server = MockServer::start().await;
    let reserved = Arc::new(Mutex::new(BTreeSet::from(["10.0.0.2".to_owned()])));
    let networks = json!({"networks": [
        {"id": "n0", "label": "public", "cidr": null},
        {"id": "n1", "label": "private", "cidr": "10.0.0.0/28", "gateway": "10.0.0.1"},
    ]});
    let listing = ResponseTemplate::new(200).set_body_json(networks);
    Mock::given(path("/os-networks")).respond_with(listing).mount(&server).await;

    let state = reserved.clone();
    let fixed_ips = move |request: &wiremock::Request| {
        let address = request.url.path().split('/').nth(2).unwrap();
        let mut reserved = state.lock().unwrap();
        match request.body_json::<Value>() {
            Ok(body) if body == json!({"reserve": null}) => reserved.insert(address.to_owned()),
            Ok(body) if body == json!({"unreserve": null}) => reserved.remove(address),
            _ => {
                let hostname = (address == "10.0.0.3").then_some("vm");
                let shown = json!({"hostname": hostname, "reserved": reserved.contains(address)});
                return ResponseTemplate::new(200).set_body_json(json!({"fixed_ip": shown}));
            }
        };
        ResponseTemplate::new(202)
    };
    let calls = Mock::given(path_regex("^/os-fixed-ips/")).and(header("x-auth-token", "t0ken"));
    calls.respond_with(fixed_ips).mount(&server).await;

    let registry = Registry::new(memory()).any_driver().plugin(&["nova"], helper::plugin);
    let text = format!(
        "enabled_backends = b\n[b]\nplugin = nova\nnova_token = t0ken\nnova_network = private\n\
         admin_network_config_group = b\nnova_url = {}",
        server.uri()
    );
    (server, reserved, flat_of(&load_with(&registry, &text).unwrap(), "b"))
}

#[tokio::test]
async fn the_helper_conforms() {
    let (_server, reserved, helper) = nova().await;
    Suite::new(&*helper, 11).run().await.unwrap();
    assert_eq!(*reserved.lock().unwrap(), ["10.0.0.2".to_owned()].into());
}

#[tokio::test]
async fn a_refused_reservation_undoes_the_earlier_ones() {
    let (server, reserved, helper) = nova().await;
    Mock::given(method("POST"))
        .and(path("/os-fixed-ips/10.0.0.5/action"))
        .and(body_json(json!({"reserve": null})))
        .respond_with(ResponseTemplate::new(500))
        .with_priority(1)
        .up_to_n_times(1)
        .mount(&server)
        .await;
    let request = Request::new("s").count(2);
    assert_eq!(kind(helper.allocate(&request).await), ErrorKind::Service);
    assert_eq!(helper.list().await.unwrap(), []);
    assert_eq!(reserved.lock().unwrap().len(), 1);
    assert_eq!(
        helper.allocate(&request).await.unwrap().addresses,
        [ip("10.0.0.4"), ip("10.0.0.5")]
    );
    assert_eq!(reserved.lock().unwrap().len(), 3);
}
