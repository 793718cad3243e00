//! Which groups a pod belongs in. A node and the controller each work that out, and must agree.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::selector::digest;
use super::subject::Subject;
use super::{Direction, NetworkPolicy, Pod};

/// The group that admits what no policy can shut out: the nodes, and the pod itself.
pub(super) const FROM_NODES: &str = "ingress from nodes";

/// The group of pods that are isolated in the other direction only.
pub(super) fn open_group(direction: Direction) -> &'static str {
    match direction {
        Direction::Ingress => "ingress open",
        Direction::Egress => "egress open",
    }
}

/// What the policies make of one pod.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Membership {
    /// By direction.
    is_isolated: [bool; 2],
    granted: BTreeSet<Arc<str>>,
}

impl Membership {
    /// `policies` must include all of the pod's namespace. Others are ignored.
    pub fn of<'a>(pod: &Pod, policies: impl IntoIterator<Item = &'a NetworkPolicy>) -> Self {
        let selects = |policy: &&NetworkPolicy| {
            pod.is_networked
                && policy.id.namespace == pod.id.namespace
                && policy.subjects.iter().any(|it| it.selector.selects(&pod.labels))
        };
        let mut membership = Self::default();
        for (subject, _) in Subject::unite(policies.into_iter().filter(selects)) {
            membership.join(&subject, subject.group_by_numbering(pod).map(|it| it.0));
        }
        membership
    }

    pub(super) fn join(&mut self, subject: &Subject, by_numbering: Option<Arc<str>>) {
        self.is_isolated[subject.direction as usize] = true;
        self.granted.extend(subject.has_group().then(|| subject.name.clone()));
        self.granted.extend(by_numbering);
    }

    /// Whether any policy selects the pod. If none does, it keeps the groups that it has without.
    pub fn is_selected(&self) -> bool {
        self.is_isolated.contains(&true)
    }

    pub(super) fn is_isolated(&self, direction: Direction) -> bool {
        self.is_isolated[direction as usize]
    }

    /// The names of a selected pod's exact groups.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        let shared = match self.is_isolated {
            [false, false] => [None, None],
            [false, true] => [Some(open_group(Direction::Ingress)), None],
            [true, false] => [Some(FROM_NODES), Some(open_group(Direction::Egress))],
            [true, true] => [Some(FROM_NODES), None],
        };
        shared.into_iter().flatten().chain(self.granted.iter().map(|name| &**name))
    }

    /// Short, and different for different groups.
    pub(super) fn digest(&self) -> String {
        digest(&crate::join(self.groups(), "\n"))
    }
}

/// Nodes and a controller of different releases must agree on it.
#[test]
fn a_permits_digest_is_as_in_version_1() {
    assert_eq!(digest("ingress from nodes\negress open"), "7b540423dbbd3fa20c8e7cea9c0935fc");
}
