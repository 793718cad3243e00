//! What a plugin prints: results and errors, in the version that was asked for.

use std::fmt::Display;
use std::net::IpAddr;

use neutron_types::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use vif_binding::Interface;

use super::request::Add;
use crate::placement::Placement;
use crate::ports::Lease;
use crate::{Error, ErrorKind};

/// A version of the specification.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    V030,
    V031,
    V040,
    V100,
    V110,
}

impl Version {
    pub(super) const ALL: [Self; 5] = [Self::V030, Self::V031, Self::V040, Self::V100, Self::V110];
    pub(super) const NEWEST: Self = Self::V110;

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::V030 => "0.3.0",
            Self::V031 => "0.3.1",
            Self::V040 => "0.4.0",
            Self::V100 => "1.0.0",
            Self::V110 => "1.1.0",
        }
    }
}

/// The specification's error codes and, from 100, ours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Code {
    Version = 1,
    UnsupportedField = 2,
    UnknownContainer = 3,
    Environment = 4,
    Io = 5,
    Decoding = 6,
    Configuration = 7,
    TryAgainLater = 11,
    Unavailable = 50,
    Exhausted = 100,
    Quota = 101,
    InUse = 102,
    Forbidden = 103,
    BindingFailed = 104,
    Cloud = 105,
    Broken = 106,
}

impl Code {
    pub(super) fn because(self, why: impl Display) -> Failure {
        Failure { code: self, message: format!("{why:#}").replace(char::is_control, " ") }
    }
}

#[derive(Debug)]
pub(super) struct Failure {
    pub code: Code,
    pub message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Unavailable | ErrorKind::Timeout => {
                return Code::TryAgainLater.because(format_args!("try again later: {error:#}"));
            }
            ErrorKind::Invalid | ErrorKind::NotFound => Code::Configuration,
            ErrorKind::InUse => Code::InUse,
            ErrorKind::Exhausted => Code::Exhausted,
            ErrorKind::Quota => Code::Quota,
            ErrorKind::Forbidden => Code::Forbidden,
            ErrorKind::BindingFailed => Code::BindingFailed,
            ErrorKind::Cloud => Code::Cloud,
            ErrorKind::Host | ErrorKind::Journal => Code::Io,
        };
        code.because(error)
    }
}

impl From<vif_binding::Error> for Failure {
    fn from(error: vif_binding::Error) -> Self {
        use vif_binding::Error::{Mismatch, NameTaken, NotOnHost};
        match error {
            NameTaken(_) | NotOnHost(_) => Code::InUse.because(error),
            Mismatch { .. } => Code::Broken.because(error),
            _ => Error::from(error).into(),
        }
    }
}

/// What the plugin's executable is to print, and whether it is to fail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    /// The error's code, or `None` for exit status 0.
    pub code: Option<u32>,
    /// For standard output: a JSON object, or nothing.
    pub output: String,
}

impl Reply {
    pub(super) fn success(output: Option<Value>) -> Self {
        Self { code: None, output: output.map(|it| it.to_string()).unwrap_or_default() }
    }

    pub(super) fn failure(version: &str, Failure { code, message }: Failure) -> Self {
        let code = code as u32;
        let output = json!({"cniVersion": version, "code": code, "msg": message, "details": ""});
        Self { code: Some(code), output: output.to_string() }
    }
}

/// The result of an ADD. Whatever other plugins put in it is kept.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Outcome {
    pub interfaces: Vec<Map<String, Value>>,
    pub ips: Vec<Ip>,
    pub routes: Vec<Route>,
    pub dns: Dns,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Ip {
    pub address: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<i64>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Route {
    pub dst: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gw: Option<IpAddr>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Dns {
    #[serde(alias = "servers", alias = "Servers", skip_serializing_if = "Vec::is_empty")]
    nameservers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<String>,
    #[serde(alias = "searches", alias = "Searches", skip_serializing_if = "Vec::is_empty")]
    search: Vec<String>,
    #[serde(alias = "Options", skip_serializing_if = "Vec::is_empty")]
    options: Vec<String>,
}

impl Dns {
    /// Takes from `other` whatever this leaves open.
    pub(super) fn or(self, other: Self) -> Self {
        let or = |own: Vec<String>, other| if own.is_empty() { other } else { own };
        Self {
            nameservers: or(self.nameservers, other.nameservers),
            domain: self.domain.or(other.domain),
            search: or(self.search, other.search),
            options: or(self.options, other.options),
        }
    }
}

impl Add {
    /// The earlier plugins' result, with this attachment added.
    pub(super) fn result(&self, placement: &Placement, lease: &Lease, link: &Interface) -> Value {
        let object = |value| if let Value::Object(it) = value { it } else { Map::new() };
        let mut outcome = self.previous.clone().unwrap_or_default();
        outcome.rest.insert("cniVersion".into(), self.version.as_str().into());

        let on_host = lease.plugged.host_link().map(|name| object(json!({"name": name})));
        let mut inside = object(json!({"name": link.name, "mac": link.mac, "sandbox": self.netns}));
        if self.version >= Version::V110 {
            inside.insert("mtu".into(), link.mtu.into());
        }
        outcome.interfaces.extend(on_host);
        let interface = i64::try_from(outcome.interfaces.len()).ok();
        outcome.interfaces.push(inside);

        let mut offered = Dns::default();
        let mut addresses: Vec<_> = placement.addresses(&lease.port).collect();
        // Runtimes take the first for the workload's main address.
        addresses.sort_by_key(|address| address.addr().is_ipv6());
        for address in addresses {
            let Some(subnet) = placement.subnet_of(address.addr()) else { continue };
            let rest = subnet.gateway.map(|it| object(json!({"gateway": it}))).unwrap_or_default();
            outcome.ips.push(Ip { address, interface, rest });
            for server in subnet.nameservers.iter().map(IpAddr::to_string) {
                if !offered.nameservers.contains(&server) {
                    offered.nameservers.push(server);
                }
            }
        }
        for ip in &mut outcome.ips {
            let family = if ip.address.addr().is_ipv4() { "4" } else { "6" };
            match self.version < Version::V100 {
                true => ip.rest.insert("version".into(), family.into()),
                false => ip.rest.remove("version"),
            };
        }
        outcome.routes.extend(placement.routes(&lease.port).into_iter().map(|route| Route {
            dst: route.destination,
            gw: route.gateway,
            rest: Map::new(),
        }));
        outcome.dns = self.dns.clone().or(outcome.dns).or(offered);
        json!(outcome)
    }
}
