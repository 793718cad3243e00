//! What one allocation costs with 100,000 leases held, beside its cost with 100.
//!
//! `LEASES` and `ROUNDS` change the sizes, and `TMPDIR` the disk.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kuryr_benches::{Row, median, setting, table};
use manila_network::store::{MemoryStore, Order, SqliteStore, Store};
use manila_network::{AddressPool, FlatHelper, Helper, IpNet, Leases, Request, Subnet};

const FEW: usize = 100;
const TIMED: &str = "timed";

#[derive(Debug, Clone, Copy)]
enum Way {
    /// No disk, so nothing hides the cost of the search.
    Memory,
    Sqlite,
    /// From the start of a process to its exit, with the file opened anew.
    FreshProcess,
}

/// The same leases in memory and in a file.
struct Held {
    cidr: IpNet,
    memory: Arc<dyn Store>,
    file: PathBuf,
}

fn helper(store: Arc<dyn Store>, cidr: IpNet) -> Result<FlatHelper> {
    let pool = AddressPool::new(Subnet::new(cidr, None)?, [cidr.into()])?;
    Ok(FlatHelper::new(Leases::new(store, "bench")?, pool))
}

async fn open(file: &Path, cidr: IpNet) -> Result<FlatHelper> {
    helper(Arc::new(SqliteStore::open(file).await?), cidr)
}

impl Held {
    /// With `gaps`, the address after each lease is free, so no two leases touch.
    async fn new(cidr: IpNet, leases: usize, gaps: bool, file: PathBuf) -> Result<Self> {
        let memory: Arc<dyn Store> = Arc::new(MemoryStore::new());
        let filling = helper(memory.clone(), cidr)?;
        let servers = || (0..if gaps { 2 * leases } else { leases }).map(|n| format!("server-{n}"));
        for server in servers() {
            filling.allocate(&Request::new(server)).await?;
        }
        for server in servers().skip(1).step_by(2).filter(|_| gaps) {
            filling.release(&server).await?;
        }
        // Copied in one transaction, rather than with a flush to disk for every lease.
        let sqlite = SqliteStore::open(&file).await?;
        memory.transact(Box::new(|from| {
            let records = from.scan("", "~", Order::Ascending, u32::MAX)?;
            sqlite.transact(Box::new(|to| records.iter().try_for_each(|it| to.put(&it.0, &it.1))))
        }))?;
        ensure!(helper(Arc::new(sqlite), cidr)?.list().await?.len() == leases);
        Ok(Self { cidr, memory, file })
    }

    /// The helper that stays open between turns, if this way has one.
    async fn resident(&self, way: Way) -> Result<Option<FlatHelper>> {
        Ok(match way {
            Way::Memory => Some(helper(self.memory.clone(), self.cidr)?),
            Way::Sqlite => Some(open(&self.file, self.cidr).await?),
            Way::FreshProcess => None,
        })
    }

    async fn turn(&self, resident: Option<&FlatHelper>) -> Result<Duration> {
        let start = Instant::now();
        let Some(helper) = resident else {
            let mut child = Command::new(std::env::current_exe()?);
            ensure!(
                child.arg(TIMED).arg(&self.file).arg(self.cidr.to_string()).status()?.success()
            );
            let took = start.elapsed();
            open(&self.file, self.cidr).await?.release(TIMED).await?;
            return Ok(took);
        };
        helper.allocate(&Request::new(TIMED)).await?;
        let took = start.elapsed();
        helper.release(TIMED).await?;
        Ok(took)
    }
}

/// The median time on each of `pair`.
async fn compare(pair: &[Held; 2], way: Way, rounds: usize) -> Result<[Duration; 2]> {
    let residents = [pair[0].resident(way).await?, pair[1].resident(way).await?];
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for side in [round % 2, 1 - round % 2] {
            times[side].push(pair[side].turn(residents[side].as_ref()).await?);
        }
    }
    Ok(times.map(median))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if let [_, command, file, cidr] = &std::env::args().collect::<Vec<_>>()[..]
        && command == TIMED
    {
        open(file.as_ref(), cidr.parse()?).await?.allocate(&Request::new(TIMED)).await?;
        return Ok(());
    }
    let (many, rounds) = (setting("LEASES", 100_000)?, setting("ROUNDS", 201)?);
    let method = format!(
        "One allocation with {many} leases held, beside one with {FEW}, by turns; medians of {rounds}. \
         Each row is the worst of four: a /8\nand a /64, with the leases packed and with a gap after each."
    );
    table("Manila's leases", &method);
    let ways = [
        (Way::Memory, "In memory"),
        (Way::Sqlite, "In SQLite"),
        (Way::FreshProcess, "In SQLite, as a whole process"),
    ];
    let mut pairs = ways.map(|_| Vec::new());
    for cidr in ["10.0.0.0/8".parse()?, "fd00::/64".parse()?] {
        for gaps in [false, true] {
            let directory = tempfile::tempdir()?;
            let held = [
                Held::new(cidr, FEW, gaps, directory.path().join("few")).await?,
                Held::new(cidr, many, gaps, directory.path().join("many")).await?,
            ];
            for ((way, _), pairs) in ways.iter().zip(&mut pairs) {
                pairs.push(compare(&held, *way, rounds).await?);
            }
        }
    }
    let ratio = |[few, many]: &[Duration; 2]| many.div_duration_f64(*few);
    for ((_, what), mut pairs) in ways.into_iter().zip(pairs) {
        pairs.sort_by(|a, b| ratio(b).total_cmp(&ratio(a)));
        let [few, many] = pairs[0];
        Row::new(what, many).beside(format!("with {FEW}"), few).at_most(2.0).print();
    }
    Ok(())
}
