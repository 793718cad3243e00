//! Security groups, and the default group that each project gets unasked.

use serde_json::{Value, json};

use super::rules::RULE;
use super::{NAME, PLAIN, PORT, quotas};
use crate::ApiError;
use crate::account::Caller;
use crate::error::Result;
use crate::json::Json;
use crate::kind::{Change, Kind};
use crate::schema::Type::{Flag, List, Map};
use crate::schema::{read_only, writable};
use crate::state::State;

pub(super) static SECURITY_GROUP: Kind = Kind {
    path: "security-groups",
    one: "security_group",
    many: "security_groups",
    title: "SecurityGroup",
    extension: "security-group",
    own_fields: &[
        NAME,
        writable("stateful", Flag).or("true").needs("stateful-security-group"),
        read_only("shared", Flag),
        read_only("security_group_rules", List(&Map)),
    ],
    prepare,
    release,
    derive: |state, group| {
        let (owner, rules) = (
            Caller::system(group.project()),
            state.store.find(&RULE, "security_group_id", group.id()),
        );
        group["security_group_rules"] =
            rules.iter().map(|rule| RULE.show(state, &owner, rule, &[])).collect();
    },
    ..PLAIN
};

/// The id of the project's default group, which lets out everything and lets in its own ports.
pub(super) fn default_group(state: &mut State, project: &str) -> String {
    let groups = state.store.scan(&SECURITY_GROUP, Some(("name", "default")), None);
    if let Some(group) = groups.into_iter().find(|group| group.project() == project) {
        return group.id().to_owned();
    }
    let fields =
        json!({"name": "default", "description": "Default security group", "_implicit": true});
    let group = state.draft(&SECURITY_GROUP, project, &fields);
    add_rules(state, &group, json!({"direction": "egress", "_implicit": true}));
    add_rules(
        state,
        &group,
        json!({"direction": "ingress", "remote_group_id": group["id"], "_implicit": true}),
    );
    state.save(&SECURITY_GROUP, group).id().to_owned()
}

/// Adds one rule for each address family.
fn add_rules(state: &mut State, group: &Value, mut fields: Value) {
    for ethertype in ["IPv4", "IPv6"] {
        fields.merge(
            &json!({"security_group_id": group["id"], "ethertype": ethertype, "description": null}),
        );
        let rule = state.draft(&RULE, group.project(), &fields);
        state.save(&RULE, rule);
    }
}

fn prepare(state: &mut State, change: &Change<'_>, group: &mut Value) -> Result {
    if change.old["name"] == "default" {
        if group["name"] != "default" {
            return Err(ApiError::conflict(
                "SecurityGroupCannotUpdateDefault",
                "Updating default security group not allowed.",
            ));
        }
    } else if group.text("name").eq_ignore_ascii_case("default") {
        return Err(ApiError::conflict(
            "SecurityGroupDefaultAlreadyExists",
            "Default security group already exists.",
        ));
    }
    if change.is_create() {
        default_group(state, group.project());
        quotas::check(state, &SECURITY_GROUP, group.project(), 1)?;
        quotas::check(state, &RULE, group.project(), 2)?;
        add_rules(state, group, json!({"direction": "egress"}));
    } else if group["stateful"] != change.old["stateful"] {
        check_unused(state, group)?;
    }
    Ok(())
}

fn check_unused(state: &State, group: &Value) -> Result {
    match state.store.any(&PORT, "security_groups", group.id()) {
        Some(_) => Err(ApiError::conflict(
            "SecurityGroupInUse",
            format!("Security Group {} in use.", group.id()),
        )),
        None => Ok(()),
    }
}

/// Other groups' rules that name this group go with it.
fn release(state: &mut State, group: &Value) -> Result {
    check_unused(state, group)?;
    state.store.remove_all(&RULE, "security_group_id", group.id());
    state.store.remove_all(&RULE, "remote_group_id", group.id());
    Ok(())
}
