//! Global scope. A swarm's manager makes the network and hands out addresses; each node then
//! adopts that network, and borrows the ports that hold those addresses.

use std::net::IpAddr;

use neutron_client::neutron::{Port, PortFilter};
use neutron_client::{IpNet, NetworkId};
use serde_json::{Value, json};

use super::Engine;
use super::network::{Kind, Network, Phase};
use super::protocol::{DockerId, NetworkCall};
use crate::source::Order;
use crate::{Error, ErrorKind, Result};

/// Among a network's options, says that a manager has already checked its gateway.
pub(super) const ALLOCATED: &str = "kuryr.allocated";

const RESERVATION: &str = "swarm-";

pub(super) fn is_reservation(port: &Port) -> bool {
    port.name.starts_with(RESERVATION)
}

/// A manager is a node too, and knows the network in both parts.
fn managers_id(id: &DockerId) -> Result<DockerId> {
    format!("{RESERVATION}{}", id.head(58)).try_into().map_err(Error::invalid)
}

impl Engine {
    /// The reply's options are what every node's CreateNetwork gets as `-o`.
    pub(super) async fn allocate_network(&self, call: NetworkCall) -> Result<Value> {
        let id = managers_id(&call.network_id)?;
        match self.find_network(|it| it.id == id && it.phase == Phase::Ready).await? {
            // A manager that restarts requests everything anew.
            Some(slot) => {
                let requests = self.take_requests(&call)?;
                let _turn = slot.turn.lock().await;
                let mut renewed = Network::clone(&slot.get());
                for (pool, request) in renewed.pools.iter_mut().zip(requests) {
                    pool.id = request.pool.id;
                }
                self.save(&slot, |network| *network = renewed).await?;
                self.rewrite_anchor(&slot.get()).await?;
            }
            None => self.create(&id, Kind::Swarm, &call, &call.options).await?,
        }
        let mut options = call.options;
        options
            .insert("neutron.net.uuid".into(), json!(self.network(&id).await?.get().neutron_id()));
        options.insert(ALLOCATED.into(), "true".into());
        Ok(json!({"Options": options}))
    }

    pub(super) async fn free_network(&self, call: NetworkCall) -> Result<()> {
        let id = managers_id(&call.network_id)?;
        match self.find_network(|network| network.id == id).await? {
            Some(slot) => self.remove(&slot).await,
            None => Ok(()),
        }
    }

    /// Holds an address with a port that is bound nowhere.
    pub(super) async fn reserve_for_swarm(
        &self,
        network: &Network,
        wanted: Option<IpAddr>,
    ) -> Result<IpNet> {
        let placement = network.placement()?;
        let spec = network.spec_with(wanted)?;
        if network.is_dual_stack() {
            return Err(Error::invalid("a swarm's network has one address family"));
        }
        let mut held = Vec::new();
        if let Some(ip) = wanted {
            held = self.reservations(network, spec.network, Some(ip)).await?;
        }
        let port = match held.pop() {
            Some(port) => port,
            None => {
                let name = format!("{}-{}", network.id, crate::token());
                self.reserved
                    .create(Order { name: &name, label: "", spec: &spec }, |body| body)
                    .await?
            }
        };
        let mut addresses = port.addresses().filter(|ip| wanted.is_none_or(|it| it == *ip));
        addresses
            .find_map(|ip| IpNet::new(ip, placement.subnet_of(ip)?.cidr.prefix_len()).ok())
            .ok_or_else(|| {
                Error::new(ErrorKind::Cloud, format!("port {} has no such address", port.id))
            })
    }

    /// Gives up one address, or all of them.
    pub(super) async fn release_for_swarm(
        &self,
        network: &Network,
        ip: Option<IpAddr>,
    ) -> Result<()> {
        let Some(id) = network.neutron_id() else { return Ok(()) };
        for port in self.reservations(network, id, ip).await? {
            self.neutron.ports().delete(port.id).await?;
        }
        Ok(())
    }

    async fn reservations(
        &self,
        network: &Network,
        id: NetworkId,
        ip: Option<IpAddr>,
    ) -> Result<Vec<Port>> {
        let filter = PortFilter::new().network(id).description(self.shared_owner.mark());
        let mut ports = self
            .neutron
            .ports()
            .list_all(&ip.into_iter().fold(filter, PortFilter::ip_address))
            .await?;
        ports.retain(|port| {
            self.shared_owner.made(&port.description)
                && port.name.starts_with(&format!("{}-", network.id))
                && ip.is_none_or(|ip| port.addresses().any(|it| it == ip))
        });
        Ok(ports)
    }
}
