//! Reads all that the planners decide from.

use std::collections::BTreeMap;
use std::net::IpAddr;

use neutron_client::api::Listable;
use neutron_client::neutron::{
    AddressGroup, FloatingIp, FloatingIpFilter, Network, NetworkFilter, Port, QosPolicy, Router,
    SecurityGroup, Subnet, SubnetPool, Trunk,
};
use neutron_client::octavia::{
    Listener, LoadBalancer, Member, MemberFilter, Pool, ProvisioningStatus,
};
use neutron_client::{Api, PoolId, ProjectId, SecurityGroupId};

use super::step::{API, Group, Net};
use super::{Choice, Cluster, Spec, SubnetSpec};
use crate::{Error, ErrorKind, Owner, Result, lookup};

/// Everything in the cluster's project, whoever made it.
#[derive(Debug)]
pub(super) struct Inventory {
    pub owner: Owner,
    pub project: ProjectId,
    pub networks: Vec<Network>,
    pub subnets: Vec<Subnet>,
    pub subnet_pools: Vec<SubnetPool>,
    pub routers: Vec<Router>,
    pub ports: Vec<Port>,
    pub trunks: Vec<Trunk>,
    pub groups: Vec<SecurityGroup>,
    pub address_groups: Vec<AddressGroup>,
    pub qos_policies: Vec<QosPolicy>,
    pub floating_ips: Vec<FloatingIp>,
    pub balancers: Vec<LoadBalancer>,
    pub listeners: Vec<Listener>,
    pub pools: Vec<Pool>,
    /// Only of the API server's pools.
    pub members: BTreeMap<PoolId, Vec<Member>>,
    pub has_trunks: bool,
    pub has_balancers: bool,
}

/// What a [`Spec`] names, in whichever project it is.
#[derive(Debug, Default)]
pub(super) struct Existing {
    pub subnets: BTreeMap<Net, Subnet>,
    pub groups: BTreeMap<Group, SecurityGroupId>,
    pub ports: BTreeMap<String, Port>,
    pub router: Option<Router>,
    pub balancer: Option<LoadBalancer>,
    pub floating_ip: Option<FloatingIp>,
    /// The one that is named, or else all that have a subnet.
    pub external_networks: Vec<Network>,
}

/// A kind of resource that can carry a mark.
pub(super) trait Marked: Listable {
    /// Its id and its description.
    fn label(&self) -> (&str, &str);

    fn project(&self) -> Option<&ProjectId>;

    fn of_project(project: &ProjectId) -> Self::Filter;
}

macro_rules! marked {
    ($($kind:ty),*) => {$(
        impl Marked for $kind {
            fn label(&self) -> (&str, &str) {
                (self.id.as_str(), &self.description)
            }

            fn project(&self) -> Option<&ProjectId> {
                self.project_id.as_ref()
            }

            fn of_project(project: &ProjectId) -> Self::Filter {
                Self::Filter::new().project(project)
            }
        }
    )*};
}

marked!(Network, Subnet, SubnetPool, Router, Port, Trunk, SecurityGroup, AddressGroup, QosPolicy);
marked!(FloatingIp, LoadBalancer, Listener, Pool);

/// The description of one part of a cluster.
pub(super) fn mark(owner: &Owner, part: &str) -> String {
    format!("{owner} part={part}")
}

impl Inventory {
    /// The cluster's resources that play `part`. Two writers at once can have made several.
    pub(super) fn all<'a, K: Marked>(&'a self, among: &'a [K], part: &str) -> Vec<&'a K> {
        among.iter().filter(|it| self.owner.made_for(it.label().1, "part") == Some(part)).collect()
    }

    pub(super) fn one<'a, K: Marked>(&'a self, among: &'a [K], part: &str) -> Option<&'a K> {
        self.all(among, part).first().copied()
    }
}

/// The router of which `port` is an interface.
pub(super) fn router_of(port: &Port) -> Option<&str> {
    Router::INTERFACE_OWNERS.contains(&port.device_owner.as_str()).then_some(&port.device_id)
}

impl Cluster {
    async fn list<K: Marked>(&self, api: Api<K>) -> Result<Vec<K>> {
        let mut all = api.list_all(&K::of_project(&self.project)).await?;
        all.retain(|it| it.project() == Some(&self.project));
        all.sort_by(|one, other| one.label().0.cmp(other.label().0));
        Ok(all)
    }

    /// `None` if the cloud lacks this kind of resource, or keeps it from this user.
    async fn list_if_offered<K: Marked>(&self, api: Api<K>) -> Result<Option<Vec<K>>> {
        let is_lack = |error: &neutron_client::Error| {
            matches!(error.status(), Some(403 | 404))
                || error.kind() == neutron_client::ErrorKind::NoEndpoint
        };
        match self.list(api).await {
            Err(error) if error.cloud_error().is_some_and(is_lack) => Ok(None),
            other => other.map(Some),
        }
    }

    pub(super) async fn inventory(&self) -> Result<Inventory> {
        let (neutron, octavia) = (&self.neutron, &self.octavia);
        let (networks, subnets, routers, ports, groups, floating_ips) = tokio::try_join!(
            self.list(neutron.networks()),
            self.list(neutron.subnets()),
            self.list(neutron.routers()),
            self.list(neutron.ports()),
            self.list(neutron.security_groups()),
            self.list(neutron.floating_ips()),
        )?;
        let (subnet_pools, trunks, address_groups, qos_policies, balancers) = tokio::try_join!(
            self.list_if_offered(neutron.subnet_pools()),
            self.list_if_offered(neutron.trunks()),
            self.list_if_offered(neutron.address_groups()),
            self.list_if_offered(neutron.qos_policies()),
            self.list_if_offered(octavia.load_balancers()),
        )?;
        let (has_trunks, has_balancers) = (trunks.is_some(), balancers.is_some());
        let mut balancers = balancers.unwrap_or_default();
        balancers.retain(|it| it.provisioning_status != ProvisioningStatus::Deleted);

        let (listeners, pools) = match balancers.is_empty() {
            true => Default::default(),
            false => tokio::try_join!(self.list(octavia.listeners()), self.list(octavia.pools()))?,
        };
        let mut members = BTreeMap::new();
        for pool in
            pools.iter().filter(|pool| self.owner.made_for(&pool.description, "part") == Some(API))
        {
            match octavia.members(pool.id).list_all(&MemberFilter::new()).await {
                Err(error) if error.is_not_found() => {}
                listed => _ = members.insert(pool.id, listed?),
            }
        }
        Ok(Inventory {
            owner: self.owner.clone(),
            project: self.project.clone(),
            networks,
            subnets,
            subnet_pools: subnet_pools.unwrap_or_default(),
            routers,
            ports,
            trunks: trunks.unwrap_or_default(),
            groups,
            address_groups: address_groups.unwrap_or_default(),
            qos_policies: qos_policies.unwrap_or_default(),
            floating_ips,
            balancers,
            listeners,
            pools,
            members,
            has_trunks,
            has_balancers,
        })
    }

    pub(super) async fn existing(&self, spec: &Spec) -> Result<Existing> {
        let (neutron, mut found) = (&self.neutron, Existing::default());
        for net in Net::ALL {
            if let SubnetSpec::Existing(name) = spec.subnet(net) {
                let subnet = lookup::subnet(neutron, None, name.as_str().into()).await;
                found.subnets.insert(net, subnet.map_err(|error| error.within(net.key()))?);
            }
        }
        for group in Group::ALL {
            let Some(name) = spec.group(group) else { continue };
            let id = lookup::security_group(neutron, name.into(), &self.project).await?;
            found.groups.insert(group, id);
        }
        for (node, name) in &spec.node_ports {
            found.ports.insert(node.clone(), neutron.ports().find(name).await?);
        }
        if let Some(name) = &spec.router {
            found.router = Some(neutron.routers().find(name).await?);
        }
        if let Choice::Existing(name) = &spec.load_balancer {
            found.balancer = Some(self.octavia.load_balancers().find(name).await?);
        }
        if let Choice::Existing(name) = &spec.floating_ip {
            found.floating_ip = Some(self.floating_ip(name).await?);
        }
        let external = NetworkFilter::new().external(true);
        found.external_networks = match &spec.external_network {
            Choice::Existing(name) => {
                let network = lookup::one(neutron.networks(), external, name.as_str().into()).await;
                vec![network.map_err(|error| error.within("among the external networks"))?]
            }
            Choice::Auto => {
                let all = neutron.networks().list_all(&external).await?;
                all.into_iter().filter(|it| it.is_external() && !it.subnets.is_empty()).collect()
            }
            Choice::None => Vec::new(),
        };
        Ok(found)
    }

    async fn floating_ip(&self, name: &str) -> Result<FloatingIp> {
        let api = self.neutron.floating_ips();
        let found = match (name.parse::<IpAddr>(), name.parse()) {
            (Ok(address), _) => {
                let filter = FloatingIpFilter::new().project(&self.project).address(address);
                api.find_one(&filter).await?.filter(|it| it.floating_ip_address == address)
            }
            (_, Ok(id)) => api.get_opt(id).await?,
            _ => None,
        };
        let message = || format!("there is no floating IP with the address or id {name:?}");
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, message()))
    }
}
