//! Addresses and networks for share servers, so that a storage driver holds no networking code.
//!
//! A driver says which [`Mode`]s it supports. The configuration gives each [`Backend`] a mode and
//! a [`Helper`], and the driver asks that helper for each share server's addresses.
//!
//! ```
//! use std::sync::Arc;
//!
//! use manila_network::config::{Config, Registry, ini::Ini};
//! use manila_network::store::MemoryStore;
//! use manila_network::{Mode, Networking, Request};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let ini = Ini::parse("manila.conf", "
//! enabled_backends = filer
//! [filer]
//! driver = acme.Filer
//! mode = flat_multi_svm
//! plugin = flat
//! network = 192.0.2.0/24
//! gateway = 192.0.2.1
//! ip_range = 192.0.2.50 - 192.0.2.99
//! ")?;
//! let registry = Registry::new(Arc::new(MemoryStore::new()))
//!     .driver("acme.Filer", &[Mode::SingleSvm, Mode::FlatMultiSvm]);
//! let config = Config::load(&ini, &registry)?;
//!
//! if let Networking::Flat(helper) = config.backend("filer")?.networking() {
//!     let allocation = helper.allocate(&Request::new("server-1").count(2)).await?;
//!     assert_eq!(allocation.addresses[0].to_string(), "192.0.2.50");
//!     assert_eq!(allocation.subnet.broadcast().to_string(), "192.0.2.255");
//!     helper.release("server-1").await?;
//! }
//! # Ok(())
//! # }
//! ```
//!
//! | Helper | Mode | Addresses come from |
//! |---|---|---|
//! | [`FlatHelper`] | flat, or managed on one fixed segment | a configured subnet |
//! | [`StandaloneHelper`] | managed | a subnet and a segment for each share network, out of pools |
//! | `neutron::NeutronHelper` | flat or managed | Neutron ports |
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite` (default) | `store::SqliteStore` |
//! | `mysql` | `store::MysqlStore` |
//! | `neutron` | the `neutron` module and its plugins |
//!
//! Calls need a Tokio runtime of either flavour. Dropping one is as safe as a crash: repeat it,
//! or release the server.

mod allocation;
mod backend;
pub mod config;
pub mod conformance;
mod error;
mod flat;
mod helper;
mod leases;
mod mode;
#[cfg(feature = "neutron")]
pub mod neutron;
mod segment;
pub mod share_network;
mod standalone;
pub mod store;
mod subnet;

pub use allocation::{Allocation, Label, Port, Request};
pub use async_trait::async_trait;
pub use backend::{Backend, Fallback, Networking};
pub use error::{Error, ErrorKind, Result};
pub use flat::FlatHelper;
pub use helper::{ByLabel, Helper};
pub use leases::Leases;
pub use mode::{Flat, Managed, Mode, Reach, ServerMode};
pub use neutron_types::{IpNet, IpRange, MacAddr, NetworkId, PortId, ProjectId, SubnetId};
pub use segment::{Segment, SegmentPool, Segmentation};
pub use share_network::ShareNetwork;
pub use standalone::StandaloneHelper;
pub use subnet::{AddressPool, Subnet, SubnetPool};
