//! The `neutron.*` options of `-o`, `--ipam-opt` and `--driver-opt`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::protocol::RawOptions;
use crate::lookup::Reference;
use crate::{Error, Result, join};

pub(super) const NET: &str = "neutron.net";
pub(super) const SHARED: &str = "neutron.net.shared";
pub(super) const SECURITY_GROUPS: &str = "neutron.security-groups";
pub(super) const QOS_POLICY: &str = "neutron.qos-policy";
pub(super) const DNS_NAME: &str = "neutron.dns-name";
pub(super) const ROUTER: &str = "neutron.router";
pub(super) const FLOATING_IP: &str = "neutron.floating-ip";
pub(super) const PORT: &str = "neutron.port.uuid";
pub(super) const MTU: &str = "com.docker.network.driver.mtu";

const FOR_NETWORKS: &[&str] = &[
    "neutron.net.uuid",
    "neutron.net.name",
    SHARED,
    "neutron.subnet.uuid",
    "neutron.subnet.name",
    "neutron.subnet.v6.uuid",
    "neutron.subnet.v6.name",
    "neutron.pool.uuid",
    "neutron.pool.name",
    "neutron.pool.v6.uuid",
    "neutron.pool.v6.name",
    SECURITY_GROUPS,
    QOS_POLICY,
    ROUTER,
    FLOATING_IP,
    MTU,
];

const FOR_ENDPOINTS: &[&str] = &[SECURITY_GROUPS, QOS_POLICY, DNS_NAME, FLOATING_IP, PORT];

/// The size of Neutron's text columns. A list of groups may be several times that.
const MAX_VALUE: usize = 1024;

/// Options whose keys are all known. Their values stay text, as the user gave them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Options(BTreeMap<String, String>);

impl Options {
    /// Reads `-o` or `--ipam-opt`.
    pub(super) fn for_network(raw: &RawOptions) -> Result<Self> {
        let options = Self::read(raw, FOR_NETWORKS, "network")?;
        options.shared()?;
        options.mtu()?;
        Ok(options)
    }

    /// Reads `--driver-opt`.
    pub(super) fn for_endpoint(raw: &RawOptions) -> Result<Self> {
        Self::read(raw, FOR_ENDPOINTS, "container")
    }

    fn read(raw: &RawOptions, known: &[&str], of: &str) -> Result<Self> {
        let mut options = BTreeMap::new();
        for (key, value) in raw {
            if !known.contains(&key.as_str()) {
                if key.to_ascii_lowercase().starts_with("neutron.") {
                    let ours = join(known.iter().filter(|it| it.starts_with("neutron.")), ", ");
                    let key = format!("{key:.60}");
                    return Err(Error::invalid(format!(
                        "unknown option {key:?}; a {of} takes {ours}"
                    )));
                }
                continue;
            }
            let text = match value {
                Value::String(text) => text.trim().to_owned(),
                other => other.to_string(),
            };
            if text.is_empty() || text.len() > MAX_VALUE {
                return Err(Error::invalid(format!(
                    "{key} needs a value of 1 to {MAX_VALUE} bytes"
                )));
            }
            options.insert(key.clone(), text);
        }
        Ok(Self(options))
    }

    /// Adds what `--ipam-opt` said to what `-o` said, so that either one is enough.
    pub(super) fn merge(&mut self, ipam: &Self) -> Result<()> {
        for (key, theirs) in &ipam.0 {
            let ours = self.0.entry(key.clone()).or_insert_with(|| theirs.clone());
            if ours != theirs {
                return Err(Error::invalid(format!(
                    "-o {key}={ours} and --ipam-opt {key}={theirs} disagree"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// What `STEM.uuid` names, or else `STEM.name`.
    pub(super) fn reference(&self, stem: &str) -> Option<Reference<'_>> {
        let id = self.get(&format!("{stem}.uuid")).map(Reference::Id);
        id.or_else(|| self.get(&format!("{stem}.name")).map(Reference::Name))
    }

    pub(super) fn subnet(&self, is_v6: bool) -> Option<Reference<'_>> {
        self.reference(if is_v6 { "neutron.subnet.v6" } else { "neutron.subnet" })
    }

    pub(super) fn subnet_pool(&self, is_v6: bool) -> Option<Reference<'_>> {
        self.reference(if is_v6 { "neutron.pool.v6" } else { "neutron.pool" })
    }

    /// Whether these options settle where addresses of one family come from.
    pub(super) fn names_a_source(&self, is_v6: bool) -> bool {
        self.reference(NET).or(self.subnet(is_v6)).or(self.subnet_pool(is_v6)).is_some()
    }

    pub(super) fn shared(&self) -> Result<Option<bool>> {
        let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(Error::invalid(format!("{SHARED} is true or false, not {text:?}"))),
        };
        self.get(SHARED).map(parse).transpose()
    }

    pub(super) fn mtu(&self) -> Result<Option<u32>> {
        let parse = |text: &str| match text.parse() {
            Ok(mtu @ 68..=65535) => Ok(mtu),
            _ => Err(Error::invalid(format!("{MTU} is a number from 68 to 65535, not {text:?}"))),
        };
        self.get(MTU).map(parse).transpose()
    }

    /// The options as they would be typed after `flag`, each with a space before it.
    pub(super) fn as_flags(&self, flag: &str) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-,:/".contains(c);
        let typed = self.0.iter().map(|(key, value)| match value.chars().all(is_plain) {
            true => format!(" {flag} {key}={value}"),
            false => format!(" {flag} {key}='{}'", value.replace('\'', r"'\''")),
        });
        typed.collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn read(options: Value) -> Result<Options> {
        Options::for_network(&serde_json::from_value(options).unwrap())
    }

    #[test]
    fn a_misspelt_option_is_refused_and_a_foreign_one_ignored() {
        let error = read(json!({"neutron.net.id": "x"})).unwrap_err().to_string();
        assert!(
            error.contains("\"neutron.net.id\"") && error.contains("neutron.net.uuid"),
            "{error}"
        );
        assert_eq!(read(json!({"com.example.colour": "red"})).unwrap(), Options::default());
    }

    #[test]
    fn the_two_flags_may_repeat_but_not_contradict_each_other() {
        let mut options = read(json!({"neutron.net.name": "a"})).unwrap();
        options.merge(&options.clone()).unwrap();
        assert!(options.merge(&read(json!({"neutron.net.name": "b"})).unwrap()).is_err());
    }

    #[test]
    fn a_printed_option_survives_a_shell() {
        let options = read(json!({"neutron.net.name": "it's $(mine)"})).unwrap();
        assert_eq!(options.as_flags("-o"), r" -o neutron.net.name='it'\''s $(mine)'");
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        /// The alphabet has no command and no redirection in it, should the quoting ever fail.
        #[test]
        fn a_shell_reads_any_printed_value_as_it_was(name in r#"é[é'"\\$`(){}*?~!#&|; \t\n]{0,12}é"#) {
            let flags = read(json!({"neutron.net.name": name})).unwrap().as_flags("-o");
            let script = format!("printf '<%s>'{flags}");
            let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            prop_assert_eq!(String::from_utf8(printed.stdout).unwrap(), format!("<-o><neutron.net.name={name}>"));
        }

        #[test]
        fn the_limit_on_a_value_is_exact(length in MAX_VALUE - 2..MAX_VALUE + 3) {
            prop_assert_eq!(read(json!({ROUTER: "x".repeat(length)})).is_ok(), length <= 1024);
        }
    }
}
