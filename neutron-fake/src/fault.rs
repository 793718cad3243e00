//! Faults, and the rules that say which calls suffer them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;

use crate::cloud::{Shared, lock};
use crate::{Call, Calls};

/// What goes wrong with a call.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Close the connection without acting.
    DropRequest,
    /// Act, then close the connection without an answer.
    LoseReply,
    /// Answer with this status, in the service's own error format, without acting.
    Fail(u16),
    /// Act, then answer with this status, as a proxy does that has timed out.
    FailAfterActing(u16),
    /// Answer with this status and body without acting. A JSON string is sent as HTML.
    Answer(u16, Value),
    /// Wait, then act. The call takes effect even if the client has gone by then.
    Delay(Duration),
    /// Wait for [`Injection::clear`], then act, even if the client has gone by then.
    Hold,
    /// Act, then wait for [`Injection::clear`] before answering.
    HoldReply,
    /// Expire every token just before the call is authenticated.
    ExpireTokens,
}

type Chooser = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

/// Says which of the selected calls suffer a fault: the next one, unless told otherwise.
///
/// ```
/// # use neutron_fake::{Calls, FakeCloud, Fault};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// # let fake = FakeCloud::start().await;
/// fake.on("POST /v2.0/ports").nth(3).inject(Fault::Fail(500));
/// fake.on("DELETE /v2.0/ports/*").times(2).inject(Fault::DropRequest);
/// fake.on(Calls::writes()).always().inject_at_random(7, 0.1);
/// # }
/// ```
#[must_use = "nothing happens until a fault is injected"]
pub struct Trigger {
    shared: Arc<Shared>,
    calls: Calls,
    skip: usize,
    times: usize,
}

impl Trigger {
    pub(crate) fn new(shared: Arc<Shared>, calls: Calls) -> Self {
        Self { shared, calls, skip: 0, times: 1 }
    }

    /// Begins with the `n`th selected call from now. The next call is the first.
    pub fn nth(self, n: usize) -> Self {
        Self { skip: n.saturating_sub(1), ..self }
    }

    /// Strikes this many times.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Strikes until it is cleared.
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    /// Makes the calls suffer `fault`. Where several injections want one call, the oldest has it.
    pub fn inject(self, fault: Fault) -> Injection {
        self.inject_with(move |_| Some(fault.clone()))
    }

    /// Lets `choose` pick each call's fault, or none, which does not count as a strike.
    ///
    /// It runs before the call acts. It may change the cloud through an [`Account`](crate::Account),
    /// to play another writer, but must not inject or clear faults through the [`FakeCloud`](crate::FakeCloud).
    pub fn inject_with(
        self,
        choose: impl FnMut(&Call) -> Option<Fault> + Send + 'static,
    ) -> Injection {
        let Self { shared, calls, skip, times } = self;
        let injection = Injection(watch::Sender::default());
        let rule =
            Rule { calls, skip, times, choose: Box::new(choose), injection: injection.clone() };
        lock(&shared.faults).0.push(rule);
        injection
    }

    /// Gives each call, with probability `rate`, one of the faults that pass by themselves: a
    /// dropped request, a lost reply, a 500 or 503, a 504 after acting, a short delay, or expired
    /// tokens. The same seed gives the same sequence.
    pub fn inject_at_random(self, seed: u64, rate: f64) -> Injection {
        let mut random = fastrand::Rng::with_seed(seed);
        self.inject_with(move |_| {
            let faults = [
                Fault::DropRequest,
                Fault::LoseReply,
                Fault::Fail(500),
                Fault::Fail(503),
                Fault::FailAfterActing(504),
                Fault::Delay(Duration::from_millis(random.u64(1..20))),
                Fault::ExpireTokens,
            ];
            if random.f64() < rate { random.choice(faults) } else { None }
        })
    }
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trigger")
            .field("skip", &self.skip)
            .field("times", &self.times)
            .finish_non_exhaustive()
    }
}

#[derive(Debug, Default)]
struct Progress {
    hits: usize,
    cleared: bool,
}

/// An injected fault. Dropping this handle leaves the fault in place.
#[derive(Debug, Clone)]
pub struct Injection(watch::Sender<Progress>);

impl Injection {
    /// How many calls it has struck.
    pub fn hits(&self) -> usize {
        self.0.borrow().hits
    }

    /// Waits until it has struck `hits` calls. A fault that comes after acting counts from then.
    ///
    /// # Panics
    ///
    /// If that takes more than a minute.
    pub async fn wait_for_hits(&self, hits: usize) {
        let mut progress = self.0.subscribe();
        let struck = progress.wait_for(|progress| progress.hits >= hits);
        let in_time = tokio::time::timeout(Duration::from_secs(60), struck).await.is_ok();
        assert!(in_time, "the fault struck {} of {hits} calls in a minute", self.hits());
    }

    /// Removes the fault, and releases the calls that it holds.
    pub fn clear(&self) {
        self.0.send_modify(|progress| progress.cleared = true);
    }

    pub(crate) fn hit(&self) {
        self.0.send_modify(|progress| progress.hits += 1);
    }

    pub(crate) async fn cleared(&self) {
        // This fails only when no sender is left, and we are one.
        let _ = self.0.subscribe().wait_for(|progress| progress.cleared).await;
    }
}

struct Rule {
    calls: Calls,
    skip: usize,
    times: usize,
    choose: Chooser,
    injection: Injection,
}

/// The rules in force, oldest first. A spent rule stays, since it may still hold calls.
#[derive(Default)]
pub(crate) struct Faults(Vec<Rule>);

impl Faults {
    pub(crate) fn choose(&mut self, call: &Call) -> Option<(Fault, Injection)> {
        self.0.retain(|rule| !rule.injection.0.borrow().cleared);
        let mut chosen = None;
        for rule in self.0.iter_mut().filter(|rule| rule.times > 0 && rule.calls.contains(call)) {
            if rule.skip > 0 {
                rule.skip -= 1;
            } else if chosen.is_none()
                && let Some(fault) = (rule.choose)(call)
            {
                rule.times -= 1;
                chosen = Some((fault, rule.injection.clone()));
            }
        }
        chosen
    }

    pub(crate) fn clear(&mut self) {
        self.0.drain(..).for_each(|rule| rule.injection.clear());
    }
}
