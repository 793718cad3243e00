//! Runs blocking work off the runtime's workers, one piece at a time for each port.
//!
//! Work goes on when its future is dropped, so the caller's next call could otherwise overtake
//! it: an unplug would finish, and the abandoned plug would then make the devices again.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use neutron_types::PortId;
use tracing::Span;

use crate::error::{Doing, Result};
use crate::fault;

type Queue = tokio::sync::Mutex<()>;

/// One table for the process, because its binders and records all act on the same devices.
static QUEUES: Mutex<BTreeMap<PortId, Weak<Queue>>> = Mutex::new(BTreeMap::new());

/// Runs `work` once all earlier work on `port` has ended.
pub(crate) async fn take<T: Send + 'static>(
    port: PortId,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = queue(port).lock_owned().await;
    unblock(move || {
        let _turn = turn;
        fault::scope(port, work)
    })
    .await
}

/// Runs `work` on a thread that may block.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let span = Span::current();
    let task = tokio::task::spawn_blocking(move || span.in_scope(work));
    task.await.map_err(io::Error::other).doing("finish work on a blocking thread")?
}

fn queue(port: PortId) -> Arc<Queue> {
    let mut queues = QUEUES.lock().unwrap_or_else(PoisonError::into_inner);
    queues.retain(|_, queue| queue.strong_count() > 0);
    queues.get(&port).and_then(Weak::upgrade).unwrap_or_else(|| {
        let queue = Arc::default();
        queues.insert(port, Arc::downgrade(&queue));
        queue
    })
}
