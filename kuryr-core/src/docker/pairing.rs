//! Keeps a dual-stack container's two address requests together.
//!
//! Docker asks for the IPv4 address and then for the IPv6 one, and nothing in the second request
//! says whose it is. So a network's containers take turns from the one reply to the other request.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// The second request follows within milliseconds, unless Docker has given up on the container.
const TURN_LASTS: Duration = Duration::from_secs(10);

/// The holder whose turn it is, and when that turn lapses.
#[derive(Debug, Default)]
pub(super) struct Pairing(watch::Sender<Option<(String, Instant)>>);

impl Pairing {
    /// Waits for the turn, and gives it to `holder`.
    pub(super) async fn begin(&self, holder: &str) {
        let mut changes = self.0.subscribe();
        loop {
            let mut busy_until = None;
            self.0.send_if_modified(|turn| {
                let now = Instant::now();
                busy_until = turn.as_ref().map(|(_, until)| *until).filter(|until| now < *until);
                if busy_until.is_none() {
                    *turn = Some((holder.to_owned(), now + TURN_LASTS));
                }
                false
            });
            let Some(until) = busy_until else { return };
            let _ = timeout_at(until, changes.changed()).await;
        }
    }

    /// Ends the turn, and says whose it was.
    pub(super) fn end(&self) -> Option<String> {
        self.0.send_replace(None).map(|(holder, _)| holder)
    }

    /// Ends the turn if it is `holder`'s.
    pub(super) fn withdraw(&self, holder: &str) {
        self.0.send_if_modified(|turn| turn.take_if(|(whose, _)| whose == holder).is_some());
    }
}
