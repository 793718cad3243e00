//! QoS policies and their bandwidth limits.

use serde_json::{Value, json};

use super::floating_ips::FLOATING_IP;
use super::{ID, NAME, NETWORK, PLAIN, PORT};
use crate::ApiError;
use crate::error::Result;
use crate::json::Json;
use crate::kind::{Change, Kind};
use crate::schema::Type::{self, Flag, Id, List, Map, Number, OneOf};
use crate::schema::{read_only, unimplemented, writable};
use crate::state::State;

const KILOBITS: Type = Number(0, i32::MAX as i64);

pub(super) static POLICY: Kind = Kind {
    path: "qos/policies",
    one: "policy",
    many: "policies",
    title: "QosPolicy",
    extension: "qos",
    admins_write: true,
    own_fields: &[
        NAME,
        writable("shared", Flag),
        unimplemented("is_default", Flag),
        read_only("rules", List(&Map)),
    ],
    release,
    derive: |state, policy| {
        let describe = |rule: &Value| {
            let mut shown = BANDWIDTH_LIMIT.lasting_fields(rule);
            shown.merge(&json!({"type": "bandwidth_limit"}));
            shown
        };
        let rules = state.store.find(&BANDWIDTH_LIMIT, "qos_policy_id", policy.id());
        policy["rules"] = rules.iter().map(|rule| describe(rule)).collect();
    },
    shown_to: |_, _, policy| policy.flag("shared"),
    ..PLAIN
};

pub(super) static BANDWIDTH_LIMIT: Kind = Kind {
    path: "qos/policies/*/bandwidth_limit_rules",
    one: "bandwidth_limit_rule",
    many: "bandwidth_limit_rules",
    title: "QosRule",
    extension: "qos",
    admins_write: true,
    parent: Some((&POLICY, "qos_policy_id")),
    common_fields: &[ID],
    own_fields: &[
        read_only("qos_policy_id", Id).indexed().hidden(),
        writable("max_kbps", KILOBITS).required(),
        writable("max_burst_kbps", KILOBITS).or("0"),
        writable("direction", OneOf(&["egress", "ingress"])).or("egress"),
    ],
    prepare: |state, _, rule| {
        let siblings =
            state.store.find(&BANDWIDTH_LIMIT, "qos_policy_id", rule.text("qos_policy_id"));
        match siblings
            .iter()
            .find(|other| other.id() != rule.id() && other["direction"] == rule["direction"])
        {
            Some(other) => Err(ApiError::conflict(
                "QoSRulesConflict",
                format!("The rule conflicts with rule {}.", other.id()),
            )),
            None => Ok(()),
        }
    },
    // Whoever has got past the policy may see its rules.
    shown_to: |_, _, _| true,
    ..PLAIN
};

/// Checks the policy that a request gives to a network, a port or a floating IP.
pub(super) fn check_reference(state: &State, change: &Change<'_>) -> Result {
    change
        .given
        .some("qos_policy_id")
        .map_or(Ok(()), |id| POLICY.read(state, change.caller, id).map(drop))
}

fn release(state: &mut State, policy: &Value) -> Result {
    for kind in [&NETWORK, &PORT, &FLOATING_IP] {
        if let Some(user) = state.store.any(kind, "qos_policy_id", policy.id()) {
            let message =
                format!("QoS Policy {} is used by {} {}.", policy.id(), kind.one, user.id());
            return Err(ApiError::conflict("QosPolicyInUse", message));
        }
    }
    state.store.remove_all(&BANDWIDTH_LIMIT, "qos_policy_id", policy.id());
    Ok(())
}
