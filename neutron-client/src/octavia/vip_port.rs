//! The VIP ports that this crate makes in Octavia's place.
//!
//! The port that Octavia leaks with a refused create cannot be told from the port of somebody
//! else's create that is under way. One that we made and marked can.

use std::time::Duration;

use super::{LoadBalancer, LoadBalancerCreate, LoadBalancerFilter, Octavia};
use crate::neutron::{Port, PortCreate, PortFilter, PortUpdate};
use crate::wire::envelope;
use crate::{Error, Neutron, PortId, ProjectId, Result, ServiceType, SubnetId, Timestamp};

/// The port's description.
const MARK: &str = "neutron-client/1 vip";

model! {
    /// What a new load balancer says about its port.
    struct Vip {
        vip_subnet_id: SubnetId,
        vip_address: Option<std::net::IpAddr>,
        project_id: Option<ProjectId>,
    }
}

impl Octavia {
    /// Deletes the ports that [`create`](Self::create) made in `project` and that no load balancer
    /// has, and gives their ids. A crash leaves one, and so may deleting its load balancer with
    /// another tool.
    ///
    /// Ports younger than `older_than` are spared, since their create may be under way.
    pub async fn sweep_vip_ports(
        &self,
        project: &ProjectId,
        older_than: Duration,
    ) -> Result<Vec<PortId>> {
        let this = Self { service: self.service.start_call() };
        let filter = PortFilter::new().project(project).description(MARK);
        let mut deleted = Vec::new();
        for port in this.neutron().ports().list_all(&filter).await? {
            let age =
                port.created_at.and_then(|it| Timestamp::now().duration_since(it).try_into().ok());
            if port.project_id.as_ref() == Some(project)
                && age.unwrap_or(Duration::ZERO) >= older_than
                && this.release_vip_port(port.id).await?
            {
                deleted.push(port.id);
            }
        }
        Ok(deleted)
    }

    pub(super) async fn make_vip_port(&self, body: &LoadBalancerCreate) -> Result<PortId> {
        let vip: Vip = envelope::exactly(&serde_json::json!(body)).map_err(Error::invalid_input)?;
        let neutron = self.neutron();
        let network = neutron.subnets().get(vip.vip_subnet_id).await?.network_id;
        let name = format!("vip-{:032x}", fastrand::u128(..));
        let port = PortCreate::new(network)
            .name(&name)
            .description(MARK)
            .fixed_ip((vip.vip_subnet_id, vip.vip_address));
        let port = vip.project_id.iter().fold(port, PortCreate::project);
        Ok(neutron
            .ports()
            .create_new(&port, &PortFilter::new().network(network).name(name))
            .await?
            .id)
    }

    /// Gives our port the name by which the OVN provider knows its own. Without it, a floating IP on
    /// the port would not reach the load balancer.
    pub(super) async fn hand_over_vip_port(&self, balancer: &LoadBalancer) -> Result<()> {
        let name = format!("ovn-lb-vip-{}", balancer.id);
        if balancer.provider == "ovn"
            && let Some(id) = balancer.vip_port_id
            && self.own_port(id).await?.is_some_and(|port| port.name != name)
        {
            self.neutron().ports().update(id, &PortUpdate::new().name(name)).await?;
        }
        Ok(())
    }

    /// Deletes the port if it is ours and no load balancer has it. Says whether it did.
    pub(super) async fn release_vip_port(&self, id: PortId) -> Result<bool> {
        if self.own_port(id).await?.is_none() {
            return Ok(false);
        }
        let users = self.load_balancers().list_all(&LoadBalancerFilter::new().vip_port(id)).await?;
        let is_gone =
            |it: &LoadBalancer| it.provisioning_status == super::ProvisioningStatus::Deleted;
        if users.iter().any(|it| it.vip_port_id == Some(id) && !is_gone(it)) {
            return Ok(false);
        }
        self.neutron().ports().delete(id).await.map(|()| true)
    }

    async fn own_port(&self, id: PortId) -> Result<Option<Port>> {
        match self.neutron().ports().get_opt(id).await {
            Ok(port) => Ok(port.filter(|port| port.description == MARK)),
            // Without a way to Neutron, this user has made no port.
            Err(error) if error.kind() == crate::ErrorKind::NoEndpoint || error.is_forbidden() => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Neutron, on the same clock.
    fn neutron(&self) -> Neutron {
        let mut service = self.service.clone();
        service.service_type = ServiceType::Network;
        Neutron::new(service)
    }
}
