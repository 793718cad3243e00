//! Asks the engine whether it still has a network.
//!
//! Docker removes a network even if its driver is down throughout, and never mentions it again.
//! Only the engine's own API can tell. It is believed only about a network that it has once shown,
//! since the socket might be another engine's.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;
use tracing::{debug, info};

use super::Engine;
use super::network::{Kind, Phase, Slot};
use super::protocol::DockerId;
use crate::Result;

const ANSWERS_WITHIN: Duration = Duration::from_secs(5);
/// The status line is all that matters of a success, and an error is short.
const MOST_BYTES: u64 = 4096;

impl Engine {
    pub(super) async fn consult_engine(&self, slot: &Slot) -> Result<()> {
        let network = slot.get();
        let is_listed = network.kind == Kind::Local && network.phase == Phase::Ready;
        let Some(socket) = self.settings.engine_socket.as_ref().filter(|_| is_listed) else {
            return Ok(());
        };
        let was_seen = network.seen_at.as_ref() == Some(socket);
        match timeout(ANSWERS_WITHIN, has_network(socket, &network.id))
            .await
            .unwrap_or_else(|it| Err(it.into()))
        {
            Ok(true) if !was_seen => {
                debug!(network = %network.id, "the engine has shown a network");
                let _turn = slot.turn.lock().await;
                if slot.get().phase == Phase::Ready {
                    self.save(slot, |network| network.seen_at = Some(socket.clone())).await?;
                }
            }
            Ok(false) if was_seen => {
                info!(network = %network.id, "Docker has removed a network without a word");
                self.remove(slot).await?;
            }
            Ok(_) => {}
            Err(error) => debug!(%error, socket = %socket.display(), "cannot ask the engine"),
        }
        Ok(())
    }
}

async fn has_network(socket: &Path, id: &DockerId) -> io::Result<bool> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_all(format!("GET /networks/{id} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    let mut reply = Vec::new();
    stream.take(MOST_BYTES).read_to_end(&mut reply).await?;
    let reply = String::from_utf8_lossy(&reply);
    match reply.split(' ').nth(1) {
        Some("200") => Ok(true),
        Some("404") if reply.contains(id.as_str()) => Ok(false),
        _ => Err(io::Error::other(reply.lines().next().unwrap_or("it said nothing").to_owned())),
    }
}
