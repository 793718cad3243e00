use std::net::IpAddr;

use super::{IpProtocol, PortRange};
use crate::api::Kind;
use crate::wire::Fields;
use crate::{Api, FloatingIpId, Neutron, PortForwardingId, PortId};

model! {
    /// Leads some ports of a floating IP to ports of a fixed one.
    pub struct PortForwarding {
        /// Its id.
        id: PortForwardingId,
        /// Free text.
        description: String,
        /// Its protocol.
        protocol: IpProtocol,
        /// The port outside, if it is one. See [`external_ports`](Self::external_ports).
        external_port: Option<u16>,
        /// The ports outside, where the cloud knows ranges.
        external_port_range: Option<PortRange>,
        /// The Neutron port that it leads to.
        internal_port_id: PortId,
        /// The address of that port that it leads to.
        internal_ip_address: IpAddr,
        /// The port inside, if it is one. See [`internal_ports`](Self::internal_ports).
        internal_port: Option<u16>,
        /// The ports inside, where the cloud knows ranges.
        internal_port_range: Option<PortRange>,
    }
}

resource! {
    PortForwarding { id: PortForwardingId } = Kind::new("port_forwardings", "port_forwarding", "port_forwardings");
    get, list(PortForwardingFilter), create(PortForwardingCreate), update(PortForwardingUpdate), delete
}

impl Neutron {
    /// The port forwardings of one floating IP.
    pub fn port_forwardings(&self, floating_ip: FloatingIpId) -> Api<PortForwarding> {
        self.floating_ips().nested(floating_ip)
    }
}

impl PortForwarding {
    /// The ports outside, whichever way the cloud wrote them.
    pub fn external_ports(&self) -> Option<PortRange> {
        self.external_port_range.or(self.external_port.map(PortRange::from))
    }

    /// The ports inside, whichever way the cloud wrote them.
    pub fn internal_ports(&self) -> Option<PortRange> {
        self.internal_port_range.or(self.internal_port.map(PortRange::from))
    }
}

body! {
    /// A new port forwarding.
    pub struct PortForwardingCreate;
    /// Changes to a port forwarding.
    pub struct PortForwardingUpdate: Default;
}

impl PortForwardingCreate {
    /// Leads `external` ports to `internal` ones at `address` of `port`. There must be as many
    /// inside as outside, or one.
    pub fn new(
        protocol: IpProtocol,
        external: impl Into<PortRange>,
        port: PortId,
        address: IpAddr,
        internal: impl Into<PortRange>,
    ) -> Self {
        let mut body = Self::empty();
        body.0.set("protocol", protocol);
        body.0.set("internal_port_id", port);
        body.0.set("internal_ip_address", address);
        set_ports(&mut body.0, external.into(), internal.into());
        body
    }
}

impl PortForwardingUpdate {
    /// The ports outside and inside.
    pub fn ports(mut self, external: impl Into<PortRange>, internal: impl Into<PortRange>) -> Self {
        set_ports(&mut self.0, external.into(), internal.into());
        self
    }
}

/// Single ports go as numbers, which clouds without ranges take too.
fn set_ports(fields: &mut Fields, external: PortRange, internal: PortRange) {
    let single = external.first == external.last && internal.first == internal.last;
    for (side, ports) in [("external", external), ("internal", internal)] {
        let (number, range) = (format!("{side}_port"), format!("{side}_port_range"));
        if single {
            fields.0.remove(&range);
            fields.set(&number, ports.first);
        } else {
            fields.0.remove(&number);
            fields.set(&range, ports);
        }
    }
}

setters!(PortForwardingCreate, PortForwardingUpdate {
    /// Free text, at most 255 characters.
    description(text);
});

setters!(PortForwardingUpdate {
    /// Its protocol.
    protocol(IpProtocol);
    /// The Neutron port that it leads to.
    port as "internal_port_id"(PortId);
    /// The address of that port that it leads to.
    address as "internal_ip_address"(IpAddr);
});

filter! {
    /// Chooses port forwardings.
    pub struct PortForwardingFilter: ids(PortForwardingId) {
        /// With exactly this description.
        description(text);
        /// For this protocol.
        protocol(IpProtocol);
        /// From this port outside.
        external_port(u16);
        /// Leading to this Neutron port.
        port as "internal_port_id"(PortId);
    }
}
