//! Compares what a Service should have with what it has. Every choice is made here.

use std::collections::{BTreeMap, BTreeSet};

use neutron_client::LoadBalancerId;
use neutron_client::neutron::Port;
use neutron_client::octavia::{LoadBalancerTree, PersistenceType, PoolTree, ProvisioningStatus};

use super::holds::Holds;
use super::observed::Held;
use super::steps::{Build, Change, Removal, Track, Vip};
use super::wanted::{Balancer, Floating, Listener};
use super::{Notice, Observed, Plan, Wanted};

/// The steps that give a Service what it should have.
pub fn plan(wanted: &Wanted, observed: &Observed) -> Plan {
    let mut planner = Planner {
        observed,
        balancers: observed.balancers.iter().collect(),
        ports: observed.ports.iter().collect(),
        plan: Plan {
            wanted: wanted.clone(),
            first: Vec::new(),
            tracks: Vec::new(),
            last: Vec::new(),
            holds: Holds::default(),
            floating_ip: None,
            notices: wanted.notices.iter().cloned().collect(),
            is_waiting: false,
        },
    };
    for balancer in &wanted.balancers {
        planner.provide(balancer);
    }
    planner.remove_the_rest();
    planner.place_floating_ips();
    planner.plan.holds = Holds::of(&planner.plan, observed);
    planner.plan
}

/// The name by which the OVN provider knows a VIP's port. Without it, no floating IP would work.
pub(super) fn port_name(balancer: &Balancer, id: LoadBalancerId) -> String {
    format!("{}-lb-vip-{id}", balancer.provider.name)
}

struct Planner<'a> {
    observed: &'a Observed,
    /// What has not been accounted for yet.
    balancers: Vec<&'a Held>,
    ports: Vec<&'a Port>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn provide(&mut self, wanted: &Balancer) {
        let fits = |subnet, address| {
            subnet == Some(wanted.subnet.id) && wanted.address.is_none_or(|it| Some(it) == address)
        };
        let mut track = Track { removals: Vec::new(), build: None };
        let mut build = Build { balancer: wanted.clone(), existing: None, changes: Vec::new() };
        let held = take(&mut self.balancers, |it| {
            fits(it.tree.load_balancer.vip_subnet_id, it.tree.load_balancer.vip_address)
        });
        if let Some(held) = held {
            let balancer = &held.tree.load_balancer;
            let port = self.port_of(held);
            build.existing = port.zip(balancer.vip_address).map(|(port, address)| Vip {
                balancer: balancer.id,
                port: port.id,
                address,
            });
            let is_sound = balancer.provisioning_status != ProvisioningStatus::Error
                && wanted.provider.is(&balancer.provider)
                && !(held.has_pending_part() && held.is_overdue);
            if self.is_busy(held) || (is_sound && held.has_pending_part()) {
                self.plan.is_waiting = true;
                if build.existing.is_none() {
                    return;
                }
            } else if let Some(port) = port.filter(|_| is_sound && build.existing.is_some()) {
                if port.name != port_name(wanted, balancer.id)
                    || port.device_id.is_empty()
                    || (wanted.dns_name.is_some() && port.dns_name != wanted.dns_name)
                {
                    build.changes.push(Change::NamePort);
                }
                build.changes.extend(listener_changes(wanted, &held.tree));
            } else {
                build.existing = None;
                // Clients know the address, also where Neutron chose it.
                build.balancer.address = wanted.address.or(balancer.vip_address);
                track.removals.push(Removal::Balancer(balancer.id));
                track.removals.extend(port.map(|port| Removal::Port(port.id)));
            }
            if wanted.dns_name.is_none() {
                self.unname(port);
            }
        } else if let Some(port) = self.leftover_port(wanted) {
            build.balancer.address = port.address_on(wanted.subnet.id);
            track.removals.push(Removal::Port(port.id));
        }
        track.build = Some(build);
        self.plan.tracks.push(track);
    }

    fn port_of(&mut self, held: &Held) -> Option<&'a Port> {
        take(&mut self.ports, |port| Some(port.id) == held.tree.load_balancer.vip_port_id)
    }

    /// A port that has the wanted address and no load balancer, as a crash leaves it.
    fn leftover_port(&mut self, wanted: &Balancer) -> Option<&'a Port> {
        let balancers = &self.observed.balancers;
        take(&mut self.ports, |port| {
            let address = port.address_on(wanted.subnet.id);
            address.is_some_and(|it| wanted.address.is_none_or(|wanted| wanted == it))
                && balancers.iter().all(|it| it.tree.load_balancer.vip_port_id != Some(port.id))
        })
    }

    /// Whether Octavia would refuse even to delete it.
    fn is_busy(&mut self, held: &Held) -> bool {
        let balancer = &held.tree.load_balancer;
        let (id, status) = (balancer.id, &balancer.provisioning_status);
        if status.is_pending() && held.is_overdue {
            let message = format!(
                "load balancer {id} is stuck in {status}; the cloud's operator must reset it"
            );
            self.plan.notices.push(Notice::new("Stuck", message));
        }
        status.is_pending()
    }

    /// OVN drops a name with any port that has it, so the old port loses it before a new one gets it.
    fn unname(&mut self, port: Option<&Port>) {
        if let Some(port) = port
            && let Some(name) = port.dns_name.clone().filter(|name| !name.is_empty())
            && self.plan.wanted.balancers.iter().any(|it| it.dns_name.is_some())
        {
            self.plan.first.push(Removal::DnsName(port.id, name));
        }
    }

    fn remove_the_rest(&mut self) {
        for held in std::mem::take(&mut self.balancers) {
            let port = self.port_of(held);
            self.unname(port);
            if self.is_busy(held) {
                self.plan.is_waiting = true;
                continue;
            }
            let mut removals = vec![Removal::Balancer(held.tree.load_balancer.id)];
            removals.extend(port.map(|port| Removal::Port(port.id)));
            self.plan.tracks.push(Track { removals, build: None });
        }
        self.plan.first.extend(self.ports.drain(..).map(|port| Removal::Port(port.id)));
    }

    /// Whatever leads to the wrong place is cut first, and the new way in is opened last.
    fn place_floating_ips(&mut self) {
        let (plan, observed) = (&mut self.plan, self.observed);
        let (own, borrowed) = (&observed.own_floating_ips, &observed.borrowed_floating_ips);
        let mut builds = plan.tracks.iter_mut().filter_map(|track| track.build.as_mut());
        let exposed = builds.find_map(|build| Some((build.balancer.floating_ip?, build)));
        let chosen = match &exposed {
            Some((Floating::Existing(address), _)) => {
                own.iter().chain(borrowed).find(|it| it.floating_ip_address == *address)
            }
            _ => own.first().filter(|_| plan.wanted.keeps_floating_ip),
        };
        if let Some((floating, build)) = exposed {
            let held = observed.balancers.iter().find(|held| {
                build.existing.is_some_and(|vip| vip.balancer == held.tree.load_balancer.id)
            });
            let is_too_open = !build.balancer.sources.is_empty()
                && held.is_some_and(|held| {
                    held.tree.listeners.iter().any(|it| it.listener.allowed_cidrs.is_empty())
                });
            let is_in_place =
                chosen.zip(build.existing).is_some_and(|(it, vip)| it.port_id == Some(vip.port));
            let is_busy = held.is_some_and(|held| {
                held.tree.load_balancer.provisioning_status.is_pending() || held.has_pending_part()
            });
            let address = chosen.map(|it| it.floating_ip_address);
            if is_in_place && !is_too_open {
                plan.floating_ip = address;
            } else if !is_busy {
                build.changes.push(match (address, floating) {
                    (Some(address), _) | (None, Floating::Existing(address)) => {
                        Change::Associate(address)
                    }
                    (None, Floating::Allocated(network)) => Change::AllocateFloatingIp(network),
                });
            }
        }
        let mut cuts = Vec::new();
        for it in own.iter().chain(borrowed) {
            if it.port_id.is_some() && plan.floating_ip != Some(it.floating_ip_address) {
                cuts.push(Removal::Association(it.id, it.floating_ip_address));
            }
        }
        plan.first.splice(..0, cuts);
        let spare = own.iter().filter(|it| chosen.is_none_or(|chosen| chosen.id != it.id));
        plan.last.extend(spare.map(|it| Removal::FloatingIp(it.id, it.floating_ip_address)));
    }
}

/// Removals come before additions, since a listener's port must be free before it is added again.
fn listener_changes(balancer: &Balancer, tree: &LoadBalancerTree) -> Vec<Change> {
    let is_sound = |status: &ProvisioningStatus| *status != ProvisioningStatus::Error;
    let mut listeners: Vec<_> = tree.listeners.iter().map(|it| &it.listener).collect();
    let mut pools: Vec<_> = tree.pools.iter().collect();
    let mut changes = Vec::new();
    for wanted in &balancer.listeners {
        let Some(listener) = take(&mut listeners, |it| {
            (&it.protocol, it.protocol_port) == (&wanted.protocol, wanted.port)
                && is_sound(&it.provisioning_status)
        }) else {
            changes.push(Change::AddListener(wanted.clone()));
            continue;
        };
        if listener.allowed_cidrs.iter().copied().collect::<BTreeSet<_>>() != balancer.sources {
            changes.push(Change::Restrict(listener.id, wanted.to_string()));
        }
        // OVN's provider accepts a new algorithm for a pool, and goes on with the old one.
        match take(&mut pools, |it| {
            Some(it.pool.id) == listener.default_pool_id
                && it.pool.algorithm == wanted.algorithm
                && is_sound(&it.pool.provisioning_status)
        }) {
            Some(pool) => changes.extend(pool_changes(wanted, pool)),
            None => changes.push(Change::AddPool(listener.id, wanted.clone())),
        }
    }
    let pools = pools.iter().map(|it| Change::RemovePool(it.pool.id, it.pool.name.clone()));
    let listeners = listeners
        .iter()
        .map(|it| Change::RemoveListener(it.id, format!("{}/{}", it.protocol, it.protocol_port)));
    let mut all: Vec<_> = pools.chain(listeners).chain(changes).collect();
    // A port that cannot be added, for lack of quota say, must not leave the others with dead members.
    all.sort_by_key(|it| !matches!(it, Change::RemoveMonitor(..) | Change::SetMembers { .. }));
    all
}

fn pool_changes(wanted: &Listener, held: &PoolTree) -> Vec<Change> {
    let (pool, mut changes) = (held.pool.id, Vec::new());
    let has_affinity = match (wanted.affinity, &held.pool.session_persistence) {
        (Some(wanted), Some(held)) => {
            held.persistence_type == PersistenceType::SourceIp
                && wanted.seconds.is_none_or(|it| Some(it) == held.timeout)
        }
        (wanted, held) => wanted.is_none() && held.is_none(),
    };
    if !has_affinity {
        changes.push(Change::SetAffinity(pool, wanted.clone()));
    }

    // An old monitor would fail the new members, and a new one the old.
    let stale = held.health_monitor.as_ref().filter(|held| {
        held.provisioning_status == ProvisioningStatus::Error
            || wanted.monitor.as_ref().is_none_or(|wanted| !wanted.is(held))
    });
    changes.extend(stale.map(|it| Change::RemoveMonitor(it.id, wanted.to_string())));

    let listed =
        held.members.iter().filter(|it| it.provisioning_status != ProvisioningStatus::Deleted);
    let have: BTreeMap<_, _> = listed.clone().map(|it| (it.endpoint(), it.monitor_port)).collect();
    let want: BTreeMap<_, _> =
        wanted.members.iter().map(|it| (it.endpoint, it.monitor_port)).collect();
    if have != want || listed.clone().any(|it| it.provisioning_status == ProvisioningStatus::Error)
    {
        changes.push(Change::SetMembers {
            pool,
            to: wanted.clone(),
            from: have.into_keys().collect(),
        });
    }

    if stale.is_some() || held.health_monitor.is_none() {
        changes.extend(
            wanted.monitor.clone().map(|it| Change::AddMonitor(pool, wanted.to_string(), it)),
        );
    }
    changes
}

fn take<'a, T>(items: &mut Vec<&'a T>, is_it: impl Fn(&T) -> bool) -> Option<&'a T> {
    items.iter().position(|it| is_it(it)).map(|index| items.remove(index))
}
