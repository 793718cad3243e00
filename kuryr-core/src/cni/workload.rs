//! What a runtime asks for, and what a node holds for it.

use std::fmt;
use std::net::IpAddr;

use neutron_types::MacAddr;
use serde_json::{Map, Value};
use vif_binding::LinkName;

use crate::ports::Lease;

/// How a holder's name starts: what wrote it, and the version of the format.
const FORMAT: &str = "cni1";

/// One interface that a runtime wants in a container: what a resolver decides on.
///
/// The node applies `ips`, `mac` and `bandwidth` to the resolver's answer.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    /// The network configuration's `name`.
    pub network: String,
    /// `CNI_CONTAINERID`.
    pub container_id: String,
    /// `CNI_IFNAME`.
    pub interface: LinkName,
    /// The pod that `CNI_ARGS` names.
    pub pod: Option<PodRef>,
    /// The configuration's `subnet`, as names or ids. Empty if it has none.
    pub subnets: Vec<String>,
    /// The configuration's `securityGroups`, as names or ids. Empty if it has none.
    pub security_groups: Vec<String>,
    /// The addresses that the runtime asks for.
    pub ips: Vec<IpAddr>,
    /// The MAC address that the runtime asks for.
    pub mac: Option<MacAddr>,
    /// The limits that the runtime asks for.
    pub bandwidth: Bandwidth,
    /// The whole network configuration, `runtimeConfig` included.
    pub config: Map<String, Value>,
}

impl Workload {
    /// An interface of which nothing in particular is asked.
    pub fn new(
        network: impl Into<String>,
        container_id: impl Into<String>,
        interface: LinkName,
    ) -> Self {
        Self {
            network: network.into(),
            container_id: container_id.into(),
            interface,
            pod: None,
            subnets: Vec::new(),
            security_groups: Vec::new(),
            ips: Vec::new(),
            mac: None,
            bandwidth: Bandwidth::default(),
            config: Map::new(),
        }
    }

    /// How the holder's name starts, whichever pod follows.
    pub(super) fn key(&self) -> String {
        format!("{FORMAT}/{}/{}/{}/", self.network, self.container_id, self.interface)
    }

    /// The name under which its port is held. It says all that there is to know of an attachment,
    /// and is written on the port, so that nothing else has to be stored or can be lost.
    pub(super) fn holder(&self) -> String {
        match &self.pod {
            Some(PodRef { namespace, name, uid }) => {
                format!("{}{namespace}/{name}/{}/", self.key(), uid.as_deref().unwrap_or_default())
            }
            None => self.key(),
        }
    }
}

/// A Kubernetes pod, as a runtime names it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PodRef {
    /// `K8S_POD_NAMESPACE`.
    pub namespace: String,
    /// `K8S_POD_NAME`.
    pub name: String,
    /// `K8S_POD_UID`, which older runtimes do not pass.
    pub uid: Option<String>,
}

impl PodRef {
    /// The pod `name` in `namespace`.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>, uid: Option<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into(), uid }
    }
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Limits on a workload's traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Bandwidth {
    /// On what it receives.
    pub ingress: Option<Limit>,
    /// On what it sends.
    pub egress: Option<Limit>,
}

/// A limit in one direction, in Neutron's units.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Limit {
    /// Kilobits a second.
    pub kbps: u64,
    /// The largest burst in kilobits. Zero leaves it to the backend.
    pub burst_kb: u64,
}

/// An interface that a container has been given.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Attachment {
    /// The network configuration's `name`.
    pub network: String,
    /// The container.
    pub container_id: String,
    /// The interface's name there.
    pub interface: LinkName,
    /// Its pod. After a lost journal, one whose names are too long for a port to carry is `None`.
    pub pod: Option<PodRef>,
    /// Its port. To change it, give `lease.holder` to [`Ports::amend`](crate::ports::Ports::amend).
    pub lease: Lease,
}

impl Attachment {
    /// The attachment that holds `lease`, if one does.
    pub fn of(lease: Lease) -> Option<Self> {
        let parts: Vec<_> = lease.holder.split('/').collect();
        let [FORMAT, network, container_id, interface, rest @ ..] = parts.as_slice() else {
            return None;
        };
        let pod = match *rest {
            [namespace, name, uid, ""] => {
                Some(PodRef::new(namespace, name, (!uid.is_empty()).then(|| uid.to_owned())))
            }
            _ => None,
        };
        let interface = interface.parse().ok()?;
        let [network, container_id] = [network, container_id].map(|it| it.to_string());
        Some(Self { network, container_id, interface, pod, lease })
    }
}
