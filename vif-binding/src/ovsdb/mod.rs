//! As much of Open vSwitch's database protocol (RFC 7047) as it takes to add and remove a port.

mod endpoint;
mod frame;
mod rpc;
mod switch;

pub use endpoint::OvsdbEndpoint;
pub(crate) use switch::{Settings, SwitchPort};
