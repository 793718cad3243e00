use netlink_packet_route::link::{InfoData, InfoIpVlan, IpVlanMode};
use neutron_types::MacAddr;

use super::Steps;
use super::stacked::Stacked;
use crate::{Result, Vif};

/// The binder for `ipvlan`, inside a VM: a link in L2 mode on the parent link, whose MAC address
/// it shares. The VM's port must allow each of the container's addresses.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Ipvlan;

impl Ipvlan {
    /// The binder. It has no settings.
    pub fn new() -> Self {
        Self
    }
}

binder_from_steps!(Ipvlan);

impl Stacked for Ipvlan {
    const KIND: &str = "ipvlan";

    fn settings(_: &Vif) -> Result<InfoData> {
        Ok(InfoData::IpVlan(vec![InfoIpVlan::Mode(IpVlanMode::L2)]))
    }

    fn mac(_: &Vif) -> Option<MacAddr> {
        None
    }
}
