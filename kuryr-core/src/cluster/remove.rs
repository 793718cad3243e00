//! Carries out the steps that take something away. What is already gone is a success.

use neutron_client::neutron::PortUpdate;
use neutron_client::{PortId, Result};

use super::Cluster;
use super::step::Removal;
use crate::{in_vm, loan};

impl Cluster {
    pub(super) async fn remove(&self, removal: &Removal) -> Result<()> {
        let (neutron, octavia) = (&self.neutron, &self.octavia);
        let outcome = match *removal {
            Removal::FloatingIp(id) => neutron.floating_ips().delete(id).await,
            Removal::Pool(balancer, id) => octavia.edit(balancer).remove_pool(id).await,
            Removal::Listener(balancer, id) => octavia.edit(balancer).remove_listener(id).await,
            Removal::Balancer(id) => octavia.edit(id).delete().await,
            Removal::Routes(id, ref routes) => {
                neutron.routers().remove_routes(id, routes).await.map(drop)
            }
            Removal::Loan { port, ref tag, ref host } => {
                loan::give_back(neutron, port, tag, host).await
            }
            Removal::PortTag(id, ref tag) => neutron.ports().remove_tag(id, tag).await,
            Removal::NetworkTag(id, ref tag) => neutron.networks().remove_tag(id, tag).await,
            Removal::Pairs(id, ref pairs) => in_vm::revoke_pairs(neutron, id, pairs).await,
            Removal::SubPorts(id, ref ports) => {
                let held =
                    neutron.trunks().get_opt(id).await?.into_iter().flat_map(|it| it.sub_ports);
                let held: Vec<_> =
                    held.map(|it| it.port_id).filter(|it| ports.contains(it)).collect();
                if !held.is_empty() {
                    neutron.trunks().remove_sub_ports(id, &held).await?;
                }
                Ok(())
            }
            Removal::Trunk(id) => neutron.trunks().delete(id).await,
            Removal::Port(id) => self.delete_port(id).await,
            Removal::Interface(router, port) => {
                neutron.routers().remove_interface(router, port).await
            }
            Removal::Router(id) => neutron.routers().delete(id).await,
            Removal::Subnet(id) => neutron.subnets().delete(id).await,
            Removal::Network(id) => neutron.networks().delete(id).await,
            Removal::SubnetPool(id) => neutron.subnet_pools().delete(id).await,
            Removal::Rule(id) => neutron.security_group_rules().delete(id).await,
            Removal::Group(id) => neutron.security_groups().delete(id).await,
            Removal::AddressGroup(id) => neutron.address_groups().delete(id).await,
            Removal::QosPolicy(id) => neutron.qos_policies().delete(id).await,
        };
        outcome.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    }

    /// A member may delete a port whose `device_owner` is `compute:…` only after detaching it.
    async fn delete_port(&self, id: PortId) -> Result<()> {
        let ports = self.neutron.ports();
        match ports.delete(id).await {
            Err(error) if error.is_forbidden() => {
                if !ports.get(id).await?.device_owner.starts_with("compute:") {
                    return Err(error);
                }
                ports.update(id, &PortUpdate::new().device_owner("").device_id("")).await?;
                ports.delete(id).await
            }
            other => other,
        }
    }
}
