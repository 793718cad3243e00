//! Quotas. They have no id of their own and are never created, so they have a handle of their own.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::wire::decode::Decode;
use crate::{Method, Neutron, ProjectId, Request, Result, Service};

/// How many resources of one kind a project may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit {
    /// This many.
    AtMost(u64),
    /// Any number, which Neutron writes as -1.
    Unlimited,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(count) => count.fmt(f),
            Self::Unlimited => f.pad("unlimited"),
        }
    }
}

impl Serialize for Limit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::AtMost(count) => serializer.serialize_u64(*count),
            Self::Unlimited => serializer.serialize_i64(-1),
        }
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(deserializer)
    }
}

impl Decode for Limit {
    const EXPECTED: &'static str = "a count, or -1";

    fn from_text(text: &str) -> Option<Self> {
        Some(i64::from_text(text)?.try_into().map_or(Self::Unlimited, Self::AtMost))
    }
}

/// Declares the three types that have one entry for each kind of resource.
macro_rules! quotas {
    ($($field:ident $(as $key:literal)?: $doc:literal,)*) => {
        model! {
            /// A project's limits. Those of other extensions are in `extra`.
            pub struct Quota {
                /// The project. Only a listing names it.
                project_id or "tenant_id": Option<ProjectId>,
                $(#[doc = $doc] $field $(as $key)?: Option<Limit>,)*
            }

            /// A project's limits, and how much of each it uses.
            pub struct QuotaDetails {
                $(#[doc = $doc] $field $(as $key)?: Option<QuotaUsage>,)*
            }
        }

        setters!(QuotaUpdate { $(#[doc = $doc] $field $(as $key)? (Limit);)* });
    };
}

quotas! {
    networks as "network": "Networks.",
    subnets as "subnet": "Subnets.",
    subnet_pools as "subnetpool": "Subnet pools.",
    ports as "port": "Ports.",
    routers as "router": "Routers.",
    floating_ips as "floatingip": "Floating IPs.",
    security_groups as "security_group": "Security groups.",
    security_group_rules as "security_group_rule": "Security group rules.",
    rbac_policies as "rbac_policy": "RBAC policies.",
    trunks as "trunk": "Trunks.",
}

model! {
    /// One limit, and how much of it is taken.
    pub struct QuotaUsage {
        /// How many are allowed.
        limit: Limit,
        /// How many exist.
        used: u64 = 0,
        /// How many are being created.
        reserved: u64 = 0,
    }
}

impl QuotaUsage {
    /// How many more the project may create.
    pub fn headroom(&self) -> Limit {
        match self.limit {
            Limit::AtMost(limit) => {
                Limit::AtMost(limit.saturating_sub(self.used).saturating_sub(self.reserved))
            }
            Limit::Unlimited => Limit::Unlimited,
        }
    }
}

body! {
    /// Changes to a project's limits.
    pub struct QuotaUpdate: Default;
}

setters!(QuotaUpdate {
    /// Allows a limit below what the project already uses.
    force(= true);
});

impl Neutron {
    /// Projects' quotas.
    pub fn quotas(&self) -> Quotas {
        Quotas { service: self.service.clone() }
    }
}

/// The verbs for quotas. A member may read those of its own project; the rest needs admin.
#[derive(Debug, Clone)]
pub struct Quotas {
    service: Service,
}

impl Quotas {
    /// The limits of a project.
    pub async fn get(&self, project: &ProjectId) -> Result<Quota> {
        self.request(Method::Get, "reading", project).send().await?.member("quota")
    }

    /// The limits of a project, with its usage.
    pub async fn details(&self, project: &ProjectId) -> Result<QuotaDetails> {
        self.request(Method::Get, "reading", project)
            .segment("details")
            .send()
            .await?
            .member("quota")
    }

    /// The limits that a project has unless they are changed.
    pub async fn defaults(&self, project: &ProjectId) -> Result<Quota> {
        self.request(Method::Get, "reading", project)
            .segment("default")
            .send()
            .await?
            .member("quota")
    }

    /// The limits of every project whose limits have been changed.
    pub async fn list_all(&self) -> Result<Vec<Quota>> {
        self.service
            .request(Method::Get, "quotas")
            .doing("listing quotas")
            .send()
            .await?
            .member("quotas")
    }

    /// Changes the limits that `change` mentions.
    pub async fn update(&self, project: &ProjectId, change: &QuotaUpdate) -> Result<Quota> {
        self.request(Method::Put, "updating", project)
            .json_under("quota", change)
            .send()
            .await?
            .member("quota")
    }

    /// Gives a project the default limits again.
    pub async fn reset(&self, project: &ProjectId) -> Result<()> {
        crate::api::found(self.request(Method::Delete, "resetting", project).send().await).map(drop)
    }

    fn request(&self, method: Method, verb: &str, project: &ProjectId) -> Request {
        let doing = format!("{verb} the quota of project {}", project.as_str().escape_debug());
        self.service.request(method, "quotas").segment(project).doing(doing)
    }
}
