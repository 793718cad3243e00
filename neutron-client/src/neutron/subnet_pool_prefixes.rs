//! Changes to a subnet pool that keep what others change at the same time.

use super::SubnetPool;
use crate::wire::decode::Tolerant;
use crate::{Api, IpNet, Method, NetworkId, Result, SubnetId, SubnetPoolId};

model! {
    /// A subnet that has joined a pool.
    pub struct OnboardedSubnet {
        /// Its id.
        id: Option<SubnetId>,
        /// Its addresses.
        cidr: IpNet,
    }
}

impl Api<SubnetPool> {
    /// Adds prefixes, and gives all that the pool then has, with neighbours merged.
    pub async fn add_prefixes(&self, id: SubnetPoolId, prefixes: &[IpNet]) -> Result<Vec<IpNet>> {
        self.change_prefixes(id, "add_prefixes", prefixes).await
    }

    /// Removes prefixes that no subnet uses, and gives those that are left.
    pub async fn remove_prefixes(
        &self,
        id: SubnetPoolId,
        prefixes: &[IpNet],
    ) -> Result<Vec<IpNet>> {
        self.change_prefixes(id, "remove_prefixes", prefixes).await
    }

    /// Takes a network's subnets of the pool's family into the pool.
    pub async fn onboard(
        &self,
        id: SubnetPoolId,
        network: NetworkId,
    ) -> Result<Vec<OnboardedSubnet>> {
        let request = self.action(Method::Put, id, "onboard_network_subnets");
        let reply = request.json_under("network_id", &network).send().await?;
        // Neutron sends a list, and the API reference shows one object.
        reply.json().map(|Tolerant(subnets)| subnets)
    }

    async fn change_prefixes(
        &self,
        id: SubnetPoolId,
        action: &str,
        prefixes: &[IpNet],
    ) -> Result<Vec<IpNet>> {
        let request = self.action(Method::Put, id, action).repeatable(true);
        request.json_under("prefixes", prefixes).send().await?.member("prefixes")
    }
}
