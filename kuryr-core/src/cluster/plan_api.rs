//! The part of a plan that concerns the API server's load balancer and its floating IP.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use neutron_client::NetworkId;
use neutron_client::octavia::{Member, ProvisioningStatus};

use super::Choice;
use super::plan::Planner;
use super::step::{API, Action, ApiAction};
use crate::{Error, ErrorKind, Result, join};

/// What has failed, or is on its way out, is replaced.
fn is_sound(status: &ProvisioningStatus) -> bool {
    use ProvisioningStatus::{Deleted, Error, PendingDelete};
    !matches!(status, Error | PendingDelete | Deleted)
}

impl Planner<'_> {
    pub(super) fn api(&mut self, external: Option<NetworkId>) -> Result<()> {
        let (has, choice) = (self.has, &self.spec.load_balancer);
        if *choice == Choice::None || !has.has_balancers {
            if self.existing.floating_ip.is_some() {
                return Err(Error::invalid("floating_ip needs a load balancer"));
            }
            let note = "the cloud offers this user no load balancers, so the API server has none";
            self.notes.extend((*choice == Choice::Auto).then(|| note.to_owned()));
            return Ok(());
        }
        let mut ours = has.all(&has.balancers, API);
        ours.retain(|it| is_sound(&it.provisioning_status));
        let ours = ours.into_iter().min_by_key(|it| it.listeners.is_empty());
        self.known.balancer = self.keep(self.existing.balancer.as_ref().or(ours)).cloned();

        let provider = self.spec.load_balancer_provider.clone();
        match (&self.known.balancer, provider) {
            (None, provider) => {
                self.add(
                    Action::Balancer { provider },
                    format!("+ load balancer {}", self.name(API)),
                );
            }
            (Some(held), Some(provider)) if held.provider != provider => {
                let held = &held.provider;
                return Err(Error::invalid(format!(
                    "load_balancer_provider is {provider}, but the load balancer's is {held}"
                )));
            }
            _ => {}
        }
        self.listener_and_pool()?;
        self.floating_ip(external)
    }

    fn change(&mut self, action: ApiAction, text: impl std::fmt::Display) {
        self.add(Action::Api(action), text);
    }

    fn listener_and_pool(&mut self) -> Result<()> {
        let (has, port) = (self.has, self.spec.api_port);
        let listeners = self.known.balancer.as_ref().map_or(&[][..], |it| &it.listeners);
        let listener =
            has.listeners.iter().find(|it| it.protocol_port == port && listeners.contains(&it.id));
        if listener.is_some_and(|it| !has.owner.made(&it.description)) {
            let message = format!("the load balancer already listens on port {port}");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        let listener = self.keep(listener.filter(|it| is_sound(&it.provisioning_status)));
        self.known.listener = listener.map(|it| it.id);
        if listener.is_none() {
            self.change(ApiAction::Listener(port), format!("+ listener on TCP port {port}"));
        }

        let pool = has
            .pools
            .iter()
            .find(|pool| listener.is_some_and(|it| it.default_pool_id == Some(pool.id)));
        let pool = self.keep(pool.filter(|it| is_sound(&it.provisioning_status)));
        self.known.pool = pool.map(|it| it.id);
        if pool.is_none() {
            self.change(ApiAction::Pool, format!("+ pool {}", self.name(API)));
        }

        let nodes: Vec<_> = self.spec.nodes().filter(|it| it.1).map(|it| it.0).collect();
        let held = pool.and_then(|it| has.members.get(&it.id)).into_iter().flatten();
        let held: BTreeSet<_> = held
            .map(|it: &Member| is_sound(&it.provisioning_status).then(|| it.endpoint()))
            .collect();
        let endpoint = |node: &String| Some(SocketAddr::new(self.known.address(node).ok()?, port));
        if held.contains(&None) || held != nodes.iter().map(endpoint).collect() {
            let text = format!("~ pool members: [{}]", join(&nodes, ", "));
            self.change(ApiAction::Members { nodes, port }, text);
        }
        if pool.is_none_or(|it| it.health_monitor_id.is_none()) {
            self.change(ApiAction::Monitor, "+ health monitor");
        }
        Ok(())
    }

    fn floating_ip(&mut self, external: Option<NetworkId>) -> Result<()> {
        let (has, vip) = (self.has, self.known.balancer.as_ref().and_then(|it| it.vip_port_id));
        let is_on_vip = |port| vip.is_some() && port == vip;
        let on_vip = has.floating_ips.iter().find(|it| is_on_vip(it.port_id));
        let found = match (&self.spec.floating_ip, &self.existing.floating_ip) {
            (Choice::None, _) => return Ok(()),
            (_, Some(named)) if is_on_vip(named.port_id) => Some(named),
            (_, Some(named)) => {
                let is_free = named.port_id.is_none_or(|port| {
                    has.all(&has.balancers, API).iter().any(|it| it.vip_port_id == Some(port))
                });
                let address = named.floating_ip_address;
                let refuse = |why| Err(Error::invalid(format!("floating_ip {address} {why}")));
                if !is_free {
                    return refuse("belongs to another port");
                }
                // Only deleting our own load balancer gives the address back as it was.
                if self.existing.balancer.is_some() {
                    return refuse("is not the existing load balancer's");
                }
                if Some(named.floating_network_id) != external {
                    return refuse("is not on the router's external network");
                }
                Some(named)
            }
            (_, None) => on_vip.filter(|it| !has.owner.made(&it.description)).or_else(|| {
                let ours = has.all(&has.floating_ips, API).into_iter();
                let ours = ours.filter(|it| Some(it.floating_network_id) == external);
                ours.min_by_key(|it| !is_on_vip(it.port_id))
            }),
        };
        self.known.floating_ip = self.keep(found).cloned();
        match (found, external) {
            (Some(held), _) if is_on_vip(held.port_id) => {}
            (Some(held), _) => {
                let address = held.floating_ip_address;
                self.change(
                    ApiAction::Associate,
                    format!("~ floating IP {address}: to the load balancer"),
                );
            }
            (None, Some(network)) => self.change(ApiAction::FloatingIp(network), "+ floating IP"),
            (None, None) if self.spec.external_network == Choice::None => {}
            (None, None) => {
                self.notes.push("with no gateway, the API server has no floating IP".into())
            }
        }
        Ok(())
    }
}
