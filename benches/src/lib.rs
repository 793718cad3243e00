//! Benchmarks, each measured beside a peer in one run.
