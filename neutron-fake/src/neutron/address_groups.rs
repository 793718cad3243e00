//! Address groups: sets of prefixes that rules refer to.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::rules::RULE;
use super::{NAME, PLAIN};
use crate::ApiError;
use crate::error::Result;
use crate::json::Json;
use crate::kind::{Change, Kind};
use crate::schema::Type::{self, Cidr, List};
use crate::schema::fixed;
use crate::state::State;

const ADDRESSES: Type = List(&Cidr);

pub(super) static ADDRESS_GROUP: Kind = Kind {
    path: "address-groups",
    one: "address_group",
    many: "address_groups",
    title: "AddressGroup",
    extension: "address-group",
    own_fields: &[NAME, fixed("addresses", ADDRESSES)],
    prepare: |_, _, group| {
        group["addresses"] = addresses(group).into_iter().collect();
        Ok(())
    },
    release: |state, group| match state.store.any(&RULE, "remote_address_group_id", group.id()) {
        Some(_) => Err(ApiError::conflict(
            "AddressGroupInUse",
            format!("Address group {} is in use on one or more security group rules.", group.id()),
        )),
        None => Ok(()),
    },
    actions: &[("PUT", "add_addresses", add), ("PUT", "remove_addresses", remove)],
    ..PLAIN
};

fn addresses(holder: &Value) -> BTreeSet<String> {
    holder.texts("addresses").map(str::to_owned).collect()
}

/// The addresses that the group has, and those that the request names.
fn held_and_named(change: &Change<'_>) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
    if !change.given.has("addresses") {
        return Err(ApiError::malformed("The request body must have addresses"));
    }
    let named = json!({"addresses": ADDRESSES.check("addresses", &change.given["addresses"])?});
    Ok((addresses(change.old), addresses(&named)))
}

fn add(state: &mut State, change: &Change<'_>) -> Result<Value> {
    let (held, named) = held_and_named(change)?;
    if !held.is_disjoint(&named) {
        let message = format!(
            "Addresses {:?} already exist in the address group {}.",
            &held & &named,
            change.old.id()
        );
        return Err(ApiError::new(400, "AddressesAlreadyExist", message));
    }
    Ok(replace(state, change, &held | &named))
}

fn remove(state: &mut State, change: &Change<'_>) -> Result<Value> {
    let (held, named) = held_and_named(change)?;
    if !named.is_subset(&held) {
        let message = format!(
            "Addresses {:?} not found in the address group {}.",
            &named - &held,
            change.old.id()
        );
        return Err(ApiError::new(404, "AddressesNotFound", message));
    }
    Ok(replace(state, change, &held - &named))
}

fn replace(state: &mut State, change: &Change<'_>, addresses: BTreeSet<String>) -> Value {
    let mut group = change.old.clone();
    group["addresses"] = addresses.into_iter().collect();
    let group = state.save(&ADDRESS_GROUP, group);
    json!({"address_group": ADDRESS_GROUP.show(state, change.caller, &group, &[])})
}
