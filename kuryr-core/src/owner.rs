//! Who made a Neutron resource. Nothing is deleted unless it carries its owner's mark.

use std::fmt;

use crate::{Error, Result};

/// The first word of a mark: what wrote it, and the version of the format.
const FORMAT: &str = "kuryr/1";

/// A `description` holds 255 characters, and some resources carry a key after the mark.
const MAX_MARK: usize = 180;

/// One daemon on one host, or a whole cluster, as the maker of Neutron resources.
///
/// Its mark goes in a resource's `description`, in the request that creates it. Tags are refused
/// or dropped there, and trunks overwrite `device_owner`.
///
/// ```
/// use kuryr_core::Owner;
///
/// let owner = Owner::daemon("prod", "node-1", "kuryr")?;
/// assert_eq!(owner.mark(), "kuryr/1 cluster=prod host=node-1 instance=kuryr");
/// assert_eq!(Owner::from_mark(&owner.mark()), Some(owner));
/// # Ok::<(), kuryr_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    cluster: String,
    host: Option<String>,
    instance: String,
}

impl Owner {
    /// The daemon called `instance` on `host`.
    ///
    /// Each part is made of ASCII letters, digits, `.`, `_` and `-`.
    pub fn daemon(cluster: &str, host: &str, instance: &str) -> Result<Self> {
        Self::new(cluster, Some(host), instance)
    }

    /// A part of the cluster that is tied to no host, such as its controller.
    pub fn cluster_wide(cluster: &str, instance: &str) -> Result<Self> {
        Self::new(cluster, None, instance)
    }

    fn new(cluster: &str, host: Option<&str>, instance: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        for (what, name) in
            [("cluster", Some(cluster)), ("host", host), ("instance", Some(instance))]
        {
            if let Some(name) = name.filter(|name| name.is_empty() || !name.chars().all(allowed)) {
                return Err(Error::invalid(format!(
                    "the {what} name {name:?} must be made of letters, digits, '.', '_' and '-'"
                )));
            }
        }
        let owner =
            Self { cluster: cluster.into(), host: host.map(Into::into), instance: instance.into() };
        if owner.mark().len() > MAX_MARK {
            return Err(Error::invalid(format!("{owner} is longer than {MAX_MARK} characters")));
        }
        Ok(owner)
    }

    /// Reads the mark at the start of a `description`. Words after the mark are ignored.
    pub fn from_mark(description: &str) -> Option<Self> {
        let mut words = description.split_whitespace().peekable();
        words.next_if_eq(&FORMAT)?;
        let mut field = |key| words.next_if(|word| word.starts_with(key))?.strip_prefix(key);
        let (cluster, host, instance) = (field("cluster=")?, field("host="), field("instance=")?);
        Self::new(cluster, host, instance).ok()
    }

    /// The `description` of whatever this owner creates.
    pub fn mark(&self) -> String {
        self.to_string()
    }

    /// Whether a resource with this `description` is this owner's.
    pub fn made(&self, description: &str) -> bool {
        Self::from_mark(description).as_ref() == Some(self)
    }

    /// What a resource of this owner's is for: the value of the word `key=value` after the mark.
    pub(crate) fn made_for<'a>(&self, description: &'a str, key: &str) -> Option<&'a str> {
        let value = |word: &'a str| word.strip_prefix(key)?.strip_prefix('=');
        description.split_whitespace().find_map(value).filter(|_| self.made(description))
    }

    /// The cluster's name.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The host's name, unless the owner is cluster-wide.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// What tells this owner from others on the same host.
    pub fn instance(&self) -> &str {
        &self.instance
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT} cluster={}", self.cluster)?;
        if let Some(host) = &self.host {
            write!(f, " host={host}")?;
        }
        write!(f, " instance={}", self.instance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_mark_proves_ownership() {
        let owner = Owner::daemon("a", "h", "kuryr").unwrap();
        assert!(owner.made("kuryr/1 cluster=a host=h instance=kuryr"));
        assert!(owner.made("kuryr/1 cluster=a host=h instance=kuryr (ask ops before removing)"));
        for foreign in [
            "",
            "kuryr/1 cluster=a host=h instance=kuryr2",
            "kuryr/1 cluster=A host=h instance=kuryr",
            "kuryr/1 cluster=a instance=kuryr",
            "kuryr/2 cluster=a host=h instance=kuryr",
            "copy of kuryr/1 cluster=a host=h instance=kuryr",
        ] {
            assert!(!owner.made(foreign), "{foreign:?}");
        }
    }

    #[test]
    fn a_name_cannot_forge_another_field() {
        assert!(Owner::cluster_wide("a host=h", "kuryr").is_err());
        assert!(Owner::daemon("a", &"h".repeat(250), "kuryr").is_err());
    }
}
