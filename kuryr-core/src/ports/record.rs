//! What the journal says of one port, and the step that follows from it.

use serde::{Deserialize, Serialize};
use vif_binding::Plugged;

use super::{FloatingIpSpec, Forwarding, PortSpec};
use crate::journal::Stored;
use crate::source::SourcedPort;

/// What a `device_id` holds.
const MAX_LABEL: usize = 255;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Record {
    /// Chosen before the port exists, and given to it, so that it can be found without its id.
    pub name: String,
    pub role: Role,
    pub wanted: PortSpec,
    pub made: Option<Made>,
    /// The specs of changes that failed. Any part of them may be in effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<PortSpec>,
    /// Plugged, and seen to carry traffic.
    pub ready: bool,
    /// Changed or in doubt, and so never given to a second workload.
    pub single_use: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    /// In its pool, or on the way there.
    Warm,
    /// The named holder's.
    Held(String),
    /// Released, and waiting to be inspected for its pool.
    Returned,
    /// To be unplugged and deleted.
    Doomed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Made {
    /// What the port is now.
    pub spec: PortSpec,
    pub port: SourcedPort,
    /// Written before plugging, so that a half-plugged port can be unplugged.
    pub plugged: Plugged,
}

/// Nothing shows whether a workload is using a socket, so only its holder can end its lease.
pub(super) fn shows_its_use(plugged: &Plugged) -> bool {
    plugged.link().is_some()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Create,
    Update,
    Plug,
    Label,
    Recycle,
    Delete,
}

impl Stored for Record {
    const PREFIX: &'static str = "port/";
    const VERSION: u32 = 1;
}

#[test]
fn version_1_opens_whole() {
    crate::journal::frozen::assert_opens_whole::<Record>();
}

impl Record {
    pub(super) fn new(role: Role, wanted: PortSpec) -> Self {
        let name = format!("kuryr-{}", crate::token());
        Self { name, role, wanted, made: None, doubts: Vec::new(), ready: false, single_use: false }
    }

    pub(super) fn holder(&self) -> Option<&str> {
        match &self.role {
            Role::Held(holder) => Some(holder),
            _ => None,
        }
    }

    /// What the port's `device_id` should say.
    pub(super) fn label(&self, label_ports: bool) -> &str {
        let holder = self.holder().filter(|_| label_ports && !self.is_unclaimed());
        holder.map_or("", |holder| &holder[..holder.floor_char_boundary(MAX_LABEL)])
    }

    pub(super) fn is_unclaimed(&self) -> bool {
        self.holder().is_some_and(|holder| holder.starts_with(super::UNCLAIMED))
    }

    pub(super) fn next_step(&self, label_ports: bool) -> Option<Step> {
        Some(match (&self.role, &self.made) {
            (Role::Doomed, _) => Step::Delete,
            (Role::Returned, _) => Step::Recycle,
            (_, None) => Step::Create,
            (_, Some(made)) if made.spec != self.wanted || !self.doubts.is_empty() => Step::Update,
            _ if !self.ready => Step::Plug,
            (_, Some(made)) if label_ports && made.port.label != self.label(true) => Step::Label,
            _ => return None,
        })
    }

    /// Whether a workload could use the port as it is.
    pub(super) fn is_usable(&self) -> bool {
        self.ready && self.made.as_ref().is_some_and(|made| made.spec == self.wanted)
    }

    /// What `spec` cannot have while this port has it.
    pub(super) fn blocks(&self, spec: &PortSpec) -> Option<String> {
        let (wanted, port) = (&self.wanted, self.made.as_ref().map(|made| &made.port));
        let has_address = |address: &_| {
            wanted.pinned().any(|it| it == *address)
                || port.is_some_and(|it| it.addresses.contains(address))
        };
        let has_mac = |mac: &_| {
            wanted.network == spec.network
                && (wanted.mac == Some(*mac) || port.is_some_and(|it| it.mac == *mac))
        };
        let collides =
            |new: &&Forwarding| wanted.forwardings.iter().any(|it| it.collides_with(new));

        if let Some(address) = spec.pinned().find(has_address) {
            Some(format!("address {}", address.ip))
        } else if let Some(mac) = spec.mac.filter(has_mac) {
            Some(format!("MAC address {mac}"))
        } else if let Some(id) = spec.existing.filter(|id| wanted.existing == Some(*id)) {
            Some(format!("port {id}"))
        } else if spec.identity.is_some() && wanted.identity == spec.identity {
            Some("the kept port".into())
        } else if let Some(FloatingIpSpec::Existing(id)) =
            spec.floating_ip.filter(|it| wanted.floating_ip == Some(*it))
        {
            Some(format!("floating IP {id}"))
        } else {
            let forwarding = spec.forwardings.iter().find(collides)?;
            Some(format!("{} port {} of the floating IP", forwarding.protocol, forwarding.external))
        }
    }
}
