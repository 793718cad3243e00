//! Pluggable network helpers for share servers.
