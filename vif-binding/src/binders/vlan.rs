use netlink_packet_route::link::{InfoData, InfoVlan};

use super::Steps;
use super::stacked::Stacked;
use crate::{Result, Vif};

/// The binder for `vlan`, inside a VM whose port is a trunk's parent: an 802.1Q link on the
/// parent link, with the sub-port's MAC address and segmentation id.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Vlan;

impl Vlan {
    /// The binder. It has no settings.
    pub fn new() -> Self {
        Self
    }
}

binder_from_steps!(Vlan);

impl Stacked for Vlan {
    const KIND: &str = "vlan";

    fn settings(vif: &Vif) -> Result<InfoData> {
        match vif.vlan {
            Some(id @ 1..=4094) => Ok(InfoData::Vlan(vec![InfoVlan::Id(id)])),
            _ => Err(vif.invalid("a vlan link needs a VLAN id of 1 to 4094")),
        }
    }
}
