//! What the reference drivers share: flags, logs and signals.
//!
//! This is not an API. Programs of your own use the library crates, as these do.

#![doc(hidden)]

pub mod cluster;
pub mod daemon;
pub mod mode;
