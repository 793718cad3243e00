//! What a tool that checks a host wants to know of its switch.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::switch::{Switch, named, select};
use crate::error::{Doing, Result};

/// What a switch says of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SwitchFacts {
    /// Open vSwitch's version, if its start-up script recorded it.
    pub version: Option<String>,
    /// The settings that agents read, such as OVN's `hostname`.
    pub external_ids: BTreeMap<String, String>,
    /// The type of the integration bridge's datapath. `None` if there is no such bridge.
    pub datapath: Option<String>,
}

impl Switch {
    pub(crate) fn facts(&mut self, bridge: &str) -> Result<SwitchFacts> {
        let selections = [
            select("Open_vSwitch", json!([]), &["ovs_version", "external_ids"]),
            select("Bridge", named(bridge), &["datapath_type"]),
        ];
        let [switch, bridge] = self.0.transact(selections).doing("read the switch's settings")?;
        let (switch, bridge) = (&switch["rows"][0], &bridge["rows"][0]);
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let pairs = switch["external_ids"][1].as_array().into_iter().flatten();
        Ok(SwitchFacts {
            version: text(&switch["ovs_version"]),
            external_ids: pairs.filter_map(|pair| text(&pair[0]).zip(text(&pair[1]))).collect(),
            datapath: text(&bridge["datapath_type"])
                .map(|kind| if kind.is_empty() { "system".into() } else { kind }),
        })
    }
}
