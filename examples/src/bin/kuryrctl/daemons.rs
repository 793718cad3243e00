//! Finds the daemons that run on this host, and asks them things.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kuryr_drivers::daemon::control;
use kuryr_drivers::daemon::report::Identity;
use serde::de::DeserializeOwned;

/// For what a daemon answers from memory and the kernel.
pub(crate) const QUICK: Duration = Duration::from_secs(20);

/// Which daemons are meant.
#[derive(clap::Args)]
pub(crate) struct Choice {
    /// Only the daemon with this --name [default: all that run on this host]
    #[arg(long)]
    name: Option<String>,
    /// Only the daemon with this socket: its control socket, or the one that its runtime calls
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

pub(crate) struct Daemon {
    control: PathBuf,
    pub identity: Identity,
}

impl Choice {
    pub(crate) fn is_narrow(&self) -> bool {
        self.name.is_some() || self.socket.is_some()
    }

    /// The daemons that are meant, or why each does not answer.
    pub(crate) fn find(&self) -> Result<Vec<Result<Daemon>>> {
        let given = self.socket.as_deref().filter(|path| control::name_of(path).is_some());
        let mut sockets = given.map_or_else(control_sockets, |path| Ok(vec![path.into()]))?;
        if let Some(name) = &self.name {
            sockets.retain(|path| control::name_of(path) == Some(&format!("{name:.40}")));
        }
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let served = self.socket.as_deref().filter(|_| given.is_none()).map(real);
        let is_meant = |it: &Identity| {
            self.name.as_ref().is_none_or(|name| it.name == *name)
                && served.as_ref().is_none_or(|path| real(&it.socket) == *path)
        };
        let is_dead = |error: &anyhow::Error| {
            let kind = error.downcast_ref().map(io::Error::kind);
            matches!(kind, Some(ErrorKind::ConnectionRefused | ErrorKind::NotFound))
        };
        let found = sockets.into_iter().map(Daemon::at).filter(|daemon| match daemon {
            Ok(daemon) => is_meant(&daemon.identity),
            // A daemon that was killed has left its socket behind.
            Err(error) => !is_dead(error) && served.is_none(),
        });
        Ok(found.collect())
    }

    /// Asks each daemon, and carries on past those that fail. Gives their errors beside the answers.
    pub(crate) fn ask_all<T: DeserializeOwned>(
        &self,
        request: &str,
        limit: Duration,
    ) -> Result<(Vec<T>, Vec<String>)> {
        let daemons = self.find()?;
        ensure!(!daemons.is_empty(), "{}", self.none_found());
        let (mut answers, mut errors) = (Vec::new(), Vec::new());
        for daemon in daemons {
            match daemon.and_then(|it| Ok(serde_json::from_str(&it.ask(request, limit)?)?)) {
                Ok(answer) => answers.push(answer),
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
        Ok((answers, errors))
    }

    pub(crate) fn none_found(&self) -> String {
        let name = self.name.iter().map(|name| format!(" named {name}"));
        let socket = self.socket.iter().map(|path| format!(" at {}", path.display()));
        let (which, directory) = (name.chain(socket).collect::<String>(), control::directory());
        format!("no daemon{which} is running; looked in {}", directory.display())
    }
}

fn control_sockets() -> Result<Vec<PathBuf>> {
    let directory = control::directory();
    let files = match std::fs::read_dir(&directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        files => files.with_context(|| format!("cannot read {}", directory.display()))?,
    };
    let mut sockets: Vec<_> = files.flatten().map(|file| file.path()).collect();
    sockets.retain(|path| control::name_of(path).is_some());
    sockets.sort();
    Ok(sockets)
}

impl Daemon {
    fn at(control: PathBuf) -> Result<Self> {
        let text = exchange(&control, "GET /v1/identity", QUICK);
        let text =
            text.with_context(|| format!("cannot ask the daemon at {}", control.display()))?;
        Ok(Self { identity: serde_json::from_str(&text)?, control })
    }

    /// The body of the answer to a request such as `GET /v1/status`.
    pub(crate) fn ask(&self, request: &str, limit: Duration) -> Result<String> {
        exchange(&self.control, request, limit).with_context(|| self.identity.name.clone())
    }
}

/// HTTP/1.0, in which a body is whatever comes before the connection closes.
fn exchange(socket: &Path, request: &str, limit: Duration) -> Result<String> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(limit))?;
    write!(stream, "{request} HTTP/1.0\r\nContent-Length: 0\r\n\r\n")?;
    let mut answer = String::new();
    match stream.read_to_string(&mut answer) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("no answer in {limit:?}"),
        read => read?,
    };
    let (head, body) = answer.split_once("\r\n\r\n").context("it hung up")?;
    match head.split(' ').nth(1) {
        Some("200") => Ok(body.into()),
        _ if body.is_empty() => bail!("{}", head.lines().next().unwrap_or_default()),
        _ => bail!("{}", body.trim_end()),
    }
}
