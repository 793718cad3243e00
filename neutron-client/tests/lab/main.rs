//! Tests against the lab's real Keystone, Neutron and Octavia. `./check` runs them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod common;
mod login;
mod mechanisms;
