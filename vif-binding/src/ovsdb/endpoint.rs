use std::fmt;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::{Error, Result};

/// Where Open vSwitch's database listens: `unix:PATH` or `tcp:HOST:PORT`.
///
/// The default is `unix:/var/run/openvswitch/db.sock`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OvsdbEndpoint(Address);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Address {
    Unix(PathBuf),
    /// `HOST:PORT`, with an IPv6 address in brackets.
    Tcp(String),
}

pub(super) trait Stream: Read + Write + AsFd {}

impl<S: Read + Write + AsFd> Stream for S {}

impl OvsdbEndpoint {
    /// The Unix socket at `path`.
    pub fn unix(path: impl Into<PathBuf>) -> Self {
        Self(Address::Unix(path.into()))
    }

    /// A stream on which neither connecting nor writing takes longer than `timeout`.
    pub(super) fn connect(&self, timeout: Duration) -> io::Result<Box<dyn Stream>> {
        match &self.0 {
            Address::Unix(path) => {
                // The standard library would wait for ever on a server whose backlog is full.
                let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
                let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
                set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
                let address = SocketAddrUnix::new(path)?;
                rustix::io::retry_on_intr(|| rustix::net::connect(&socket, &address))?;
                Ok(Box::new(UnixStream::from(socket)))
            }
            Address::Tcp(address) => {
                let mut connected = Err(io::Error::other("the host has no address"));
                for address in address.to_socket_addrs()? {
                    connected =
                        connected.or_else(|_| TcpStream::connect_timeout(&address, timeout));
                }
                let stream = connected?;
                stream.set_nodelay(true)?;
                stream.set_write_timeout(Some(timeout))?;
                Ok(Box::new(stream))
            }
        }
    }
}

impl Default for OvsdbEndpoint {
    fn default() -> Self {
        Self::unix("/var/run/openvswitch/db.sock")
    }
}

impl FromStr for OvsdbEndpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_host_and_port = |address: &str| {
            address.rsplit_once(':').is_some_and(|(host, port)| {
                let is_bracketed = host.starts_with('[') && host.ends_with(']');
                let is_plain = !host.is_empty() && !host.contains([':', '/', ' ']);
                (is_bracketed || is_plain) && port.parse::<u16>().is_ok_and(|port| port != 0)
            })
        };
        match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Ok(Self::unix(path)),
            Some(("tcp", address)) if is_host_and_port(address) => {
                Ok(Self(Address::Tcp(address.into())))
            }
            _ => Err(Error::Invalid(format!(
                "{text:?} is not an OVSDB endpoint: unix:PATH or tcp:HOST:PORT"
            ))),
        }
    }
}

impl fmt::Display for OvsdbEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Address::Unix(path) => write!(f, "unix:{}", path.display()),
            Address::Tcp(address) => write!(f, "tcp:{address}"),
        }
    }
}
