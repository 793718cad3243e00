//! The cluster-wide part of Kubernetes on Neutron.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use kuryr_core::async_trait;
use kuryr_core::kubernetes::{ApiServer, Controller};
use kuryr_drivers::cluster::ClusterFlags;
use kuryr_drivers::daemon::{self, MonitorFlags, Monitored, Page};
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
    monitor: MonitorFlags,

    #[command(flatten)]
    layout: ClusterFlags,
}

fn main() -> ExitCode {
    daemon::main(run(Flags::parse()))
}

async fn run(flags: Flags) -> Result<()> {
    let stop = daemon::stop_signal()?;
    let (api, cloud) = (ApiServer::from_env().await?, Cloud::from_env().await?);
    let controller = Controller::connect(api, &cloud, flags.layout.config(&flags.cluster)).await?;
    flags.monitor.serve(Arc::new(Watched(controller.clone()))).await?;
    controller.run(stop).await;
    Ok(())
}

struct Watched(Controller);

#[async_trait]
impl Monitored for Watched {
    async fn ready(&self) -> Result<()> {
        Ok(self.0.probe().await?)
    }

    fn measure(&self, page: &mut Page) {
        let is_leading = u8::from(self.0.is_leading());
        page.gauge("kuryr_leader", "Whether this is the controller that works.", is_leading);
    }
}
