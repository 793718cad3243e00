//! What a Service has in the cloud, found by its mark.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all, try_join3};
use neutron_client::Timestamp;
use neutron_client::neutron::{FloatingIp, FloatingIpFilter, Port, PortFilter};
use neutron_client::octavia::{LoadBalancerFilter, LoadBalancerTree, ProvisioningStatus};
use neutron_types::ProjectId;

use super::holds::PodPorts;
use super::{ServiceName, Services, Wanted};
use crate::{Error, Result};

/// What a `description` has room for, beside the longest name of a Service.
pub(super) const MAX_MARK: usize = 255 - " service=/".len() - 2 * 63;

/// What a Service has in the cloud. The default is nothing.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    /// Oldest first.
    pub(super) balancers: Vec<Held>,
    pub(super) ports: Vec<Port>,
    pub(super) own_floating_ips: Vec<FloatingIp>,
    /// Those that lead to our ports, but that we did not make.
    pub(super) borrowed_floating_ips: Vec<FloatingIp>,
    pub(super) pod_ports: PodPorts,
}

#[derive(Debug, Clone)]
pub(super) struct Held {
    pub tree: LoadBalancerTree,
    /// Whether its last change should have ended long ago.
    pub is_overdue: bool,
}

impl Services {
    /// Reads a Service's load balancers, ports and floating IPs, and the ports of its pods. It waits
    /// for no change to end.
    pub async fn observe(&self, wanted: &Wanted) -> Result<Observed> {
        let (marked, pod_ports) =
            try_join(self.marked(&wanted.service), self.pod_ports(wanted)).await?;
        Ok(Observed { pod_ports, ..marked })
    }

    async fn marked(&self, service: &ServiceName) -> Result<Observed> {
        let (mark, project) = (self.mark(service), self.project().await?);
        let (neutron, octavia) = (&self.neutron, &self.octavia);
        let floating = FloatingIpFilter::new().project(&project);
        let (mut balancers, mut ports, mut own_floating_ips) = try_join3(
            octavia
                .load_balancers()
                .list_all(&LoadBalancerFilter::new().project(&project).description(&mark)),
            neutron.ports().list_all(&PortFilter::new().project(&project).description(&mark)),
            neutron.floating_ips().list_all(&floating.description(&mark)),
        )
        .await?;
        // Filters ignore case, and some servers ignore filters.
        let is_ours = |description: &str, owner: &Option<ProjectId>| {
            description == mark && owner.as_ref() == Some(&project)
        };
        balancers.retain(|it| {
            is_ours(&it.description, &it.project_id)
                && it.provisioning_status != ProvisioningStatus::Deleted
        });
        balancers.sort_by_key(|it| (it.created_at, it.id));
        ports.retain(|it| is_ours(&it.description, &it.project_id));
        own_floating_ips.retain(|it| is_ours(&it.description, &it.project_id));
        own_floating_ips.sort_by_key(|it| (it.port_id.is_none(), it.id));

        let on_ports = FloatingIpFilter::new().ports(ports.iter().map(|port| port.id));
        let mut borrowed_floating_ips = neutron.floating_ips().list_all(&on_ports).await?;
        borrowed_floating_ips.retain(|it| {
            !is_ours(&it.description, &it.project_id)
                && ports.iter().any(|port| Some(port.id) == it.port_id)
        });
        let trees = balancers.iter().map(|balancer| async {
            match octavia.tree(balancer.id).await {
                Err(error) if error.is_not_found() => Ok(None),
                other => other.map(|tree| Held::of(tree, self.settings.stuck_after)).map(Some),
            }
        });
        let balancers = try_join_all(trees).await?.into_iter().flatten().collect();
        let pod_ports = PodPorts::default();
        Ok(Observed { balancers, ports, own_floating_ips, borrowed_floating_ips, pod_ports })
    }

    /// The `description` of everything that is made for a Service.
    pub(super) fn mark(&self, service: &ServiceName) -> String {
        format!("{} service={service}", self.owner)
    }

    pub(super) async fn project(&self) -> Result<ProjectId> {
        let project = self.layout().await?.project.clone();
        project.ok_or_else(|| Error::invalid("the layout is not from a cloud"))
    }
}

impl Held {
    fn of(tree: LoadBalancerTree, stuck_after: Duration) -> Self {
        let changed = tree.load_balancer.updated_at.or(tree.load_balancer.created_at);
        let age = changed.and_then(|it| Timestamp::now().duration_since(it).try_into().ok());
        Self { tree, is_overdue: age.unwrap_or(Duration::ZERO) >= stuck_after }
    }

    /// OVN reports a load balancer ACTIVE while its parts are still pending.
    pub(super) fn has_pending_part(&self) -> bool {
        self.tree.listeners.iter().any(|it| it.listener.provisioning_status.is_pending())
            || self.tree.pools.iter().any(|it| {
                it.pool.provisioning_status.is_pending()
                    || it.members.iter().any(|it| it.provisioning_status.is_pending())
                    || it.health_monitor.iter().any(|it| it.provisioning_status.is_pending())
            })
    }
}

pub(super) async fn marked_services(services: &Services) -> Result<BTreeSet<ServiceName>> {
    let (neutron, project) = (&services.neutron, services.project().await?);
    let networks: BTreeSet<_> =
        services.layout().await?.member_subnets.iter().map(|it| it.network).collect();
    let ports = PortFilter::new().networks(networks);
    let (balancers, ports, floating_ips) = try_join3(
        services.octavia.load_balancers().list_all(&LoadBalancerFilter::new().project(&project)),
        neutron.ports().list_all(&ports),
        neutron.floating_ips().list_all(&FloatingIpFilter::new().project(&project)),
    )
    .await?;
    let descriptions = (balancers.iter().map(|it| &it.description))
        .chain(ports.iter().map(|it| &it.description))
        .chain(floating_ips.iter().map(|it| &it.description));
    let prefix = format!("{} service=", services.owner);
    let names = descriptions.filter_map(|it| it.strip_prefix(&prefix)?.split_once('/'));
    let holders = ports.iter().flat_map(|it| &it.tags).filter_map(|tag| services.holder(tag));
    Ok(names
        .filter_map(|(namespace, name)| ServiceName::new(namespace, name).ok())
        .chain(holders)
        .collect())
}
