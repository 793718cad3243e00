//! The security groups that open a container's published and exposed ports.
//!
//! A rule cannot name the port that it is for, so each set of open ports needs a group of its own.
//! Every container of the cluster that opens the same set shares that group, and any host deletes
//! it once it is unused. Neutron looks for a group's ports before the transaction that deletes it,
//! so a port that joins meanwhile silently loses the group. Whoever joins must notice that.
//!
//! A port that leaves is at risk too: if its group is deleted before Neutron has told OVN, OVN keeps
//! the port's old groups for good. Nobody can notice that, so an unused group lingers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use neutron_client::neutron::{PortFilter, RuleSpec, SecurityGroupCreate, SecurityGroupFilter};
use neutron_client::{ProjectId, SecurityGroupId};
use tokio::sync::{Mutex, RwLock};
use tokio::time::Instant;
use tracing::warn;
use uuid::Uuid;

use super::Engine;
use crate::ports::{Lease, PortSpec};
use crate::{Error, ErrorKind, Result, join};

const GROUP: &str = "kuryr-open-";
const MOST_ATTEMPTS: usize = 4;

#[derive(Debug, Default)]
pub(super) struct OpenGroups {
    /// Shared while a port joins or leaves a group, and exclusive while groups are tended.
    moving: RwLock<()>,
    /// The rules of the groups that ports have joined. Held while a group is made.
    known: Mutex<HashMap<SecurityGroupId, Vec<RuleSpec>>>,
    /// Since when each group has had no port, on any host.
    vacant: Mutex<HashMap<SecurityGroupId, Instant>>,
    /// Set when there is reason to tend them soon.
    pub is_due: AtomicBool,
}

impl Engine {
    /// Changes a port to `spec`, with a further group that has `rules`, unless there are none.
    pub(super) async fn set_open(
        &self,
        lease: &Lease,
        spec: PortSpec,
        rules: &[RuleSpec],
    ) -> Result<()> {
        let _moving = self.groups.moving.read().await;
        let outcome = if rules.is_empty() || !lease.port.is_filtered {
            self.ports.amend(&lease.holder, &spec).await.map(drop)
        } else {
            self.join_group(lease, spec, rules).await
        };
        self.groups.is_due.fetch_or(rules.is_empty() || outcome.is_err(), Ordering::Relaxed);
        outcome
    }

    async fn join_group(
        &self,
        lease: &Lease,
        mut spec: PortSpec,
        rules: &[RuleSpec],
    ) -> Result<()> {
        let mut attempts = 1..MOST_ATTEMPTS;
        loop {
            let attempt = async {
                let group = self.open_group(lease.port.project.as_ref(), rules).await?;
                spec.extra_groups = [group].into();
                self.ports.amend(&lease.holder, &spec).await?;
                self.neutron.security_groups().get(group).await?;
                Ok::<_, Error>(())
            };
            match attempt.await {
                Err(error) if error.kind() == ErrorKind::NotFound && attempts.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    /// The group that has exactly `rules`, and none that lets anything out.
    async fn open_group(
        &self,
        project: Option<&ProjectId>,
        rules: &[RuleSpec],
    ) -> Result<SecurityGroupId> {
        let digest = Uuid::new_v5(&Uuid::nil(), join(rules, "\n").as_bytes());
        let (name, mark) = (format!("{GROUP}{}", digest.simple()), self.shared_owner.mark());
        let groups = self.neutron.security_groups();
        let key = SecurityGroupFilter::new().name(&name).description(&mark);
        let key = project.into_iter().fold(key, SecurityGroupFilter::project);

        let mut known = self.groups.known.lock().await;
        // Two hosts may each have made one. Either serves.
        let group = match groups.list_all(&key).await?.into_iter().find(|it| it.description == mark)
        {
            Some(group) => group,
            None => {
                let body = SecurityGroupCreate::new().name(&name).description(&mark);
                groups
                    .create_new(&project.into_iter().fold(body, SecurityGroupCreate::project), &key)
                    .await?
            }
        };
        groups.set_rules(group.id, rules).await?;
        known.insert(group.id, rules.to_vec());
        Ok(group.id)
    }

    /// Deletes the groups that no port is in, and replaces those that our ports have lost.
    pub(super) async fn tend_groups(&self) -> Result<()> {
        // Waiting for the lock would hold up every start behind the slowest one.
        let Ok(_alone) = self.groups.moving.try_write() else {
            self.groups.is_due.store(true, Ordering::Relaxed);
            return Ok(());
        };
        let (api, mark) = (self.neutron.security_groups(), self.shared_owner.mark());
        let mut groups = api.list_all(&SecurityGroupFilter::new().description(&mark)).await?;
        groups.retain(|it| it.description == mark && it.name.starts_with(GROUP));
        let leases = self.ports.leases(|_, _| true);
        let users = |id| leases.iter().filter(move |it| it.spec.extra_groups.contains(&id));

        let unused = groups.iter().map(|it| it.id).filter(|id| users(*id).next().is_none());
        self.retire_groups(unused.collect()).await?;

        let mut lost = {
            let mut known = self.groups.known.lock().await;
            known.retain(|id, _| users(*id).next().is_some());
            known.clone()
        };
        lost.retain(|id, _| groups.iter().all(|it| it.id != *id));
        for (group, rules) in &lost {
            for lease in users(*group) {
                warn!(%group, port = %lease.port.id, "a group was deleted as a port joined it");
                self.join_group(lease, lease.spec.clone(), rules).await?;
            }
        }
        Ok(())
    }

    /// Watches the groups that this host does not use, and deletes those that stay without a port.
    async fn retire_groups(&self, unused: Vec<SecurityGroupId>) -> Result<()> {
        let mut vacant = self.groups.vacant.lock().await;
        // After a failure nobody knows what happened meanwhile, so every wait starts again.
        let before = std::mem::take(&mut *vacant);
        for group in unused {
            let members = PortFilter::new().security_group(group);
            if self.neutron.ports().list(&members).try_next().await?.is_some() {
                continue;
            }
            let since = before.get(&group).copied().unwrap_or_else(Instant::now);
            if since.elapsed() < self.settings.linger {
                vacant.insert(group, since);
                self.groups.is_due.store(true, Ordering::Relaxed);
                continue;
            }
            match self.neutron.security_groups().delete(group).await {
                Err(error) if error.is_in_use() => {}
                other => other?,
            }
        }
        Ok(())
    }
}
