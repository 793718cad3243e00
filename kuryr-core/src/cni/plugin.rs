//! The executable's side of the socket. It blocks, and needs no runtime and no credentials.
//!
//! Each side writes one line of JSON: the executable an [`Envelope`], the daemon a [`Reply`].

use std::fs::{self, DirBuilder};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::reply::{Code, Failure};
use super::request::Request;
use super::{Call, Reply};

/// Where the daemon listens, unless the network configuration's `socket` says otherwise.
pub const DEFAULT_SOCKET: &str = "/run/kuryr/cni.sock";

/// The version of what crosses the socket or waits beside it.
pub(super) const PROTOCOL: u32 = 1;

/// Longer than the daemon's own deadline for an ADD, so that its reason is the one reported.
const ADD_WITHIN: Duration = Duration::from_secs(110);
const OTHERS_WITHIN: Duration = Duration::from_secs(20);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Envelope<C> {
    pub version: u32,
    pub call: C,
}

/// Has the daemon at the network configuration's `socket` answer `call`.
///
/// VERSION, and calls that cannot be read, are answered without it. A DEL that finds no daemon is
/// left in a directory beside the socket, for the daemon to finish when it is back, and succeeds.
pub fn forward(call: &Call) -> Reply {
    try_forward(call).unwrap_or_else(|failure| call.fail(failure))
}

fn try_forward(call: &Call) -> Result<Reply, Failure> {
    let request = call.parse()?;
    if let Request::Version(versions) = request {
        return Ok(Reply::success(Some(versions)));
    }
    let socket: PathBuf = call.config()?.get("socket")?.unwrap_or_else(|| DEFAULT_SOCKET.into());
    let line = serde_json::to_string(&Envelope { version: PROTOCOL, call });
    let line = line.map_err(|error| Code::Decoding.because(error))? + "\n";
    let limit = if matches!(request, Request::Add(_)) { ADD_WITHIN } else { OTHERS_WITHIN };
    let error = match exchange(&socket, &line, limit) {
        Ok(reply) => return Ok(reply),
        Err(error) => error,
    };
    let why = format!("the daemon at {} does not answer: {error}", socket.display());
    Err(match (request, error.kind()) {
        (Request::Status, _) => Code::Unavailable.because(why),
        (_, ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => Code::Io.because(why),
        (Request::Del(workload, _), _) if leave(&socket, &workload.key(), &line).is_ok() => {
            return Ok(Reply::success(None));
        }
        _ => Code::TryAgainLater.because(format!("try again later: {why}")),
    })
}

fn exchange(socket: &Path, line: &str, limit: Duration) -> io::Result<Reply> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_write_timeout(Some(limit))?;
    stream.set_read_timeout(Some(limit))?;
    stream.write_all(line.as_bytes())?;
    let mut answer = String::new();
    match BufReader::new(stream).read_line(&mut answer) {
        Ok(0) => Err(io::Error::other("it hung up")),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
        read => read.and_then(|_| Ok(serde_json::from_str(&answer)?)),
    }
}

/// The directory in which DELs wait for the daemon at `socket`.
pub(super) fn backlog(socket: &Path) -> PathBuf {
    socket.with_added_extension("del")
}

/// A repeated DEL replaces its earlier self. The daemon passes by names that start with a dot.
fn leave(socket: &Path, key: &str, line: &str) -> io::Result<()> {
    let directory = backlog(socket);
    DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    let draft = directory.join(format!(".{}", std::process::id()));
    fs::write(&draft, line)?;
    fs::rename(draft, directory.join(key.replace('/', ":")))
}
