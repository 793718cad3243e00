use super::IpVersion;
use crate::api::Kind;
use crate::{Api, IpNet, NetworkId, Neutron, ProjectId, SubnetId};

model! {
    /// How full a network is. Counts beyond 64 bits, which IPv6 has, are rounded to 53 bits.
    /// They serialise to JSON text, but do not fit into a [`serde_json::Value`].
    pub struct IpAvailability {
        /// The network.
        network_id: NetworkId,
        /// Its name.
        network_name: String,
        /// Its owner.
        project_id or "tenant_id": Option<ProjectId>,
        /// The addresses in all its allocation pools.
        total_ips: u128,
        /// The addresses that ports hold.
        used_ips: u128,
        /// The same for each subnet.
        subnets as "subnet_ip_availability": Vec<SubnetAvailability>,
    }

    /// How full a subnet is.
    pub struct SubnetAvailability {
        /// The subnet.
        subnet_id: SubnetId,
        /// Its name.
        subnet_name: String,
        /// Its addresses.
        cidr: IpNet,
        /// Their family.
        ip_version: IpVersion,
        /// The addresses in its allocation pools.
        total_ips: u128,
        /// The addresses that ports hold, also outside the pools.
        used_ips: u128,
    }
}

resource! {
    IpAvailability { network_id: NetworkId } =
        Kind::new("network-ip-availabilities", "network_ip_availability", "network_ip_availabilities").unpaged();
    get, list(IpAvailabilityFilter)
}

impl Neutron {
    /// How full each network is, by the network's id. Needs admin.
    pub fn ip_availability(&self) -> Api<IpAvailability> {
        self.service.api()
    }
}

impl SubnetAvailability {
    /// How many addresses are left at least. Ports outside the pools make it too low.
    pub fn free_ips(&self) -> u128 {
        self.total_ips.saturating_sub(self.used_ips)
    }
}

filter! {
    /// Chooses the networks to report on.
    pub struct IpAvailabilityFilter: project {
        /// This network.
        network as "network_id"(NetworkId);
        /// With this name.
        network_name(text);
        /// Counting only this family.
        ip_version(IpVersion);
    }
}
