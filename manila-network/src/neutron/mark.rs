//! The `description` of what the helper makes: `manila-network/1`, a space, and a JSON object.
//!
//! The owner is a cluster and a backend, without a host: any manager may release a server.

use std::fmt;

use neutron_client::RouterId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Label, MacAddr, SubnetId};

/// What the mark of any version starts with.
pub(super) const FAMILY: &str = "manila-network/";
const PREFIX: &str = "manila-network/1 ";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PortMark {
    pub(super) cluster: String,
    pub(super) backend: String,
    pub(super) label: Label,
    pub(super) index: usize,
    /// The size of the whole allocation, by which one that was cut short is finished.
    pub(super) count: usize,
    /// The subnet that was asked for. SLAAC may give the port addresses on others.
    pub(super) subnet: SubnetId,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct NetworkMark {
    pub(super) cluster: String,
    pub(super) router: RouterId,
    pub(super) ip_version: u8,
    /// Takes no new servers, ever.
    pub(super) retired: bool,
}

pub(super) fn read<T: DeserializeOwned>(description: &str) -> Option<T> {
    serde_json::from_str(description.strip_prefix(PREFIX)?).ok()
}

impl fmt::Display for PortMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write(self, f)
    }
}

impl fmt::Display for NetworkMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write(self, f)
    }
}

fn write(mark: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "{PREFIX}{}", serde_json::to_string(mark).map_err(|_| fmt::Error)?)
}

impl PortMark {
    /// The same MAC address on every manager. It is the only thing about a port that Neutron keeps
    /// unique and that a client can choose beforehand, so it makes a second create fail.
    pub(super) fn mac_address(&self, server: &str, salt: u8) -> MacAddr {
        let Self { cluster, backend, label, index, .. } = self;
        let identity = format!("{salt}\n{index}\n{label}\n{server}\n{backend}\n{cluster}\n");
        let fnv1a = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let [a, b, c, d, e, ..] = identity.bytes().fold(0xcbf2_9ce4_8422_2325, fnv1a).to_be_bytes();
        [0xfa, a, b, c, d, e].into()
    }
}
