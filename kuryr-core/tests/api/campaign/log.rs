//! What happened in one scenario, and how often each kind of thing has happened in all.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<BTreeMap<String, u64>>>);

impl Tally {
    pub fn of(&self, event: &str) -> u64 {
        self.0.lock().unwrap().get(event).copied().unwrap_or(0)
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .lock()
            .unwrap()
            .iter()
            .try_for_each(|(event, count)| writeln!(f, "{count:9} {event}"))
    }
}

#[derive(Clone)]
pub struct Log {
    began: Instant,
    text: Arc<Mutex<String>>,
    tally: Tally,
}

impl Log {
    pub fn new(tally: Tally) -> Self {
        Self { began: Instant::now(), text: Arc::default(), tally }
    }

    pub fn note(&self, who: &str, what: impl Display) {
        let at = self.began.elapsed().as_secs_f64();
        writeln!(self.text.lock().unwrap(), "{at:8.3} {who:12} {what}").unwrap();
    }

    pub fn count(&self, event: impl Into<String>) {
        *self.tally.0.lock().unwrap().entry(event.into()).or_default() += 1;
    }
}

impl Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text.lock().unwrap())
    }
}
