//! A helper written outside the crate: it reserves nova-network fixed IPs.
//!
//! OpenStack has retired that API, so this has only been run against a mock of it.
//!
//! ```text
//! cargo run --example nova_network -- manila.conf leases.sqlite BACKEND SERVER
//! ```
//!
//! The helper's section has `plugin = nova`, `nova_url`, `nova_token` and `nova_network`.

mod helper;

use std::sync::Arc;

use manila_network::config::{Config, Registry, ini::Ini};
use manila_network::store::SqliteStore;
use manila_network::{Mode, Networking, Request};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [file, store, backend, server] = arguments.as_slice() else {
        return Err("usage: nova_network CONFIG_FILE STORE BACKEND SERVER".into());
    };
    let registry = Registry::new(Arc::new(SqliteStore::open(store).await?))
        .driver("example", &[Mode::FlatMultiSvm])
        .plugin(&["nova"], helper::plugin);
    let config = Config::load(&Ini::read(file)?, &registry)?;
    if let Networking::Flat(helper) = config.backend(backend)?.networking() {
        println!("{:?}", helper.allocate(&Request::new(server)).await?.addresses);
    }
    Ok(())
}
