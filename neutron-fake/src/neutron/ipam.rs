//! Giving ports their addresses.
//!
//! Neutron picks a free address at random. We pick the lowest, so that a test never collides by
//! chance with an address that it names later.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;
use rangemap::RangeInclusiveSet;
use serde_json::{Value, json};

use super::routers::is_interface;
use super::subnets::prefix;
use super::{PORT, SUBNET};
use crate::ApiError;
use crate::error::Result;
use crate::json::Json;
use crate::kind::Change;
use crate::schema;
use crate::state::State;
use crate::store::{Row, number};

/// The address with this number in the family of `cidr`.
pub(super) fn address(cidr: IpNet, number: u128) -> IpAddr {
    match cidr {
        IpNet::V4(_) => Ipv4Addr::from_bits(number as u32).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(number).into(),
    }
}

/// The addresses that a pool may hold: all but the first, and for IPv4 the last.
pub(super) fn usable(cidr: IpNet) -> RangeInclusive<u128> {
    let (first, last) = (number(cidr.network()), number(cidr.broadcast()));
    if last - first < 2 {
        first..=last
    } else {
        first + 1..=last - u128::from(cidr.addr().is_ipv4())
    }
}

pub(super) fn is_usable(cidr: IpNet, address: IpAddr) -> bool {
    cidr.contains(&address) && usable(cidr).contains(&number(address))
}

/// A subnet's allocation pools, lowest first.
pub(super) fn pools(subnet: &Value) -> Vec<RangeInclusive<u128>> {
    let range = |pool: &Value| Some(number(pool.parsed("start")?)..=number(pool.parsed("end")?));
    let mut pools: Vec<_> = subnet.items("allocation_pools").iter().filter_map(range).collect();
    pools.sort_by_key(|pool| *pool.start());
    pools
}

pub(super) fn ports_on(state: &State, subnet: &str) -> Vec<Row> {
    state.store.find(&PORT, "fixed_ips", &format!("subnet_id={subnet}"))
}

/// The port that has this address on this subnet.
pub(super) fn holder(state: &State, subnet: &str, address: &str) -> Option<Row> {
    let ports =
        state.store.scan(&PORT, Some(("fixed_ips", &format!("ip_address={address}"))), None);
    let wanted = json!({"subnet_id": subnet, "ip_address": address});
    ports.into_iter().find(|port| port.items("fixed_ips").contains(&wanted)).cloned()
}

/// Whether ports work out their own addresses on this subnet, from their MAC addresses.
pub(super) fn is_automatic(subnet: &Value) -> bool {
    ["ipv6_address_mode", "ipv6_ra_mode"]
        .iter()
        .any(|mode| matches!(subnet.text(mode), "slaac" | "dhcpv6-stateless"))
}

pub(super) fn automatic_address(subnet: &Value, port: &Value) -> Value {
    let [a, b, c, d, e, f] = schema::mac(port.text("mac_address")).unwrap_or_default();
    let eui64 = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
    let cidr = prefix(subnet);
    fixed_ip(subnet, address(cidr, number(cidr.network()) | u128::from(eui64)))
}

fn fixed_ip(subnet: &Value, address: IpAddr) -> Value {
    json!({"subnet_id": subnet["id"], "ip_address": address})
}

/// Completes `fixed_ips`: as the request asks, or else with one address of each family.
pub(super) fn assign(state: &State, change: &Change<'_>, port: &mut Value) -> Result {
    let subnets = state.store.find(&SUBNET, "network_id", port.text("network_id"));
    let mut allocation =
        Allocation { state, port, held: change.old.items("fixed_ips"), chosen: Vec::new() };
    if change.given.has("fixed_ips") {
        // Named addresses go first, so that none of them is given away to an earlier entry.
        let (named, open): (Vec<_>, Vec<_>) =
            port.items("fixed_ips").iter().partition(|ip| ip.some("ip_address").is_some());
        for wanted in named.into_iter().chain(open) {
            let subnet = subnet_for(state, &subnets, port, wanted)?;
            match wanted.parsed("ip_address") {
                Some(address) => allocation.claim(subnet, address)?,
                None => allocation.pick(&[subnet])?,
            }
        }
    } else if change.is_create() {
        let managed = subnets.iter().map(|row| &**row).filter(|subnet| !is_automatic(subnet));
        for version in [4, 6] {
            let family: Vec<_> =
                managed.clone().filter(|subnet| subnet["ip_version"] == version).collect();
            if !family.is_empty() {
                allocation.pick(&family)?;
            }
        }
    } else {
        return Ok(());
    }
    // An automatic address comes unasked, and stays although an update leaves it out.
    for subnet in subnets.iter().filter(|subnet| is_automatic(subnet) && !is_interface(port)) {
        let has_one = |ips: &[Value]| ips.iter().any(|ip| ip["subnet_id"] == subnet["id"]);
        if !has_one(&allocation.chosen) && (change.is_create() || has_one(allocation.held)) {
            allocation.pick(&[subnet])?;
        }
    }
    let mut chosen = allocation.chosen;
    chosen.sort_by_cached_key(|ip| ip.parsed::<IpAddr>("ip_address"));
    port["fixed_ips"] = chosen.into();
    Ok(())
}

fn subnet_for<'a>(
    state: &State,
    subnets: &'a [Row],
    port: &Value,
    wanted: &Value,
) -> Result<&'a Value> {
    let network = port.text("network_id");
    let found = match (wanted.some("subnet_id"), wanted.parsed::<IpAddr>("ip_address")) {
        (Some(id), _) => {
            state.store.need(&SUBNET, id)?;
            subnets.iter().find(|subnet| subnet.id() == id).ok_or_else(|| {
                ApiError::invalid(format!("Failed to create port on network {network}, because fixed_ips included invalid subnet {id}"))
            })
        }
        (None, Some(address)) => subnets.iter().find(|subnet| is_usable(prefix(subnet), address)).ok_or_else(|| {
            let message = format!("IP address {address} is not a valid IP for any of the subnets on the specified network.");
            ApiError::new(400, "InvalidIpForNetwork", message)
        }),
        (None, None) => Err(ApiError::invalid("IP allocation requires subnet_id or ip_address")),
    };
    found.map(|row| &**row)
}

struct Allocation<'a> {
    state: &'a State,
    port: &'a Value,
    /// What the port had before this request.
    held: &'a [Value],
    chosen: Vec<Value>,
}

impl Allocation<'_> {
    fn claim(&mut self, subnet: &Value, address: IpAddr) -> Result {
        let (cidr, ip) = (prefix(subnet), fixed_ip(subnet, address));
        let is_router = is_interface(self.port);
        // An IPv6 router may have the prefix's first address, which is the default gateway.
        if !(is_usable(cidr, address)
            || (is_router && address.is_ipv6() && cidr.contains(&address)))
        {
            let message =
                format!("IP address {address} is not a valid IP for the specified subnet.");
            return Err(ApiError::new(400, "InvalidIpForSubnet", message));
        }
        let is_new = !self.held.contains(&ip);
        if is_new
            && is_automatic(subnet)
            && !is_router
            && ip != automatic_address(subnet, self.port)
        {
            let message = format!(
                "IPv6 address {address} cannot be directly assigned to a port on subnet {} as the subnet is configured \
                 for automatic addresses",
                subnet.id()
            );
            return Err(ApiError::new(400, "AllocationOnAutoAddressSubnet", message));
        }
        let is_taken = self
            .state
            .store
            .taken(subnet.id())
            .is_some_and(|taken| taken.contains(&number(address)));
        if (is_new && is_taken) || self.chosen.contains(&ip) {
            let message =
                format!("IP address {address} already allocated in subnet {}", subnet.id());
            return Err(ApiError::conflict("IpAddressAlreadyAllocated", message));
        }
        self.chosen.push(ip);
        Ok(())
    }

    /// Takes an address from the first of these subnets that has one.
    fn pick(&mut self, subnets: &[&Value]) -> Result {
        let ip = subnets.iter().find_map(|subnet| self.available(subnet)).ok_or_else(|| {
            let message = format!(
                "No more IP addresses available on network {}.",
                self.port.text("network_id")
            );
            ApiError::conflict("IpAddressGenerationFailure", message)
        })?;
        self.chosen.push(ip);
        Ok(())
    }

    fn available(&self, subnet: &Value) -> Option<Value> {
        let is_open = |ip: &Value| ip["subnet_id"] == subnet["id"] && !self.chosen.contains(ip);
        if let Some(kept) = self.held.iter().find(|ip| is_open(ip)) {
            return Some(kept.clone());
        }
        if is_automatic(subnet) {
            return Some(automatic_address(subnet, self.port)).filter(is_open);
        }
        let (cidr, nothing, pools) = (prefix(subnet), RangeInclusiveSet::new(), pools(subnet));
        let taken = self.state.store.taken(subnet.id()).unwrap_or(&nothing);
        let free = pools.iter().flat_map(|pool| taken.gaps(pool)).flatten();
        free.map(|number| fixed_ip(subnet, address(cidr, number))).find(is_open)
    }
}
