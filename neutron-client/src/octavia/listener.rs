use std::collections::BTreeMap;

use super::{L7PolicyCreate, Octavia, OperatingStatus, PoolCreate, ProvisioningStatus};
use crate::api::Kind;
use crate::{Api, IpNet, L7PolicyId, ListenerId, LoadBalancerId, PoolId, ProjectId, Timestamp};

model! {
    /// One port of a load balancer.
    pub struct Listener {
        /// Its id.
        id: ListenerId,
        /// Its name, which need not be unique.
        name: String,
        /// Free text.
        description: String,
        /// Its owner.
        project_id or "tenant_id": Option<ProjectId>,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
        /// Whether it is switched on.
        admin_state_up: bool = true,
        /// Its one load balancer.
        load_balancers as "loadbalancers": Vec<LoadBalancerId>,
        /// What clients speak.
        protocol: Protocol,
        /// The port that they connect to.
        protocol_port: u16,
        /// Where connections go unless an L7 policy says otherwise.
        default_pool_id: Option<PoolId>,
        /// Its L7 policies.
        l7_policies as "l7policies": Vec<L7PolicyId>,
        /// Who may connect. Empty for everyone.
        allowed_cidrs: Vec<IpNet>,
        /// The most connections at once, or -1 for any number.
        connection_limit: Option<i64>,
        /// Which headers it adds to requests, as `true` or `false`.
        insert_headers: BTreeMap<String, String>,
        /// Milliseconds that a client may be silent.
        timeout_client_data: Option<u32>,
        /// Milliseconds that connecting to a member may take.
        timeout_member_connect: Option<u32>,
        /// Milliseconds that a member may be silent.
        timeout_member_data: Option<u32>,
        /// Milliseconds that it waits for more to inspect.
        timeout_tcp_inspect: Option<u32>,
        /// The key manager's URL of its certificate.
        default_tls_container_ref: Option<String>,
        /// The same for each certificate that clients choose by name.
        sni_container_refs: Vec<String>,
        /// Whether clients need certificates.
        client_authentication: Option<ClientAuthentication>,
        /// The key manager's URL of the authority for those.
        client_ca_tls_container_ref: Option<String>,
        /// The same for its revocation list.
        client_crl_container_ref: Option<String>,
        /// Its ciphers, in OpenSSL's notation.
        tls_ciphers: Option<String>,
        /// Its versions of TLS, such as `TLSv1.3`.
        tls_versions: Vec<String>,
        /// What it offers through ALPN, such as `h2`.
        alpn_protocols: Vec<String>,
        /// Seconds for which browsers are told to insist on TLS.
        hsts_max_age: Option<u64>,
        /// Whether that covers subdomains.
        hsts_include_subdomains: Option<bool>,
        /// Whether browsers may ship with that.
        hsts_preload: Option<bool>,
        /// Its tags.
        tags: Vec<String>,
        /// When it was created.
        created_at: Option<Timestamp>,
        /// When it last changed.
        updated_at: Option<Timestamp>,
    }
}

open_enum! {
    /// What a listener or a pool speaks. The OVN provider has only TCP, UDP and SCTP.
    pub enum Protocol {
        /// TCP.
        Tcp = "TCP",
        /// UDP.
        Udp = "UDP",
        /// SCTP.
        Sctp = "SCTP",
        /// HTTP.
        Http = "HTTP",
        /// TLS that is passed through.
        Https = "HTTPS",
        /// HTTP in TLS that the listener ends.
        TerminatedHttps = "TERMINATED_HTTPS",
        /// The load balancer's own metrics, on a listener.
        Prometheus = "PROMETHEUS",
        /// Version 1 of the PROXY protocol, in a pool.
        Proxy = "PROXY",
        /// Version 2 of it.
        ProxyV2 = "PROXYV2",
    }

    /// Whether a listener's clients need certificates.
    pub enum ClientAuthentication {
        /// They are not asked for one.
        None = "NONE",
        /// They may show one.
        Optional = "OPTIONAL",
        /// They must.
        Mandatory = "MANDATORY",
    }
}

resource! {
    Listener { id: ListenerId } = Kind::new("lbaas/listeners", "listener", "listeners");
    state = |listener| format!("{} and {}", listener.provisioning_status, listener.operating_status);
    get, list(ListenerFilter)
}

impl Octavia {
    /// Reads listeners.
    pub fn listeners(&self) -> Api<Listener> {
        self.service.api()
    }
}

body! {
    /// A new listener.
    pub struct ListenerCreate;
    /// Changes to a listener.
    pub struct ListenerUpdate: Default;
}

impl ListenerCreate {
    /// A listener on this port.
    pub fn new(protocol: Protocol, port: u16) -> Self {
        Self::empty().field("protocol", protocol.as_str()).field("protocol_port", port)
    }
}

setters!(ListenerCreate, ListenerUpdate {
    /// Its name.
    name(text);
    /// Free text, at most 255 characters.
    description(text);
    /// Whether it is switched on.
    admin_state_up(bool);
    /// All its tags.
    tags([text]);
    /// The existing pool that connections go to.
    default_pool_id(PoolId);
    /// Who may connect. None at all means everyone.
    allowed_cidrs([IpNet]);
    /// The most connections at once, or -1 for any number.
    connection_limit(i64);
    /// Which headers it adds to requests, as `true` or `false`.
    insert_headers(BTreeMap<String, String>);
    /// Milliseconds that a client may be silent.
    timeout_client_data(u32);
    /// Milliseconds that connecting to a member may take.
    timeout_member_connect(u32);
    /// Milliseconds that a member may be silent.
    timeout_member_data(u32);
    /// Milliseconds that it waits for more to inspect.
    timeout_tcp_inspect(u32);
    /// The key manager's URL of its certificate.
    default_tls_container_ref(text);
    /// The same for each certificate that clients choose by name.
    sni_container_refs([text]);
    /// Whether clients need certificates.
    client_authentication(ClientAuthentication);
    /// The key manager's URL of the authority for those.
    client_ca_tls_container_ref(text);
    /// The same for its revocation list.
    client_crl_container_ref(text);
    /// Its ciphers, in OpenSSL's notation.
    tls_ciphers(text);
    /// Its versions of TLS, such as `TLSv1.3`.
    tls_versions([text]);
    /// What it offers through ALPN, such as `h2`.
    alpn_protocols([text]);
    /// Seconds for which browsers are told to insist on TLS.
    hsts_max_age(u64);
    /// Whether that covers subdomains.
    hsts_include_subdomains(bool);
    /// Whether browsers may ship with that.
    hsts_preload(bool);
});

setters!(ListenerCreate {
    /// A new pool that connections go to. Only as part of a new load balancer.
    default_pool(PoolCreate);
    /// One more L7 policy. Only as part of a new load balancer.
    l7_policy as "l7policies"(+ L7PolicyCreate);
});

setters!(ListenerUpdate {
    /// Takes its pool away. The pool itself stays.
    clear_default_pool as "default_pool_id"(= null);
    /// Lets everyone connect.
    clear_allowed_cidrs as "allowed_cidrs"(= null);
    /// Removes the authority for clients' certificates.
    clear_client_ca as "client_ca_tls_container_ref"(= null);
    /// Removes its revocation list.
    clear_client_crl as "client_crl_container_ref"(= null);
    /// Stops telling browsers to insist on TLS.
    clear_hsts as "hsts_max_age"(= null);
});

filter! {
    /// Chooses listeners.
    pub struct ListenerFilter: project, tags {
        /// With this name.
        name(text);
        /// Of this load balancer. LBaaS v2 may ignore this; [`Octavia::tree`] does not depend on
        /// it.
        load_balancer as "loadbalancer_id"(LoadBalancerId);
        /// For this protocol.
        protocol(Protocol);
        /// On this port.
        protocol_port(u16);
    }
}
