//! The daemon's side of the socket.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::plugin::{Envelope, PROTOCOL, backlog};
use super::reply::{Code, Failure, Version};
use super::{Call, Node, Reply};
use crate::{Result, socket};

/// JSON may spell one byte with six, and the environment comes on top.
const MAX_LINE: u64 = 8 * Call::MAX_CONFIG as u64;
const READ_WITHIN: Duration = Duration::from_secs(10);
/// How long calls in progress may go on after a shutdown. The rest are told to try again.
const FINISH_WITHIN: Duration = Duration::from_secs(5);
const BACKLOG_EVERY: Duration = Duration::from_secs(5);

/// The Unix socket that [`forward`](super::forward) calls. Only its owner and root may connect.
#[derive(Debug)]
pub struct Server {
    listener: UnixListener,
    path: PathBuf,
    catching_up: Mutex<()>,
}

impl Server {
    /// Listens at `path`, in place of a dead daemon's socket but never of a live one's.
    pub async fn bind(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        Ok(Self { listener: socket::listen(&path).await?, path, catching_up: Mutex::default() })
    }

    /// Answers calls until `shutdown` completes, removes the socket, and gives the calls in
    /// progress a few seconds.
    pub async fn serve(self, node: Node, shutdown: impl Future<Output = ()> + Send) -> Result<()> {
        let mut calls = FuturesUnordered::new();
        let mut shutdown = pin!(shutdown);
        let mut upkeep = pin!(async {
            loop {
                self.catch_up(&node).await;
                sleep(BACKLOG_EVERY).await;
            }
        });
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => calls.push(self.answer(&node, stream)),
                    Err(error) => {
                        warn!(%error, "cannot accept a call");
                        // Out of descriptors, most likely, which only a finished call frees.
                        let _ = timeout(BACKLOG_EVERY, calls.next()).await;
                    }
                },
                Some(()) = calls.next() => {}
                () = &mut upkeep => {}
                () = &mut shutdown => break,
            }
        }
        let _ = fs::remove_file(&self.path);
        tokio::select! {
            _ = timeout(FINISH_WITHIN, calls.count()) => {}
            () = upkeep => {}
        }
        Ok(())
    }

    async fn answer(&self, node: &Node, mut stream: UnixStream) {
        let Ok(peer) = stream.peer_cred() else { return };
        if peer.uid() != 0 && !self.is_owner(peer.uid()) {
            return warn!(uid = peer.uid(), "refused a caller that is not root");
        }
        let (reader, mut writer) = stream.split();
        let (mut reader, mut line) = (BufReader::new(reader.take(MAX_LINE)), Vec::new());
        if !matches!(timeout(READ_WITHIN, reader.read_until(b'\n', &mut line)).await, Ok(Ok(1..))) {
            return;
        }
        let reply = match open(&line) {
            Err(failure) => Reply::failure(Version::NEWEST.as_str(), failure),
            Ok(call) => {
                // An older DEL must not undo this call.
                self.catch_up(node).await;
                tokio::select! {
                    reply = node.call(&call) => reply,
                    _ = reader.read_u8(), if call.command() == Some("ADD") => {
                        return warn!("the runtime gave up on an ADD");
                    }
                }
            }
        };
        let line = serde_json::json!(reply).to_string() + "\n";
        if !matches!(timeout(READ_WITHIN, writer.write_all(line.as_bytes())).await, Ok(Ok(()))) {
            debug!("a caller did not wait for its answer");
        }
    }

    fn is_owner(&self, uid: u32) -> bool {
        fs::metadata(&self.path).is_ok_and(|socket| socket.uid() == uid)
    }

    /// Carries out the DELs that found no daemon.
    async fn catch_up(&self, node: &Node) {
        let _turn = self.catching_up.lock().await;
        for path in self.waiting(&backlog(&self.path)) {
            let call = fs::read(&path).ok().and_then(|line| open(&line).ok());
            match call.filter(|call| call.command() == Some("DEL")) {
                Some(call) => drop(node.call(&call).await),
                None => warn!(path = %path.display(), "dropping a file that holds no DEL"),
            }
            let _ = fs::remove_file(path);
        }
    }

    /// The files in `directory`, if nobody else could have put them there.
    fn waiting(&self, directory: &Path) -> Vec<PathBuf> {
        let is_private = |it: fs::Metadata| self.is_owner(it.uid()) && it.mode() & 0o022 == 0;
        if !fs::symlink_metadata(directory).is_ok_and(is_private) {
            return Vec::new();
        }
        let files = fs::read_dir(directory).into_iter().flatten().flatten();
        let files = files.filter(|file| !file.file_name().as_encoded_bytes().starts_with(b"."));
        files.map(|file| file.path()).collect()
    }
}

fn open(line: &[u8]) -> Result<Call, Failure> {
    let unreadable = |error| Code::Decoding.because(format!("cannot read the call: {error}"));
    match serde_json::from_slice::<Envelope<Value>>(line).map_err(unreadable)? {
        Envelope { version: PROTOCOL, call } => serde_json::from_value(call).map_err(unreadable),
        Envelope { version, .. } => Err(Code::TryAgainLater.because(format!(
            "the plugin speaks protocol {version} and the daemon {PROTOCOL}: upgrade the daemon"
        ))),
    }
}
