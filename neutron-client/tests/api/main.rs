//! Tests against scripted servers on loopback: exact requests, and failures on demand.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod common;
mod config;
mod creating;
mod decoding;
mod endpoints;
mod listing;
mod login;
mod replies;
mod retries;
mod tls;
mod updating;
