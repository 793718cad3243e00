//! Floating IPs.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde_json::{Value, json};

use super::port_forwardings::PORT_FORWARDING;
use super::{NETWORK, PLAIN, PORT, QOS_POLICY_ID, SUBNET, qos, routers};
use crate::account::Caller;
use crate::error::Result;
use crate::json::Json;
use crate::kind::{Change, Kind};
use crate::schema::Type::{Any, Id, Ip, List, Map, Text};
use crate::schema::{fixed, read_only, unimplemented, writable};
use crate::state::State;
use crate::{ApiError, Role};

const OWNER: &str = "network:floatingip";

pub(super) static FLOATING_IP: Kind = Kind {
    path: "floatingips",
    one: "floatingip",
    many: "floatingips",
    title: "FloatingIP",
    extension: "router",
    own_fields: &[
        QOS_POLICY_ID,
        fixed("floating_network_id", Id).required(),
        fixed("subnet_id", Id).hidden(),
        fixed("floating_ip_address", Ip).set_by(Role::Admin).indexed(),
        writable("port_id", Id).indexed(),
        writable("fixed_ip_address", Ip),
        read_only("router_id", Id).indexed(),
        read_only("status", Text).or("DOWN"),
        read_only("port_details", Any).needs("fip-port-details"),
        read_only("port_forwardings", List(&Map)).needs("floating-ip-port-forwarding"),
        unimplemented("dns_name", Text).needs("dns-integration"),
        unimplemented("dns_domain", Text).needs("dns-integration"),
    ],
    prepare,
    release,
    derive,
    ..PLAIN
};

fn prepare(state: &mut State, change: &Change<'_>, floating: &mut Value) -> Result {
    qos::check_reference(state, change)?;
    if change.is_create() {
        floating["floating_ip_address"] = reserve(state, change.caller, floating)?;
    }
    if change.given.some("fixed_ip_address").is_some() && change.given.some("port_id").is_none() {
        return Err(ApiError::bad_request(
            "floatingip",
            "fixed_ip_address cannot be specified without a port_id",
        ));
    }
    match change.given.some("port_id") {
        Some(port) => associate(state, change, port, floating),
        None if change.given.has("port_id") && change.old.some("port_id").is_some() => {
            disassociate(floating);
            Ok(())
        }
        None => Ok(()),
    }
}

/// Makes the port that holds the address, and returns the address.
fn reserve(state: &mut State, caller: &Caller, floating: &Value) -> Result<Value> {
    let network = NETWORK.read(state, caller, floating.text("floating_network_id"))?;
    let refuse =
        |fault| ApiError::bad_request("floatingip", format!("Network {} {fault}", network.id()));
    if !network.flag("router:external") {
        return Err(refuse("is not a valid external network"));
    }
    let choices = if floating.some("subnet_id").or(floating.some("floating_ip_address")).is_some() {
        vec![
            json!({"subnet_id": floating["subnet_id"], "ip_address": floating["floating_ip_address"]}),
        ]
    } else {
        let subnets = state.store.find(&SUBNET, "network_id", network.id());
        subnets
            .iter()
            .filter(|subnet| subnet["ip_version"] == 4)
            .map(|subnet| json!({"subnet_id": subnet["id"]}))
            .collect()
    };
    let mut port = Err(refuse("does not contain any IPv4 subnet"));
    for choice in choices {
        let fields = json!({
            "network_id": network["id"],
            "fixed_ips": [choice],
            "device_owner": OWNER,
            "device_id": floating["id"],
        });
        port = port.or_else(|_| PORT.create(state, &Caller::system(""), "", &fields));
    }
    let port = port?;
    state.edit(&PORT, port.id(), |port| port["status"] = "N/A".into());
    Ok(port["fixed_ips"][0]["ip_address"].clone())
}

fn associate(state: &mut State, change: &Change<'_>, port: &str, floating: &mut Value) -> Result {
    check_no_forwarding(state, floating)?;
    let port = PORT.read(state, change.caller, port)?;
    if port.project() != floating.project() && !change.caller.is_admin() {
        return Err(ApiError::bad_request(
            "floatingip",
            format!("Port {} belongs to another project", port.id()),
        ));
    }
    let (address, router) =
        route_to(state, floating, &port, change.given.some("fixed_ip_address"))?;
    let is_rival = |other: &Value| {
        other.id() != floating.id()
            && other["fixed_ip_address"] == address
            && other["floating_network_id"] == floating["floating_network_id"]
    };
    if state.store.find(&FLOATING_IP, "port_id", port.id()).iter().any(|other| is_rival(other)) {
        let message = format!(
            "Cannot associate floating IP {} with port {}: its fixed IP already has a floating IP.",
            floating.id(),
            port.id()
        );
        return Err(ApiError::conflict("FloatingIPPortAlreadyAssociated", message));
    }
    floating.merge(&json!({"fixed_ip_address": address, "router_id": router}));
    let id = floating.id().to_owned();
    state.after(Duration::ZERO, move |state| {
        state.edit(&FLOATING_IP, &id, |floating| floating["status"] = "ACTIVE".into())
    });
    Ok(())
}

/// The port's IPv4 address, `wanted` or else the first, and the router that reaches it from outside.
pub(super) fn route_to(
    state: &State,
    floating: &Value,
    port: &Value,
    wanted: Option<&str>,
) -> Result<(String, String)> {
    let mut candidates =
        port.items("fixed_ips").iter().filter(|ip| ip.parsed::<Ipv4Addr>("ip_address").is_some());
    let Some(ip) = candidates.find(|ip| wanted.is_none_or(|wanted| ip["ip_address"] == wanted))
    else {
        return Err(ApiError::bad_request(
            "floatingip",
            format!("Port {} does not have such a fixed IPv4 address", port.id()),
        ));
    };
    let (subnet, network) = (ip.text("subnet_id"), floating.text("floating_network_id"));
    let router = routers::between(state, subnet, network).ok_or_else(|| {
        let message = format!("External network {network} is not reachable from subnet {subnet}.");
        ApiError::new(404, "ExternalGatewayForFloatingIPNotFound", message)
    })?;
    Ok((ip.text("ip_address").to_owned(), router))
}

pub(super) fn disassociate(floating: &mut Value) {
    floating.merge(
        &json!({"port_id": null, "fixed_ip_address": null, "router_id": null, "status": "DOWN"}),
    );
}

/// The fixed addresses that the floating IPs of a router lead to.
pub(super) fn targets(state: &State, router: &str) -> Vec<IpAddr> {
    let mut targets = Vec::new();
    for floating in state.store.find(&FLOATING_IP, "router_id", router) {
        targets.extend(floating.parsed::<IpAddr>("fixed_ip_address"));
        for rule in state.store.find(&PORT_FORWARDING, "floatingip_id", floating.id()) {
            targets.extend(rule.parsed::<IpAddr>("internal_ip_address"));
        }
    }
    targets
}

fn check_no_forwarding(state: &State, floating: &Value) -> Result {
    if state.store.any(&PORT_FORWARDING, "floatingip_id", floating.id()).is_some() {
        let message = format!("Floating IP {} in use by Port Forwarding resources.", floating.id());
        return Err(ApiError::conflict("FipInUseByPortForwarding", message));
    }
    Ok(())
}

fn release(state: &mut State, floating: &Value) -> Result {
    check_no_forwarding(state, floating)?;
    for port in state
        .store
        .find(&PORT, "device_id", floating.id())
        .iter()
        .filter(|port| port["device_owner"] == OWNER)
    {
        state.store.remove(&PORT, port.id());
    }
    Ok(())
}

fn derive(state: &State, floating: &mut Value) {
    let owner = Caller::system(floating.project());
    if let Some(port) = state.store.get(&PORT, floating.text("port_id")) {
        let fields = [
            "name",
            "network_id",
            "mac_address",
            "admin_state_up",
            "status",
            "device_id",
            "device_owner",
        ];
        floating["port_details"] = PORT.show(state, &owner, &port, &fields);
    }
    let fields = [
        "id",
        "protocol",
        "internal_ip_address",
        "internal_port_id",
        "internal_port",
        "external_port",
    ];
    let rules = state.store.find(&PORT_FORWARDING, "floatingip_id", floating.id());
    floating["port_forwardings"] =
        rules.iter().map(|rule| PORT_FORWARDING.show(state, &owner, rule, &fields)).collect();
}
