use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A name that Linux accepts for a network interface and takes literally.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct LinkName(String);

impl LinkName {
    const MAX_BYTES: usize = 15;
    /// One less than Linux allows.
    const OPENSTACK_CHARS: usize = 14;

    /// The name that OpenStack gives a device: a prefix and an id, cut to 14 characters.
    ///
    /// ```
    /// let name = vif_binding::LinkName::for_id("tap", "3f2a9c1e-7b44-4c0a-9d35-0e5b6f7a8c91")?;
    /// assert_eq!(name.as_str(), "tap3f2a9c1e-7b");
    /// # Ok::<(), vif_binding::Error>(())
    /// ```
    pub fn for_id(prefix: &str, id: impl AsRef<str>) -> Result<Self> {
        let name = prefix.chars().chain(id.as_ref().chars()).take(Self::OPENSTACK_CHARS);
        name.collect::<String>().try_into()
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for LinkName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        // The kernel would replace `%d` with a number.
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
        let is_reserved = matches!(name.as_str(), "" | "." | ".." | "all" | "default");
        if is_reserved || name.len() > Self::MAX_BYTES || !name.bytes().all(is_plain) {
            return Err(Error::Invalid(format!(
                "{:?} is not an interface name: 1 to 15 ASCII characters, without space, /, : or %",
                name.chars().take(40).collect::<String>(),
            )));
        }
        Ok(Self(name))
    }
}

impl FromStr for LinkName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        name.to_owned().try_into()
    }
}

impl AsRef<str> for LinkName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for LinkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
