//! Lets the writers in this process take turns at one resource.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

use crate::{Result, Service};

/// A queue for each resource that someone is writing to or waiting for.
#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<String, Weak<Queue<()>>>>);

impl Turns {
    fn queue(&self, id: &str) -> Arc<Queue<()>> {
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        queues.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Sweeping only when the map would grow keeps the cost of a turn constant.
            if queues.len() == queues.capacity() {
                queues.retain(|_, queue| queue.strong_count() > 0);
            }
            let queue = Arc::default();
            queues.insert(id.to_owned(), Arc::downgrade(&queue));
            queue
        })
    }
}

impl Service {
    /// Waits until nobody else who uses this cloud has a turn at the resource `id`.
    pub(crate) async fn turn_at(&self, id: &str) -> Result<OwnedMutexGuard<()>> {
        let turn = self.cloud.0.turns.queue(id).lock_owned();
        self.deadline().bound(&format!("behind other changes to {}", id.escape_debug()), turn).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_queues_in_use_are_kept() {
        let turns = Turns::default();
        let held = turns.queue("held");
        (0..10_000).for_each(|n| _ = turns.queue(&n.to_string()));
        assert!(turns.0.lock().unwrap().len() < 10);
        assert!(Arc::ptr_eq(&held, &turns.queue("held")));
    }
}
