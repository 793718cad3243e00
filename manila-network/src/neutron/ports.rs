//! The ports of share servers, named and owned as Manila's are.

use neutron_client::neutron::{Port, PortCreate, PortFilter, Status, VnicType};
use serde_json::json;

use super::failed;
use super::manager::Session;
use super::mark::{self, PortMark};
use super::target::Site;
use crate::{Error, ErrorKind, Request, Result};

pub(super) const DEVICE_OWNER: &str = "manila:share";

/// How many MAC addresses to try. One is taken if the server had a port that was forgotten.
const SALTS: u8 = 8;

/// A port that this cluster made for this backend.
pub(super) struct OwnPort {
    pub(super) port: Port,
    pub(super) mark: PortMark,
}

impl Session<'_> {
    /// The ports of one server or of all, in the order in which they were asked for.
    pub(super) async fn own_ports(&self, server: Option<&str>) -> Result<Vec<OwnPort>> {
        let filter = PortFilter::new().device_owner(DEVICE_OWNER);
        let filter = server.into_iter().fold(filter, PortFilter::device_id);
        let ports = self.neutron.ports().list_all(&filter).await.map_err(failed)?;
        // Neutron's filters ignore case.
        let own = ports.into_iter().filter_map(|port| {
            let mark: PortMark = mark::read(&port.description)?;
            let is_ours = port.device_owner == DEVICE_OWNER
                && server.is_none_or(|server| server == port.device_id)
                && (mark.cluster == self.options.cluster && mark.backend == self.backend);
            is_ours.then_some(OwnPort { port, mark })
        });
        let mut own: Vec<_> = own.collect();
        own.sort_by_key(|it| (it.mark.index, it.port.id));
        Ok(own)
    }

    pub(super) async fn ports_of(&self, request: &Request) -> Result<Vec<OwnPort>> {
        let mut ports = self.own_ports(Some(&request.server)).await?;
        ports.retain(|it| it.mark.label == request.label);
        Ok(ports)
    }

    /// Neutron lets a member create a `manila:share` port, but not delete it again.
    pub(super) async fn check_role(&self) -> Result<()> {
        let token = self.cloud.login().await.map_err(failed)?;
        let may_delete = ["admin", "service", "advsvc"].iter().any(|role| token.has_role(role));
        // Without Keystone there are no roles.
        if may_delete || token.roles().is_empty() {
            return Ok(());
        }
        let message = format!("deleting {DEVICE_OWNER} ports needs the admin or service role");
        Err(Error::new(ErrorKind::Forbidden, message))
    }

    /// False if another manager has made the port, or was making it.
    pub(super) async fn create_port(
        &self,
        request: &Request,
        site: &Site,
        index: usize,
    ) -> Result<bool> {
        let mark = PortMark {
            cluster: self.options.cluster.clone(),
            backend: self.backend.to_owned(),
            label: request.label,
            index,
            count: request.count,
            subnet: site.subnet,
        };
        let (ports, body) = (self.neutron.ports(), self.body(request, site, &mark));
        let mut salt = 0;
        loop {
            let mac_address = mark.mac_address(&request.server, salt);
            match ports.create(&body.clone().mac_address(mac_address)).await {
                Err(error) if error.is_mac_taken() && salt < SALTS => {
                    let filter = PortFilter::new().network(site.network).mac_address(mac_address);
                    let holders = ports.list_all(&filter).await;
                    if holders
                        .map_err(failed)?
                        .iter()
                        .all(|it| it.description.starts_with(mark::FAMILY))
                    {
                        return Ok(false);
                    }
                    salt += 1;
                }
                outcome => return outcome.map(|_| true).map_err(failed),
            }
        }
    }

    fn body(&self, request: &Request, site: &Site, mark: &PortMark) -> PortCreate {
        let mut body = PortCreate::new(site.network)
            .fixed_ip(site.subnet)
            .name(format!("{}_{}", request.server, mark.index))
            .description(mark.to_string())
            .device_owner(DEVICE_OWNER)
            .device_id(&request.server)
            // As in Manila: on an external network, the port only reserves its address.
            .admin_state_up(!site.external);
        body = site.project.iter().fold(body, PortCreate::project);
        body = self.options.port_security.into_iter().fold(body, PortCreate::port_security_enabled);
        if let Some(binding) = &self.options.binding {
            body = body.host(&binding.host).vnic_type(binding.vnic_type.clone());
            if !binding.switch_ports.is_empty() {
                let links = ("local_link_information".to_owned(), json!(binding.switch_ports));
                body = body.profile([links].into_iter().collect());
            }
        }
        body
    }

    pub(super) async fn await_binding(&self, ports: &[OwnPort]) -> Result<()> {
        let Some(binding) = &self.options.binding else { return Ok(()) };
        let has_failed = |port: &Port| port.is_binding_failed() || port.status == Status::Error;
        for OwnPort { port, .. } in ports {
            if has_failed(port) {
                let message = format!("Neutron cannot bind port {} to {}", port.name, binding.host);
                return Err(Error::new(ErrorKind::Service, message));
            }
            if binding.vnic_type != VnicType::Normal && port.admin_state_up && !port.is_active() {
                let active = self.neutron.ports().wait(port.id, Port::is_active);
                active.fail_if(has_failed).timeout(binding.timeout).await.map_err(failed)?;
            }
        }
        Ok(())
    }
}
