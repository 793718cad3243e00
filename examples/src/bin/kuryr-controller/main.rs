//! The cluster-wide part of Kubernetes on Neutron.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use kuryr_core::kubernetes::{ApiServer, Controller};
use kuryr_drivers::cluster::ClusterFlags;
use kuryr_drivers::daemon;
use neutron_client::Cloud;

/// Keeps Neutron in step with a Kubernetes cluster, which is KUBECONFIG's or the one it runs in.
/// Credentials come from OS_CLOUD or OS_* variables.
#[derive(Debug, Parser)]
#[command(name = "kuryr-controller", version)]
struct Flags {
    /// Marks the cluster's resources; no other cluster in the cloud may have this name
    #[arg(long, requires = "pod_subnet")]
    cluster: String,

    #[command(flatten)]
    layout: ClusterFlags,
}

fn main() -> ExitCode {
    daemon::main(run(Flags::parse()))
}

async fn run(flags: Flags) -> Result<()> {
    let stop = daemon::stop_signal()?;
    let (api, cloud) = (ApiServer::from_env().await?, Cloud::from_env().await?);
    Controller::new(api, cloud, flags.layout.config(&flags.cluster)).await?.run(stop).await;
    Ok(())
}
