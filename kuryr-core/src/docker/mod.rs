//! Docker's remote network and IPAM protocol, on Neutron.
//!
//! A [`Driver`] answers one call at a time with [`Driver::call`], so it fits behind any HTTP
//! server. The `docker-server` feature adds one for Docker's plugin socket.

mod anchor;
mod create;
mod endpoints;
mod ipam;
mod network;
mod observe;
mod options;
mod pairing;
mod pending;
mod plan;
mod protocol;
mod remove;
#[cfg(feature = "docker-server")]
mod server;
mod upkeep;

use std::sync::Arc;

use neutron_client::{Cloud, Neutron, ProjectId};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::{debug, warn};

use self::network::Networks;
use self::pending::Pending;
#[cfg(feature = "docker-server")]
pub use self::server::Server;
use crate::ports::Ports;
use crate::{Error, Owner, Result};

/// What an operator may choose for the networks that a [`Driver`] creates.
#[derive(Debug, Clone)]
#[must_use]
pub struct Config {
    owner: Owner,
    default_pools: [String; 2],
    enable_dhcp: bool,
}

impl Config {
    /// The defaults, for a driver that marks what it creates as `owner`'s.
    pub fn new(owner: Owner) -> Self {
        Self { owner, default_pools: ["kuryr".into(), "kuryr6".into()], enable_dhcp: true }
    }

    /// The subnet pool, by name or id, that IPv4 subnets are cut from when Docker names none.
    /// If it does not exist, Neutron's default pool serves. `kuryr` by default.
    pub fn default_pool_v4(mut self, pool: impl Into<String>) -> Self {
        self.default_pools[0] = pool.into();
        self
    }

    /// The same for IPv6. `kuryr6` by default.
    pub fn default_pool_v6(mut self, pool: impl Into<String>) -> Self {
        self.default_pools[1] = pool.into();
        self
    }

    /// Whether new subnets have DHCP. Containers do not need it, but VMs beside them do.
    /// On by default.
    pub fn enable_dhcp(mut self, enable: bool) -> Self {
        self.enable_dhcp = enable;
        self
    }
}

/// A network and IPAM driver for one Docker engine. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Driver(Arc<Engine>);

/// Everything that the calls of one engine share. Each file here adds one group of methods.
#[derive(Debug)]
struct Engine {
    cloud: Cloud,
    neutron: Neutron,
    ports: Ports,
    config: Config,
    pending: Pending,
    networks: Networks,
}

impl Engine {
    async fn own_project(&self) -> Result<ProjectId> {
        Ok(self.cloud.project_id().await?)
    }
}

/// What to send back to Docker.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// A JSON object.
    pub body: String,
}

impl Reply {
    /// Docker reads `Err` from some calls and `Error` from others.
    fn failure(status: u16, line: &str) -> Self {
        Self { status, body: json!({"Err": line, "Error": line}).to_string() }
    }

    fn too_large() -> Self {
        Self::failure(413, &format!("the request is cut short or over {} bytes", Driver::MAX_BODY))
    }
}

impl Driver {
    /// The size of the largest request that is read.
    pub const MAX_BODY: usize = 4 << 20;

    /// Carries on from the journal of `ports`. This makes no request, so it works in an outage.
    pub async fn open(cloud: &Cloud, ports: Ports, config: Config) -> Result<Self> {
        let networks = Networks::load(ports.journal()).await?;
        let (cloud, neutron) = (cloud.clone(), cloud.neutron()?);
        let engine =
            Engine { cloud, neutron, ports, config, pending: Pending::default(), networks };
        engine.networks.ready().iter().for_each(|network| engine.warm_up(network));
        Ok(Self(Arc::new(engine)))
    }

    /// The background work, that of its [`Ports`] included, for the caller to spawn. It never
    /// ends, and dropping it is as safe as a crash.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        let engine = Arc::clone(&self.0);
        async move {
            tokio::join!(engine.ports.run(), engine.keep_clearing(), engine.keep_refreshing());
        }
    }

    /// Answers a POST of `body` to `path`, such as `/NetworkDriver.Join`.
    ///
    /// A failure is a reply too, with one line that Docker shows to its user.
    pub async fn call(&self, path: &str, body: &[u8]) -> Reply {
        if body.len() > Self::MAX_BODY {
            return Reply::too_large();
        }
        debug!(call = path, "Docker calls");
        let started = tokio::time::Instant::now();
        let outcome = self.dispatch(path.trim_start_matches('/'), body).await;
        let seconds = started.elapsed().as_secs_f64();
        let (status, error) = match outcome {
            Ok(Ok(reply)) => {
                debug!(call = path, seconds, "answered");
                return Reply { status: 200, body: reply.to_string() };
            }
            // Under any other status Docker puts the name of the call before the message.
            Ok(Err(error)) => (200, error),
            Err(Refusal(status, error)) => (status, error),
        };
        let line = format!("{error:#}");
        warn!(call = path, seconds, error = line, "a call failed");
        Reply::failure(status, &line)
    }

    async fn dispatch(&self, call: &str, body: &[u8]) -> Result<Result<Value>, Refusal> {
        let it = &self.0;
        let done = |()| json!({});
        Ok(match call {
            "Plugin.Activate" => Ok(json!({"Implements": ["NetworkDriver", "IpamDriver"]})),

            // With Docker choosing the MAC, no port could be made ahead of its container.
            "IpamDriver.GetCapabilities" => {
                Ok(json!({"RequiresMACAddress": false, "RequiresRequestReplay": false}))
            }
            "IpamDriver.GetDefaultAddressSpaces" => Ok(json!({
                "LocalDefaultAddressSpace": "no_address_space",
                "GlobalDefaultAddressSpace": "no_address_space",
            })),
            "IpamDriver.RequestPool" => it.request_pool(read(body)?).await,
            "IpamDriver.ReleasePool" => it.release_pool(read(body)?).await.map(done),
            "IpamDriver.RequestAddress" => it.request_address(read(body)?).await,
            "IpamDriver.ReleaseAddress" => it.release_address(read(body)?).await.map(done),

            "NetworkDriver.GetCapabilities" => {
                Ok(json!({"Scope": "local", "ConnectivityScope": "global"}))
            }
            "NetworkDriver.CreateNetwork" => it.create_network(read(body)?).await.map(done),
            "NetworkDriver.DeleteNetwork" => it.delete_network(read(body)?).await.map(done),
            "NetworkDriver.CreateEndpoint" => it.create_endpoint(read(body)?).await,
            "NetworkDriver.EndpointOperInfo" => Ok(it.endpoint_info(&read(body)?)),
            "NetworkDriver.Join" => it.join(read(body)?).await,
            "NetworkDriver.DeleteEndpoint" => it.delete_endpoint(read(body)?).await.map(done),
            "NetworkDriver.AllocateNetwork"
            | "NetworkDriver.FreeNetwork"
            | "NetworkDriver.Leave"
            | "NetworkDriver.ProgramExternalConnectivity"
            | "NetworkDriver.RevokeExternalConnectivity"
            | "NetworkDriver.DiscoverNew"
            | "NetworkDriver.DiscoverDelete" => Ok(json!({})),

            _ => return Err(Refusal(404, Error::invalid(format!("unknown call {call:.80}")))),
        })
    }
}

/// A request that is not a call of the protocol, with the HTTP status that says so.
struct Refusal(u16, Error);

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let refuse = |cause: String| {
        Refusal(400, Error::invalid("cannot read the request").caused_by(format!("{cause:.300}")))
    };
    let mut json = serde_json::Deserializer::from_slice(body);
    let call = serde_path_to_error::deserialize(&mut json).map_err(|it| refuse(it.to_string()))?;
    json.end().map_err(|it| refuse(it.to_string()))?;
    Ok(call)
}
