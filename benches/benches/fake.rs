//! What a call to neutron-fake costs in a full cloud, beside the same call in a nearly empty one.
//!
//! `PORTS` changes the size.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kuryr_benches::{Row, median, setting, table};
use neutron_fake::{Account, FakeCloud};
use serde_json::{Value, json};

const FEW: usize = 100;
const ROUNDS: usize = 501;
const CALLS: [&str; 5] =
    ["Create a bound port", "Find it by address", "Rename it", "List a page of 10", "Delete it"];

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

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let many = setting("PORTS", 10_000)?;
    let method = format!(
        "A call with {many} ports in the cloud, beside the same with {FEW}, by turns; medians of \
         {ROUNDS}. The calls skip HTTP, whose cost\nwould only hide a difference."
    );
    table("neutron-fake", &method);

    let mut starts = Vec::new();
    for _ in 0..21 {
        let began = Instant::now();
        let _cloud = FakeCloud::try_start().await?;
        starts.push(began.elapsed());
    }
    Row::new("Start a cloud", median(starts)).print();

    let (small, large) = (Scene::new(FEW).await?, Scene::new(many).await?);
    // The two take turns, so that a change in the machine's load falls on both.
    let rounds =
        (0..ROUNDS).map(|_| Ok([small.round()?, large.round()?])).collect::<Result<Vec<_>>>()?;
    for (call, name) in CALLS.iter().enumerate() {
        let [small, large] =
            [0, 1].map(|scene| median(rounds.iter().map(|round| round[scene][call])));
        Row::new(*name, large).beside(format!("with {FEW}"), small).print();
    }
    Ok(())
}
