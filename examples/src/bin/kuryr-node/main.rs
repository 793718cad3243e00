//! The daemon behind `kuryr-cni`: it holds a host's ports, and hands them to containers.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use kuryr_core::cni::{self, Config, Node, Server, SubnetResolver};
use kuryr_core::ports::Settings;
use kuryr_drivers::daemon::{self, PortFlags};
use neutron_client::Cloud;
use tracing::info;

/// Puts a CNI runtime's containers on Neutron ports. Credentials come from OS_CLOUD or OS_*
/// variables.
#[derive(Debug, Parser)]
#[command(name = "kuryr-node", version)]
struct Flags {
    /// Tells this daemon's ports from those of others on the host
    #[arg(long, default_value = "kuryr-node")]
    name: String,

    /// Where kuryr-cni calls: the network configuration's "socket"
    #[arg(long, value_name = "PATH", default_value = cni::DEFAULT_SOCKET)]
    socket: PathBuf,

    /// The subnet for network configurations that name none, kept warm; twice for dual stack
    #[arg(long, value_name = "ID_OR_NAME")]
    subnet: Vec<String>,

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
    let ports = flags.ports.open(&cloud, &owner, Settings::default().label_ports(true)).await?;
    let subnets = SubnetResolver::open(&cloud, ports.clone()).await?.default_subnets(flags.subnet);
    let resolver = Arc::new(subnets.clone());
    let node = Node::new(&cloud, ports.clone(), resolver, Config::new(owner.clone()))?;

    let server = Server::bind(&flags.socket).await?;
    tokio::spawn(node.run());
    tokio::spawn(subnets.run());
    info!(%owner, socket = %flags.socket.display(), "serving CNI");
    server.serve(node, stop).await?;
    daemon::settle(&ports).await;
    Ok(())
}
