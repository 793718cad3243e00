//! `docker run`, `rm` and `network` with kuryr-docker, beside Docker's own bridge and beside
//! kuryr-libnetwork, by turns on one engine. docs/performance.md says how to run it.
//!
//! `ROUNDS` (21) is how often each is timed. `PEER=no` leaves out kuryr-libnetwork.

#![allow(clippy::expect_used, clippy::unwrap_used)]

use std::thread;
use std::time::{Duration, Instant};

use lab_support::{Docker, Engine, IMAGE, Peer, Plugin, Proxy, unique};

/// The quiet that ends a measurement: what one contender does behind its reply is not charged to
/// the next.
const QUIET: Duration = Duration::from_millis(700);
const AT_ONCE: usize = 20;

struct Contender<'a> {
    name: &'static str,
    drivers: String,
    proxy: Option<&'a Proxy>,
    network: String,
    run: Vec<Sample>,
    remove: Vec<Sample>,
}

struct Sample {
    time: Duration,
    requests: Vec<String>,
}

impl<'a> Contender<'a> {
    fn new(name: &'static str, drivers: String, proxy: Option<&'a Proxy>) -> Self {
        Self { name, drivers, proxy, network: String::new(), run: Vec::new(), remove: Vec::new() }
    }

    fn of(name: &'static str, plugin: &'a Plugin) -> Self {
        Self::new(name, format!("-d {0} --ipam-driver {0}", plugin.name()), Some(&plugin.proxy))
    }

    /// Times `work`, and counts its requests along with those that follow it in the background.
    fn measure<T>(&self, work: impl FnOnce() -> T) -> (T, Sample) {
        let take = || self.proxy.map(Proxy::take_requests).unwrap_or_default();
        take();
        let started = Instant::now();
        let outcome = work();
        let mut sample = Sample { time: started.elapsed(), requests: take() };
        loop {
            thread::sleep(QUIET);
            let late = take();
            if late.is_empty() {
                return (outcome, sample);
            }
            sample.requests.extend(late);
        }
    }

    fn create(&self, docker: &Docker, number: usize) -> (String, Sample) {
        let flags =
            format!("{} --subnet 10.60.{number}.0/24 --gateway 10.60.{number}.1", self.drivers);
        self.measure(|| docker.try_network(&flags).unwrap())
    }

    fn start(&self, docker: &Docker) -> String {
        docker.run(&format!("run -d --net {} {IMAGE} sleep 600", self.network))
    }

    fn round(&mut self, docker: &Docker) {
        let (container, run) = self.measure(|| self.start(docker));
        let (_, remove) = self.measure(|| docker.run(&format!("rm -f {container}")));
        self.run.push(run);
        self.remove.push(remove);
    }

    fn burst(&self, docker: &Docker) -> f64 {
        let start_all = || {
            thread::scope(|it| {
                [(); AT_ONCE].map(|()| it.spawn(|| self.start(docker))).map(|it| it.join().unwrap())
            })
        };
        let (containers, sample) = self.measure(start_all);
        self.measure(|| docker.run(&format!("rm -f {}", containers.join(" "))));
        sample.time.as_secs_f64()
    }
}

fn median<T: PartialOrd>(samples: &[Sample], value: impl Fn(&Sample) -> T) -> T {
    let mut values: Vec<T> = samples.iter().map(value).collect();
    values.sort_by(|a, b| a.partial_cmp(b).unwrap());
    values.swap_remove(values.len() / 2)
}

fn seconds(samples: &[Sample]) -> f64 {
    median(samples, |sample| sample.time.as_secs_f64())
}

fn writes(sample: &Sample) -> usize {
    sample.requests.iter().filter(|request| !request.starts_with("GET")).count()
}

fn main() {
    let rounds = std::env::var("ROUNDS").map_or(21, |rounds| rounds.parse().expect("ROUNDS"));
    let has_peer = std::env::var("PEER").as_deref() != Ok("no");
    let program = lab_support::built_program("kuryr-docker");

    let engine = if has_peer { Engine::start_in_usual_place() } else { Engine::start() };
    let peer = has_peer.then(Peer::start);
    let launch =
        |flags| Plugin::launch(&program, "admin", &unique("kuryr-"), engine.docker(), flags);
    let (warm, cold) = (launch(""), launch("--warm 0"));
    let docker = engine.docker();
    let mut contenders = vec![
        Contender::new("Docker's bridge", "-d bridge".into(), None),
        Contender::of("kuryr-docker", &warm),
        Contender::of("kuryr-docker --warm 0", &cold),
    ];
    contenders.extend(
        peer.iter().map(|it| Contender::new("kuryr-libnetwork", it.drivers(), Some(&it.proxy))),
    );

    for (number, contender) in contenders.iter_mut().enumerate() {
        contender.network = contender.create(&docker, number).0;
    }
    warm.wait_until_warm(4);
    for round in 0..=rounds {
        for contender in &mut contenders {
            contender.round(&docker);
            if round == 0 {
                (contender.run, contender.remove) = (Vec::new(), Vec::new());
            }
        }
    }

    let (bridge, slowest) = (&contenders[0], &contenders[contenders.len() - 1]);
    println!("Medians of {rounds}. Requests include those made behind the reply.\n");
    println!(
        "| Network | `run` | x bridge | {} takes | requests (writes) | `rm -f` | x bridge |",
        slowest.name
    );
    println!("|---|---|---|---|---|---|---|");
    for it in &contenders {
        let (run, remove) = (seconds(&it.run), seconds(&it.remove));
        println!(
            "| {} | {run:.3} s | {:.2} | {:.1}x | {} ({}) | {remove:.3} s | {:.2} |",
            it.name,
            run / seconds(&bridge.run),
            seconds(&slowest.run) / run,
            median(&it.run, |sample| sample.requests.len()),
            median(&it.run, writes),
            remove / seconds(&bridge.remove),
        );
    }

    println!(
        "\n| Driver | `network create` requests | `network rm` requests | {AT_ONCE} at once |"
    );
    println!("|---|---|---|---|");
    for (number, it) in contenders.iter().enumerate().skip(2) {
        let (network, create) = it.create(&docker, 100 + number);
        let (_, remove) = it.measure(|| docker.run(&format!("network rm {network}")));
        let (create, remove) = (create.requests.len(), remove.requests.len());
        println!("| {} | {create} | {remove} | {:.1} s |", it.name, it.burst(&docker));
    }
    let with_pool = contenders[1].burst(&docker);
    println!("\nkuryr-docker with its pool full, {AT_ONCE} at once: {with_pool:.1} s");
    for (name, daemon) in [("kuryr-docker", &warm.daemon)]
        .into_iter()
        .chain(peer.iter().map(|it| ("kuryr-libnetwork", &it.daemon)))
    {
        println!("{name}, peak resident memory: {:.1} MiB", daemon.peak_memory() as f64 / 1024.0);
    }
}
