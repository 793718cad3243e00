//! The names under which ports are held: `docker/NETWORK/endpoint/ID` from CreateEndpoint to
//! DeleteEndpoint, and `docker/NETWORK/address/TOKEN` before and after.

use super::protocol::DockerId;

/// A new name, for an address that belongs to no endpoint.
pub(super) fn reservation(network: &DockerId) -> String {
    format!("docker/{network}/address/{}", crate::token())
}

pub(super) fn endpoint(network: &DockerId, endpoint: &DockerId) -> String {
    format!("docker/{network}/endpoint/{endpoint}")
}

/// The network, the kind of holder, and its id.
fn parts(holder: &str) -> Option<(&str, &str, &str)> {
    let mut parts = holder.strip_prefix("docker/")?.splitn(3, '/');
    Some((parts.next()?, parts.next()?, parts.next()?))
}

pub(super) fn network(holder: &str) -> Option<DockerId> {
    parts(holder)?.0.to_owned().try_into().ok()
}

pub(super) fn is_reservation(holder: &str) -> bool {
    matches!(parts(holder), Some((_, "address", _)))
}

pub(super) fn is_endpoint(holder: &str, endpoint: &DockerId) -> bool {
    matches!(parts(holder), Some((_, "endpoint", id)) if id == endpoint.as_str())
}
