//! Which resources go, in what order, and what stands in the way. Nothing here makes a request.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use neutron_client::neutron::{FloatingIp, Port, Route};
use neutron_client::{IpNet, PortId, ProjectId};
use serde::Serialize;

use super::inventory::{Inventory, Marked, router_of};
use super::step::{Action, Removal, Step};
use super::traces;
use crate::{Error, ErrorKind, NODE_PORT_INSTANCE, Owner, Result, in_vm, join};

/// The steps that remove a cluster. It prints as one line for each step and each obstacle.
#[derive(Debug, Clone, Serialize)]
pub struct Teardown {
    steps: Vec<Step>,
    obstacles: Vec<String>,
    #[serde(skip)]
    pub(super) is_forced: bool,
    #[serde(skip)]
    pub(super) made_for: (Owner, ProjectId),
}

impl Teardown {
    /// In order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The servers and other foreign resources that still rely on something of the cluster's.
    pub fn obstacles(&self) -> &[String] {
        &self.obstacles
    }

    /// Goes ahead despite obstacles. Servers lose the cluster's ports, and foreign ports their
    /// router. No foreign resource is deleted, so what holds one stays and is reported. Only a
    /// foreign rule goes with the security group that it names, as Neutron has it.
    #[must_use]
    pub fn force(self) -> Self {
        Self { is_forced: true, ..self }
    }

    pub(super) fn check_is_clear(&self) -> Result<()> {
        let more = match self.obstacles.len() {
            0 => return Ok(()),
            count @ 6.. => format!("; and {} more", count - 5),
            _ => String::new(),
        };
        let message = format!("still in use: {}{more}", join(self.obstacles.iter().take(5), "; "));
        Err(Error::new(ErrorKind::InUse, message))
    }
}

impl Display for Teardown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))?;
        if self.steps.is_empty() {
            writeln!(f, "nothing to remove")?;
        }
        self.obstacles.iter().try_for_each(|obstacle| writeln!(f, "in the way: {obstacle}"))
    }
}

pub(super) fn is_of_cluster(has: &Inventory, description: &str) -> bool {
    Owner::from_mark(description).is_some_and(|it| it.cluster() == has.owner.cluster())
}

/// Removes all that has a mark with the cluster's name, whichever driver made it.
pub(super) fn everything(has: &Inventory) -> Teardown {
    let mut teardown = Demolition::plan(has, &|_, description| is_of_cluster(has, description));
    teardown.steps.splice(..0, traces::on_foreign_resources(has));
    teardown
}

/// Removes what was made for the cluster's description and is no longer wanted.
pub(super) fn surplus(has: &Inventory, kept: &BTreeSet<&str>) -> Teardown {
    Demolition::plan(has, &|id, description| has.owner.made(description) && !kept.contains(id))
}

struct Demolition<'a> {
    has: &'a Inventory,
    /// Judges by id and description.
    is_doomed: &'a dyn Fn(&str, &str) -> bool,
    /// The ports that are deleted one by one.
    ports: BTreeMap<PortId, &'a Port>,
    /// The ids of the subnets that go.
    subnets: BTreeSet<&'a str>,
    steps: Vec<Step>,
    obstacles: Vec<String>,
}

pub(super) fn called<'a>(name: &'a str, id: &'a impl AsRef<str>) -> &'a str {
    if name.is_empty() { id.as_ref() } else { name }
}

fn is_kept(port: &Port) -> bool {
    Owner::from_mark(&port.description).is_some_and(|it| it.instance() == crate::KEPT_INSTANCE)
}

impl<'a> Demolition<'a> {
    fn plan(has: &'a Inventory, is_doomed: &'a dyn Fn(&str, &str) -> bool) -> Teardown {
        let (ports, subnets, steps, obstacles) = Default::default();
        let mut it = Self { has, is_doomed, ports, subnets, steps, obstacles };
        it.subnets = it.doomed(&has.subnets).into_iter().map(|it| it.id.as_str()).collect();
        it.choose_ports();
        it.balancers();
        it.routes();
        it.ports();
        it.routers();
        it.networks();
        it.policies();
        let obstacles = it.obstacles.iter().map(|it| it.replace(char::is_control, " ")).collect();
        let made_for = (has.owner.clone(), has.project.clone());
        Teardown { steps: it.steps, obstacles, is_forced: false, made_for }
    }

    fn goes(&self, resource: &impl Marked) -> bool {
        let (id, description) = resource.label();
        (self.is_doomed)(id, description)
    }

    fn doomed<K: Marked>(&self, among: &'a [K]) -> Vec<&'a K> {
        among.iter().filter(|it| self.goes(*it)).collect()
    }

    fn remove(&mut self, removal: Removal, what: &str, name: impl Display) {
        self.steps.push(Step::new(Action::Remove(removal), format_args!("- {what} {name}")));
    }

    fn loses_subnet(&self, port: &Port) -> bool {
        port.fixed_ips.iter().any(|it| self.subnets.contains(it.subnet_id.as_str()))
    }

    fn choose_ports(&mut self) {
        let has = self.has;
        let trunked = self.doomed(&has.trunks).into_iter().flat_map(|trunk| &trunk.sub_ports);
        let trunked: BTreeSet<_> = trunked.map(|it| it.port_id).collect();
        let vips: BTreeSet<_> = has.balancers.iter().filter_map(|it| it.vip_port_id).collect();
        let nodes: BTreeSet<_> = self.doomed(&has.ports).into_iter().map(|it| it.id).collect();
        let groups = self.doomed(&has.groups);
        for port in has.ports.iter().filter(|it| router_of(it).is_none()) {
            let name = called(&port.name, &port.id);
            // A crash or a refusal during a load balancer's creation leaves its unmarked port.
            let is_stray_vip = self.loses_subnet(port)
                && !vips.contains(&port.id)
                && (port.name.starts_with("ovn-lb-vip-")
                    || port.description == "neutron-client/1 vip");
            let is_in_lost_node = is_of_cluster(has, &port.description)
                && (trunked.contains(&port.id)
                    || in_vm::vm_of(port).is_some_and(|vm| nodes.contains(&vm)));
            let is_the_clouds = vips.contains(&port.id)
                || ["network:", "ovn-lb", "Octavia"]
                    .iter()
                    .any(|it| port.device_owner.starts_with(it))
                || ["ovn-lb-", "octavia-lb-"].iter().any(|it| port.name.starts_with(it));

            if is_in_lost_node && !self.goes(port) && is_kept(port) {
                // Its pod may come back on another node. The trunk lets go of it as it is deleted.
                continue;
            }
            if self.goes(port) || is_stray_vip || is_in_lost_node {
                self.ports.insert(port.id, port);
                if has.owner.made(&port.description) && !port.device_id.is_empty() {
                    self.obstacles.push(format!("server {} has port {name}", port.device_id));
                }
            } else if self.loses_subnet(port) && !is_the_clouds {
                self.obstacles.push(format!("port {name} is on a subnet that would go"));
            } else if let Some(group) =
                groups.iter().find(|it| port.security_groups.contains(&it.id))
                && !has.owner.made(&port.description)
                && !is_the_clouds
            {
                self.obstacles.push(format!("port {name} is in security group {}", group.name));
            }
        }
    }

    fn balancers(&mut self) {
        let has = self.has;
        let is_a_lost_pods = |it: &FloatingIp| {
            it.port_id.is_some_and(|port| self.ports.contains_key(&port))
                && is_of_cluster(has, &it.description)
                && Owner::from_mark(&it.description).is_some_and(|it| it.host().is_some())
        };
        let floating = has.floating_ips.iter().filter(|it| self.goes(*it) || is_a_lost_pods(it));
        for it in floating.collect::<Vec<_>>() {
            self.remove(Removal::FloatingIp(it.id), "floating IP", it.floating_ip_address);
        }
        let (doomed, others): (Vec<_>, Vec<_>) =
            has.balancers.iter().partition(|it| self.goes(*it));
        for balancer in others {
            for it in self.doomed(&has.pools).iter().filter(|it| balancer.pools.contains(&it.id)) {
                self.remove(Removal::Pool(balancer.id, it.id), "pool", called(&it.name, &it.id));
            }
            for it in
                self.doomed(&has.listeners).iter().filter(|it| balancer.listeners.contains(&it.id))
            {
                self.remove(
                    Removal::Listener(balancer.id, it.id),
                    "listener",
                    called(&it.name, &it.id),
                );
            }
            if balancer.vip_subnet_id.is_some_and(|id| self.subnets.contains(id.as_str())) {
                let name = called(&balancer.name, &balancer.id);
                self.obstacles.push(format!("load balancer {name} is on a subnet that would go"));
            }
        }
        for it in doomed {
            self.remove(Removal::Balancer(it.id), "load balancer", called(&it.name, &it.id));
        }
    }

    /// A router keeps any interface through which a route leads.
    fn routes(&mut self) {
        let has = self.has;
        for router in &has.routers {
            let interfaces =
                has.ports.iter().filter(|it| router_of(it) == Some(router.id.as_str()));
            let interfaces: Vec<_> = interfaces.collect();
            let leads_to_node = |route: &Route| {
                self.ports.values().any(|port| {
                    port.addresses().any(|it| it == route.nexthop)
                        && interfaces.iter().any(|it| it.network_id == port.network_id)
                        && Owner::from_mark(&port.description)
                            .is_some_and(|it| it.instance().starts_with(NODE_PORT_INSTANCE))
                })
            };
            let (ours, others): (Vec<_>, Vec<_>) = router
                .routes
                .iter()
                .cloned()
                .partition(|it| self.goes(router) || leads_to_node(it));

            let lost = interfaces.iter().filter(|it| self.goes(**it) || self.loses_subnet(it));
            let lost: Vec<_> = lost.flat_map(|it| &it.fixed_ips).map(|it| it.subnet_id).collect();
            let lost: Vec<_> = has.subnets.iter().filter(|it| lost.contains(&it.id)).collect();
            let name = called(&router.name, &router.id);
            for route in others {
                if lost.iter().any(|subnet| subnet.cidr.contains(&route.nexthop)) {
                    let hop = route.nexthop;
                    self.obstacles.push(format!("router {name} has a route through {hop}"));
                }
            }
            if !ours.is_empty() {
                let what = format!("{} routes of router", ours.len());
                self.remove(Removal::Routes(router.id, ours), &what, name);
            }
        }
    }

    fn ports(&mut self) {
        let has = self.has;
        // In the ipvlan and macvlan modes a driver's port only reserves an address, for a pair.
        let reserved = self.ports.values().filter(|port| !has.owner.made(&port.description));
        let reserved: BTreeSet<_> = reserved
            .flat_map(|port| port.addresses().map(|ip| (port.network_id, IpNet::from(ip))))
            .collect();
        for port in &has.ports {
            let pairs = port.allowed_address_pairs.iter().map(|pair| pair.ip_address.block());
            let pairs: Vec<_> =
                pairs.filter(|it| reserved.contains(&(port.network_id, *it))).collect();
            if !pairs.is_empty() && !self.ports.contains_key(&port.id) {
                let what = format!("{} address pairs of port", pairs.len());
                self.remove(Removal::Pairs(port.id, pairs), &what, called(&port.name, &port.id));
            }
        }
        let (doomed, others): (Vec<_>, Vec<_>) = has.trunks.iter().partition(|it| self.goes(*it));
        for trunk in others {
            let name = called(&trunk.name, &trunk.id);
            let ports = trunk.sub_ports.iter().map(|it| it.port_id);
            let ports: Vec<_> = ports.filter(|id| self.ports.contains_key(id)).collect();
            if !ports.is_empty() {
                let what = format!("{} sub-ports of trunk", ports.len());
                self.remove(Removal::SubPorts(trunk.id, ports), &what, name);
            }
            if self.ports.contains_key(&trunk.port_id) {
                self.obstacles.push(format!("trunk {name} is on a port that would go"));
            }
        }
        for trunk in doomed {
            let name = called(&trunk.name, &trunk.id);
            self.remove(Removal::Trunk(trunk.id), "trunk", name);
            let parent = has.ports.iter().find(|it| it.id == trunk.port_id);
            if let Some(parent) = parent.filter(|it| !self.ports.contains_key(&it.id))
                && !parent.device_id.is_empty()
                && !trunk.sub_ports.is_empty()
            {
                let server = &parent.device_id;
                self.obstacles.push(format!("server {server} has sub-ports on trunk {name}"));
            }
            let is_ours =
                |id| has.ports.iter().any(|it| it.id == id && is_of_cluster(has, &it.description));
            for it in trunk.sub_ports.iter().filter(|it| !is_ours(it.port_id)) {
                self.obstacles.push(format!("port {} is a sub-port of trunk {name}", it.port_id));
            }
        }
        for (id, port) in self.ports.clone() {
            self.remove(Removal::Port(id), "port", called(&port.name, &id));
        }
    }

    fn routers(&mut self) {
        let (has, routers) = (self.has, self.doomed(&self.has.routers));
        for port in &has.ports {
            let Some(Ok(router)) = router_of(port).map(str::parse) else { continue };
            let name = called(&port.name, &port.id);
            if self.goes(port) || self.loses_subnet(port) {
                self.remove(Removal::Interface(router, port.id), "router interface", name);
            } else if let Some(router) = routers.iter().find(|it| it.id == router) {
                self.obstacles
                    .push(format!("port {name} is an interface of router {}", router.name));
            }
        }
        for it in routers {
            self.remove(Removal::Router(it.id), "router", called(&it.name, &it.id));
        }
    }

    fn networks(&mut self) {
        let (has, mut networks) = (self.has, self.doomed(&self.has.networks));
        // Neutron deletes a network's subnets with it, whoever made them.
        networks.retain(|network| {
            let foreign = network.subnets.iter().find(|id| !self.subnets.contains(id.as_str()));
            self.obstacles
                .extend(foreign.map(|id| format!("subnet {id} is on network {}", network.name)));
            foreign.is_none()
        });
        for it in self.doomed(&has.subnets) {
            if networks.iter().all(|network| network.id != it.network_id) {
                self.remove(Removal::Subnet(it.id), "subnet", called(&it.name, &it.id));
            }
        }
        for it in networks {
            self.remove(Removal::Network(it.id), "network", called(&it.name, &it.id));
        }
        for it in self.doomed(&has.subnet_pools) {
            self.remove(Removal::SubnetPool(it.id), "subnet pool", called(&it.name, &it.id));
        }
    }

    fn policies(&mut self) {
        let has = self.has;
        let (doomed, others): (Vec<_>, Vec<_>) = has.groups.iter().partition(|it| self.goes(*it));
        for group in others {
            for rule in &group.rules {
                if (self.is_doomed)(rule.id.as_str(), &rule.description) {
                    self.remove(Removal::Rule(rule.id), "a rule of security group", &group.name);
                } else if let Some(remote) =
                    doomed.iter().find(|it| Some(it.id) == rule.remote_group_id)
                {
                    // Neutron would delete the rule with the group that it names.
                    self.obstacles
                        .push(format!("a rule of {} names group {}", group.name, remote.name));
                }
            }
        }
        for it in doomed {
            self.remove(Removal::Group(it.id), "security group", called(&it.name, &it.id));
        }
        for it in self.doomed(&has.address_groups) {
            self.remove(Removal::AddressGroup(it.id), "address group", called(&it.name, &it.id));
        }
        for it in self.doomed(&has.qos_policies) {
            self.remove(Removal::QosPolicy(it.id), "QoS policy", called(&it.name, &it.id));
        }
    }
}
