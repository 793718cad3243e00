//! `-p` and `--expose`: forwardings on a floating IP, and a security group that lets them in.
//!
//! A rule cannot name the port that it is for, so each set of open ports needs a group of its own.
//! Every container of the cluster that opens the same set shares that group.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use neutron_client::neutron::{
    IpProtocol, IpVersion, PortRange, RuleSpec, SecurityGroupCreate, SecurityGroupFilter,
};
use neutron_client::{ProjectId, SecurityGroupId};
use tokio::sync::Mutex;
use uuid::Uuid;

use super::network::Network;
use super::protocol::{Binding, EndpointCall};
use super::{Engine, options};
use crate::ports::{Forwarding, Lease, PortSpec};
use crate::{Error, ErrorKind, Result, join, lookup};

const GROUP: &str = "kuryr-open-";

/// Where `-P` chooses: Linux's ephemeral ports, as Docker does.
const EPHEMERAL: PortRange = PortRange { first: 32768, last: 60999 };

/// Another host may delete a group between our finding it and our port's joining it.
const MOST_ATTEMPTS: usize = 3;

#[derive(Debug, Default)]
pub(super) struct OpenGroups {
    /// Held while a group is made, and while unused ones are deleted.
    turn: Mutex<()>,
    /// Set when a port has left one.
    pub may_be_unused: AtomicBool,
}

/// Consecutive ports, of the kind that Docker sends one by one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    protocol: u8,
    address: Option<IpAddr>,
    internal: PortRange,
    external: PortRange,
}

/// Joins what continues on both sides into ranges. `-p 8000-8099:8000-8099` is then one request.
fn runs(bindings: impl IntoIterator<Item = Run>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    let follows =
        |before: PortRange, next: PortRange| before.last.checked_add(1) == Some(next.first);
    let is_exact = |run: &Run| {
        run.external.last - run.external.first == run.internal.last - run.internal.first
    };
    for next in BTreeSet::from_iter(bindings) {
        match runs.last_mut() {
            Some(run)
                if (run.protocol, run.address) == (next.protocol, next.address)
                    && is_exact(run)
                    && is_exact(&next)
                    && follows(run.internal, next.internal)
                    && follows(run.external, next.external) =>
            {
                (run.internal.last, run.external.last) = (next.internal.last, next.external.last);
            }
            _ => runs.push(next),
        }
    }
    runs
}

impl From<&Binding> for Run {
    fn from(it: &Binding) -> Self {
        let named = PortRange { first: it.host_port, last: it.host_port_end.max(it.host_port) };
        Self {
            protocol: it.proto,
            address: it.host_ip.filter(|ip| !ip.is_unspecified()),
            internal: it.port.into(),
            external: if it.host_port == 0 { EPHEMERAL } else { named },
        }
    }
}

fn rules<'a>(opened: impl Iterator<Item = &'a Binding>) -> Vec<RuleSpec> {
    let inward = |it: &Binding| Run { address: None, external: it.port.into(), ..it.into() };
    let rule = |run: Run| {
        RuleSpec::ingress(IpVersion::V4)
            .protocol(IpProtocol::Number(run.protocol))
            .ports(run.internal)
    };
    runs(opened.map(inward)).into_iter().map(rule).collect()
}

impl Engine {
    /// Docker calls this for the one endpoint that gives a container its default route.
    pub(super) async fn publish(&self, call: EndpointCall) -> Result<()> {
        let published = call.published()?;
        let exposed = if self.config.open_exposed { call.exposed()? } else { Vec::new() };
        if published.is_empty() && exposed.is_empty() {
            return Ok(());
        }
        let (network, lease) = self.endpoint(&call).await?;
        if lease.port.is_borrowed && published.is_empty() {
            return Ok(());
        }
        let mut spec = lease.spec.clone();
        spec.forwardings = self.forwardings(&network, &published).await?;
        let rules = rules(published.iter().chain(&exposed));

        let mut attempts = 1..=MOST_ATTEMPTS;
        let outcome = loop {
            if lease.port.is_filtered {
                spec.extra_groups =
                    [self.open_group(lease.port.project.as_ref(), &rules).await?].into();
            }
            match self.ports.amend(&lease.holder, &spec).await {
                Err(error) if error.kind() == ErrorKind::NotFound && attempts.next().is_some() => {}
                outcome => break outcome,
            }
        };
        self.groups.may_be_unused.fetch_or(outcome.is_err(), Ordering::Relaxed);
        outcome.map(drop)
    }

    /// The container is stopping, or another of its endpoints is to give it its default route.
    pub(super) async fn unpublish(&self, call: EndpointCall) -> Result<()> {
        let Some(Lease { holder, spec: was, .. }) = self.endpoint_lease(&call) else {
            return Ok(());
        };
        let spec = PortSpec { floating_ip: was.floating_ip, ..was.untied() };
        if spec != was {
            self.ports.amend(&holder, &spec).await?;
            self.groups.may_be_unused.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn forwardings(
        &self,
        network: &Network,
        published: &[Binding],
    ) -> Result<Vec<Forwarding>> {
        let mut forwardings = Vec::new();
        for run in runs(published.iter().map(Run::from)) {
            let named = run.address.map(|address| address.to_string());
            let name = named.as_deref().or(network.options.get(options::FLOATING_IP)).ok_or_else(|| {
                Error::invalid(format!(
                    "publishing a port takes a floating IP: name one, as in -p FLOATING_IP:8080:{}, \
                     or create the network with -o {}=FLOATING_IP",
                    run.internal.first,
                    options::FLOATING_IP
                ))
            })?;
            let floating_ip = lookup::existing_floating_ip(&self.neutron, name).await?;
            forwardings.push(Forwarding::new(
                floating_ip,
                IpProtocol::Number(run.protocol),
                run.external,
                run.internal,
            ));
        }
        Ok(forwardings)
    }

    /// The group that has exactly `rules`, and none that lets anything out.
    async fn open_group(
        &self,
        project: Option<&ProjectId>,
        rules: &[RuleSpec],
    ) -> Result<SecurityGroupId> {
        let digest = Uuid::new_v5(&Uuid::nil(), join(rules, "\n").as_bytes());
        let (name, mark) = (format!("{GROUP}{}", digest.simple()), self.shared_owner.mark());
        let groups = self.neutron.security_groups();
        let key = SecurityGroupFilter::new().name(&name).description(&mark);
        let key = project.into_iter().fold(key, SecurityGroupFilter::project);

        let _turn = self.groups.turn.lock().await;
        // Two hosts may each have made one. Either serves.
        let group = match groups.list_all(&key).await?.into_iter().find(|it| it.description == mark)
        {
            Some(group) => group,
            None => {
                let body = SecurityGroupCreate::new().name(&name).description(&mark);
                groups
                    .create_new(&project.into_iter().fold(body, SecurityGroupCreate::project), &key)
                    .await?
            }
        };
        groups.set_rules(group.id, rules).await?;
        Ok(group.id)
    }

    /// Deletes the groups that no port is in. Neutron refuses to delete the others.
    pub(super) async fn collect_groups(&self) -> Result<()> {
        let _turn = self.groups.turn.lock().await;
        let (groups, mark) = (self.neutron.security_groups(), self.shared_owner.mark());
        for group in groups.list_all(&SecurityGroupFilter::new().description(&mark)).await? {
            let is_used_here =
                !self.ports.leases(|_, port| port.security_groups.contains(&group.id)).is_empty();
            if group.description == mark && group.name.starts_with(GROUP) && !is_used_here {
                match groups.delete(group.id).await {
                    Err(error) if error.is_in_use() => {}
                    other => other?,
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binding(proto: u8, port: u16, host_port: u16) -> Binding {
        Binding { proto, port, host_ip: None, host_port, host_port_end: host_port }
    }

    #[test]
    fn only_ports_that_continue_on_both_sides_become_a_range() {
        let bindings =
            [(6, 81, 8081), (6, 80, 8080), (6, 82, 9000), (6, 83, 0), (6, 84, 0), (17, 85, 85)];
        let bindings = bindings.map(|(proto, port, host_port)| binding(proto, port, host_port));
        let found = runs(bindings.iter().map(Run::from));
        assert_eq!(
            join(found.iter().map(|run| format!("{}>{}", run.external, run.internal)), " "),
            "8080:8081>80:81 9000>82 32768:60999>83 32768:60999>84 85>85"
        );
        assert_eq!(
            join(rules(bindings.iter()), "; "),
            "ingress IPv4 tcp 80:84 from anywhere; ingress IPv4 udp 85 from anywhere"
        );
    }
}
