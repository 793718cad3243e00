//! A reply that is not what the API promises gives a typed error.

use neutron_client::ErrorKind;
use neutron_client::neutron::PortFilter;
use serde_json::json;

use crate::common::*;

#[tokio::test]
async fn a_reply_over_the_limit_is_refused_whether_or_not_it_says_its_size() {
    let announced = "HTTP/1.1 200 OK\r\ncontent-length: 99999999999999\r\n\r\n".to_owned();
    let unannounced = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}", " ".repeat(1001));
    for reply in [announced, unannounced] {
        let server = RawServer::start([reply]).await;
        let error =
            ports_of(direct(&server.url).max_reply_bytes(1000)).await.get(id(1)).await.unwrap_err();
        assert_eq!((error.kind(), server.heads().len()), (ErrorKind::ReplyTooLarge, 1), "{error}");
    }
}

#[tokio::test]
async fn a_reply_that_is_cut_short_is_retried_and_then_reported() {
    let whole = http_ok(&json!({"port": port(1, json!({}))}));
    let cut = whole[..whole.len() - 10].to_owned();
    let server = RawServer::start([cut.clone(), whole, cut]).await;
    let ports = ports_of(direct(&server.url)).await;
    ports.get(id(1)).await.unwrap();
    assert_eq!(ports.get(id(1)).await.unwrap_err().kind(), ErrorKind::Interrupted);
}

#[tokio::test]
async fn what_is_not_the_promised_json_is_named() {
    let deep = format!(r#"{{"ports": [{{"x": {}{}}}]}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let cases: [(&[u8], _); 8] = [
        (deep.as_bytes(), "recursion limit"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", "it is HTML"),
        (br#"{"ports": [{"id": "#, "EOF"),
        (b"", "EOF"),
        (br#"{"ports": []} {"#, "trailing characters"),
        (br#"{"networks": []}"#, "it has no \"ports\""),
        (br#"{"ports": 7}"#, "expected a sequence"),
        (b"\xff\xfe", "not UTF-8"),
    ];
    for (body, reason) in cases {
        let (server, ports) = mock_ports().await;
        script(&server, "GET", "/v2.0/ports", [status(200).set_body_bytes(body)]).await;
        let error = ports.list_all(&PortFilter::new()).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidReply && error.to_string().contains(reason),
            "{error}"
        );
    }
}

#[tokio::test]
async fn every_shape_of_refusal_gives_its_words() {
    let long = "x".repeat(10_000);
    let cases = [
        (r#"{"faultcode": "Client", "faultstring": "Octavia's", "debuginfo": null}"#, "Octavia's"),
        (r#"{"error": {"code": 400, "message": "Keystone's"}}"#, "Keystone's"),
        (r#"{"NeutronError": "an old Neutron's"}"#, "an old Neutron's"),
        ("<html><head><title>A proxy's</title></head></html>", "A proxy's"),
        ("plain\r\n\x1b[0m text with fixed-token", "plain [0m text with ***"),
        (&long, &format!("{}…", &long[..600])),
    ];
    for (body, words) in cases {
        let (server, ports) = mock_ports().await;
        script(&server, "GET", &port_path(1), [status(400).set_body_string(body)]).await;
        assert_eq!(ports.get(id(1)).await.unwrap_err().message(), words);
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let ((server, ports), elsewhere) = (mock_ports().await, crate::common::server().await);
    script(&server, "GET", &port_path(1), [status(307).insert_header("location", elsewhere.uri())])
        .await;
    assert_eq!(ports.get(id(1)).await.unwrap_err().kind(), ErrorKind::InvalidReply);
    assert!(received(&elsewhere, "GET").await.is_empty());
}
