use std::fmt::Display;

use serde_json::{Value, json};

use crate::Service;

pub(crate) type Result<T = (), E = ApiError> = std::result::Result<T, E>;

/// A refusal by the fake: what a client would be told over HTTP.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{status} {fault_type}: {message}")]
#[non_exhaustive]
pub struct ApiError {
    /// The HTTP status.
    pub status: u16,
    /// Neutron's name for the error, such as `IpAddressAlreadyAllocated`. Keystone and Octavia send
    /// none over HTTP.
    pub fault_type: String,
    /// The explanation.
    pub message: String,
}

impl ApiError {
    pub(crate) fn new(status: u16, kind: impl Display, message: impl Display) -> Self {
        Self { status, fault_type: kind.to_string(), message: message.to_string() }
    }

    /// A request that breaks the schema.
    pub(crate) fn malformed(message: impl Display) -> Self {
        Self::new(400, "HTTPBadRequest", message)
    }

    /// Well-formed values that make no sense together.
    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(400, "InvalidInput", format!("Invalid input for operation: {message}."))
    }

    pub(crate) fn bad_request(resource: &str, message: impl Display) -> Self {
        Self::new(400, "BadRequest", format!("Bad {resource} request: {message}."))
    }

    pub(crate) fn unauthorized() -> Self {
        Self::new(401, "Unauthorized", "The request you have made requires authentication.")
    }

    pub(crate) fn forbidden(rule: impl Display) -> Self {
        Self::new(403, "PolicyNotAuthorized", format!("rule:{rule} is disallowed by policy"))
    }

    pub(crate) fn conflict(kind: &str, message: impl Display) -> Self {
        Self::new(409, kind, message)
    }

    pub(crate) fn unimplemented(what: impl Display) -> Self {
        Self::new(501, "NotImplemented", format!("neutron-fake does not implement {what}"))
    }

    /// Each service has its own shape for errors, but Keystone's middleware answers every 401.
    pub(crate) fn body(&self, service: Service) -> Value {
        let Self { status, fault_type: kind, message } = self;
        match (service, status) {
            (Service::Keystone, _) | (_, 401) => {
                json!({"error": {"code": status, "title": kind, "message": message}})
            }
            (Service::Neutron, _) => {
                json!({"NeutronError": {"type": kind, "message": message, "detail": ""}})
            }
            (Service::Octavia, _) => {
                let blame = if *status < 500 { "Client" } else { "Server" };
                json!({"faultcode": blame, "faultstring": message, "debuginfo": null})
            }
        }
    }
}
