//! What a workload asks of its port.

use std::collections::BTreeSet;
use std::net::IpAddr;

use neutron_client::neutron::{IpProtocol, PortRange};
use neutron_client::{FloatingIpId, PortId, QosPolicyId, SecurityGroupId};
use neutron_types::{IpRange, MacAddr, NetworkId, ProjectId, SubnetId};
use serde::{Deserialize, Serialize};

/// What a port should be. Workloads whose specs differ only in what is theirs alone (an exact
/// address, a MAC, a DNS name, a floating IP) share one warm pool.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PortSpec {
    /// The network that the port is on.
    pub network: NetworkId,
    /// The port's project; the daemon's own for `None`.
    pub project: Option<ProjectId>,
    /// The MTU of the workload's interface.
    pub mtu: u32,
    /// One entry for each address that the port has.
    pub addresses: Vec<AddressSpec>,
    /// The exact security groups; the project's default group for `None`.
    pub security_groups: Option<BTreeSet<SecurityGroupId>>,
    /// The QoS policy; the network's for `None`.
    pub qos_policy: Option<QosPolicyId>,
    /// The MAC address; Neutron's choice for `None`.
    pub mac: Option<MacAddr>,
    /// The name that Neutron's DNS answers for.
    pub dns_name: Option<String>,
    /// Groups that the port has besides `security_groups`, unless it is not filtered at all.
    #[serde(default)]
    pub extra_groups: BTreeSet<SecurityGroupId>,
    /// A floating IP that leads to the port.
    #[serde(default)]
    pub floating_ip: Option<FloatingIpSpec>,
    /// Ports of floating IPs that lead to it.
    #[serde(default)]
    pub forwardings: Vec<Forwarding>,
    /// A free port of someone else's, to use as it is and give back, instead of a new one.
    /// Addresses that are asked for by value are added to it meanwhile.
    #[serde(default)]
    pub existing: Option<PortId>,
    /// Names a port that outlives its holder, for the next one with this identity on any host.
    /// One word. Only [`KeptPorts`](crate::source::KeptPorts) acts on it.
    #[serde(default)]
    pub identity: Option<String>,
}

/// Which floating IP a port gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FloatingIpSpec {
    /// This one, which must be free, and is left free afterwards.
    Existing(FloatingIpId),
    /// A new one from this external network, which goes with the port.
    From(NetworkId),
}

/// Ports of a floating IP that lead to a workload's. Its security groups still apply.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Forwarding {
    /// The floating IP, which many workloads may share.
    pub floating_ip: FloatingIpId,
    /// TCP, UDP or SCTP.
    pub protocol: IpProtocol,
    /// The floating IP's ports to choose from. The lowest free ones are taken.
    pub external: PortRange,
    /// The workload's ports.
    pub internal: PortRange,
}

impl Forwarding {
    /// Leads as many of the `external` ports as it takes to the `internal` ones.
    pub fn new(
        floating_ip: FloatingIpId,
        protocol: IpProtocol,
        external: PortRange,
        internal: PortRange,
    ) -> Self {
        Self { floating_ip, protocol, external, internal }
    }

    /// Whether both must have one and the same external port.
    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        let span = |ports: PortRange| ports.last.wrapping_sub(ports.first);
        [self, other].iter().all(|it| span(it.external) == span(it.internal))
            && (self.floating_ip, &self.protocol) == (other.floating_ip, &other.protocol)
            && self.external.first.max(other.external.first)
                <= self.external.last.min(other.external.last)
    }
}

/// Where one of a port's addresses comes from.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AddressSpec {
    /// The subnets to try, in order: when one is full, the next serves.
    pub supplies: Vec<Supply>,
    /// The one address that will do. It need not lie in a supply's ranges.
    pub exactly: Option<PortAddress>,
}

/// The addresses that one subnet offers.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Supply {
    /// The subnet.
    pub subnet: SubnetId,
    /// The addresses on offer.
    pub ranges: Vec<IpRange>,
    /// Whether `ranges` are the subnet's allocation pools. Neutron can choose from no others, so
    /// otherwise the daemon chooses.
    pub neutron_chooses: bool,
}

/// An address on a subnet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PortAddress {
    /// The subnet.
    pub subnet: SubnetId,
    /// The address.
    pub ip: IpAddr,
}

impl PortSpec {
    /// Ethernet's, for a network that states none.
    pub(crate) const DEFAULT_MTU: u32 = 1500;

    /// A port on `network` with no address, and Neutron's defaults for the rest.
    pub fn new(network: NetworkId) -> Self {
        Self {
            network,
            project: None,
            mtu: Self::DEFAULT_MTU,
            addresses: Vec::new(),
            security_groups: None,
            qos_policy: None,
            mac: None,
            dns_name: None,
            extra_groups: BTreeSet::new(),
            floating_ip: None,
            forwardings: Vec::new(),
            existing: None,
            identity: None,
        }
    }

    /// Asks for exactly `address`, in the entry that has its subnet as a supply, or in a new one.
    pub fn pin(&mut self, address: PortAddress) {
        match self.addresses.iter_mut().find(|entry| entry.draws_on(address.subnet)) {
            Some(entry) => entry.exactly = Some(address),
            None => self.addresses.push(AddressSpec { supplies: vec![], exactly: Some(address) }),
        }
    }

    /// The addresses that were asked for by value.
    pub fn pinned(&self) -> impl Iterator<Item = PortAddress> {
        self.addresses.iter().filter_map(|entry| entry.exactly)
    }

    /// This spec without what can be tied only to a port that already exists.
    pub(crate) fn untied(&self) -> Self {
        Self {
            extra_groups: BTreeSet::new(),
            floating_ip: None,
            forwardings: Vec::new(),
            ..self.clone()
        }
    }

    /// Whether a port that is made ahead of time cannot become this one without being made anew.
    pub(crate) fn needs_own_port(&self) -> bool {
        self.mac.is_some() || self.existing.is_some() || self.identity.is_some()
    }

    /// The spec of the warm ports that could serve this one.
    pub(crate) fn pool_key(&self) -> Self {
        let mut key =
            Self { mac: None, dns_name: None, existing: None, identity: None, ..self.untied() };
        key.addresses.iter_mut().for_each(|entry| entry.exactly = None);
        key
    }
}

impl AddressSpec {
    /// Any address from the first of `supplies` that has one left.
    pub(crate) fn any(supplies: impl IntoIterator<Item = Supply>) -> Self {
        Self { supplies: supplies.into_iter().collect(), exactly: None }
    }

    pub(crate) fn draws_on(&self, subnet: SubnetId) -> bool {
        self.supplies.iter().any(|supply| supply.subnet == subnet)
    }
}
