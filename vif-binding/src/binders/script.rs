//! Running somebody else's program with a deadline.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

/// How much of the end of a script's output is kept for the error message.
const KEPT_BYTES: usize = 1000;
const POLL: Duration = Duration::from_millis(2);

/// How a script ended by itself.
pub(super) struct Exit {
    status: ExitStatus,
    output: String,
}

impl Exit {
    pub(super) fn into_result(self) -> io::Result<()> {
        match (self.status.success(), self.output.as_str()) {
            (true, _) => Ok(()),
            (false, "") => Err(io::Error::other(self.status.to_string())),
            (false, output) => Err(io::Error::other(format!("{}: {output}", self.status))),
        }
    }
}

/// Runs `command` to its end. At the deadline it is killed, with everything that it started.
pub(super) fn run(mut command: Command, timeout: Duration) -> io::Result<Exit> {
    crate::fault::step()?;
    let (mut reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    let mut child = command.spawn()?;
    let exit = watch(&mut child, &mut reader, timeout);
    if exit.is_err() {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
    }
    exit
}

/// Waits for the process and not for the pipe's end, which a daemon that it started may hold open.
fn watch(child: &mut Child, pipe: &mut PipeReader, timeout: Duration) -> io::Result<Exit> {
    let start = Instant::now();
    let (mut tail, mut chunk) = (Vec::new(), vec![0; 1 << 16]);
    loop {
        let status = child.try_wait()?;
        // One read empties a pipe of the usual size. If it fails, there was nothing to read.
        let count = pipe.read(&mut chunk).unwrap_or(0);
        tail.extend_from_slice(&chunk[..count]);
        tail.drain(..tail.len().saturating_sub(KEPT_BYTES));
        if let Some(status) = status {
            let output = String::from_utf8_lossy(&tail);
            let words = output.split(|it: char| it.is_whitespace() || it.is_control());
            let output = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
            return Ok(Exit { status, output });
        }
        if start.elapsed() >= timeout {
            return Err(io::Error::new(ErrorKind::TimedOut, format!("killed after {timeout:?}")));
        }
        if count == 0 {
            std::thread::sleep(POLL);
        }
    }
}
