//! A real kubelet and containerd on the real Neutron. These tests take turns on the one cluster.

mod choices;
mod pods;
mod policies;
mod services;

use lab_support::{Kube, Programs};

const PROGRAMS: Programs = Programs {
    cni: env!("CARGO_BIN_EXE_kuryr-cni"),
    node: env!("CARGO_BIN_EXE_kuryr-node"),
    controller: env!("CARGO_BIN_EXE_kuryr-controller"),
};

/// The cluster, with further `flags` for both `kuryr-node` and `kuryr-controller`.
fn cluster(flags: &str) -> Kube {
    Kube::start(PROGRAMS, flags)
}
