//! Port forwarding on a floating IP.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::floating_ips::{self, FLOATING_IP};
use super::{ID, PLAIN, PORT};
use crate::ApiError;
use crate::error::Result;
use crate::json::{Json, plain};
use crate::kind::{Change, Kind};
use crate::schema::Type::{Any, Id, Ip, Number, OneOf, Text};
use crate::schema::{read_only, writable};
use crate::state::State;

pub(super) static PORT_FORWARDING: Kind = Kind {
    path: "floatingips/*/port_forwardings",
    one: "port_forwarding",
    many: "port_forwardings",
    title: "PortForwarding",
    extension: "floating-ip-port-forwarding",
    parent: Some((&FLOATING_IP, "floatingip_id")),
    common_fields: &[ID],
    own_fields: &[
        read_only("floatingip_id", Id).indexed().hidden(),
        writable("description", Text),
        writable("protocol", OneOf(&["tcp", "udp", "sctp", "dccp"])).or("tcp"),
        writable("internal_port_id", Id).required().indexed(),
        writable("internal_ip_address", Ip).required(),
        writable("internal_port", Number(1, 65535)),
        writable("external_port", Number(1, 65535)),
        writable("internal_port_range", Any).needs("floating-ip-port-forwarding-port-ranges"),
        writable("external_port_range", Any).needs("floating-ip-port-forwarding-port-ranges"),
    ],
    prepare,
    release: |state, rule| {
        let floating = rule.text("floatingip_id");
        if state.store.any(&PORT_FORWARDING, "floatingip_id", floating).is_none() {
            state.edit(&FLOATING_IP, floating, floating_ips::disassociate);
        }
        Ok(())
    },
    ..PLAIN
};

/// One side's ports, from `FIRST:LAST` or a single number.
fn ports(text: &Value) -> Option<RangeInclusive<u16>> {
    let text = plain(text);
    let (first, last) = text.split_once(':').unwrap_or((&text, &text));
    Some(first.parse().ok()?..=last.parse().ok()?)
        .filter(|ports| !ports.is_empty() && *ports.start() > 0)
}

/// Writes one side both as a port and as a range, and says how many ports it has.
fn settle(rule: &mut Value, given: &Value, single: &str, range: &str) -> Result<usize> {
    let named = if given[single].is_null() { &rule[range] } else { &given[single] };
    let ports = ports(named).filter(|_| given[single].is_null() || given[range].is_null());
    let ports = ports.ok_or_else(|| {
        ApiError::bad_request("port_forwarding", format!("give either {single} or a valid {range}"))
    })?;
    rule[range] = format!("{}:{}", ports.start(), ports.end()).into();
    rule[single] = json!((ports.len() == 1).then(|| ports.start()));
    Ok(ports.len())
}

fn prepare(state: &mut State, change: &Change<'_>, rule: &mut Value) -> Result {
    let internal = settle(rule, change.given, "internal_port", "internal_port_range")?;
    let external = settle(rule, change.given, "external_port", "external_port_range")?;
    if internal != 1 && internal != external {
        return Err(ApiError::bad_request(
            "port_forwarding",
            "Invalid ranges of internal and/or external ports",
        ));
    }
    let floating = state.store.need(&FLOATING_IP, rule.text("floatingip_id"))?;
    if floating.some("port_id").is_some() {
        return Err(ApiError::conflict(
            "FloatingIPPortAlreadyAssociated",
            format!("Floating IP {} is associated with a port.", floating.id()),
        ));
    }
    let port = PORT.read(state, change.caller, rule.text("internal_port_id"))?;
    let (address, router) =
        floating_ips::route_to(state, &floating, &port, rule.some("internal_ip_address"))
            .map_err(|error| ApiError::bad_request("port_forwarding", error.message))?;
    if state
        .store
        .find(&FLOATING_IP, "port_id", port.id())
        .iter()
        .any(|other| other["fixed_ip_address"] == address)
    {
        let message =
            format!("Cannot create port forwarding to port {}: it has a floating IP.", port.id());
        return Err(ApiError::conflict("PortHasBindingFloatingIP", message));
    }

    let clashes = |other: &Value, side: &str| {
        let both = ports(&other[side]).zip(ports(&rule[side]));
        other.id() != rule.id()
            && other["protocol"] == rule["protocol"]
            && both.is_some_and(|(theirs, ours)| {
                theirs.start() <= ours.end() && ours.start() <= theirs.end()
            })
    };
    let outside = state.store.find(&PORT_FORWARDING, "floatingip_id", floating.id());
    let inside = state.store.find(&PORT_FORWARDING, "internal_port_id", port.id());
    if outside.iter().any(|other| clashes(other, "external_port_range"))
        || inside.iter().any(|other| {
            other["internal_ip_address"] == address && clashes(other, "internal_port_range")
        })
    {
        return Err(ApiError::bad_request(
            "port_forwarding",
            "A duplicate port forwarding entry with same attributes already exists",
        ));
    }
    state.edit(&FLOATING_IP, floating.id(), |floating| {
        floating.merge(&json!({"router_id": router, "status": "ACTIVE"}))
    });
    Ok(())
}
