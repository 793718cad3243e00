use std::error::Error as _;
use std::time::Duration;

use neutron_client::ErrorKind as Cause;

use crate::{Error, ErrorKind, Result};

/// Bounds a loop that looks at Neutron and takes one step, while other managers do the same.
pub(super) struct Attempts {
    steps_left: usize,
    setbacks: u32,
    has_met_quota: bool,
}

impl Attempts {
    const MAX_SETBACKS: u32 = 10;

    /// Enough steps to make or remove a service network several times over, and `ports` more.
    pub(super) fn new(ports: usize) -> Self {
        Self { steps_left: 60 + ports, setbacks: 0, has_met_quota: false }
    }

    /// Lets the loop look again after a step, unless the step failed for good.
    pub(super) async fn after(&mut self, step: Result<()>) -> Result<()> {
        self.steps_left = self.steps_left.saturating_sub(1);
        match step {
            Ok(()) if self.steps_left > 0 => Ok(()),
            Ok(()) => Err(Error::new(ErrorKind::Service, "others kept undoing the helper's work")),
            Err(error) if self.setbacks < Self::MAX_SETBACKS && may_be_a_race(&error) => {
                let longest = (20_u64 << self.setbacks).min(2000);
                self.setbacks += 1;
                tokio::time::sleep(Duration::from_millis(fastrand::u64(longest / 2..longest)))
                    .await;
                Ok(())
            }
            // The last of the quota may have gone to another manager, for this very allocation.
            Err(error) if error.kind() == ErrorKind::Quota && !self.has_met_quota => {
                self.has_met_quota = true;
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}

/// Neutron tells the loser of a race 400, 404 or 409, and gives most of them no type of their own.
fn may_be_a_race(error: &Error) -> bool {
    cause(error).filter(|it| !it.is_exhausted() && !it.is_over_quota()).is_some_and(|it| {
        it.is_outcome_unknown()
            || matches!(it.kind(), Cause::BadRequest | Cause::NotFound | Cause::Conflict)
    })
}

pub(super) fn may_have_acted(error: &Error) -> bool {
    cause(error).is_some_and(neutron_client::Error::is_outcome_unknown)
}

fn cause(error: &Error) -> Option<&neutron_client::Error> {
    error.source()?.downcast_ref()
}
