//! Which port a workload gets, and how idle ports give way to it.

use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::PortSpec;
use super::record::{Record, Role, Step};
use super::table::{Failure, Table};
use crate::{Error, ErrorKind, Result};

/// Long enough for a waiting workload to take what a pool gave up for it.
const REFILL_PAUSE: Duration = Duration::from_secs(20);

/// Long enough for a link to be moved. Writing the label meanwhile would slow that down.
const LABEL_DELAY: Duration = Duration::from_millis(100);

/// A workload's stake in one record, which may not be a usable port yet.
#[derive(Debug)]
pub(super) struct Claim {
    pub name: String,
    pub failure: Failure,
    pub origin: Origin,
    /// [`Table::freed`] when the claim was made.
    freed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A port that was waiting, ready, in its pool.
    Warm,
    /// A port that is yet to be finished.
    Cold,
    /// The port that the holder had already.
    Held,
}

impl Table {
    /// Gives `holder` the best warm port, or orders a new one.
    pub(super) fn claim(&mut self, holder: &str, spec: &PortSpec) -> Poll<Result<Claim>> {
        if let Some(record) = self.held_by(holder) {
            return Poll::Ready(Ok(self.stake(record.name.clone(), Origin::Held)));
        }
        let key = spec.pool_key();
        let warm = self.best_warm(spec, &key).map(|record| (record.name.clone(), record.ready));
        if self.clear_way(spec, warm.as_ref().map(|(name, _)| name.as_str()))?.is_pending() {
            return Poll::Pending;
        }

        let role = Role::Held(holder.to_owned());
        let Some((name, is_ready)) = warm else {
            // Inspecting a returned port is far quicker than making a new one.
            if self.records().any(|record| record.role == Role::Returned && record.wanted == *spec)
            {
                return Poll::Pending;
            }
            let name = self.insert(Record::new(role, spec.clone())).record.name.clone();
            return Poll::Ready(Ok(self.stake(name, Origin::Cold)));
        };
        self.assign(&name, role);
        self.want(&name, spec.clone());
        // At once: the pool would otherwise refill while the workload starts, and slow it down.
        self.expect_demand(key, false, Instant::now());
        if let Some(entry) = self.entries.get_mut(&name)
            && entry.record.next_step(self.settings.label_ports) == Some(Step::Label)
        {
            entry.retry_at = Some(Instant::now() + LABEL_DELAY);
        }
        Poll::Ready(Ok(self.stake(name, if is_ready { Origin::Warm } else { Origin::Cold })))
    }

    /// Changes what `holder`'s port should be.
    pub(super) fn amend(&mut self, holder: &str, spec: &PortSpec) -> Poll<Result<Claim>> {
        let record = self.held_by(holder).ok_or_else(|| super::no_lease(holder))?;
        let name = record.name.clone();
        // One change at a time, so that each caller learns the fate of its own.
        if !record.is_usable() || self.clear_way(spec, Some(&name))?.is_pending() {
            return Poll::Pending;
        }
        self.want(&name, spec.clone());
        Poll::Ready(Ok(self.stake(name, Origin::Held)))
    }

    fn stake(&self, name: String, origin: Origin) -> Claim {
        let failure = self.entries.get(&name).map(|entry| entry.failure.clone());
        Claim { name, failure: failure.unwrap_or_default(), origin, freed: self.freed }
    }

    fn want(&mut self, name: &str, spec: PortSpec) {
        let Some(entry) = self.edit(name) else { return };
        entry.failure = Failure::default();
        entry.retry_at = None;
        entry.unused_since = None;
        if let Some(made) = &mut entry.record.made {
            // Asking for an address that the port already has takes no request.
            let has = |address: &_| made.port.addresses.contains(address);
            spec.pinned().filter(has).for_each(|address| made.spec.pin(address));
        }
        entry.record.wanted = spec;
    }

    /// The port nearest to ready among those that need no new address and no new MAC.
    fn best_warm(&self, spec: &PortSpec, key: &PortSpec) -> Option<&Record> {
        let fits = |record: &Record| {
            let port = record.made.as_ref().map(|made| &made.port);
            !spec.needs_own_port()
                && spec.pinned().all(|ip| port.is_some_and(|port| port.addresses.contains(&ip)))
        };
        self.entries
            .values()
            .filter(|entry| entry.record.role == Role::Warm && entry.record.wanted == *key)
            .filter(|entry| fits(&entry.record))
            .max_by_key(|entry| (entry.record.ready, entry.record.made.is_some(), entry.ordered))
            .map(|entry| &entry.record)
    }

    /// Pending until no other port of ours has anything that `spec` names.
    fn clear_way(&mut self, spec: &PortSpec, own: Option<&str>) -> Poll<Result<()>> {
        let in_way = self.names(|it| Some(it.name.as_str()) != own && it.blocks(spec).is_some());
        let held = in_way.iter().filter_map(|name| self.record(name));
        if let Some(what) = held.filter(|it| it.holder().is_some()).find_map(|it| it.blocks(spec)) {
            let message = format!("{what} is in use by another workload on this host");
            return Poll::Ready(Err(Error::new(ErrorKind::InUse, message)));
        }
        in_way.iter().for_each(|name| self.assign(name, Role::Doomed));
        if in_way.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// After Neutron has refused `claim`, gives up an idle port that may be the reason.
    ///
    /// Ready with whether it is worth asking again.
    pub(super) fn make_room(
        &mut self,
        claim: &Claim,
        spec: &PortSpec,
        refusal: ErrorKind,
        now: Instant,
    ) -> Poll<bool> {
        let may_be_why = |record: &Record| match refusal {
            ErrorKind::Quota => record.wanted.project == spec.project,
            ErrorKind::Exhausted => record.wanted.network == spec.network,
            // A port that is being made may turn out to have the address.
            ErrorKind::InUse if record.made.is_none() => record.wanted.network == spec.network,
            ErrorKind::InUse => record.blocks(spec).is_some(),
            _ => false,
        };
        if !matches!(refusal, ErrorKind::Quota | ErrorKind::Exhausted | ErrorKind::InUse) {
            return Poll::Ready(false);
        }
        if refusal != ErrorKind::InUse {
            self.refill_paused_until = Some(now + REFILL_PAUSE);
        }
        let key = spec.pool_key();
        let has_warm = self.best_warm(spec, &key).is_some_and(|record| record.made.is_some());
        if has_warm || self.freed != claim.freed {
            return Poll::Ready(true);
        }

        let idle = |role: Role| self.names(|record| record.role == role && may_be_why(record));
        let (warm, returned, doomed) = (idle(Role::Warm), idle(Role::Returned), idle(Role::Doomed));
        let is_made = |name: &String| self.record(name).is_some_and(|it| it.made.is_some());
        let is_running =
            |name: &String| self.entries.get(name).is_some_and(|it| it.running.is_some());
        let will_settle = |name: &String| !is_made(name) && is_running(name);
        if !returned.is_empty() || doomed.iter().any(is_made) || warm.iter().any(will_settle) {
            return Poll::Pending;
        }
        match warm.into_iter().find(is_made) {
            Some(name) => {
                self.assign(&name, Role::Doomed);
                Poll::Pending
            }
            None => Poll::Ready(false),
        }
    }
}
