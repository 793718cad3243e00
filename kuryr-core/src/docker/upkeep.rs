//! The background work on networks.

use std::collections::HashMap;
use std::time::Duration;

use neutron_client::neutron::SubnetFilter;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::Engine;
use super::network::{Network, Phase, Slot};
use super::protocol::DockerId;
use crate::{Result, backoff};

/// Looking costs no request.
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Engine {
    /// Finishes the removals, and undoes the creations, that no call is at work on.
    pub(super) async fn keep_clearing(&self) {
        let mut attempts: HashMap<DockerId, (u32, Instant)> = HashMap::new();
        loop {
            let slots = self.networks.all();
            attempts.retain(|id, _| slots.iter().any(|slot| slot.get().id == *id));
            for slot in slots {
                let Ok(_turn) = slot.turn.try_lock() else { continue };
                let network = slot.get();
                let (count, due) =
                    attempts.entry(network.id.clone()).or_insert((0, Instant::now()));
                if network.phase != Phase::Ready && *due <= Instant::now() {
                    let _alone = self.networks.creating.lock().await;
                    self.clear_or_postpone(&slot).await;
                    *count += 1;
                    *due = Instant::now() + backoff(*count);
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Follows changes to gateways, routes and MTUs, so that a start need not ask for them.
    pub(super) async fn keep_refreshing(&self) {
        let interval = self.ports.audit_interval();
        for failures in 1.. {
            let Err(error) = self.recover_networks().await else { break };
            warn!(error = %format_args!("{error:#}"), "cannot look for networks that the journal lacks");
            sleep(backoff(failures).min(interval)).await;
        }
        loop {
            sleep(interval).await;
            for slot in self.networks.all() {
                if let Err(error) = self.refresh(&slot).await {
                    warn!(network = %slot.get().id, error = %format_args!("{error:#}"), "cannot refresh a network");
                }
            }
        }
    }

    async fn refresh(&self, slot: &Slot) -> Result<()> {
        let network = slot.get();
        let Ok(old) = network.placement() else { return Ok(()) };
        let id = old.spec.network;
        let target = self.neutron.networks().get(id).await?;
        let subnets = self.neutron.subnets().list_all(&SubnetFilter::new().network(id)).await?;
        let mut new = network.place(&target, &subnets)?;
        new.spec.security_groups.clone_from(&old.spec.security_groups);
        new.spec.qos_policy = old.spec.qos_policy;

        let _turn = slot.turn.lock().await;
        if new == *old || slot.get().phase != Phase::Ready {
            return Ok(());
        }
        let is_new_pool = new.spec != old.spec;
        let changed = Network { placement: Some(new), ..Network::clone(&network) };
        self.rewrite_anchor(&changed).await?;
        self.save(slot, |network| *network = changed).await?;
        if is_new_pool {
            self.warm_up(&slot.get());
            self.ports.drain(|spec| *spec == old.spec).await?;
        }
        Ok(())
    }
}
