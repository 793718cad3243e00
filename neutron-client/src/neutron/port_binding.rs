use super::{VifType, VnicType};
use crate::api::Kind;
use crate::{Api, JsonMap, Method, Neutron, PortId, Result};

model! {
    /// How a port is bound on one host. During a migration a port has two.
    pub struct PortBinding {
        /// The host, which is also the binding's id.
        host: String,
        /// Whether it is the one in use.
        status: BindingStatus,
        /// How the host must plug the port.
        vif_type: VifType,
        /// What the host needs to know to plug it.
        vif_details: JsonMap,
        /// The kind of interface that was asked for.
        vnic_type: VnicType,
        /// What the host told the mechanism driver.
        profile: JsonMap,
    }
}

open_enum! {
    /// Whether a binding is the one in use.
    pub enum BindingStatus {
        /// It is.
        Active = "ACTIVE",
        /// It is prepared, but another is in use.
        Inactive = "INACTIVE",
    }
}

resource! {
    PortBinding { host: String } = Kind::new("bindings", "binding", "bindings").unpaged();
    state = |binding| binding.status.to_string();
    get, list(PortBindingFilter), create(PortBindingCreate), update(PortBindingUpdate), delete
}

impl Neutron {
    /// The bindings of one port, by host. Neutron has them only for ports whose `device_owner`
    /// begins with `compute:` or is Manila's, and changing them needs the service role.
    pub fn port_bindings(&self, port: PortId) -> Api<PortBinding> {
        self.ports().nested(port)
    }
}

impl Api<PortBinding> {
    /// Makes the binding on `host` the one in use, and the one that was in use inactive.
    pub async fn activate(&self, host: String) -> Result<PortBinding> {
        let reply = self.action(Method::Put, host, "activate").send().await?;
        // The API reference shows an envelope that Neutron does not send.
        reply.member("binding").or_else(|_| reply.json())
    }
}

body! {
    /// A new binding. It is inactive if the port has an active one.
    pub struct PortBindingCreate;
    /// Changes to a binding.
    pub struct PortBindingUpdate: Default;
}

impl PortBindingCreate {
    /// A binding on this host.
    pub fn new(host: impl Into<String>) -> Self {
        Self::empty().field("host", host.into())
    }
}

setters!(PortBindingCreate, PortBindingUpdate {
    /// The kind of interface that it is for.
    vnic_type(VnicType);
    /// What the host tells the mechanism driver.
    profile(JsonMap);
});

filter! {
    /// Chooses bindings.
    pub struct PortBindingFilter {
        /// On this host.
        host(text);
        /// In use, or not.
        status(BindingStatus);
    }
}
