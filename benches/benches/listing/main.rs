//! The CPU time of listing 10,000 ports into typed values, beside Python's openstacksdk and Rust's
//! openstack_sdk; the memory of streaming them; and the size of each Rust SDK's dependency tree.
//!
//! `PORTS` and `ROUNDS` change the sizes, and `PEERS` (by default `python,rust`) the peers. The
//! first run installs them, which takes minutes.

// For the `json!` of a port.
#![recursion_limit = "256"]

mod cloud;
mod peers;

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kuryr_benches::{Amount, Row, median, setting, table};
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

/// Prints how many addresses it saw, and the CPU seconds or the peak KiB that this took.
#[tokio::main(flavor = "current_thread")]
async fn list(mode: &str) -> Result<()> {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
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
        println!("{addresses} {}", peak.trim_end_matches("kB").trim());
    }
    Ok(())
}

fn compare() -> Result<()> {
    let (ports, rounds) = (setting("PORTS", 10_000)?, setting("ROUNDS", 7)?);
    let ours = |mode| {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(mode);
        anyhow::Ok(command)
    };
    let mut clients = vec![("neutron-client", ours(COLLECT)?, 1.0)];
    for peer in
        std::env::var("PEERS").unwrap_or_else(|_| "python,rust".to_owned()).split_terminator(',')
    {
        clients.push(match peer {
            "python" => ("openstacksdk (Python)", peers::python()?, 0.1),
            "rust" => ("openstack_sdk (Rust)", peers::rust()?, 1.0),
            _ => bail!("PEERS takes python and rust, not {peer:?}"),
        });
    }

    let cloud = cloud::Cloud::start(ports)?;
    let mut times = vec![Vec::new(); clients.len()];
    for _ in 0..rounds {
        for ((_, command, _), times) in clients.iter_mut().zip(&mut times) {
            times.push(Duration::try_from_secs_f64(measure(command, &cloud)?)?);
        }
    }
    let method = format!(
        "Each client is a process of its own, and gets the same pages of 1,000 ports from one server on \
         loopback. It reports the CPU time\nof one listing into typed values, so neither start-up nor \
         the server counts. Medians of {rounds}, by turns."
    );
    table("neutron-client", &method);
    for ((name, _, limit), theirs) in clients.iter().zip(&times).skip(1) {
        let row = Row::new(format!("CPU time to list {ports} ports"), *median(&times[0]));
        row.beside(*name, *median(theirs)).at_most(*limit).print();
    }

    let peak = |ports| {
        let kib = measure(&mut ours(STREAM)?, &cloud::Cloud::start(ports)?)?;
        anyhow::Ok(Amount::Memory(kib as u64))
    };
    let row = Row::new(
        format!("Peak resident memory, streaming {} ports", ports * 10),
        peak(ports * 10)?,
    );
    row.beside(format!("{ports} ports"), peak(ports)?).print();

    let counts = peers::dependency_counts()?;
    for (name, theirs) in &counts[1..] {
        let row = Row::new("Crates that a dependent builds", counts[0].1);
        row.beside(*name, *theirs).at_most(1.0).print();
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
