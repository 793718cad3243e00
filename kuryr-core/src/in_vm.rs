//! What ties a container's port to a VM's, and how anyone but that VM's daemon undoes it.

use neutron_client::neutron::{Port, PortUpdate, TrunkFilter};
use neutron_client::{IpNet, Neutron, PortId, Result};

/// The `device_owner` of a port that is made in a nested `mode`, until a trunk overwrites it.
pub(crate) fn device_owner(mode: &str, vm: PortId) -> String {
    format!("kuryr:{mode}:{vm}")
}

/// The VM's port that such a `device_owner` names.
pub(crate) fn vm_of(port: &Port) -> Option<PortId> {
    port.device_owner.strip_prefix("kuryr:")?.split_once(':')?.1.parse().ok()
}

/// Takes a port off whichever trunk has it, and says whether one had.
pub(crate) async fn leave_trunk(neutron: &Neutron, port: &Port) -> Result<bool> {
    if port.device_owner.starts_with("compute:") {
        return Ok(false);
    }
    // Trunks cannot be filtered by sub-port.
    let filter = port.project_id.iter().fold(TrunkFilter::new(), TrunkFilter::project);
    let trunks = match neutron.trunks().list_all(&filter).await {
        Err(error) if error.status() == Some(404) => Vec::new(),
        listed => listed?,
    };
    let mut trunks = trunks.iter();
    let Some(trunk) = trunks.find(|it| it.sub_ports.iter().any(|it| it.port_id == port.id)) else {
        return Ok(false);
    };
    match neutron.trunks().remove_sub_ports(trunk.id, &[port.id]).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(true),
    }
}

/// Takes the pairs for exactly these `addresses` off a VM's port, if that still exists.
pub(crate) async fn revoke_pairs(neutron: &Neutron, vm: PortId, addresses: &[IpNet]) -> Result<()> {
    let without = |port: &Port| {
        let mut pairs = port.allowed_address_pairs.clone();
        pairs.retain(|it| !addresses.contains(&it.ip_address.block()));
        match pairs.len() < port.allowed_address_pairs.len() {
            true => PortUpdate::new().allowed_address_pairs(pairs),
            false => PortUpdate::new(),
        }
    };
    match neutron.ports().modify(vm, without).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
