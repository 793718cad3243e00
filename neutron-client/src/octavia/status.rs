//! States, the status tree and statistics.

use std::net::IpAddr;

use super::{Listener, LoadBalancer};
use crate::{
    Api, HealthMonitorId, L7PolicyId, L7RuleId, ListenerId, LoadBalancerId, MemberId, Method,
    PoolId, Result,
};

open_enum! {
    /// How the last change to a load balancer, or to a part of one, went.
    pub enum ProvisioningStatus {
        /// It is done.
        Active = "ACTIVE",
        /// It is being created.
        PendingCreate = "PENDING_CREATE",
        /// It, or a part of it, is being changed.
        PendingUpdate = "PENDING_UPDATE",
        /// It is being deleted.
        PendingDelete = "PENDING_DELETE",
        /// It is gone. Only old releases still show it.
        Deleted = "DELETED",
        /// It failed.
        Error = "ERROR",
    }

    /// Whether a load balancer, or a part of one, works.
    pub enum OperatingStatus {
        /// It does.
        Online = "ONLINE",
        /// It is switched off, or not yet on.
        Offline = "OFFLINE",
        /// Some of its members fail.
        Degraded = "DEGRADED",
        /// It takes no new connections.
        Draining = "DRAINING",
        /// Nothing checks.
        NoMonitor = "NO_MONITOR",
        /// It fails.
        Error = "ERROR",
    }
}

impl ProvisioningStatus {
    /// Whether a change is under way.
    pub fn is_pending(&self) -> bool {
        self.as_str().starts_with("PENDING_")
    }
}

model! {
    /// The states of a load balancer and its parts, from one request.
    ///
    /// Octavia leaves out L7 policies, and pools that no listener uses.
    pub struct StatusTree {
        /// The load balancer.
        id: LoadBalancerId,
        /// Its name.
        name: String,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
        /// Its listeners.
        listeners: Vec<ListenerStatus>,
        /// All its pools. Only LBaaS v2 has them here.
        pools: Vec<PoolStatus>,
    }

    /// A listener in a [`StatusTree`].
    pub struct ListenerStatus {
        /// Its id.
        id: ListenerId,
        /// Its name.
        name: String,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
        /// The pools that it uses.
        pools: Vec<PoolStatus>,
        /// Its L7 policies.
        l7_policies as "l7policies": Vec<L7PolicyStatus>,
    }

    /// A pool in a [`StatusTree`].
    pub struct PoolStatus {
        /// Its id.
        id: PoolId,
        /// Its name.
        name: String,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
        /// Its members.
        members: Vec<MemberStatus>,
        /// Its monitor.
        health_monitor or "healthmonitor": Option<HealthMonitorStatus>,
    }

    /// A member in a [`StatusTree`].
    pub struct MemberStatus {
        /// Its id.
        id: MemberId,
        /// Its name.
        name: String,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
        /// Its address.
        address: Option<IpAddr>,
        /// Its port.
        protocol_port: Option<u16>,
    }

    /// A health monitor in a [`StatusTree`].
    pub struct HealthMonitorStatus {
        /// Its id. LBaaS v2 shows a pool without a monitor as one without an id.
        id: Option<HealthMonitorId>,
        /// Its name.
        name: String,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
    }

    /// An L7 policy in a [`StatusTree`].
    pub struct L7PolicyStatus {
        /// Its id.
        id: L7PolicyId,
        /// Its name.
        name: String,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Its rules.
        rules: Vec<L7RuleStatus>,
    }

    /// An L7 rule in a [`StatusTree`].
    pub struct L7RuleStatus {
        /// Its id.
        id: L7RuleId,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
    }

    /// Counters of a load balancer or a listener. The OVN provider leaves them at zero.
    pub struct Statistics {
        /// Connections that are open now.
        active_connections: u64 = 0,
        /// Connections so far.
        total_connections: u64 = 0,
        /// Bytes received.
        bytes_in: u64 = 0,
        /// Bytes sent.
        bytes_out: u64 = 0,
        /// Requests that could not be served.
        request_errors: u64 = 0,
    }

    struct Statuses {
        loadbalancer: StatusTree,
    }
}

/// One part of a load balancer and its state. It prints as "member 7a1b… is ERROR".
pub(super) struct Part<'a>(
    pub(super) &'static str,
    pub(super) &'a str,
    pub(super) &'a ProvisioningStatus,
);

impl std::fmt::Display for Part<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} is {}", self.0, self.1.escape_debug(), self.2)
    }
}

impl StatusTree {
    /// Whether it shows a change under way anywhere.
    pub fn is_pending(&self) -> bool {
        self.parts().iter().any(|part| part.2.is_pending())
    }

    /// The load balancer comes first.
    pub(super) fn parts(&self) -> Vec<Part<'_>> {
        let mut parts = vec![Part("load balancer", self.id.as_str(), &self.provisioning_status)];
        for listener in &self.listeners {
            parts.push(Part("listener", listener.id.as_str(), &listener.provisioning_status));
            for policy in &listener.l7_policies {
                parts.push(Part("L7 policy", policy.id.as_str(), &policy.provisioning_status));
                parts.extend(
                    policy
                        .rules
                        .iter()
                        .map(|it| Part("L7 rule", it.id.as_str(), &it.provisioning_status)),
                );
            }
        }
        for pool in self.listeners.iter().flat_map(|it| &it.pools).chain(&self.pools) {
            parts.push(Part("pool", pool.id.as_str(), &pool.provisioning_status));
            parts.extend(
                pool.members
                    .iter()
                    .map(|it| Part("member", it.id.as_str(), &it.provisioning_status)),
            );
            if let Some(HealthMonitorStatus { id: Some(id), provisioning_status, .. }) =
                &pool.health_monitor
            {
                parts.push(Part("health monitor", id.as_str(), provisioning_status));
            }
        }
        parts
    }
}

impl Api<LoadBalancer> {
    /// The states of a load balancer and its parts.
    pub async fn status(&self, id: LoadBalancerId) -> Result<StatusTree> {
        // Octavia also answers to LBaaS v2's name for it.
        let reply = self.action(Method::Get, id, "statuses").send().await?;
        reply.member("statuses").map(|statuses: Statuses| statuses.loadbalancer)
    }

    /// The counters of all its listeners together.
    pub async fn statistics(&self, id: LoadBalancerId) -> Result<Statistics> {
        self.action(Method::Get, id, "stats").send().await?.member("stats")
    }
}

impl Api<Listener> {
    /// The counters of a listener.
    pub async fn statistics(&self, id: ListenerId) -> Result<Statistics> {
        self.action(Method::Get, id, "stats").send().await?.member("stats")
    }
}
