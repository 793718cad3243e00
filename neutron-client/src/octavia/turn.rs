//! One change at a time for each load balancer, and the waiting around it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;

use super::{LoadBalancerTree, Octavia, Part, ProvisioningStatus};
use crate::transport::Deadline;
use crate::{Error, ErrorKind, LoadBalancerId, Request, Response, Result};

/// The right to change one load balancer. Other processes know nothing of it, so a change may
/// still meet a busy load balancer.
pub(super) struct Turn {
    /// Its requests end with the change's deadline.
    pub(super) octavia: Octavia,
    pub(super) id: LoadBalancerId,
    is_rescue: bool,
    _guard: OwnedMutexGuard<()>,
}

/// The result of one poll: what was waited for, or what stands in its way.
pub(super) type Look<T> = Result<ControlFlow<T, String>>;

impl Turn {
    pub(super) async fn take(octavia: &Octavia, id: LoadBalancerId) -> Result<Self> {
        let octavia = octavia.start_change();
        let guard = octavia.service.turn_at(id.as_str()).await?;
        Ok(Self { octavia, id, is_rescue: false, _guard: guard })
    }

    /// For deleting and failing over, which are the ways out of ERROR and of a stuck part.
    pub(super) fn for_rescue(self) -> Self {
        Self { is_rescue: true, ..self }
    }

    pub(super) fn pace(&self) -> Pace {
        Pace { deadline: self.octavia.service.deadline(), interval: Pace::FIRST, id: self.id }
    }

    /// Looks until `look` has its result. Transient failures do not end the wait.
    pub(super) async fn poll<T, F: Future<Output = Look<T>>>(
        &self,
        look: impl Fn() -> F,
    ) -> Result<T> {
        let mut pace = self.pace();
        let mut obstacle = "nothing has answered".to_owned();
        loop {
            match look().await {
                Ok(Break(result)) => return Ok(result),
                Ok(Continue(seen)) => obstacle = seen,
                // The deadline cut this poll short, which says nothing new.
                Err(error)
                    if error.kind() == ErrorKind::Timeout && pace.deadline.left().is_zero() => {}
                Err(error) if error.is_transient() => {
                    obstacle = error.to_string();
                    pace.interval = pace.interval.max(error.retry_after().unwrap_or_default());
                }
                Err(error) => return Err(error),
            }
            pace.pause(&obstacle).await?;
        }
    }

    /// What keeps the load balancer from taking a change, if anything.
    ///
    /// Its own state is not enough: OVN reports it ACTIVE while its parts are still pending.
    pub(super) async fn obstacle(&self) -> Result<Option<String>> {
        let status = self.octavia.load_balancers().status(self.id).await?;
        let parts = status.parts();
        if self.is_rescue {
            return Ok(pending(&parts[..1]));
        }
        stop_on_error(&parts[..1])?;
        Ok(pending(&parts))
    }

    /// The same, or else what an earlier turn left unfinished.
    async fn any_obstacle(&self) -> Result<Option<String>> {
        match self.obstacle().await? {
            None if !self.is_rescue => self.still_leaving().await,
            other => Ok(other),
        }
    }

    /// Waits until the load balancer can take a change.
    pub(super) async fn ready(&self) -> Result<()> {
        self.poll(|| async { Ok(self.any_obstacle().await?.map_or(Break(()), Continue)) }).await
    }

    /// Waits until no part is pending, not even one that the status tree leaves out.
    pub(super) async fn settled(&self) -> Result<LoadBalancerTree> {
        self.poll(|| async {
            if let Some(obstacle) = self.any_obstacle().await? {
                return Ok(Continue(obstacle));
            }
            let tree = self.octavia.tree(self.id).await?;
            stop_on_error(&tree.parts()[..1])?;
            let obstacle = pending(&tree.parts());
            Ok(obstacle.map_or(Break(tree), Continue))
        })
        .await
    }

    /// Sends a request until the load balancer is not too busy for it.
    pub(super) async fn submit(&self, request: &(dyn Fn() -> Request + Sync)) -> Result<Response> {
        let mut pace = self.pace();
        let mut may_have_acted = false;
        loop {
            let error = match request().send().await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            may_have_acted |= error.is_outcome_unknown();
            let outcome =
                if error.is_busy() { self.give_way(&mut pace, &error).await } else { Err(error) };
            outcome.map_err(|error| error.with_outcome_unknown(may_have_acted))?;
        }
    }

    /// Waits for the end of the change that `busy` tells of.
    pub(super) async fn give_way(&self, pace: &mut Pace, busy: &Error) -> Result<()> {
        let with_request_id = |error: Error| error.with_request_id(busy.request_id());
        pace.pause(busy.message()).await.map_err(with_request_id)?;
        self.poll(|| async { Ok(self.obstacle().await?.map_or(Break(()), Continue)) }).await
    }
}

pub(super) fn pending(parts: &[Part<'_>]) -> Option<String> {
    parts.iter().find(|part| part.2.is_pending()).map(Part::to_string)
}

pub(super) fn stop_on_error(parts: &[Part<'_>]) -> Result<()> {
    let failed = parts.iter().find(|part| *part.2 == ProvisioningStatus::Error);
    failed.map_or(Ok(()), |part| Err(Error::new(ErrorKind::Failed, part.to_string())))
}

/// Marks an error that came after the service had accepted a change.
pub(super) fn accepted(error: Error) -> Error {
    error.with_outcome_unknown(true)
}

/// The growing pauses of one wait.
pub(super) struct Pace {
    deadline: Deadline,
    interval: Duration,
    id: LoadBalancerId,
}

impl Pace {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(1);

    /// Pauses, or fails with `obstacle` if the deadline comes first.
    pub(super) async fn pause(&mut self, obstacle: &str) -> Result<()> {
        tokio::time::sleep(self.interval.min(self.deadline.left())).await;
        self.interval = self.interval.saturating_add(self.interval / 2).min(Self::LONGEST);
        if self.deadline.left().is_zero() {
            return Err(self
                .deadline
                .missed(&format!("waiting for load balancer {}: {obstacle}", self.id)));
        }
        Ok(())
    }
}
