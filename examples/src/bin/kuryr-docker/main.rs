//! A Docker network and IPAM plugin that puts containers on Neutron ports.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use kuryr_core::docker::{Config, Driver, Server};
use kuryr_core::ports::Settings;
use kuryr_drivers::daemon::{self, PortFlags};
use neutron_client::Cloud;
use tracing::info;

/// Puts Docker containers on Neutron networks. Credentials come from OS_CLOUD or OS_* variables.
#[derive(Debug, Parser)]
#[command(name = "kuryr-docker", version)]
struct Flags {
    /// The plugin's name, for `docker network create -d NAME --ipam-driver NAME`
    #[arg(long, value_name = "PLUGIN", default_value = "kuryr")]
    name: String,

    #[command(flatten)]
    ports: PortFlags,
}

fn main() -> ExitCode {
    daemon::main(run(Flags::parse()))
}

async fn run(flags: Flags) -> Result<()> {
    let stop = daemon::stop_signal()?;
    let cloud = Cloud::from_env().await?;
    let owner = flags.ports.owner(&flags.name)?;
    let ports = flags.ports.open(&cloud, &owner, Settings::default()).await?;
    let driver = Driver::open(&cloud, ports.clone(), Config::new(owner.clone())).await?;

    // Before any work starts: of two daemons with one name, only the first may touch its ports.
    let socket = Server::plugin_path(&flags.name);
    let server = Server::bind(&socket).await?;
    let _control = flags.ports.control(&cloud, &owner, &ports, &socket).await?;
    tokio::spawn(driver.run());
    info!(%owner, "serving Docker");
    server.serve(driver, stop).await?;
    daemon::settle(&ports).await;
    Ok(())
}
