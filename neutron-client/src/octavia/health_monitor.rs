use serde::{Serialize, Serializer};

use super::{Octavia, OperatingStatus, ProvisioningStatus};
use crate::api::Kind;
use crate::wire::decode::Decode;
use crate::{Api, HealthMonitorId, PoolId, ProjectId, Timestamp};

model! {
    /// Checks a pool's members, so that those that fail get no connections.
    pub struct HealthMonitor {
        /// Its id.
        id: HealthMonitorId,
        /// Its name, which need not be unique.
        name: String,
        /// Its owner.
        project_id or "tenant_id": Option<ProjectId>,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
        /// Whether it is switched on.
        admin_state_up: bool = true,
        /// Its one pool.
        pools: Vec<PoolId>,
        /// How it checks.
        monitor_type as "type": MonitorType,
        /// Seconds between checks.
        delay: u32,
        /// Seconds that a check may take.
        timeout: u32,
        /// The successes after which a member is up.
        max_retries: u8,
        /// The failures after which it is down.
        max_retries_down: Option<u8>,
        /// The method of an HTTP check.
        http_method: Option<String>,
        /// Its version.
        http_version: Option<HttpVersion>,
        /// Its `Host` header.
        domain_name: Option<String>,
        /// Its path.
        url_path: Option<String>,
        /// The statuses that pass, such as `200,202` or `200-204`.
        expected_codes: Option<String>,
        /// Its tags.
        tags: Vec<String>,
        /// When it was created.
        created_at: Option<Timestamp>,
        /// When it last changed.
        updated_at: Option<Timestamp>,
    }
}

open_enum! {
    /// How a monitor checks a member. The OVN provider has only TCP and UDP.
    pub enum MonitorType {
        /// By connecting.
        Tcp = "TCP",
        /// By a datagram that draws no ICMP error.
        UdpConnect = "UDP-CONNECT",
        /// By starting an association.
        Sctp = "SCTP",
        /// By a request.
        Http = "HTTP",
        /// By a request in TLS.
        Https = "HTTPS",
        /// By starting a handshake.
        TlsHello = "TLS-HELLO",
        /// By an ICMP echo.
        Ping = "PING",
    }
}

/// The version of an HTTP check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HttpVersion {
    /// HTTP/1.0.
    Http10,
    /// HTTP/1.1.
    Http11,
}

/// Octavia writes it as a number.
impl Serialize for HttpVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(match self {
            Self::Http10 => 1.0,
            Self::Http11 => 1.1,
        })
    }
}

impl Decode for HttpVersion {
    const EXPECTED: &'static str = "1.0 or 1.1";

    fn from_text(text: &str) -> Option<Self> {
        match text {
            "1" | "1.0" => Some(Self::Http10),
            "1.1" => Some(Self::Http11),
            _ => None,
        }
    }
}

resource! {
    HealthMonitor { id: HealthMonitorId } = Kind::new("lbaas/healthmonitors", "healthmonitor", "healthmonitors");
    state = |monitor| monitor.provisioning_status.to_string();
    get, list(HealthMonitorFilter)
}

impl Octavia {
    /// Reads health monitors.
    pub fn health_monitors(&self) -> Api<HealthMonitor> {
        self.service.api()
    }
}

body! {
    /// A new health monitor.
    pub struct HealthMonitorCreate;
    /// Changes to a health monitor.
    pub struct HealthMonitorUpdate: Default;
}

impl HealthMonitorCreate {
    /// Checks every 5 seconds, allows a check 3, and believes 3 successes, unless told otherwise.
    pub fn new(monitor_type: MonitorType) -> Self {
        Self::empty().field("type", monitor_type.as_str()).delay(5).timeout(3).max_retries(3)
    }
}

setters!(HealthMonitorCreate, HealthMonitorUpdate {
    /// Its name.
    name(text);
    /// Whether it is switched on.
    admin_state_up(bool);
    /// All its tags.
    tags([text]);
    /// Seconds between checks.
    delay(u32);
    /// Seconds that a check may take.
    timeout(u32);
    /// The successes after which a member is up, from 1 to 10.
    max_retries(u8);
    /// The failures after which it is down, from 1 to 10.
    max_retries_down(u8);
    /// The method of an HTTP check.
    http_method(text);
    /// Its version.
    http_version(HttpVersion);
    /// Its `Host` header, which needs HTTP/1.1.
    domain_name(text);
    /// Its path.
    url_path(text);
    /// The statuses that pass, such as `200,202` or `200-204`.
    expected_codes(text);
});

setters!(HealthMonitorUpdate {
    /// Sends no `Host` header of its own.
    clear_domain_name as "domain_name"(= null);
});

filter! {
    /// Chooses health monitors.
    pub struct HealthMonitorFilter: project, tags {
        /// With this name.
        name(text);
        /// Checking in this way.
        monitor_type as "type"(MonitorType);
    }
}
