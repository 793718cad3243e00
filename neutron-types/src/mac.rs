use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::ParseError;

/// An Ethernet address. It reads with colons or dashes in either case, and prints as Neutron does.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct MacAddr([u8; 6]);

impl MacAddr {
    /// The six bytes, in the order in which they are written.
    pub const fn octets(self) -> [u8; 6] {
        self.0
    }
}

impl From<[u8; 6]> for MacAddr {
    fn from(octets: [u8; 6]) -> Self {
        Self(octets)
    }
}

impl FromStr for MacAddr {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = || ParseError::new(text, "a MAC address");
        let mut parts = text.split([':', '-']);
        let mut octets = [0; 6];
        for octet in &mut octets {
            // `from_str_radix` alone would accept a sign.
            let digits = parts.next().filter(|part| part.len() == 2 && !part.starts_with('+'));
            *octet = digits.and_then(|it| u8::from_str_radix(it, 16).ok()).ok_or_else(invalid)?;
        }
        if parts.next().is_some() { Err(invalid()) } else { Ok(Self(octets)) }
    }
}

impl fmt::Display for MacAddr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl fmt::Debug for MacAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_six_pairs_of_hex_digits_parse() {
        assert_eq!("fa:16:3E:00:0a:ff".parse(), Ok(MacAddr([0xfa, 0x16, 0x3e, 0, 10, 255])));
        for bad in
            ["", "fa:16:3e:00:0a", "fa:16:3e:00:0a:ff:00", "fa:16:3e:00:0a:+f", "f:1:3:0:0:f"]
        {
            assert!(bad.parse::<MacAddr>().is_err(), "{bad:?}");
        }
    }
}
