//! What a call to neutron-fake costs in a full cloud, beside the same call in a nearly empty one.
//!
//! `cargo bench -p kuryr-benches --bench fake [-- PORTS]`. The calls skip HTTP, whose cost is the
//! same in both and would only hide a difference.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use neutron_fake::{Account, FakeCloud};
use serde_json::{Value, json};

const FEW: usize = 100;
const ROUNDS: usize = 501;
const CALLS: [&str; 5] =
    ["create a bound port", "find it by address", "rename it", "list a page of 10", "delete it"];

/// One network with this many bound ports.
struct Scene {
    admin: Account,
    port: Value,
}

impl Scene {
    async fn new(ports: usize) -> Result<Self> {
        let admin = FakeCloud::try_start().await?.account("admin");
        let network = admin.create("networks", json!({}))?["id"].take();
        admin.create(
            "subnets",
            json!({"network_id": network, "cidr": "10.0.0.0/8", "ip_version": 4}),
        )?;
        let port = json!({"network_id": network, "device_owner": "compute:kuryr", "binding:host_id": FakeCloud::HOST});
        for _ in 0..ports {
            admin.create("ports", port.clone())?;
        }
        Ok(Self { admin, port })
    }

    /// Times each of `CALLS` once.
    fn round(&self) -> Result<Vec<Duration>> {
        let Self { admin, port } = self;
        let mut marks = vec![Instant::now()];
        let port = admin.create("ports", port.clone())?;
        marks.push(Instant::now());
        let id = port["id"].as_str().context("no id")?;
        let address = port["fixed_ips"][0]["ip_address"].as_str().context("no address")?;
        let found = admin
            .list(&format!("ports?device_owner=compute:kuryr&fixed_ips=ip_address={address}"))?;
        marks.push(Instant::now());
        ensure!(found.len() == 1, "{} ports have {address}", found.len());
        admin.update("ports", id, json!({"name": "renamed"}))?;
        marks.push(Instant::now());
        admin.request("GET", "ports?device_owner=compute:kuryr&limit=10", Value::Null)?;
        marks.push(Instant::now());
        admin.delete("ports", id)?;
        marks.push(Instant::now());
        Ok(marks.windows(2).map(|pair| pair[1] - pair[0]).collect())
    }
}

fn median(times: impl Iterator<Item = Duration>) -> Duration {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    times[times.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let asked = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let many = asked.map_or(Ok(10_000), |ports| ports.parse()).context("PORTS must be a number")?;

    let mut starts = Vec::new();
    for _ in 0..21 {
        let began = Instant::now();
        let _cloud = FakeCloud::try_start().await?;
        starts.push(began.elapsed());
    }
    println!("A start takes {:.0?}.\n", median(starts.into_iter()));

    let (small, large) = (Scene::new(FEW).await?, Scene::new(many).await?);
    // The two take turns, so that a change in the machine's load falls on both.
    let rounds =
        (0..ROUNDS).map(|_| Ok([small.round()?, large.round()?])).collect::<Result<Vec<_>>>()?;
    println!(
        "| Call, median of {ROUNDS} | {FEW} ports | {many} ports | Ratio |\n|---|---|---|---|"
    );
    for (call, name) in CALLS.iter().enumerate() {
        let [small, large] =
            [0, 1].map(|scene| median(rounds.iter().map(|round| round[scene][call])));
        println!("| {name} | {small:.0?} | {large:.0?} | {:.2} |", large.div_duration_f64(small));
    }
    Ok(())
}
