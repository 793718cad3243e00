//! Security group rules.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::PLAIN;
use super::address_groups::ADDRESS_GROUP;
use super::security_groups::SECURITY_GROUP;
use crate::ApiError;
use crate::error::Result;
use crate::json::{Json, plain};
use crate::kind::{Change, Kind};
use crate::schema::Type::{Any, Id, Number, OneOf, Text};
use crate::schema::{fixed, read_only};
use crate::state::State;

const REMOTES: [&str; 3] = ["remote_ip_prefix", "remote_group_id", "remote_address_group_id"];
const WITH_PORTS: [u8; 5] = [6, 17, 33, 132, 136];
const ICMP: [u8; 2] = [1, 58];
const PROTOCOLS: &[(&str, u8)] = &[
    ("icmp", 1),
    ("igmp", 2),
    ("ipip", 4),
    ("tcp", 6),
    ("udp", 17),
    ("dccp", 33),
    ("gre", 47),
    ("esp", 50),
    ("ah", 51),
    ("ipv6-icmp", 58),
    ("icmpv6", 58),
    ("ospf", 89),
    ("vrrp", 112),
    ("sctp", 132),
    ("udplite", 136),
];

pub(super) static RULE: Kind = Kind {
    path: "security-group-rules",
    one: "security_group_rule",
    many: "security_group_rules",
    title: "SecurityGroupRule",
    extension: "security-group",
    own_fields: &[
        fixed("description", Text),
        fixed("security_group_id", Id).required().indexed(),
        fixed("direction", OneOf(&["ingress", "egress"])).required(),
        fixed("ethertype", OneOf(&["IPv4", "IPv6"])).or("IPv4"),
        fixed("protocol", Any),
        fixed("port_range_min", Number(0, 65535)),
        fixed("port_range_max", Number(0, 65535)),
        fixed("remote_ip_prefix", Any),
        read_only("normalized_cidr", Any).needs("security-groups-normalized-cidr"),
        fixed("remote_group_id", Id).indexed(),
        fixed("remote_address_group_id", Id)
            .indexed()
            .needs("security-groups-remote-address-group"),
    ],
    prepare,
    release: |state, rule| {
        let group = rule.text("security_group_id");
        if rule.flag("_implicit") {
            // A default group that has lost one of its own rules shows in snapshots from now on.
            state.edit(&SECURITY_GROUP, group, |group| group["_implicit"] = false.into());
        }
        state.touch(&SECURITY_GROUP, group);
        Ok(())
    },
    shown_to: |state, project, rule| {
        state
            .store
            .get(&SECURITY_GROUP, rule.text("security_group_id"))
            .is_some_and(|group| group.project() == project)
    },
    ..PLAIN
};

fn prepare(state: &mut State, change: &Change<'_>, rule: &mut Value) -> Result {
    if !change.is_create() {
        return Err(ApiError::unimplemented("updating a rule"));
    }
    let group = SECURITY_GROUP.read(state, change.caller, rule.text("security_group_id"))?;
    check_remote(state, change, rule)?;
    check_protocol(rule)?;
    let siblings = state.store.find(&RULE, "security_group_id", group.id());
    let ours = meaning(rule);
    if let Some(same) = siblings.iter().find(|other| meaning(other) == ours) {
        let message = format!("Security group rule already exists. Rule id is {}.", same.id());
        return Err(ApiError::conflict("SecurityGroupRuleExists", message));
    }
    state.touch(&SECURITY_GROUP, group.id());
    Ok(())
}

fn check_remote(state: &State, change: &Change<'_>, rule: &mut Value) -> Result {
    if REMOTES.iter().filter(|remote| !rule[remote].is_null()).count() > 1 {
        let message = "Only one of remote_ip_prefix, remote_group_id or remote_address_group_id may be provided.";
        return Err(ApiError::new(400, "SecurityGroupMultipleRemoteEntites", message));
    }
    for (kind, field) in
        [(&SECURITY_GROUP, "remote_group_id"), (&ADDRESS_GROUP, "remote_address_group_id")]
    {
        rule.some(field).map(|id| kind.read(state, change.caller, id)).transpose()?;
    }
    if rule["remote_ip_prefix"].is_null() {
        return Ok(());
    }
    let prefix = rule
        .parsed("remote_ip_prefix")
        .or(rule.parsed::<IpAddr>("remote_ip_prefix").map(IpNet::from));
    let prefix: IpNet = prefix.ok_or_else(|| {
        ApiError::new(
            400,
            "InvalidCIDR",
            format!("Invalid CIDR {} given as IP prefix.", rule["remote_ip_prefix"]),
        )
    })?;
    if prefix.addr().is_ipv4() != (rule["ethertype"] == "IPv4") {
        let message =
            format!("Conflicting value ethertype {} for CIDR {prefix}", rule.text("ethertype"));
        return Err(ApiError::new(400, "SecurityGroupRuleParameterConflict", message));
    }
    rule.merge(&json!({"remote_ip_prefix": prefix.to_string(), "normalized_cidr": prefix.trunc().to_string()}));
    Ok(())
}

fn protocol_number(rule: &Value) -> Option<u8> {
    let named = PROTOCOLS.iter().find(|(name, _)| rule["protocol"] == *name);
    named.map(|(_, number)| *number).or(rule.parsed("protocol"))
}

fn check_protocol(rule: &mut Value) -> Result {
    let refuse = |kind: &str, message: &str| Err(ApiError::new(400, kind, message));
    let ports = (rule["port_range_min"].as_u64(), rule["port_range_max"].as_u64());
    if rule["protocol"].is_null() {
        return match ports {
            (None, None) => Ok(()),
            _ => refuse(
                "SecurityGroupProtocolRequiredWithPorts",
                "Must also specify protocol if port range is given.",
            ),
        };
    }
    rule["protocol"] = plain(&rule["protocol"]).to_lowercase().into();
    if rule["ethertype"] == "IPv6" && matches!(rule.text("protocol"), "icmp" | "icmpv6") {
        rule["protocol"] = "ipv6-icmp".into();
    }
    let Some(protocol) = protocol_number(rule) else {
        return refuse(
            "SecurityGroupRuleInvalidProtocol",
            "Security group rule protocol not supported.",
        );
    };
    let (has_ports, is_icmp) = (WITH_PORTS.contains(&protocol), ICMP.contains(&protocol));
    match ports {
        _ if protocol == 58 && rule["ethertype"] == "IPv4" => refuse(
            "SecurityGroupEthertypeConflictWithProtocol",
            "Invalid ethertype IPv4 for protocol ipv6-icmp.",
        ),
        (None, None) => Ok(()),
        (Some(1), Some(65535)) if has_ports => {
            rule.merge(&json!({"port_range_min": null, "port_range_max": null}));
            Ok(())
        }
        (Some(0), _) | (_, Some(0)) if has_ports => {
            refuse("SecurityGroupInvalidPortValue", "Invalid value for port 0")
        }
        (Some(min), Some(max)) if has_ports && min <= max => Ok(()),
        _ if has_ports => {
            refuse("SecurityGroupInvalidPortRange", "port_range_min must be <= port_range_max")
        }
        (Some(..256), None | Some(..256)) if is_icmp => Ok(()),
        (None, _) if is_icmp => refuse(
            "SecurityGroupMissingIcmpType",
            "ICMP code is provided but ICMP type is missing.",
        ),
        _ if is_icmp => {
            refuse("SecurityGroupInvalidIcmpValue", "Invalid value for ICMP. It must be 0 to 255.")
        }
        _ => refuse(
            "SecurityGroupInvalidProtocolForPort",
            "Ports cannot be specified for this protocol.",
        ),
    }
}

/// What two rules share if they are duplicates, however each is written.
fn meaning(rule: &Value) -> (Option<u8>, Option<&str>, [&Value; 6]) {
    let prefix =
        rule.some("remote_ip_prefix").filter(|prefix| !matches!(*prefix, "0.0.0.0/0" | "::/0"));
    let rest = [
        "direction",
        "ethertype",
        "port_range_min",
        "port_range_max",
        "remote_group_id",
        "remote_address_group_id",
    ];
    (protocol_number(rule), prefix, rest.map(|field| &rule[field]))
}
