//! Finds the one resource that a person means by a name or an id.

use std::collections::BTreeSet;
use std::fmt;

use neutron_client::api::Listable;
use neutron_client::neutron::{
    FloatingIpFilter, Network, NetworkFilter, QosPolicy, QosPolicyFilter, Router, RouterFilter,
    SecurityGroup, SecurityGroupFilter, Subnet, SubnetFilter, SubnetPool, SubnetPoolFilter,
};
use neutron_client::{Api, FloatingIpId, Id, NetworkId, Neutron, ProjectId, SecurityGroupId};

use crate::{Error, ErrorKind, Result, join};

/// How a person named a resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reference<'a> {
    Id(&'a str),
    Name(&'a str),
}

/// An id if it reads as one.
impl<'a> From<&'a str> for Reference<'a> {
    fn from(text: &'a str) -> Self {
        if text.parse::<Id<()>>().is_ok() { Self::Id(text) } else { Self::Name(text) }
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "with id {id:?}"),
            Self::Name(name) => write!(f, "named {name:?}"),
        }
    }
}

/// A kind of resource that people name.
pub(crate) trait Named: Listable {
    const WHAT: &'static str;

    fn id_and_name(&self) -> (&str, &str);

    fn narrow(filter: Self::Filter, key: &str, value: &str) -> Self::Filter;
}

macro_rules! named {
    ($($kind:ty: $what:literal),* $(,)?) => {$(
        impl Named for $kind {
            const WHAT: &'static str = $what;

            fn id_and_name(&self) -> (&str, &str) {
                (self.id.as_str(), &self.name)
            }

            fn narrow(filter: Self::Filter, key: &str, value: &str) -> Self::Filter {
                filter.param(key, value)
            }
        }
    )*};
}

named! {
    Network: "network",
    Subnet: "subnet",
    SubnetPool: "subnet pool",
    SecurityGroup: "security group",
    QosPolicy: "QoS policy",
    Router: "router",
}

/// Everything within `scope` that `reference` matches.
async fn matches<K: Named>(
    api: Api<K>,
    scope: K::Filter,
    reference: Reference<'_>,
) -> Result<Vec<K>> {
    let (key, text) = match reference {
        Reference::Id(id) => ("id", id.parse::<Id<()>>().map_or(id.into(), |id| id.to_string())),
        Reference::Name(name) => ("name", name.to_owned()),
    };
    let mut found = api.list_all(&K::narrow(scope, key, &text)).await?;
    // Neutron's filters ignore case.
    found.retain(|it| match (reference, it.id_and_name()) {
        (Reference::Id(_), (id, _)) => id == text,
        (Reference::Name(_), (_, name)) => name == text,
    });
    Ok(found)
}

fn only<K: Named>(mut found: Vec<K>, reference: Reference<'_>) -> Result<K> {
    let what = K::WHAT;
    if found.len() > 1 {
        let (count, ids) =
            (found.len(), join(found.iter().take(10).map(|it| it.id_and_name().0), ", "));
        return Err(Error::invalid(format!(
            "more than one {what} is {reference}; give the id of one of the {count}: {ids}"
        )));
    }
    found
        .pop()
        .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no {what} {reference}")))
}

/// The one resource within `scope` that `reference` matches. The error lists them if several do.
pub(crate) async fn one<K: Named>(
    api: Api<K>,
    scope: K::Filter,
    reference: Reference<'_>,
) -> Result<K> {
    only(matches(api, scope, reference).await?, reference)
}

pub(crate) async fn network(neutron: &Neutron, reference: Reference<'_>) -> Result<Network> {
    one(neutron.networks(), NetworkFilter::new(), reference).await
}

pub(crate) async fn subnet(
    neutron: &Neutron,
    on: Option<NetworkId>,
    reference: Reference<'_>,
) -> Result<Subnet> {
    let scope = on.into_iter().fold(SubnetFilter::new(), SubnetFilter::network);
    one(neutron.subnets(), scope, reference).await.map_err(|error| match on {
        Some(network) => error.within(format!("on network {network}")),
        None => error,
    })
}

pub(crate) async fn subnets(neutron: &Neutron, names: &[String]) -> Result<Vec<Subnet>> {
    let mut found = Vec::new();
    for name in names {
        found.push(subnet(neutron, None, name.as_str().into()).await?);
    }
    Ok(found)
}

pub(crate) async fn subnet_pool(neutron: &Neutron, reference: Reference<'_>) -> Result<SubnetPool> {
    one(neutron.subnet_pools(), SubnetPoolFilter::new(), reference).await
}

pub(crate) async fn qos_policy(neutron: &Neutron, reference: Reference<'_>) -> Result<QosPolicy> {
    one(neutron.qos_policies(), QosPolicyFilter::new(), reference).await
}

pub(crate) async fn router(neutron: &Neutron, reference: Reference<'_>) -> Result<Router> {
    one(neutron.routers(), RouterFilter::new(), reference).await
}

/// A floating IP, by its address or its id.
pub(crate) async fn existing_floating_ip(neutron: &Neutron, text: &str) -> Result<FloatingIpId> {
    let (address, id) = (text.parse().ok(), text.parse().ok());
    let filter = address.map(|it| FloatingIpFilter::new().address(it));
    let mut found = match filter.or(id.map(|it| FloatingIpFilter::new().id(it))) {
        Some(filter) => neutron.floating_ips().list_all(&filter).await?,
        None => Vec::new(),
    };
    found.retain(|it| Some(it.floating_ip_address) == address || Some(it.id) == id);
    match &found[..] {
        [only] => Ok(only.id),
        [] => Err(Error::new(ErrorKind::NotFound, format!("there is no floating IP {text:?}"))),
        _ => {
            Err(Error::invalid(format!("several networks have a floating IP {text}; give its id")))
        }
    }
}

/// A floating IP by its address or id, or else a new one from the external network of that name or id.
#[cfg(feature = "ports")]
pub(crate) async fn floating_ip(
    neutron: &Neutron,
    text: &str,
) -> Result<crate::ports::FloatingIpSpec> {
    use crate::ports::FloatingIpSpec;
    match existing_floating_ip(neutron, text).await {
        Err(error)
            if error.kind() == ErrorKind::NotFound && text.parse::<std::net::IpAddr>().is_err() =>
        {
            let external =
                one(neutron.networks(), NetworkFilter::new().external(true), text.into()).await;
            let neither = |error: Error| {
                error.within(format!("{text:?} is no floating IP or external network"))
            };
            Ok(FloatingIpSpec::From(external.map_err(neither)?.id))
        }
        found => found.map(FloatingIpSpec::Existing),
    }
}

/// The group with this name or id, for a port in `project`.
///
/// An administrator sees every project's groups, and each has one called `default`. So a name
/// means a group of the port's own project, or one that is shared with it.
pub(crate) async fn security_group(
    neutron: &Neutron,
    reference: Reference<'_>,
    project: &ProjectId,
) -> Result<SecurityGroupId> {
    let mut found =
        matches(neutron.security_groups(), SecurityGroupFilter::new(), reference).await?;
    if matches!(reference, Reference::Name(_)) {
        let is_own = |group: &SecurityGroup| group.project_id.as_ref() == Some(project);
        let has_own = found.iter().any(is_own);
        found.retain(|group| if has_own { is_own(group) } else { group.shared == Some(true) });
    }
    Ok(only(found, reference)?.id)
}

/// The groups in a comma-separated list.
pub(crate) async fn security_groups(
    neutron: &Neutron,
    list: &str,
    project: &ProjectId,
) -> Result<BTreeSet<SecurityGroupId>> {
    let mut groups = BTreeSet::new();
    for name in list.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        groups.insert(security_group(neutron, name.into(), project).await?);
    }
    if groups.is_empty() {
        return Err(Error::invalid(format!("{list:?} names no security group")));
    }
    Ok(groups)
}
