//! Lab tests that take minutes, and so are not part of `./check`. Run them with
//! `lab/lab exec cargo test --test long -- --ignored`.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod dual_stack;
#[path = "../lab/nested/guest.rs"]
mod guest;
mod tenant;
