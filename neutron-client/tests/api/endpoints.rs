//! Endpoints are chosen the same way every time, and built once.

use neutron_client::auth::Auth;
use neutron_client::{Cloud, CloudBuilder, ErrorKind, Interface, Method, ServiceType};
use serde_json::{Value, json};

use crate::common::*;

#[tokio::test]
async fn the_prefix_is_kept_and_the_version_added_once() {
    let server = server().await;
    script(&server, "DELETE", &format!("/net{}", port_path(1)), [status(204)]).await;
    for path in ["/net", "/net/", "/net/v2.0", "/net/v2.0/"] {
        ports_of(direct(&format!("{}{path}", server.uri()))).await.delete(id(1)).await.unwrap();
    }
    let requests = server.received_requests().await.unwrap();
    assert_eq!(
        Vec::from_iter(requests.iter().map(|it| it.url.path())),
        [&format!("/net{}", port_path(1)); 4]
    );
}

#[tokio::test]
async fn keystones_url_gets_its_version_once() {
    for path in ["", "/", "/v3", "/v3/", "/v2.0"] {
        let cloud = Cloud::builder()
            .auth(Auth::none())
            .auth_url(format!("https://cloud.example/identity{path}"));
        assert_eq!(
            cloud.build().await.unwrap().auth_url().unwrap().as_str(),
            "https://cloud.example/identity/v3"
        );
    }
}

fn entry(service: &str, interface: &str, region: &str) -> Value {
    let url = format!("https://cloud.example/{service}-{interface}-{region}");
    json!({"type": service, "endpoints": [{"interface": interface, "region": region, "url": url}]})
}

/// The endpoint's path or the error. Only the scripted Keystone is asked.
async fn chosen(
    catalog: &[Value],
    service: ServiceType,
    adjust: fn(CloudBuilder) -> CloudBuilder,
) -> String {
    let server = server().await;
    script(&server, "POST", TOKENS, [issued("t", 3600, json!(catalog))]).await;
    let cloud = adjust(by_password(&server)).build().await.unwrap();
    let endpoint = cloud.service(service).unwrap().endpoint().await;
    endpoint.map_or_else(|error| error.to_string(), |url| url.path().to_owned())
}

#[tokio::test]
async fn region_interface_and_override_decide() {
    let catalog = [
        entry("network", "public", "B"),
        entry("network", "internal", "A"),
        entry("network", "public", "A"),
    ];
    let neutron = |adjust| chosen(&catalog, ServiceType::Network, adjust);
    assert_eq!(neutron(|it| it.region("A")).await, "/network-public-A/v2.0");
    assert_eq!(neutron(|it| it.interface(Interface::Internal)).await, "/network-internal-A/v2.0");
    assert_eq!(
        neutron(|it| it.endpoint(ServiceType::Network, "https://own.example/n")).await,
        "/n/v2.0"
    );
    assert_eq!(
        neutron(|it| it).await,
        "the catalog's network endpoint is in several regions (A, B); set region_name"
    );
    assert_eq!(
        neutron(|it| it.region("C")).await,
        "the catalog has no public network endpoint in C (it has: internal in A, public in A, public in B)"
    );
}

#[tokio::test]
async fn load_balancers_are_on_neutron_only_if_the_catalog_has_no_octavia_at_all() {
    let catalog = [
        entry("network", "public", "A"),
        entry("network", "public", "B"),
        entry("load-balancer", "public", "A"),
    ];
    let service = ServiceType::LoadBalancer;
    assert_eq!(chosen(&catalog, service, |it| it.region("A")).await, "/load-balancer-public-A/v2");
    assert_eq!(chosen(&catalog[..1], service, |it| it).await, "/network-public-A/v2.0");
    assert!(
        chosen(&catalog, service, |it| it.region("B"))
            .await
            .starts_with("the catalog has no public load-balancer")
    );
}

#[tokio::test]
async fn a_login_without_a_catalog_needs_an_endpoint() {
    let cloud = Cloud::builder().auth(Auth::none()).build().await.unwrap();
    assert_eq!(cloud.neutron().unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn a_raw_request_carries_what_it_was_given_and_stays_below_its_path() {
    let (server, ports) = mock_ports().await;
    script(&server, "PUT", "/v2.0/acme/things/a%2F..%3Fb%2525", [ok(json!({"size": 2}))]).await;
    let service = ports.service().with_global_request_id("req-flow");

    let request =
        service.request(Method::Put, "/acme/things").segment("a/..?b%25").query("force", true);
    let reply = request.header("x-acme", "1").json(&json!([1])).send().await.unwrap();
    assert_eq!(reply.member::<u8>("size").unwrap(), 2);
    let sent = &received(&server, "PUT").await[0];
    assert_eq!((sent.url.query(), sent.body.as_slice()), (Some("force=true"), &b"[1]"[..]));
    for (name, value) in
        [("x-acme", "1"), ("x-auth-token", "fixed-token"), ("x-openstack-request-id", "req-flow")]
    {
        assert_eq!(sent.headers[name], value);
    }

    for path in ["ports/../routers", "ports?name=a"] {
        assert_eq!(
            service.request(Method::Get, path).send().await.unwrap_err().kind(),
            ErrorKind::Invalid
        );
    }
}
