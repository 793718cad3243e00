//! From a path and a body to a reply: the endpoint, the token, retries and limits.

mod fault;
mod http;
mod request;
mod response;
mod retry;
mod service;

pub(crate) use http::{Http, HttpSettings, Outgoing, Proxies};
pub use request::{Method, Request};
pub use response::Response;
pub use retry::RetryPolicy;
pub(crate) use retry::{Attempts, Deadline};
pub use service::{Service, ServiceType};
pub(crate) use service::{parse_url, versioned};
