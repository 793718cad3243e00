//! Finds the existing port that a container names by its address, its MAC or its id.

use neutron_client::neutron::{Port, PortFilter};
use neutron_client::{MacAddr, PortId};

use super::Engine;
use super::swarm;
use crate::ports::PortSpec;
use crate::{Error, Owner, Result};

impl PortSpec {
    /// The spec for using `port` as it is, with its own groups and QoS policy.
    pub(super) fn borrowing(&self, port: PortId) -> Self {
        Self { existing: Some(port), security_groups: None, qos_policy: None, ..self.clone() }
    }
}

impl Engine {
    /// Someone else's port that has the address or the MAC that `spec` asks for. Whether it is
    /// free is for the port source to say.
    pub(super) async fn named_port(&self, spec: &PortSpec) -> Result<Option<PortId>> {
        let on_network = PortFilter::new().network(spec.network);
        if let Some(address) = spec.pinned().next() {
            let filter = on_network.clone().subnet(address.subnet).ip_address(address.ip);
            let has_it = |port: &Port| port.addresses().any(|ip| ip == address.ip);
            if let Some(port) = self.foreign_port(&filter, has_it).await? {
                return Ok(Some(port));
            }
        }
        match spec.mac {
            Some(mac) => self.port_with_mac(spec, mac).await,
            None => Ok(None),
        }
    }

    pub(super) async fn port_with_mac(
        &self,
        spec: &PortSpec,
        mac: MacAddr,
    ) -> Result<Option<PortId>> {
        let filter = PortFilter::new().network(spec.network).mac_address(mac);
        self.foreign_port(&filter, |port| port.mac_address == mac).await
    }

    async fn foreign_port(
        &self,
        filter: &PortFilter,
        is_it: impl Fn(&Port) -> bool,
    ) -> Result<Option<PortId>> {
        let ports = self.neutron.ports().list_all(filter).await?;
        // A driver's own ports are never for lending, except those that a swarm's manager reserves.
        let is_foreign = |port: &Port| {
            Owner::from_mark(&port.description).is_none() || swarm::is_reservation(port)
        };
        Ok(ports.iter().find(|port| is_it(port) && is_foreign(port)).map(|port| port.id))
    }
}

pub(super) fn port_id(text: &str) -> Result<PortId> {
    text.parse()
        .map_err(|error| Error::invalid("neutron.port.uuid needs a port's id").caused_by(error))
}
