//! Ids that know what they identify, so that swapped arguments do not compile.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::str::FromStr;

use arrayvec::ArrayString;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

use crate::ParseError;

/// Neutron's and Octavia's databases keep an id in 36 characters.
const CAPACITY: usize = 40;

/// The id of a resource of kind `K`, where `K` is any type that stands for that kind.
///
/// An id that a person typed must be a UUID, which is how [`FromStr`] tells an id from a name.
/// An id that a server sent is opaque: it is decoded and sent back exactly as it came.
pub struct Id<K> {
    text: ArrayString<CAPACITY>,
    kind: PhantomData<fn() -> K>,
}

/// The kinds of resource whose ids are needed by crates that have no Neutron models.
pub mod kind {
    /// Marks a [`NetworkId`](crate::NetworkId).
    #[derive(Debug)]
    pub enum Network {}

    /// Marks a [`SubnetId`](crate::SubnetId).
    #[derive(Debug)]
    pub enum Subnet {}

    /// Marks a [`PortId`](crate::PortId).
    #[derive(Debug)]
    pub enum Port {}
}

/// The id of a Neutron network.
pub type NetworkId = Id<kind::Network>;
/// The id of a Neutron subnet.
pub type SubnetId = Id<kind::Subnet>;
/// The id of a Neutron port.
pub type PortId = Id<kind::Port>;

impl<K> Id<K> {
    /// The id as the server spells it.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Refuses only what cannot stand as one segment of a URL's path.
    fn opaque(text: &str) -> Option<Self> {
        let text = ArrayString::from(text).ok().filter(|_| !matches!(text, "" | "." | ".."))?;
        Some(Self { text, kind: PhantomData })
    }
}

impl<K> From<Uuid> for Id<K> {
    fn from(uuid: Uuid) -> Self {
        let mut text = ArrayString::new();
        text.push_str(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()));
        Self { text, kind: PhantomData }
    }
}

impl<K> FromStr for Id<K> {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Uuid::try_parse(text).map(Self::from).map_err(|_| ParseError::new(text, "a UUID"))
    }
}

impl<K> AsRef<str> for Id<K> {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl<K> fmt::Display for Id<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl<K> fmt::Debug for Id<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl<K> Serialize for Id<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de, K> Deserialize<'de> for Id<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<K>(PhantomData<K>);

        impl<K> de::Visitor<'_> for Visitor<K> {
            type Value = Id<K>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "an id of 1 to {CAPACITY} bytes")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Id<K>, E> {
                Id::opaque(text).ok_or_else(|| E::custom(ParseError::new(text, "an id")))
            }
        }

        deserializer.deserialize_str(Visitor(PhantomData))
    }
}

// Deriving the rest would demand the same traits of `K`.

impl<K> Copy for Id<K> {}

impl<K> Clone for Id<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Eq for Id<K> {}

impl<K> PartialEq for Id<K> {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl<K> Ord for Id<K> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}

impl<K> PartialOrd for Id<K> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<K> Hash for Id<K> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

/// The id of a Keystone project: opaque text, usually 32 hex digits without dashes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ProjectId(String);

impl ProjectId {
    /// Takes the id exactly as Keystone spells it.
    pub fn new(id: impl Into<String>) -> Self {
        Self(id.into())
    }

    /// The id as Keystone spells it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for ProjectId {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for ProjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_name_is_not_an_id() {
        assert_eq!("web".parse::<PortId>().unwrap_err().to_string(), "\"web\" is not a UUID");
    }

    #[test]
    fn a_servers_id_goes_back_as_it_came() {
        for odd in [" 3f2a9c1e-7b44-4c0a-9d35-0e5b6f7a8c91", "3F2A9C1E7B44", "port-7"] {
            assert_eq!(json!(from_value::<PortId>(json!(odd)).unwrap()), json!(odd));
        }
    }

    #[test]
    fn an_id_that_would_change_a_path_is_refused() {
        for bad in ["", ".", "..", &"a".repeat(CAPACITY + 1)] {
            assert!(from_value::<PortId>(json!(bad)).is_err(), "{bad:?}");
        }
    }
}
