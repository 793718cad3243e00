//! Lists every port, and prints how many addresses they hold and the CPU seconds that took.

use std::time::Duration;

use openstack_sdk::AsyncOpenStack;
use openstack_sdk::api::network::v2::port::list::Request;
use openstack_sdk::api::{Pagination, QueryAsync, paged};
use openstack_sdk::config::ConfigFile;
use openstack_sdk::types::ServiceType;
use openstack_types_network::v2::port::response::list::PortResponse;
use rustix::time::{ClockId, clock_gettime};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let config = ConfigFile::new()?.get_cloud_config("bench")?.ok_or("no such cloud")?;
    let session = AsyncOpenStack::builder(&config).disable_auth_cache(true).connect().await?;
    session.discover_service_endpoint(&ServiceType::Network).await?;
    let none = Request::builder().name("none").build()?;
    let _: Vec<PortResponse> = paged(none, Pagination::All).query_async(&session).await?;

    let all = Request::builder().limit(1000u32).build()?;
    let before = cpu_time()?;
    let ports: Vec<PortResponse> = paged(all, Pagination::All).query_async(&session).await?;
    let spent = cpu_time()? - before;
    let addresses: usize =
        ports.iter().filter_map(|port| port.fixed_ips.as_ref()).map(Vec::len).sum();
    println!("{addresses} {}", spent.as_secs_f64());
    Ok(())
}
