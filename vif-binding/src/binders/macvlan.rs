use netlink_packet_route::link::{InfoData, InfoMacVlan, MacVlanMode};

use super::Steps;
use super::stacked::Stacked;
use crate::{Result, Vif};

/// The binder for `macvlan`, inside a VM: a link in bridge mode on the parent link, with the
/// MAC address of the port. The port of the VM must allow that MAC with each of the addresses.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Macvlan;

impl Macvlan {
    /// The binder. It has no settings.
    pub fn new() -> Self {
        Self
    }
}

binder_from_steps!(Macvlan);

impl Stacked for Macvlan {
    const KIND: &str = "macvlan";

    fn settings(_: &Vif) -> Result<InfoData> {
        Ok(InfoData::MacVlan(vec![InfoMacVlan::Mode(MacVlanMode::Bridge)]))
    }
}
