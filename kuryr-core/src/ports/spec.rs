//! What a workload asks of its port.

use std::collections::BTreeSet;
use std::net::IpAddr;

use neutron_client::{QosPolicyId, SecurityGroupId};
use neutron_types::{IpRange, MacAddr, NetworkId, ProjectId, SubnetId};
use serde::{Deserialize, Serialize};

/// What a port should be. Workloads whose specs differ only in what is theirs alone (an exact
/// address, a MAC, a DNS name) share one warm pool.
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

    /// The spec of the warm ports that could serve this one.
    pub(crate) fn pool_key(&self) -> Self {
        let mut key = Self { mac: None, dns_name: None, ..self.clone() };
        key.addresses.iter_mut().for_each(|entry| entry.exactly = None);
        key
    }
}

impl AddressSpec {
    /// Any address from the first of `supplies` that has one left.
    pub fn any(supplies: impl IntoIterator<Item = Supply>) -> Self {
        Self { supplies: supplies.into_iter().collect(), exactly: None }
    }

    pub(crate) fn draws_on(&self, subnet: SubnetId) -> bool {
        self.supplies.iter().any(|supply| supply.subnet == subnet)
    }
}
