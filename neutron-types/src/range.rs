use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};
use serde::{Deserialize, Serialize};

use crate::ParseError;

/// The addresses from `start` to `end`, both included: never empty, and of one family.
///
/// As text it is `START-END` or one address. In JSON it is Neutron's allocation pool,
/// `{"start": ..., "end": ...}`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Ends")]
pub struct IpRange {
    start: IpAddr,
    end: IpAddr,
}

#[derive(Deserialize)]
struct Ends {
    start: IpAddr,
    end: IpAddr,
}

impl IpRange {
    /// Fails if the ends are reversed or of different families.
    pub fn new(start: IpAddr, end: IpAddr) -> Result<Self, ParseError> {
        let expected = if start.is_ipv4() != end.is_ipv4() {
            "a range: it mixes IPv4 and IPv6"
        } else if start > end {
            "a range: its ends are reversed"
        } else {
            return Ok(Self { start, end });
        };
        Err(ParseError::new(&format!("{start}-{end}"), expected))
    }

    /// The lowest address.
    pub fn start(&self) -> IpAddr {
        self.start
    }

    /// The highest address.
    pub fn end(&self) -> IpAddr {
        self.end
    }

    /// Whether `address` lies in the range.
    pub fn contains(&self, address: IpAddr) -> bool {
        (self.start..=self.end).contains(&address)
    }

    /// The addresses that both ranges hold, if any.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        Self::new(self.start.max(other.start), self.end.min(other.end)).ok()
    }

    /// Every address, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = IpAddr> + use<> {
        let addresses = match (self.start, self.end) {
            (IpAddr::V4(start), IpAddr::V4(end)) => Some(Ipv4AddrRange::new(start, end).into()),
            (IpAddr::V6(start), IpAddr::V6(end)) => Some(Ipv6AddrRange::new(start, end).into()),
            _ => None::<IpAddrRange>,
        };
        addresses.into_iter().flatten()
    }
}

/// The whole block, its network and broadcast addresses included.
impl From<IpNet> for IpRange {
    fn from(block: IpNet) -> Self {
        Self { start: block.network(), end: block.broadcast() }
    }
}

impl From<IpAddr> for IpRange {
    fn from(address: IpAddr) -> Self {
        Self { start: address, end: address }
    }
}

impl TryFrom<Ends> for IpRange {
    type Error = ParseError;

    fn try_from(Ends { start, end }: Ends) -> Result<Self, ParseError> {
        Self::new(start, end)
    }
}

impl FromStr for IpRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (start, end) = text.split_once('-').unwrap_or((text, text));
        match (start.trim().parse(), end.trim().parse()) {
            (Ok(start), Ok(end)) => Self::new(start, end),
            _ => Err(ParseError::new(text, "an address, or two with a dash between them")),
        }
    }
}

impl fmt::Display for IpRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.start, self.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(text: &str) -> IpRange {
        text.parse().unwrap()
    }

    #[test]
    fn reversed_and_mixed_ends_are_refused() {
        for bad in ["192.0.2.9-192.0.2.1", "192.0.2.1-2001:db8::1", "192.0.2.1-9", ""] {
            assert!(bad.parse::<IpRange>().is_err(), "{bad:?}");
        }
        let reversed = r#"{"start": "192.0.2.9", "end": "192.0.2.1"}"#;
        assert!(serde_json::from_str::<IpRange>(reversed).is_err());
    }

    #[test]
    fn an_intersection_holds_what_both_hold() {
        let low = range("192.0.2.1-192.0.2.9");
        assert_eq!(low.intersection(&range("192.0.2.9-192.0.2.20")), Some(range("192.0.2.9")));
        assert_eq!(low.intersection(&range("192.0.2.10-192.0.2.20")), None);
        assert_eq!(low.intersection(&range("::-ffff::")), None);
    }

    #[test]
    fn the_last_address_of_a_family_ends_the_iteration() {
        assert_eq!(range("255.255.255.254-255.255.255.255").iter().count(), 2);
    }
}
