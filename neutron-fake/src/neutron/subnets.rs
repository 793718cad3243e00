//! Subnets: prefix, gateway and allocation pools.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::networks::network_of;
use super::{NAME, NETWORK, PLAIN, PORT, ipam, routers, subnet_pools};
use crate::ApiError;
use crate::error::Result;
use crate::json::Json;
use crate::kind::{Change, Kind};
use crate::schema::Type::{self, Cidr, Flag, Id, Ip, List, Number, Object, OneOf, Text};
use crate::schema::{ROUTES, fixed, read_only, unimplemented, writable};
use crate::state::State;
use crate::store::number;

const IPV6_MODES: Type = OneOf(&["slaac", "dhcpv6-stateful", "dhcpv6-stateless"]);

pub(crate) static SUBNET: Kind = Kind {
    path: "subnets",
    one: "subnet",
    many: "subnets",
    title: "Subnet",
    own_fields: &[
        NAME,
        fixed("network_id", Id).required().indexed(),
        fixed("ip_version", Number(4, 6)).required(),
        fixed("cidr", Cidr).indexed(),
        fixed("subnetpool_id", Id).indexed(),
        fixed("use_default_subnetpool", Flag).hidden().needs("default-subnetpools"),
        fixed("prefixlen", Number(0, 128)).hidden(),
        writable("gateway_ip", Ip),
        writable("allocation_pools", List(&Object(&[("start", Ip), ("end", Ip)]))),
        writable("enable_dhcp", Flag).or("true"),
        writable("dns_nameservers", List(&Ip)),
        writable("host_routes", ROUTES),
        fixed("ipv6_ra_mode", IPV6_MODES),
        fixed("ipv6_address_mode", IPV6_MODES),
        read_only("router:external", Flag),
        unimplemented("service_types", List(&Text)),
    ],
    prepare,
    release,
    shown_to: |state, project, subnet| {
        network_of(state, subnet, |network| {
            network.project() == project || (NETWORK.shown_to)(state, project, network)
        })
    },
    ..PLAIN
};

/// A stored subnet's prefix.
pub(crate) fn prefix(subnet: &Value) -> IpNet {
    subnet.parsed("cidr").unwrap_or_default()
}

pub(super) fn overlap(left: IpNet, right: IpNet) -> bool {
    left.contains(&right) || right.contains(&left)
}

pub(super) fn version(address: IpAddr) -> u8 {
    if address.is_ipv4() { 4 } else { 6 }
}

fn prepare(state: &mut State, change: &Change<'_>, subnet: &mut Value) -> Result {
    if change.is_create() {
        place(state, change, subnet)?;
    } else if subnet["gateway_ip"] != change.old["gateway_ip"]
        && let Some(port) = ipam::holder(state, subnet.id(), change.old.text("gateway_ip"))
        && routers::is_interface(&port)
    {
        let message = format!(
            "Current gateway ip {} already in use by port {}.",
            change.old["gateway_ip"],
            port.id()
        );
        return Err(ApiError::conflict("GatewayIpInUse", message));
    }
    check_options(subnet)?;
    check_pools(subnet)?;
    if change.is_create() && ipam::is_automatic(subnet) {
        for port in state.store.find(&PORT, "network_id", subnet.text("network_id")) {
            if !routers::is_interface(&port) {
                let fixed_ips =
                    [port.items("fixed_ips"), &[ipam::automatic_address(subnet, &port)]].concat();
                state.edit(&PORT, port.id(), |port| port["fixed_ips"] = fixed_ips.into());
            }
        }
    }
    state.touch(&NETWORK, subnet.text("network_id"));
    Ok(())
}

/// Settles a new subnet's prefix, and the gateway and pools if they were left out.
fn place(state: &State, change: &Change<'_>, subnet: &mut Value) -> Result {
    let network = NETWORK.read(state, change.caller, subnet.text("network_id"))?;
    if !change.caller.controls(&network) {
        return Err(ApiError::forbidden("create_subnet"));
    }
    subnet["router:external"] = network["router:external"].clone();
    subnet_pools::cut(state, change.caller, subnet)?;
    let Some(cidr) = subnet.parsed::<IpNet>("cidr") else {
        return Err(ApiError::bad_request(
            "subnets",
            "a subnetpool must be specified in the absence of a cidr",
        ));
    };
    for other in state.store.find(&SUBNET, "network_id", network.id()) {
        if overlap(cidr, prefix(&other)) {
            return Err(ApiError::invalid(format!(
                "Requested subnet with cidr: {cidr} for network: {} overlaps with another subnet",
                network.id()
            )));
        }
        if other["ip_version"] == subnet["ip_version"]
            && other["subnetpool_id"] != subnet["subnetpool_id"]
        {
            let message =
                "Subnets hosted on the same network must be allocated from the same subnet pool.";
            return Err(ApiError::new(400, "NetworkSubnetPoolAffinityError", message));
        }
    }
    let (first, last) = ipam::usable(cidr).into_inner();
    if !change.given.has("gateway_ip") {
        let gateway = if cidr.addr().is_ipv4() { first } else { number(cidr.network()) };
        subnet["gateway_ip"] = json!(ipam::address(cidr, gateway));
    }
    if !change.given.has("allocation_pools") {
        let gateway = subnet
            .parsed("gateway_ip")
            .map(number)
            .filter(|gateway| (first..=last).contains(gateway));
        let ends = match gateway {
            Some(gateway) => {
                vec![(first, gateway.saturating_sub(1)), (gateway.saturating_add(1), last)]
            }
            None => vec![(first, last)],
        };
        let pool = |(start, end)| json!({"start": ipam::address(cidr, start), "end": ipam::address(cidr, end)});
        subnet["allocation_pools"] =
            ends.into_iter().filter(|(start, end)| start <= end).map(pool).collect();
    }
    Ok(())
}

fn check_options(subnet: &Value) -> Result {
    let cidr = prefix(subnet);
    let mut addresses = vec![Some(cidr.addr())];
    addresses.extend(subnet.parsed("gateway_ip").map(Some));
    addresses.extend(subnet.texts("dns_nameservers").map(|server| server.parse().ok()));
    for route in subnet.items("host_routes") {
        addresses.extend([
            route.parsed("nexthop"),
            route.parsed::<IpNet>("destination").map(|net| net.addr()),
        ]);
    }
    if addresses
        .into_iter()
        .any(|address| address.is_none_or(|address| subnet["ip_version"] != version(address)))
    {
        return Err(ApiError::invalid(format!(
            "an address does not match the ip_version {}",
            subnet["ip_version"]
        )));
    }
    let is_v4 = cidr.addr().is_ipv4();
    let has_mode = subnet.some("ipv6_ra_mode").or(subnet.some("ipv6_address_mode")).is_some();
    let gateway =
        subnet.parsed::<IpAddr>("gateway_ip").filter(|gateway| is_v4 && cidr.contains(gateway));
    let fault = if subnet.flag("enable_dhcp") && cidr.prefix_len() + 2 > cidr.max_prefix_len() {
        "Subnet has a prefix length that is incompatible with DHCP service enabled"
    } else if gateway.is_some_and(|gateway| !ipam::usable(cidr).contains(&number(gateway))) {
        "Gateway is not valid on subnet"
    } else if has_mode && (is_v4 || !subnet.flag("enable_dhcp")) {
        "ipv6_ra_mode and ipv6_address_mode need ip_version 6 and enable_dhcp"
    } else if ipam::is_automatic(subnet) && cidr.prefix_len() != 64 {
        "Invalid CIDR for IPv6 address mode. OpenStack uses the EUI-64 address format, which requires the prefix to be /64"
    } else {
        return Ok(());
    };
    Err(ApiError::invalid(fault))
}

fn check_pools(subnet: &Value) -> Result {
    let cidr = prefix(subnet);
    for pool in subnet.items("allocation_pools") {
        let ends = pool.parsed::<IpAddr>("start").zip(pool.parsed::<IpAddr>("end"));
        let Some(ends) = ends.filter(|(start, end)| start <= end) else {
            return Err(ApiError::new(
                400,
                "InvalidAllocationPool",
                format!("The allocation pool {pool} is not valid."),
            ));
        };
        if ![ends.0, ends.1].iter().all(|end| ipam::is_usable(cidr, *end)) {
            let message =
                format!("The allocation pool {pool} spans beyond the subnet cidr {cidr}.");
            return Err(ApiError::new(400, "OutOfBoundsAllocationPool", message));
        }
        if let Some(gateway) = subnet
            .parsed::<IpAddr>("gateway_ip")
            .filter(|gateway| (ends.0..=ends.1).contains(gateway))
        {
            let message = format!("Gateway ip {gateway} conflicts with allocation pool {pool}.");
            return Err(ApiError::conflict("GatewayConflictWithAllocationPools", message));
        }
    }
    if ipam::pools(subnet).windows(2).any(|pair| pair[0].end() >= pair[1].start()) {
        let message = format!("Found overlapping allocation pools for subnet {cidr}.");
        return Err(ApiError::conflict("OverlappingAllocationPools", message));
    }
    Ok(())
}

fn release(state: &mut State, subnet: &Value) -> Result {
    for port in ipam::ports_on(state, subnet.id()) {
        if !ipam::is_automatic(subnet) || routers::is_interface(&port) {
            let message = format!(
                "Unable to complete operation on subnet {}: One or more ports have an IP allocation from this subnet.",
                subnet.id()
            );
            return Err(ApiError::conflict("SubnetInUse", message));
        }
        let kept = port
            .items("fixed_ips")
            .iter()
            .filter(|ip| ip["subnet_id"] != subnet["id"])
            .cloned()
            .collect();
        state.edit(&PORT, port.id(), |port| port["fixed_ips"] = kept);
    }
    state.touch(&NETWORK, subnet.text("network_id"));
    Ok(())
}
