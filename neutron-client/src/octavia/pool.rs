use super::{
    HealthMonitorCreate, MemberCreate, Octavia, OperatingStatus, Protocol, ProvisioningStatus,
};
use crate::api::Kind;
use crate::{
    Api, HealthMonitorId, ListenerId, LoadBalancerId, MemberId, PoolId, ProjectId, Timestamp,
};

model! {
    /// The members among which connections are spread.
    pub struct Pool {
        /// Its id.
        id: PoolId,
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
        /// The listeners that use it.
        listeners: Vec<ListenerId>,
        /// What its members speak.
        protocol: Protocol,
        /// How a member is chosen.
        algorithm as "lb_algorithm": Algorithm,
        /// What keeps a client with its member.
        session_persistence: Option<SessionPersistence>,
        /// Its members.
        members: Vec<MemberId>,
        /// Its monitor.
        health_monitor_id as "healthmonitor_id": Option<HealthMonitorId>,
        /// Whether it speaks TLS to its members.
        tls_enabled: Option<bool>,
        /// The key manager's URL of the certificate that it shows them.
        tls_container_ref: Option<String>,
        /// The same for the authority of theirs.
        ca_tls_container_ref: Option<String>,
        /// The same for its revocation list.
        crl_container_ref: Option<String>,
        /// Its ciphers, in OpenSSL's notation.
        tls_ciphers: Option<String>,
        /// Its versions of TLS, such as `TLSv1.3`.
        tls_versions: Vec<String>,
        /// What it offers through ALPN, such as `h2`.
        alpn_protocols: Vec<String>,
        /// Its tags.
        tags: Vec<String>,
        /// When it was created.
        created_at: Option<Timestamp>,
        /// When it last changed.
        updated_at: Option<Timestamp>,
    }

    /// What keeps a client with its member.
    pub struct SessionPersistence {
        /// How a client is recognised.
        persistence_type as "type": PersistenceType,
        /// The application's cookie.
        cookie_name: Option<String>,
        /// Seconds for which a client is remembered.
        timeout as "persistence_timeout": Option<u32>,
        /// The netmask within which addresses are one client.
        granularity as "persistence_granularity": Option<String>,
    }
}

open_enum! {
    /// How a pool chooses a member.
    pub enum Algorithm {
        /// Each in turn.
        RoundRobin = "ROUND_ROBIN",
        /// The one with the fewest connections.
        LeastConnections = "LEAST_CONNECTIONS",
        /// By a hash of the client's address.
        SourceIp = "SOURCE_IP",
        /// By a hash of its address and port. The OVN provider has only this and `SourceIp`.
        SourceIpPort = "SOURCE_IP_PORT",
    }

    /// How a pool recognises a client.
    pub enum PersistenceType {
        /// By its address.
        SourceIp = "SOURCE_IP",
        /// By a cookie that the load balancer sets.
        HttpCookie = "HTTP_COOKIE",
        /// By a cookie that the application sets.
        AppCookie = "APP_COOKIE",
    }
}

resource! {
    Pool { id: PoolId } = Kind::new("lbaas/pools", "pool", "pools");
    state = |pool| format!("{} and {}", pool.provisioning_status, pool.operating_status);
    get, list(PoolFilter)
}

impl Octavia {
    /// Reads pools.
    pub fn pools(&self) -> Api<Pool> {
        self.service.api()
    }
}

body! {
    /// A new pool.
    pub struct PoolCreate;
    /// Changes to a pool.
    pub struct PoolUpdate: Default;
    /// What is to keep a client with its member.
    pub struct SessionPersistenceSpec;
}

impl PoolCreate {
    /// Within a new load balancer, each pool needs a name of its own.
    pub fn new(name: impl Into<String>, protocol: Protocol, algorithm: Algorithm) -> Self {
        Self::empty().name(name).field("protocol", protocol.as_str()).algorithm(algorithm)
    }
}

impl SessionPersistenceSpec {
    /// Recognises clients in this way.
    pub fn new(persistence_type: PersistenceType) -> Self {
        Self::empty().field("type", persistence_type.as_str())
    }
}

setters!(SessionPersistenceSpec {
    /// The application's cookie.
    cookie_name(text);
    /// Seconds for which a client is remembered.
    timeout as "persistence_timeout"(u32);
    /// The netmask within which addresses are one client.
    granularity as "persistence_granularity"(text);
});

setters!(PoolCreate, PoolUpdate {
    /// Its name.
    name(text);
    /// Free text, at most 255 characters.
    description(text);
    /// Whether it is switched on.
    admin_state_up(bool);
    /// All its tags.
    tags([text]);
    /// How a member is chosen.
    algorithm as "lb_algorithm"(Algorithm);
    /// What keeps a client with its member.
    session_persistence(SessionPersistenceSpec);
    /// Whether it speaks TLS to its members.
    tls_enabled(bool);
    /// The key manager's URL of the certificate that it shows them.
    tls_container_ref(text);
    /// The same for the authority of theirs.
    ca_tls_container_ref(text);
    /// The same for its revocation list.
    crl_container_ref(text);
    /// Its ciphers, in OpenSSL's notation.
    tls_ciphers(text);
    /// Its versions of TLS, such as `TLSv1.3`.
    tls_versions([text]);
    /// What it offers through ALPN, such as `h2`.
    alpn_protocols([text]);
});

setters!(PoolCreate {
    /// The existing listener whose default it becomes.
    listener as "listener_id"(ListenerId);
    /// One more member. Only as part of a new load balancer.
    member as "members"(+ MemberCreate);
    /// All its members. Only as part of a new load balancer.
    members([MemberCreate]);
    /// Its monitor. Only as part of a new load balancer.
    health_monitor as "healthmonitor"(HealthMonitorCreate);
});

setters!(PoolUpdate {
    /// Stops keeping clients with their members.
    clear_session_persistence as "session_persistence"(= null);
    /// Removes the certificate that it shows its members.
    clear_tls_container as "tls_container_ref"(= null);
    /// Removes the authority of theirs.
    clear_ca as "ca_tls_container_ref"(= null);
    /// Removes its revocation list.
    clear_crl as "crl_container_ref"(= null);
});

filter! {
    /// Chooses pools.
    pub struct PoolFilter: project, tags {
        /// With this name.
        name(text);
        /// Of this load balancer. LBaaS v2 may ignore this; [`Octavia::tree`] does not depend on
        /// it.
        load_balancer as "loadbalancer_id"(LoadBalancerId);
        /// For this protocol.
        protocol(Protocol);
    }
}
