//! Whatever a user writes stays one value: in a filter, a path, a header and a body.

use neutron_client::neutron::{Port, PortFilter, PortRange, PortUpdate};
use neutron_client::{Api, ErrorKind, Method};
use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};
use wiremock::matchers::any;
use wiremock::{Mock, Request};

use crate::common::{id, mock_ports, ok, port, port_path};

/// Pieces of the syntax of URLs, HTTP and JSON, among any other characters.
const TEXT: &str = r#"(\.\.?|[/\\?#&=;,+ "'\t\x00é]|%2[eEfF]|%|\r\n|\.json|&id=|x: y|(?s:.)){0,5}"#;

/// Runs `act` with many texts. `judge` sees the requests of each, unless the text was refused.
fn with_any_text(
    act: impl AsyncFn(&Api<Port>, &str) -> neutron_client::Result<()>,
    judge: impl Fn(&str, &[Request]),
) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let ((server, ports), sent) = (runtime.block_on(mock_ports()), std::cell::Cell::new(0));
    let outcome = TestRunner::default().run(&TEXT, |text| {
        runtime.block_on(async {
            server.reset().await;
            let reply = ok(json!({"ports": [], "port": port(1, json!({"tags": [text, "other"]}))}));
            Mock::given(any()).respond_with(reply).mount(&server).await;
            let outcome = act(&ports, &text).await;
            let requests = server.received_requests().await.unwrap();
            match outcome {
                Ok(()) => judge(&text, &requests),
                Err(error) => {
                    assert_eq!((error.kind(), requests.len()), (ErrorKind::Invalid, 0))
                }
            }
            sent.set(sent.get() + requests.len());
            Ok(())
        })
    });
    outcome.unwrap();
    assert!(sent.get() > 50, "nearly every text was refused");
}

fn query(request: &Request) -> Vec<(String, String)> {
    request.url.query_pairs().into_owned().collect()
}

/// The path's segments below the port's own.
fn below_port(request: &Request) -> Vec<String> {
    assert_eq!(request.url.query(), None);
    let rest = request.url.path().strip_prefix(&port_path(1)).unwrap().split('/').skip(1);
    rest.map(|it| percent_decode_str(it).decode_utf8().unwrap().into()).collect()
}

#[test]
fn a_name_is_one_value_of_one_filter() {
    with_any_text(
        async |ports, text| ports.list_all(&PortFilter::new().name(text)).await.map(drop),
        |text, requests| {
            assert_eq!(requests[0].url.path(), "/v2.0/ports");
            let mut pairs = query(&requests[0]);
            pairs.retain(|(key, _)| key != "limit");
            assert_eq!(pairs, [("name".into(), text.into())]);
        },
    );
}

#[test]
fn a_tag_is_one_tag_of_a_filter() {
    with_any_text(
        async |ports, text| ports.list_all(&PortFilter::new().tag(text)).await.map(drop),
        |text, requests| {
            let mut pairs = query(&requests[0]);
            pairs.retain(|(key, _)| key != "limit");
            let [(key, tags)] = &pairs[..] else { panic!("{pairs:?}") };
            assert_eq!((key.as_str(), Vec::from_iter(tags.split(','))), ("tags", vec![text]));
        },
    );
}

#[test]
fn removing_a_tag_removes_that_tag_and_nothing_else() {
    with_any_text(
        async |ports, text| ports.remove_tag(id(1), text).await,
        |text, requests| match requests {
            [delete] => assert_eq!(below_port(delete), ["tags", text]),
            [_, put] => {
                assert_eq!(below_port(put), ["tags"]);
                assert_eq!(put.body_json::<Value>().unwrap(), json!({"tags": ["other"]}));
            }
            _ => panic!("{requests:?}"),
        },
    );
}

#[test]
fn a_segment_leads_nowhere_else() {
    with_any_text(
        async |ports, text| {
            let request = ports.service().request(Method::Get, "ports").segment(id::<()>(1));
            request.segment(text).segment("end").send().await.map(drop)
        },
        |text, requests| assert_eq!(below_port(&requests[0]), [text, "end"]),
    );
}

#[test]
fn a_header_starts_no_other() {
    with_any_text(
        async |ports, text| {
            let service = ports.service().with_global_request_id(text);
            service.request(Method::Get, "ports").send().await.map(drop)
        },
        |text, requests| {
            let headers = &requests[0].headers;
            let mut names = Vec::from_iter(headers.keys().map(|name| name.as_str()));
            names.sort();
            assert_eq!(
                names,
                ["accept", "host", "user-agent", "x-auth-token", "x-openstack-request-id"]
            );
            let value = headers["x-openstack-request-id"].as_bytes();
            assert_eq!(value, text.trim_matches([' ', '\t']).as_bytes());
        },
    );
}

#[test]
fn a_name_is_one_string_of_a_body() {
    with_any_text(
        async |ports, text| ports.update(id(1), &PortUpdate::new().name(text)).await.map(drop),
        |text, requests| {
            assert_eq!(requests[0].body_json::<Value>().unwrap(), json!({"port": {"name": text}}));
        },
    );
}

proptest! {
    #[test]
    fn a_range_of_ports_has_two_ends_of_16_bits(first in 0..70_000_u32, last in 0..70_000_u32) {
        let range = serde_json::from_value::<PortRange>(json!(format!("{first}:{last}"))).ok();
        let ends = range.map(|it| (it.first.into(), it.last.into()));
        prop_assert_eq!(ends, (first.max(last) <= 65_535).then_some((first, last)));
    }
}
