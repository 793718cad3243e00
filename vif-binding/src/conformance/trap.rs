//! Failing the nth step of the work on a port.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use neutron_types::PortId;

static TRAPS: Mutex<BTreeMap<PortId, Arc<Trap>>> = Mutex::new(BTreeMap::new());

thread_local! {
    static CURRENT: RefCell<Option<Arc<Trap>>> = const { RefCell::new(None) };
}

struct Trap {
    failing: Range<usize>,
    taken: AtomicUsize,
}

/// Runs `work` with the `failing` steps on `port` failing. Gives `None` if it took too few to
/// reach them.
pub(super) async fn failing<T>(
    port: PortId,
    failing: Range<usize>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let trap = Arc::new(Trap { failing, taken: AtomicUsize::new(0) });
    traps().insert(port, Arc::clone(&trap));
    let outcome = work.await;
    traps().remove(&port);
    (trap.taken.load(Ordering::Relaxed) > trap.failing.start).then_some(outcome)
}

/// Counts the steps of `work` as steps on `port`.
pub(crate) fn scope<T>(port: PortId, work: impl FnOnce() -> T) -> T {
    CURRENT.set(traps().get(&port).cloned());
    let outcome = work();
    CURRENT.set(None);
    outcome
}

/// Called before each step.
pub(crate) fn step() -> io::Result<()> {
    CURRENT.with_borrow(|trap| match trap {
        Some(trap) if trap.failing.contains(&trap.taken.fetch_add(1, Ordering::Relaxed)) => {
            Err(io::Error::other("the conformance suite failed this step"))
        }
        _ => Ok(()),
    })
}

fn traps() -> MutexGuard<'static, BTreeMap<PortId, Arc<Trap>>> {
    TRAPS.lock().unwrap_or_else(PoisonError::into_inner)
}
