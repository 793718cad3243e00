//! The CPU time of listing 10,000 ports into typed values, beside Python's openstacksdk and Rust's
//! openstack_sdk; the memory of streaming them; and the size of each Rust SDK's dependency tree.
//!
//! `cargo bench -p kuryr-benches --bench listing`. `PORTS` and `ROUNDS` change the sizes, and
//! `PEERS` (by default `python,rust`) the peers. The first run installs them, which takes minutes.
//!
//! Each client is a process of its own, and gets the same pages of 1,000 ports from one server on
//! loopback. It logs in, lists nothing once to warm up, and reports the CPU time of one listing,
//! so neither start-up nor the server is counted. Clients take turns, and medians are compared.

// For the `json!` of a port.
#![recursion_limit = "256"]

mod cloud;
mod peers;

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use neutron_client::Cloud;
use neutron_client::neutron::PortFilter;
use rustix::time::{ClockId, clock_gettime};

const COLLECT: &str = "collect";
const STREAM: &str = "stream";

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some(mode @ (COLLECT | STREAM)) => list(mode),
        _ => compare(),
    }
}

/// Prints how many addresses it saw, and the CPU seconds or the peak MiB that this took.
#[tokio::main(flavor = "current_thread")]
async fn list(mode: &str) -> Result<()> {
    let cpu_time = || std::time::Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let ports = Cloud::named(cloud::NAME).await?.neutron()?.ports();
    ports.list_all(&PortFilter::new().name("none")).await?;
    if mode == COLLECT {
        let before = cpu_time()?;
        let all = ports.list_all(&PortFilter::new()).await?;
        let spent = cpu_time()? - before;
        println!(
            "{} {}",
            all.iter().map(|port| port.fixed_ips.len()).sum::<usize>(),
            spent.as_secs_f64()
        );
    } else {
        let (mut listing, mut addresses) = (ports.list(&PortFilter::new()), 0);
        while let Some(port) = listing.try_next().await? {
            addresses += port.fixed_ips.len();
        }
        let status = std::fs::read_to_string("/proc/self/status")?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        println!("{addresses} {}", peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0);
    }
    Ok(())
}

fn compare() -> Result<()> {
    let setting = |name, default| std::env::var(name).map_or(Ok(default), |it| it.parse::<usize>());
    let (ports, rounds) = (setting("PORTS", 10_000)?, setting("ROUNDS", 7)?.max(1));
    let ours = |mode| {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(mode);
        anyhow::Ok(command)
    };
    let mut clients = vec![("neutron-client", ours(COLLECT)?, None)];
    for peer in
        std::env::var("PEERS").unwrap_or_else(|_| "python,rust".to_owned()).split_terminator(',')
    {
        clients.push(match peer {
            "python" => ("openstacksdk (Python)", peers::python()?, Some(0.1)),
            "rust" => ("openstack_sdk (Rust)", peers::rust()?, Some(1.0)),
            _ => bail!("PEERS takes python and rust, not {peer:?}"),
        });
    }

    let cloud = cloud::Cloud::start(ports)?;
    let mut times = vec![Vec::new(); clients.len()];
    for _ in 0..rounds {
        for ((_, command, _), times) in clients.iter_mut().zip(&mut times) {
            times.push(measure(command, &cloud)? * 1000.0);
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!("CPU time to list {ports} ports: median of {rounds}, and range");
    for ((name, _, target), own) in clients.iter().zip(&times) {
        let ratio = times[0][rounds / 2] / own[rounds / 2];
        let verdict =
            target.map(|target| format!("  ours is {ratio:.3} of it (target: at most {target})"));
        println!(
            "  {name:22} {:9.1} ms ({:.1} to {:.1}){}",
            own[rounds / 2],
            own[0],
            own[rounds - 1],
            verdict.unwrap_or_default()
        );
    }

    println!("Peak resident memory of neutron-client while streaming");
    for ports in [ports, ports * 10] {
        println!(
            "  {ports:7} ports {:6.1} MiB",
            measure(&mut ours(STREAM)?, &cloud::Cloud::start(ports)?)?
        );
    }

    println!("Crates that a dependent builds on Linux");
    for (name, count) in peers::dependency_counts()? {
        println!("  {name:22} {count:4}");
    }
    Ok(())
}

/// Runs a client with nothing but this cloud in its environment, and checks that it saw every port.
fn measure(client: &mut Command, cloud: &cloud::Cloud) -> Result<f64> {
    client.env_clear().current_dir(cloud.home()).env("HOME", cloud.home());
    let output =
        peers::output(client.env("OS_CLIENT_CONFIG_FILE", cloud.home().join("clouds.yaml")))?;
    let (seen, figure) = output.trim().split_once(' ').context("no figure")?;
    ensure!(
        seen.parse::<usize>()? == cloud.ports,
        "{client:?} saw {seen} of {} ports",
        cloud.ports
    );
    Ok(figure.parse()?)
}
