//! The values that the Neutron crates share: ids, MAC addresses and address ranges.
//!
//! ```
//! use neutron_types::{IpRange, MacAddr, PortId};
//!
//! let port: PortId = "3F2A9C1E-7B44-4C0A-9D35-0E5B6F7A8C91".parse()?;
//! assert_eq!(port.as_str(), "3f2a9c1e-7b44-4c0a-9d35-0e5b6f7a8c91");
//!
//! let mac: MacAddr = "FA-16-3E-00-00-01".parse()?;
//! assert_eq!(mac.to_string(), "fa:16:3e:00:00:01");
//!
//! let range: IpRange = "192.0.2.10 - 192.0.2.19".parse()?;
//! assert_eq!(range.iter().count(), 10);
//! # Ok::<(), neutron_types::ParseError>(())
//! ```

mod error;
mod id;
#[cfg(feature = "ini")]
pub mod ini;
mod mac;
mod range;

pub use error::ParseError;
pub use id::{Id, NetworkId, PortId, ProjectId, SubnetId, kind};
pub use ipnet::IpNet;
pub use mac::MacAddr;
pub use range::IpRange;
