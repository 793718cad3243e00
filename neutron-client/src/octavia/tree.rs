//! A load balancer with all its parts.

use serde::Serialize;

use super::{
    HealthMonitor, L7Policy, L7Rule, L7RuleFilter, Listener, LoadBalancer, Member, MemberFilter,
    Octavia, Part, Pool,
};
use crate::api::found;
use crate::{LoadBalancerId, Result};

/// A load balancer with all its parts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LoadBalancerTree {
    /// The load balancer itself.
    pub load_balancer: LoadBalancer,
    /// Its listeners.
    pub listeners: Vec<ListenerTree>,
    /// Its pools, whether or not a listener uses them.
    pub pools: Vec<PoolTree>,
}

/// A listener with its L7 policies.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListenerTree {
    /// The listener itself.
    pub listener: Listener,
    /// Its policies, in order of position.
    pub l7_policies: Vec<L7PolicyTree>,
}

/// An L7 policy with its rules.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct L7PolicyTree {
    /// The policy itself.
    pub policy: L7Policy,
    /// Its rules.
    pub rules: Vec<L7Rule>,
}

/// A pool with its members and its monitor.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PoolTree {
    /// The pool itself.
    pub pool: Pool,
    /// Its members.
    pub members: Vec<Member>,
    /// Its monitor.
    pub health_monitor: Option<HealthMonitor>,
}

impl Octavia {
    /// Reads a load balancer with all its parts, as they are now. It takes a request or two for
    /// each listener, policy and pool. [`Editor::settled`](super::Editor::settled) also waits.
    pub async fn tree(&self, id: LoadBalancerId) -> Result<LoadBalancerTree> {
        // Each part is found through its parent's ids: a server that ignores a filter would hand
        // over other load balancers' parts.
        let this = Self { service: self.service.start_call() };
        let load_balancer = this.load_balancers().get(id).await?;
        let mut pool_ids = load_balancer.pools.clone();
        let mut listeners = Vec::new();
        for id in &load_balancer.listeners {
            let Some(listener) = this.listeners().get_opt(*id).await? else { continue };
            // The first releases of LBaaS v2 name a pool only here.
            pool_ids.extend(listener.default_pool_id.filter(|id| !pool_ids.contains(id)));
            listeners.push(this.listener_tree(listener).await?);
        }
        let mut pools = Vec::new();
        for id in pool_ids {
            let Some(pool) = this.pools().get_opt(id).await? else { continue };
            let members = found(this.members(id).list_all(&MemberFilter::new()).await)?;
            let health_monitor = match pool.health_monitor_id {
                Some(id) => this.health_monitors().get_opt(id).await?,
                None => None,
            };
            pools.extend(members.map(|members| PoolTree { pool, members, health_monitor }));
        }
        Ok(LoadBalancerTree { load_balancer, listeners, pools })
    }

    async fn listener_tree(&self, listener: Listener) -> Result<ListenerTree> {
        let mut l7_policies = Vec::new();
        for id in &listener.l7_policies {
            let Some(policy) = self.l7_policies().get_opt(*id).await? else { continue };
            let rules = found(self.l7_rules(*id).list_all(&L7RuleFilter::new()).await)?;
            l7_policies.extend(rules.map(|rules| L7PolicyTree { policy, rules }));
        }
        l7_policies.sort_by_key(|it| it.policy.position);
        Ok(ListenerTree { listener, l7_policies })
    }
}

impl LoadBalancerTree {
    pub(super) fn parts(&self) -> Vec<Part<'_>> {
        let balancer = &self.load_balancer;
        let mut parts =
            vec![Part("load balancer", balancer.id.as_str(), &balancer.provisioning_status)];
        for ListenerTree { listener, l7_policies } in &self.listeners {
            parts.push(Part("listener", listener.id.as_str(), &listener.provisioning_status));
            for L7PolicyTree { policy, rules } in l7_policies {
                parts.push(Part("L7 policy", policy.id.as_str(), &policy.provisioning_status));
                parts.extend(
                    rules.iter().map(|it| Part("L7 rule", it.id.as_str(), &it.provisioning_status)),
                );
            }
        }
        for PoolTree { pool, members, health_monitor } in &self.pools {
            parts.push(Part("pool", pool.id.as_str(), &pool.provisioning_status));
            parts.extend(
                members.iter().map(|it| Part("member", it.id.as_str(), &it.provisioning_status)),
            );
            parts.extend(
                health_monitor
                    .iter()
                    .map(|it| Part("health monitor", it.id.as_str(), &it.provisioning_status)),
            );
        }
        parts
    }
}
