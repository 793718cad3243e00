//! The crate against the lab's real services.
#![cfg(test)]
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "each test program uses a part")]
#[path = "../common/mod.rs"]
mod common;
mod mariadb;
mod neutron;
