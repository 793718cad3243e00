//! How many warm ports each pool should have, and when it gets more.

use std::time::Duration;

use tokio::time::Instant;

use super::PortSpec;
use super::record::{Record, Role};
use super::table::Table;
use crate::backoff;

/// A pool that is still half full waits this long before it refills. A workload that comes and
/// goes meanwhile then returns its port to the gap it left, and Neutron sees no write at all.
const REFILL_DELAY: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Pool {
    /// Asked for by name, so it keeps one port however long it is idle.
    pub kept: bool,
    pub last_used: Instant,
    /// `None` until someone wants the pool.
    pub refill_at: Option<Instant>,
    pub setbacks: u32,
}

impl Pool {
    /// A pool that keeps the ports it has, and makes no more yet.
    pub(super) fn dormant(now: Instant) -> Self {
        Self { kept: false, last_used: now, refill_at: None, setbacks: 0 }
    }

    pub(super) fn back_off(&mut self, now: Instant) {
        self.setbacks += 1;
        self.refill_at = Some(now + backoff(self.setbacks + 2));
    }
}

impl Table {
    /// Notes that a workload took a port of this kind, or soon will.
    pub(super) fn expect_demand(&mut self, key: PortSpec, kept: bool, now: Instant) {
        let is_low = self.stock(&key) * 2 < self.full_size(&key);
        let pool = self.pools.entry(key).or_insert_with(|| Pool::dormant(now));
        pool.kept |= kept;
        pool.last_used = now;
        pool.setbacks = 0;
        pool.refill_at = Some(if is_low { now } else { now + REFILL_DELAY });
    }

    /// The ports that are in the pool or on their way to it.
    fn stock(&self, key: &PortSpec) -> usize {
        let heading_there = |record: &&Record| matches!(record.role, Role::Warm | Role::Returned);
        self.records().filter(heading_there).filter(|record| record.wanted == *key).count()
    }

    /// At most a quarter of the range, so that idle ports do not crowd out VMs and other hosts.
    fn full_size(&self, key: &PortSpec) -> usize {
        let warm = self.settings.warm;
        let quarters = key.addresses.iter().map(|entry| {
            let ranges = entry.supplies.iter().flat_map(|supply| &supply.ranges);
            let addresses = ranges.flat_map(|range| range.iter()).take(warm.saturating_mul(4));
            addresses.fold(0_usize, |count, _| count + 1).div_ceil(4)
        });
        quarters.fold(warm, usize::min)
    }

    pub(super) fn target(&self, key: &PortSpec, now: Instant) -> usize {
        match self.pools.get(key) {
            None => 0,
            Some(pool) if now.duration_since(pool.last_used) < self.settings.shrink_after => {
                self.full_size(key)
            }
            Some(pool) => self.full_size(key).min(pool.kept.into()),
        }
    }

    pub(super) fn shortfall(&self, key: &PortSpec, now: Instant) -> usize {
        self.target(key, now).saturating_sub(self.stock(key))
    }

    /// Orders the ports that pools lack, and dooms those that they have too many of.
    pub(super) fn balance_pools(&mut self, now: Instant) {
        let is_paused = self.refill_paused_until.is_some_and(|until| now < until);
        for key in self.pools.keys().cloned().collect::<Vec<_>>() {
            let target = self.target(&key, now);
            let mut warm = self.names(|record| record.role == Role::Warm && record.wanted == key);
            warm.sort_by_key(|name| self.record(name).map(|record| !record.ready));
            for surplus in warm.iter().skip(target) {
                self.assign(surplus, Role::Doomed);
            }

            let Some(pool) = self.pools.get(&key) else { continue };
            if target == 0 && !pool.kept {
                self.pools.remove(&key);
            } else if !is_paused && pool.refill_at.is_some_and(|at| at <= now) {
                // A pool that has been failing tries one port at a time.
                let is_trying = warm.iter().any(|name| self.record(name).is_some_and(|r| !r.ready));
                let most = if pool.setbacks == 0 { target } else { usize::from(!is_trying) };
                for _ in 0..self.shortfall(&key, now).min(most) {
                    self.insert(Record::new(Role::Warm, key.clone()));
                }
            }
        }
    }

    /// The next moment at which the passing of time alone calls for work.
    pub(super) fn next_timer(&self, now: Instant) -> Option<Instant> {
        let shrink_after = self.settings.shrink_after;
        let pools = self.pools.values();
        let pools =
            pools.flat_map(|pool| [pool.refill_at, pool.last_used.checked_add(shrink_after)]);
        let retries = self.entries.values().map(|entry| entry.retry_at);
        pools
            .chain(retries)
            .chain([self.refill_paused_until])
            .flatten()
            .filter(|at| *at > now)
            .min()
    }
}
