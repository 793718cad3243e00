//! A scripted Octavia with load balancer 1, which has pool 2.

use std::sync::atomic::{AtomicBool, Ordering};

use neutron_client::octavia::{Editor, MemberCreate};
use neutron_client::{Octavia, ServiceType};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers};

use crate::common::{direct, id, ok, received, script, server, status};

pub(crate) struct Mocked {
    pub(crate) server: MockServer,
    pub(crate) octavia: Octavia,
    pub(crate) balancer: Editor,
    prefix: &'static str,
}

impl Mocked {
    pub(crate) async fn octavia() -> Self {
        Self::start("/v2/lbaas/").await
    }

    /// A cloud that has only Neutron's endpoint.
    pub(crate) async fn lbaas_v2() -> Self {
        Self::start("/v2.0/lbaas/").await
    }

    async fn start(prefix: &'static str) -> Self {
        let server = server().await;
        let mut builder = direct(&server.uri());
        if prefix == "/v2/lbaas/" {
            builder = builder.endpoint(ServiceType::LoadBalancer, server.uri());
        }
        let octavia = builder.build().await.unwrap().octavia().unwrap();
        Self { server, balancer: octavia.edit(id(1)), octavia, prefix }
    }

    /// Scripts a call such as `GET pools/2`, where a number stands for that id.
    pub(crate) async fn on(&self, call: &str, replies: impl Into<Vec<ResponseTemplate>>) {
        let (verb, path) = call.split_once(' ').unwrap();
        script(&self.server, verb, &self.path(path), replies).await;
    }

    /// Serves `part` until it is deleted.
    pub(crate) async fn until_deleted(&self, at: &str, part: ResponseTemplate) {
        let is_deleted = AtomicBool::new(false);
        let serve = move |request: &wiremock::Request| {
            let deletes = request.method.as_str() == "DELETE";
            match (is_deleted.fetch_or(deletes, Ordering::SeqCst), deletes) {
                (true, _) => gone(),
                (false, true) => status(204),
                (false, false) => part.clone(),
            }
        };
        Mock::given(matchers::path(self.path(at))).respond_with(serve).mount(&self.server).await;
    }

    fn path(&self, short: &str) -> String {
        let segment = |it: &str| it.parse().map_or(it.to_owned(), |n| id::<()>(n).to_string());
        let prefix = if short.starts_with('/') { "" } else { self.prefix };
        format!("{prefix}{}", short.split('/').map(segment).collect::<Vec<_>>().join("/"))
    }

    /// The load balancer goes through these states, one for each look.
    pub(crate) async fn states(&self, states: &[&str]) {
        let replies: Vec<_> = states.iter().map(|state| tree(state, json!([]))).collect();
        self.on("GET loadbalancers/1/statuses", replies).await;
    }

    /// Every request so far, in the notation of `on`.
    pub(crate) async fn calls(&self) -> Vec<String> {
        let short = |it: &str| {
            it.strip_prefix("00000000-0000-4000-8000-")
                .map_or(it, |n| n.trim_start_matches('0'))
                .to_owned()
        };
        let requests = self.server.received_requests().await.unwrap();
        let call = |request: &wiremock::Request| {
            let path = request.url.path().trim_start_matches(self.prefix);
            format!(
                "{} {}",
                request.method,
                path.split('/').map(short).collect::<Vec<_>>().join("/")
            )
        };
        requests.iter().map(call).collect()
    }

    pub(crate) async fn writes(&self) -> Vec<String> {
        self.calls().await.into_iter().filter(|call| !call.starts_with("GET")).collect()
    }

    pub(crate) async fn count(&self, verb: &str) -> usize {
        received(&self.server, verb).await.len()
    }
}

/// The active part numbered `n` of load balancer 1, with `fields`.
pub(crate) fn part(n: usize, fields: Value) -> Value {
    let mut part =
        json!({"id": id::<()>(n), "provisioning_status": "ACTIVE", "loadbalancers": refs(&[1])});
    part.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    part
}

pub(crate) fn one(key: &str, n: usize, fields: Value) -> ResponseTemplate {
    ok(json!({key: part(n, fields)}))
}

pub(crate) fn refs(ids: &[usize]) -> Value {
    ids.iter().map(|n| json!({"id": id::<()>(*n)})).collect()
}

pub(crate) fn tree(state: &str, listeners: Value) -> ResponseTemplate {
    let balancer = json!({"id": id::<()>(1), "provisioning_status": state, "listeners": listeners});
    ok(json!({"statuses": {"loadbalancer": balancer}}))
}

/// The member numbered `n` is at 192.0.2.`n`.
pub(crate) fn member(n: usize) -> Value {
    part(n, json!({"address": format!("192.0.2.{n}"), "protocol_port": 80, "loadbalancers": null}))
}

pub(crate) fn members(ids: &[usize]) -> ResponseTemplate {
    ok(json!({"members": ids.iter().copied().map(member).collect::<Vec<_>>()}))
}

pub(crate) fn wanted(ids: &[u8]) -> Vec<MemberCreate> {
    ids.iter().map(|n| MemberCreate::new([192, 0, 2, *n].into(), 80)).collect()
}

pub(crate) fn fault(code: u16, words: &str) -> ResponseTemplate {
    status(code)
        .set_body_json(json!({"faultcode": "Client", "faultstring": words, "debuginfo": null}))
}

pub(crate) fn busy() -> ResponseTemplate {
    fault(409, "Load Balancer 1 is immutable and cannot be updated.")
}

pub(crate) fn gone() -> ResponseTemplate {
    fault(404, "Not found.")
}

/// A proxy gave up, and the service may have acted.
pub(crate) fn lost() -> ResponseTemplate {
    status(504)
}
