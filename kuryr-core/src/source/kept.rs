//! Ports that outlive their holders, and follow an identity from host to host.
//!
//! Such a port belongs to the cluster: its description is the cluster's mark and the identity. Its
//! name says who has it now, since a host writes its order's name when it takes the port. Every
//! later write checks that name first, so a host that is late leaves its successor alone.

use std::time::Duration;

use async_trait::async_trait;
use neutron_client::neutron::{FloatingIpFilter, Port, PortFilter, PortUpdate};
use neutron_client::{Api, PortId};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::carrier::{Carrier, RESTING, Whereabouts};
use super::host::sourced;
use super::{HostPorts, Order, PortSource, SourcedPort, TrunkPorts};
use crate::ports::PortSpec;
use crate::{Error, ErrorKind, KEPT_INSTANCE, Owner, Result};

/// What a description holds.
const MAX_DESCRIPTION: usize = 255;

/// [`HostPorts`] or [`TrunkPorts`], which also keeps the port of any spec with an
/// [`identity`](PortSpec::identity).
///
/// Releasing such a port only unbinds and closes it; whoever knows that the identity is gone for
/// good deletes it. Ask for an identity only once its previous user is gone, because the port is
/// taken from another host even if that has not let go.
#[derive(Debug)]
pub struct KeptPorts {
    inner: Box<dyn Carrier>,
    cluster: Owner,
    handover: Duration,
}

impl KeptPorts {
    /// Keeps ports for the cluster of `inner`'s owner. One such source may run on each host.
    pub fn new(inner: HostPorts) -> Result<Self> {
        Self::carried_by(Box::new(inner))
    }

    /// The same for VMs, between whose trunks a kept port moves. One may run on each trunk.
    pub fn on_trunk(inner: TrunkPorts) -> Result<Self> {
        Self::carried_by(Box::new(inner))
    }

    fn carried_by(inner: Box<dyn Carrier>) -> Result<Self> {
        let cluster = Owner::cluster_wide(inner.marked().owner.cluster(), KEPT_INSTANCE)?;
        Ok(Self { inner, cluster, handover: Duration::from_secs(10) })
    }

    /// How long another host is given to let go of a port before it is taken. 10 s by default.
    #[must_use]
    pub fn handover_within(self, handover: Duration) -> Self {
        Self { handover, ..self }
    }

    fn api(&self) -> Api<Port> {
        self.inner.marked().neutron.ports()
    }

    fn identity_in<'a>(&self, description: &'a str) -> Option<&'a str> {
        description.strip_prefix(&self.cluster.mark())?.strip_prefix(' ')
    }

    async fn find(&self, identity: &str) -> Result<Option<Port>> {
        let filter = PortFilter::new().description(format!("{} {identity}", self.cluster));
        let ports = self.api().list_all(&filter).await?.into_iter();
        let ports = ports.filter(|port| self.identity_in(&port.description) == Some(identity));
        Ok(ports.min_by_key(|port| (port.created_at, port.id)))
    }

    /// Neutron accepts conditional writes that overlap, so `If-Match` alone would not stop the old
    /// host's release from undoing the new host's claim. The old host goes first, if it lives.
    async fn obtain(&self, order: Order<'_>, identity: &str) -> Result<SourcedPort> {
        let patience = Instant::now() + self.handover;
        loop {
            let Some(port) = self.find(identity).await? else {
                return self.make(order, identity).await;
            };
            match self.inner.whereabouts(&port).await? {
                _ if port.name == order.name => {}
                Whereabouts::Here => {
                    let why = format!("the kept port {} is still held on this host", port.id);
                    return Err(Error::new(ErrorKind::Unavailable, why));
                }
                Whereabouts::Elsewhere if Instant::now() < patience => {
                    sleep(self.handover / 40).await;
                    continue;
                }
                _ => {}
            }
            if self.inner.evict(&port).await? {
                continue;
            }
            self.drop_floating_ips(port.id).await?;
            if !fits(&port, order.spec) {
                info!(port = %port.id, identity, "replacing a kept port that no longer fits");
                self.api().delete(port.id).await?;
                return self.make(order, identity).await;
            }
            let claim = self.inner.claim(order, outfit(order, &port)).await?;
            match self.write(&port, &claim).await {
                Err(error) if error.is_stale() => {}
                taken => return self.inner.receive(order, taken?).await,
            }
        }
    }

    async fn make(&self, order: Order<'_>, identity: &str) -> Result<SourcedPort> {
        let description = format!("{} {identity}", self.cluster);
        if description.len() > MAX_DESCRIPTION {
            return Err(Error::invalid(format!(
                "{identity} is too long a name to keep a port for"
            )));
        }
        self.inner.make(order, description).await
    }

    async fn write(&self, port: &Port, change: &PortUpdate) -> neutron_client::Result<Port> {
        match port.revision_number {
            Some(revision) => self.api().update_if(port.id, revision, change).await,
            None => self.api().update(port.id, change).await,
        }
    }

    /// Those that a host made for the port, and did not live to delete.
    async fn drop_floating_ips(&self, port: PortId) -> Result<()> {
        let ports = self.inner.marked();
        for floating in ports.floating_ips(&FloatingIpFilter::new().port(port)).await? {
            let maker = Owner::from_mark(&floating.description);
            let is_a_hosts =
                |it: Owner| it.cluster() == self.cluster.cluster() && it.host().is_some();
            if floating.port_id == Some(port) && maker.is_some_and(is_a_hosts) {
                ports.neutron.floating_ips().delete(floating.id).await?;
            }
        }
        Ok(())
    }

    /// Whether the port is an ordinary one, or a kept one that nobody has taken away.
    async fn still_has(&self, port: &SourcedPort) -> Result<bool> {
        Ok(port.identity.is_none()
            || self.api().get_opt(port.id).await?.is_some_and(|now| now.name == port.name))
    }

    async fn require(&self, port: &SourcedPort) -> Result<()> {
        let why = || format!("the kept port {} has gone to another workload", port.id);
        self.still_has(port).await?.then_some(()).ok_or_else(|| Error::new(ErrorKind::InUse, why()))
    }

    async fn put_to_rest(&self, order: Order<'_>, identity: &str) -> Result<()> {
        self.inner.marked().delete_floating_ips(order).await?;
        let held =
            async || Ok::<_, Error>(self.find(identity).await?.filter(|it| it.name == order.name));
        while let Some(port) = held().await? {
            if self.inner.let_go(&port).await? {
                continue;
            }
            let untied = order.spec.untied();
            let mut ours = sourced(&port, untied.mtu);
            let bare = Order { spec: &untied, ..order };
            match self.inner.marked().tie(bare, &mut ours, order.spec).await {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
            // Groups and policies that a resting port had could not be deleted.
            let mut change = self.inner.disclaim(PortUpdate::new().name(RESTING).device_id(""));
            if order.spec.security_groups.is_some() {
                change = change.clear_security_groups();
            }
            if port.qos_policy_id.is_some() {
                change = change.clear_qos_policy();
            }
            match self.write(&port, &change).await {
                Err(error) if error.is_stale() => {}
                Err(error) if !error.is_not_found() => return Err(error.into()),
                _ => break,
            }
        }
        Ok(())
    }
}

/// What makes a kept port the order's, wherever it goes.
fn outfit(order: Order<'_>, port: &Port) -> PortUpdate {
    let (spec, mut change) = (order.spec, PortUpdate::new().name(order.name));
    change = spec.security_groups.clone().into_iter().fold(change, PortUpdate::security_groups);
    change = spec.dns_name.iter().fold(change, PortUpdate::dns_name);
    match spec.qos_policy {
        Some(policy) => change.qos_policy(policy),
        None if port.qos_policy_id.is_some() => change.clear_qos_policy(),
        None => change,
    }
}

/// Whether the port's addresses and MAC are ones that `spec` could have been given.
fn fits(port: &Port, spec: &PortSpec) -> bool {
    let is_met = |entry: &crate::ports::AddressSpec| {
        port.fixed_ips.iter().any(|held| match entry.exactly {
            Some(wanted) => (held.subnet_id, held.ip_address) == (wanted.subnet, wanted.ip),
            None => entry.draws_on(held.subnet_id),
        })
    };
    port.network_id == spec.network
        && spec.mac.is_none_or(|mac| mac == port.mac_address)
        && spec.addresses.iter().all(is_met)
}

#[async_trait]
impl PortSource for KeptPorts {
    async fn create(&self, order: Order<'_>) -> Result<SourcedPort> {
        let Some(identity) = &order.spec.identity else { return self.inner.create(order).await };
        let port = self.obtain(order, identity).await.map_err(|it| self.inner.explain(it))?;
        Ok(SourcedPort { identity: Some(identity.clone()), ..port })
    }

    async fn update(
        &self,
        order: Order<'_>,
        port: &SourcedPort,
        was: &PortSpec,
    ) -> Result<SourcedPort> {
        self.require(port).await?;
        let now = self.inner.update(order, port, was).await?;
        Ok(SourcedPort { identity: port.identity.clone(), ..now })
    }

    async fn label(&self, order: Order<'_>, port: &SourcedPort) -> Result<()> {
        if self.still_has(port).await? { self.inner.label(order, port).await } else { Ok(()) }
    }

    async fn ready(&self, port: &SourcedPort) -> Result<()> {
        self.inner.ready(port).await?;
        self.require(port).await
    }

    async fn is_reusable(&self, port: &SourcedPort) -> Result<bool> {
        Ok(port.identity.is_none() && self.inner.is_reusable(port).await?)
    }

    async fn delete(&self, order: Order<'_>, port: Option<&SourcedPort>) -> Result<()> {
        match &order.spec.identity {
            Some(identity) => self.put_to_rest(order, identity).await,
            None => self.inner.delete(order, port).await,
        }
    }

    async fn list(&self) -> Result<Vec<SourcedPort>> {
        let mut all = self.inner.list().await?;
        let is_kept = |description: &str| self.identity_in(description).is_some();
        for (description, port) in self.inner.carried(&is_kept).await? {
            let identity = self.identity_in(&description).map(str::to_owned);
            all.push(SourcedPort { identity, ..port });
        }
        Ok(all)
    }
}
