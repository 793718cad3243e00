//! Deletes the ports that no node will: those of deleted nodes, and kept ones that nobody will
//! come back for.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use neutron_client::PortId;
use neutron_client::neutron::{FloatingIpFilter, Port, PortFilter};
use tokio::time::Instant;
use tracing::info;

use super::Context;
use crate::kubernetes::api::call;
use crate::kubernetes::cache::{Cache, Key};
use crate::kubernetes::marks::{Identity, NODE_INSTANCE, NODE_PORT_INSTANCE};
use crate::kubernetes::queue::Queue;
use crate::kubernetes::trim;
use crate::{DEVICE_OWNER, KEPT_INSTANCE, Owner, Result, in_vm};

const SWEEP: &str = "all";

/// Lets a burst of deletions end in one listing.
const GATHER: Duration = Duration::from_secs(1);

struct Collector<'a> {
    cx: &'a Context,
    sets: Cache<StatefulSet>,
    queue: Queue<&'static str>,
    /// When each port was first seen with nobody to use it. A new revision starts the wait again,
    /// because a pod may have come and gone between two sweeps.
    orphans: Mutex<HashMap<(PortId, Option<u64>), Instant>>,
}

/// Whom a port is for.
enum User {
    Node(String),
    Pod(Identity),
}

pub(super) async fn run(cx: &Context) {
    let it = Collector { cx, sets: Cache::new(), queue: Queue::new(), orphans: Mutex::default() };
    let sweep_if = {
        let queue = it.queue.clone();
        move |is_gone: bool| {
            if is_gone {
                queue.push_in(SWEEP, GATHER);
            }
        }
    };
    let (node, namespace, set) = (sweep_if.clone(), sweep_if.clone(), sweep_if.clone());
    cx.nodes.listen(move |_, new| node(new.is_none()));
    cx.namespaces.listen(move |_, new| namespace(new.is_none()));
    it.sets.listen(move |_, new| set(new.is_none()));
    cx.pods.listen(move |old, new| sweep_if(new.is_none() && old.is_some_and(may_be_kept)));

    let trim_set = |set: &mut StatefulSet| {
        trim::meta(&mut set.metadata);
        (set.spec, set.status) = (None, None);
    };
    tokio::join!(it.sets.follow(cx.all(), "", trim_set), async {
        it.sets.synced().await;
        it.queue.push(SWEEP);
        it.queue.run("abandoned ports", 1, |_| it.sweep()).await;
    });
}

/// A pod that is kept by its namespace's annotation is left to the regular sweep.
fn may_be_kept(pod: &Pod) -> bool {
    let meta = &pod.metadata;
    meta.owner_references.iter().flatten().any(|owner| owner.kind == "StatefulSet")
        || meta.annotations.as_ref().is_some_and(|all| all.contains_key("kuryr/keep"))
}

impl Collector<'_> {
    async fn sweep(&self) -> Result<()> {
        self.queue.push_in(SWEEP, self.cx.config.resync_every);
        let ports = self.candidates().await?;
        let orphans = || self.orphans.lock().unwrap_or_else(PoisonError::into_inner);
        let (known, mut outcome) = (std::mem::take(&mut *orphans()), Ok(()));
        for port in &ports {
            let Some(user) = self.user_of(port) else { continue };
            let Some(grace) = self.grace(&user) else { continue };
            let key = (port.id, port.revision_number);
            let since = known.get(&key).copied().unwrap_or_else(Instant::now);
            orphans().insert(key, since);
            match grace.checked_sub(since.elapsed()).filter(|left| !left.is_zero()) {
                Some(left) => self.queue.push_in(SWEEP, left),
                None => outcome = self.delete(port, &user).await.and(outcome),
            }
        }
        outcome
    }

    /// A host's ports may be in any project. Those inside VMs have no `device_owner` in common,
    /// since a trunk overwrites it, but are in the cluster's project.
    async fn candidates(&self) -> Result<Vec<Port>> {
        let api = self.cx.neutron.ports();
        let mut ports = api.list_all(&PortFilter::new().project(&self.cx.layout.project)).await?;
        ports.retain(|port| port.device_owner != DEVICE_OWNER);
        ports.extend(api.list_all(&PortFilter::new().device_owner(DEVICE_OWNER)).await?);
        Ok(ports)
    }

    fn user_of(&self, port: &Port) -> Option<User> {
        let owner = Owner::from_mark(&port.description)?;
        if owner.cluster() != self.cx.config.cluster {
            return None;
        }
        match (owner.host(), owner.instance()) {
            (Some(_), name) => {
                let node =
                    name.strip_prefix(NODE_INSTANCE).or(name.strip_prefix(NODE_PORT_INSTANCE));
                Some(User::Node(node?.to_owned()))
            }
            (None, KEPT_INSTANCE) => {
                Some(User::Pod(port.description.split_whitespace().find_map(Identity::parse)?))
            }
            (None, _) => None,
        }
    }

    /// How long the user's port is spared, if the caches say that it is gone.
    fn grace(&self, user: &User) -> Option<Duration> {
        let cx = self.cx;
        match user {
            User::Node(name) => {
                cx.nodes.get(&Key::global(name)).is_none().then_some(cx.config.collect_after)
            }
            User::Pod(identity) if cx.pods.get(&identity.pod).is_some() => None,
            User::Pod(identity) => {
                let namespace = &identity.pod.namespace;
                match identity.stateful_set() {
                    Some(set) if self.sets.get(&Key::new(namespace, set)).is_some() => None,
                    None if cx.namespaces.get(&Key::global(namespace)).is_some() => {
                        Some(cx.config.keep_for)
                    }
                    _ => Some(Duration::ZERO),
                }
            }
        }
    }

    /// Asks the API server itself, since a cache may be behind.
    async fn exists(&self, user: &User) -> Result<bool> {
        let client = || self.cx.api.client.clone();
        match user {
            User::Node(name) => {
                Ok(call("reading a Node", self.cx.all::<Node>().get_opt(name)).await?.is_some())
            }
            User::Pod(identity) => {
                let Key { namespace, name } = &identity.pod;
                let sets = Api::<StatefulSet>::namespaced(client(), namespace);
                if let Some(set) = identity.stateful_set()
                    && call("reading a StatefulSet", sets.get_opt(set)).await?.is_some()
                {
                    return Ok(true);
                }
                let pods = Api::<Pod>::namespaced(client(), namespace);
                Ok(call("reading a Pod", pods.get_opt(name)).await?.is_some())
            }
        }
    }

    async fn delete(&self, port: &Port, user: &User) -> Result<()> {
        if self.exists(user).await? {
            return Ok(());
        }
        let neutron = &self.cx.neutron;
        // Once the port is gone, nothing leads to the floating IPs that were made for it.
        let tied =
            match neutron.floating_ips().list_all(&FloatingIpFilter::new().port(port.id)).await {
                Err(error) if error.status() == Some(404) => Vec::new(),
                listing => listing?,
            };
        let is_ours = |description: &str| {
            Owner::from_mark(description).is_some_and(|it| {
                it.cluster() == self.cx.config.cluster && it.instance().starts_with(NODE_INSTANCE)
            })
        };
        for floating in tied.iter().filter(|it| is_ours(&it.description)) {
            neutron.floating_ips().delete(floating.id).await?;
        }
        if let Some(router) =
            self.cx.layout.router.filter(|_| !port.allowed_address_pairs.is_empty())
        {
            let mut routes = neutron.routers().get(router).await?.routes;
            routes.retain(|route| port.addresses().any(|address| address == route.nexthop));
            if !routes.is_empty() {
                neutron.routers().remove_routes(router, &routes).await?;
            }
        }
        if let Some(vm) = in_vm::vm_of(port) {
            let addresses: Vec<_> = port.addresses().map(Into::into).collect();
            in_vm::revoke_pairs(neutron, vm, &addresses).await?;
        }
        let was_on_trunk = in_vm::leave_trunk(neutron, port).await?;
        match port.revision_number {
            Some(revision) if tied.is_empty() && !was_on_trunk => {
                neutron.ports().delete_if(port.id, revision).await?
            }
            _ => neutron.ports().delete(port.id).await?,
        }
        info!(port = %port.id, mark = port.description, "collected a port");
        Ok(())
    }
}
