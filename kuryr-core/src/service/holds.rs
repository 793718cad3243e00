//! Keeps a pod's address from passing to another pod while it is a member of a load balancer.
//!
//! A node cannot see load balancers, and the controller may be slow or down when a pod goes. So a
//! pod's port is tagged before it becomes a member, and untagged once it is none. A node neither
//! reuses nor deletes a port that has such a tag.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures_util::future::try_join_all;
use neutron_client::neutron::{Port, PortFilter};
use neutron_types::{PortId, SubnetId};

use super::{Observed, Plan, ServiceName, Services, Wanted};
use crate::{HOLD_TAG, NODE_PORT_INSTANCE, Owner, Result};

/// The ports of a Service's pods.
#[derive(Debug, Clone, Default)]
pub(super) struct PodPorts {
    held: Vec<Port>,
    /// Those of wanted members that are not held yet.
    loose: Vec<PortId>,
}

/// The tags that a plan changes.
#[derive(Debug, Clone, Default)]
pub(super) struct Holds {
    pub place: Vec<PortId>,
    /// Of ports that are members no longer.
    pub lift_first: Vec<PortId>,
    /// Of ports that the plan takes out.
    pub lift_last: Vec<PortId>,
}

impl Wanted {
    fn member_addresses(&self) -> BTreeSet<(SubnetId, IpAddr)> {
        let members = self.balancers.iter().flat_map(|it| &it.listeners).flat_map(|it| &it.members);
        members.map(|it| (it.subnet, it.endpoint.ip())).collect()
    }
}

fn addresses(port: &Port) -> impl Iterator<Item = (SubnetId, IpAddr)> {
    port.fixed_ips.iter().map(|it| (it.subnet_id, it.ip_address))
}

impl Holds {
    pub(super) fn of(plan: &Plan, observed: &Observed) -> Self {
        let wanted = plan.wanted.member_addresses();
        let pools = observed.balancers.iter().flat_map(|it| &it.tree.pools);
        let listed: BTreeSet<_> = pools.flat_map(|it| &it.members).map(|it| it.address).collect();
        let mut holds = Self { place: observed.pod_ports.loose.clone(), ..Self::default() };
        for port in &observed.pod_ports.held {
            if addresses(port).any(|it| wanted.contains(&it)) {
                continue;
            }
            if !port.addresses().any(|it| listed.contains(&it)) {
                holds.lift_first.push(port.id);
            } else if !plan.is_waiting {
                holds.lift_last.push(port.id);
            }
        }
        holds
    }
}

impl Services {
    /// Neutron cannot remove a tag with a slash in it without rewriting the others.
    fn hold_tag(&self, service: &ServiceName) -> String {
        format!("{HOLD_TAG}{}:{}:{}", self.owner.cluster(), service.namespace(), service.name())
    }

    /// The Service that holds a port by this tag, if it is one of this cluster's.
    pub(super) fn holder(&self, tag: &str) -> Option<ServiceName> {
        let rest = tag.strip_prefix(HOLD_TAG)?.strip_prefix(self.owner.cluster())?;
        let (namespace, name) = rest.strip_prefix(':')?.split_once(':')?;
        ServiceName::new(namespace, name).ok()
    }

    /// Only ports that this cluster made are ever tagged, and never a node's own: that stays an
    /// endpoint while it is replaced, so its hold would never be lifted.
    pub(super) async fn pod_ports(&self, wanted: &Wanted) -> Result<PodPorts> {
        let (api, tag) = (self.neutron.ports(), self.hold_tag(&wanted.service));
        let mut held = api.list_all(&PortFilter::new().tag(&tag)).await?;
        held.retain(|port| port.tags.contains(&tag));

        let covered: BTreeSet<_> = held.iter().flat_map(addresses).collect();
        let others = &wanted.member_addresses() - &covered;
        let mut loose =
            api.list_all(&PortFilter::new().ip_addresses(others.iter().map(|it| it.1))).await?;
        loose.retain(|port| {
            addresses(port).any(|it| others.contains(&it))
                && Owner::from_mark(&port.description).is_some_and(|it| {
                    it.cluster() == self.owner.cluster()
                        && !it.instance().starts_with(NODE_PORT_INSTANCE)
                })
        });
        Ok(PodPorts { held, loose: loose.iter().map(|port| port.id).collect() })
    }

    pub(super) async fn place_holds(&self, service: &ServiceName, ports: &[PortId]) -> Result<()> {
        let (api, tag) = (self.neutron.ports(), self.hold_tag(service));
        let place = |id: PortId| {
            let adding = api.add_tags(id, [&tag]);
            async {
                // A pod that has just gone takes its endpoint along.
                adding.await.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
            }
        };
        try_join_all(ports.iter().copied().map(place)).await?;
        Ok(())
    }

    pub(super) async fn lift_holds(&self, service: &ServiceName, ports: &[PortId]) -> Result<()> {
        let (api, tag) = (self.neutron.ports(), self.hold_tag(service));
        try_join_all(ports.iter().copied().map(|id| api.remove_tag(id, &tag))).await?;
        Ok(())
    }
}
