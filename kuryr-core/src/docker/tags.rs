//! kuryr-libnetwork's names and tags, which operators' tools know.

use super::protocol::DockerId;

const LOW_HALF: &str = "kuryr.net.uuid.lh:";
const HIGH_HALF: &str = "kuryr.net.uuid.uh:";

/// An id in two halves, from the days when a tag could not hold a whole one.
pub(super) fn of_id(id: &DockerId) -> Vec<String> {
    let high = id.as_str().get(32..).filter(|high| !high.is_empty());
    let high = high.map(|high| format!("{HIGH_HALF}{high}"));
    [format!("{LOW_HALF}{}", id.head(32))].into_iter().chain(high).collect()
}

/// Says that a Neutron network was there before the Docker network `id`.
pub(super) fn existing(id: &DockerId) -> String {
    format!("kuryr.net.existing:{}", id.head(12))
}

/// How many Docker networks other than `id` a Neutron network's `tags` tell of.
pub(super) fn count_others(id: &DockerId, tags: &[String]) -> usize {
    tags.iter()
        .filter_map(|tag| tag.strip_prefix(LOW_HALF))
        .filter(|low| *low != id.head(32))
        .count()
}

/// The name of a Neutron network that is created for the Docker network `id`.
pub(super) fn network_name(id: &DockerId) -> String {
    format!("kuryr-net-{}", id.head(8))
}
