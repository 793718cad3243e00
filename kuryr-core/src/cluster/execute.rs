//! Carries out steps. Every one of them can be repeated.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use neutron_client::neutron::{
    FloatingIp, FloatingIpCreate, FloatingIpFilter, FloatingIpUpdate, GatewaySpec, NetworkCreate,
    NetworkFilter, Port, PortCreate, PortFilter, PortUpdate, Router, RouterCreate, RouterFilter,
    RouterUpdate, SecurityGroupCreate, SecurityGroupFilter, Subnet, SubnetCreate, SubnetFilter,
    SubnetUpdate, TrunkCreate, TrunkFilter,
};
use neutron_client::octavia::{
    Algorithm, HealthMonitorCreate, ListenerCreate, LoadBalancer, LoadBalancerCreate,
    LoadBalancerFilter, MemberCreate, MonitorType, PoolCreate, Protocol,
};
use neutron_client::{IpNet, ListenerId, NetworkId, PoolId, SecurityGroupId, TrunkId};

use super::Cluster;
use super::inventory::{mark, router_of};
use super::network::{Known, need, service_range};
use super::step::{API, Action, ApiAction, Group, Net, ROUTER, Removal, Step};
use crate::{Error, Result, ranges};

/// Steps under way at one time.
const AT_ONCE: usize = 8;

/// What a step made, for later ones to build on.
enum Made {
    Nothing,
    Network(Net, NetworkId),
    Subnet(Net, Box<Subnet>),
    Router(Box<Router>),
    Group(Group, SecurityGroupId),
    Port(String, Box<Port>),
    Trunk(String, TrunkId),
    Balancer(Box<LoadBalancer>),
    Listener(ListenerId),
    Pool(PoolId),
    FloatingIp(Box<FloatingIp>),
}

impl Known {
    fn learn(&mut self, made: Made) {
        match made {
            Made::Nothing => {}
            Made::Network(net, id) => _ = self.networks.insert(net, id),
            Made::Subnet(net, subnet) => _ = self.subnets.insert(net, *subnet),
            Made::Router(router) => self.router = Some(*router),
            Made::Group(group, id) => _ = self.groups.insert(group, id),
            Made::Port(node, port) => _ = self.ports.insert(node, *port),
            Made::Trunk(node, id) => _ = self.trunks.insert(node, id),
            Made::Balancer(balancer) => self.balancer = Some(*balancer),
            Made::Listener(id) => self.listener = Some(id),
            Made::Pool(id) => self.pool = Some(id),
            Made::FloatingIp(address) => self.floating_ip = Some(*address),
        }
    }

    fn groups(&self, groups: &[Group]) -> Result<Vec<SecurityGroupId>> {
        groups.iter().map(|group| self.group(*group)).collect()
    }
}

impl Cluster {
    /// Stops at a failure once the steps under way have ended. Only a removal that the cloud
    /// refuses does not hold up the others.
    pub(super) async fn execute(
        &self,
        steps: &[Step],
        known: &mut Known,
        progress: &mut (dyn FnMut(&Step) + Send),
    ) -> Result<()> {
        let (mut failures, mut must_stop) = (Vec::new(), false);
        let mut rest = steps;
        while !rest.is_empty() && !must_stop {
            let together = 1 + rest.windows(2).take_while(|it| it[0].runs_beside(&it[1])).count();
            let mut waiting = rest[..together].iter();
            rest = &rest[together..];

            let (mut running, mut made) = (FuturesUnordered::new(), Vec::new());
            loop {
                while !must_stop
                    && running.len() < AT_ONCE
                    && let Some(step) = waiting.next()
                {
                    progress(step);
                    running.push(self.attempt(step, known));
                }
                match running.next().await {
                    Some((_, Ok(it))) => made.push(it),
                    Some((step, Err(error))) => {
                        must_stop |= step.is_needed_by_the_rest() || error.is_transient();
                        failures.push((step, error));
                    }
                    None => break,
                }
            }
            drop(running);
            made.into_iter().for_each(|it| known.learn(it));
        }
        let more = failures.len().saturating_sub(1);
        match failures.into_iter().next() {
            None => Ok(()),
            Some((step, error)) if more == 0 => Err(error.within(format!("\"{step}\" failed"))),
            Some((step, error)) => {
                Err(error.within(format!("{more} more failed after \"{step}\"")))
            }
        }
    }

    /// The client settles a lost create by itself. After any other lost reply, this tries again.
    async fn attempt<'a>(&self, step: &'a Step, known: &Known) -> (&'a Step, Result<Made>) {
        let is_unsettled = |error: &Error| {
            error.cloud_error().is_some_and(|it| it.is_outcome_unknown() && it.is_transient())
        };
        let mut outcome = self.perform(&step.action, known).await;
        if outcome.as_ref().is_err_and(is_unsettled) {
            outcome = self.perform(&step.action, known).await;
        }
        (step, outcome)
    }

    /// The name and the description of a part.
    fn labels(&self, part: &str) -> (String, String) {
        (format!("{}-{}", self.name(), part.replace(':', "-")), mark(&self.owner, part))
    }

    async fn perform(&self, action: &Action, known: &Known) -> Result<Made> {
        let (neutron, project) = (&self.neutron, &self.project);
        Ok(match *action {
            Action::Network(net) => {
                let (name, mark) = self.labels(net.part());
                let key = NetworkFilter::new().project(project).description(&mark);
                let body = NetworkCreate::new().name(name).description(mark);
                Made::Network(net, neutron.networks().create_or_adopt(&body, &key).await?.id)
            }
            Action::Subnet { net, home, cidr, ref nameservers } => {
                let (name, mark) = self.labels(net.part());
                let network = *need(known.networks.get(&home), "a network")?;
                let key = SubnetFilter::new().network(network).description(&mark);
                let body = subnet(net, network, cidr)?.name(name).description(mark);
                let body = body.dns_nameservers(nameservers.iter().copied());
                Made::Subnet(net, neutron.subnets().create_or_adopt(&body, &key).await?.into())
            }
            Action::Nameservers(id, ref nameservers) => {
                let change = SubnetUpdate::new().dns_nameservers(nameservers.iter().copied());
                neutron.subnets().update(id, &change).await.map(|_| Made::Nothing)?
            }
            Action::Router { external } => {
                let (name, mark) = self.labels(ROUTER);
                let key = RouterFilter::new().project(project).description(&mark);
                let body = RouterCreate::new().name(name).description(mark);
                let body =
                    external.map(GatewaySpec::new).into_iter().fold(body, RouterCreate::gateway);
                Made::Router(neutron.routers().create_or_adopt(&body, &key).await?.into())
            }
            Action::Gateway(external) => {
                let change = match external {
                    Some(network) => RouterUpdate::new().gateway(GatewaySpec::new(network)),
                    None => RouterUpdate::new().clear_gateway(),
                };
                Made::Router(neutron.routers().update(known.router()?.id, &change).await?.into())
            }
            Action::Interface(net) => {
                let subnet = known.subnet(net)?;
                let body =
                    PortCreate::new(subnet.network_id).fixed_ip((subnet.id, subnet.gateway_ip));
                let port =
                    self.port(&net.gateway_part(), subnet, body.no_security_groups()).await?;
                if router_of(&port).is_none() {
                    neutron.routers().add_interface(known.router()?.id, port.id).await?;
                }
                Made::Nothing
            }
            Action::Group(group) => {
                let (name, mark) = self.labels(group.part());
                let key = SecurityGroupFilter::new().project(project).description(&mark);
                let body = SecurityGroupCreate::new().name(name).description(mark);
                Made::Group(group, neutron.security_groups().create_or_adopt(&body, &key).await?.id)
            }
            Action::Rules(group, ref rules) => {
                neutron.security_groups().set_rules(known.group(group)?, rules).await?;
                Made::Nothing
            }
            Action::Port { ref node, ref groups } => {
                let subnet = known.subnet(Net::Nodes)?;
                let body = PortCreate::new(subnet.network_id).fixed_ip(subnet.id);
                let body = body.security_groups(known.groups(groups)?);
                Made::Port(node.clone(), self.port(node, subnet, body).await?.into())
            }
            Action::Regroup { ref node, ref groups, ref others } => {
                let all = [known.groups(groups)?, others.clone()].concat();
                let change = PortUpdate::new().security_groups(all);
                neutron
                    .ports()
                    .update(known.port(node)?.id, &change)
                    .await
                    .map(|_| Made::Nothing)?
            }
            Action::Trunk(ref node) => {
                let ((name, mark), port) = (self.labels(node), known.port(node)?.id);
                let (body, key) = (TrunkCreate::new(port), TrunkFilter::new().port(port));
                let body = body.name(name).description(mark);
                Made::Trunk(node.clone(), neutron.trunks().create_or_adopt(&body, &key).await?.id)
            }
            Action::Remove(ref removal) => match (self.remove(removal).await, removal) {
                (Err(error), Removal::QosPolicy(_)) if error.is_forbidden() => {
                    return Err(Error::from(error).within("that needs the admin role"));
                }
                (outcome, _) => outcome.map(|()| Made::Nothing)?,
            },
            Action::Balancer { ref provider } => {
                let ((name, mark), subnet) = (self.labels(API), known.subnet(Net::Nodes)?.id);
                let key = LoadBalancerFilter::new().project(project).description(&mark);
                let body = LoadBalancerCreate::on_subnet(subnet).name(name).description(mark);
                let body = provider.iter().fold(body, LoadBalancerCreate::provider);
                Made::Balancer(
                    self.octavia.create_or_adopt(&body, &key).await?.load_balancer.into(),
                )
            }
            Action::Api(ref action) => Box::pin(self.perform_for_api(action, known)).await?,
        })
    }

    async fn port(&self, part: &str, subnet: &Subnet, body: PortCreate) -> Result<Port> {
        let (name, mark) = self.labels(part);
        let key =
            PortFilter::new().project(&self.project).network(subnet.network_id).description(&mark);
        Ok(self.neutron.ports().create_or_adopt(&body.name(name).description(mark), &key).await?)
    }

    /// Part by part, because Octavia leaks the VIP's port when it refuses a whole tree.
    async fn perform_for_api(&self, action: &ApiAction, known: &Known) -> Result<Made> {
        let ((name, mark), subnet) = (self.labels(API), known.subnet(Net::Nodes)?.id);
        let (balancer, floating_ips) = (known.balancer()?, self.neutron.floating_ips());
        let (editor, vip) =
            (self.octavia.edit(balancer.id), need(balancer.vip_port_id, "a VIP port")?);
        Ok(match *action {
            ApiAction::Listener(port) => {
                let body = ListenerCreate::new(Protocol::Tcp, port).name(name).description(mark);
                Made::Listener(editor.add_listener(&body).await?.id)
            }
            ApiAction::Pool => {
                // OVN lacks round robin, and the others lack its algorithm.
                let is_ovn = balancer.provider == "ovn";
                let algorithm =
                    if is_ovn { Algorithm::SourceIpPort } else { Algorithm::RoundRobin };
                let body = PoolCreate::new(name, Protocol::Tcp, algorithm).description(mark);
                Made::Pool(
                    editor.add_pool(&body.listener(need(known.listener, "a listener")?)).await?.id,
                )
            }
            ApiAction::Members { ref nodes, port } => {
                let member = |node: &String| {
                    Ok(MemberCreate::new(known.address(node)?, port).name(node).subnet(subnet))
                };
                let members = nodes.iter().map(member).collect::<Result<Vec<_>>>()?;
                editor
                    .set_members(need(known.pool, "a pool")?, &members)
                    .await
                    .map(|_| Made::Nothing)?
            }
            ApiAction::Monitor => {
                let body = HealthMonitorCreate::new(MonitorType::Tcp).name(name);
                editor
                    .add_health_monitor(need(known.pool, "a pool")?, &body)
                    .await
                    .map(|_| Made::Nothing)?
            }
            ApiAction::FloatingIp(network) => {
                let key = FloatingIpFilter::new().port(vip).description(&mark);
                let body = FloatingIpCreate::new(network).port(vip).description(mark);
                Made::FloatingIp(floating_ips.create_or_adopt(&body, &key).await?.into())
            }
            ApiAction::Associate => {
                let id = need(known.floating_ip.as_ref(), "a floating IP")?.id;
                Made::FloatingIp(
                    floating_ips.update(id, &FloatingIpUpdate::new().port(vip)).await?.into(),
                )
            }
        })
    }
}

/// Only nodes ask DHCP. Kubernetes hands out the lower half of the Services' subnet, from its first
/// address on, so the gateway and whatever ports Neutron or Octavia need are kept to the upper half.
fn subnet(net: Net, network: NetworkId, cidr: IpNet) -> Result<SubnetCreate> {
    let body = SubnetCreate::new(network, cidr).enable_dhcp(net == Net::Nodes);
    if net != Net::Services {
        return Ok(body);
    }
    let (hosts, lower) = (ranges::hosts(cidr), need(service_range(cidr), "a service range")?);
    let pools = ranges::without([hosts], [lower.into(), hosts.end().into()]);
    Ok(body.gateway(hosts.end()).allocation_pools(pools))
}
