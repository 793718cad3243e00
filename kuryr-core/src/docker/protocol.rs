//! The bodies of Docker's remote network and IPAM calls.
//!
//! Only what is used is read. Docker sends `null` for an empty map or list, and `""` for an
//! absent address.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use neutron_types::{IpNet, MacAddr};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use crate::Error;

/// `-o`, `--ipam-opt` or `--driver-opt`, mixed with options of Docker's own.
pub(super) type RawOptions = BTreeMap<String, Value>;

const MAC_KEY: &str = "com.docker.network.endpoint.macaddress";
const GATEWAY_KEY: &str = "com.docker.network.gateway";

/// Docker's id for a network or an endpoint: 64 hex digits, or 25 characters in a swarm.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct DockerId(String);

impl DockerId {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// The first `length` characters, or all there are.
    pub(super) fn head(&self, length: usize) -> &str {
        self.0.get(..length).unwrap_or(&self.0)
    }
}

impl TryFrom<String> for DockerId {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        let is_valid = (1..=64).contains(&id.len()) && id.chars().all(allowed);
        if is_valid { Ok(Self(id)) } else { Err("an id is 1 to 64 letters, digits, '_' or '-'") }
    }
}

impl fmt::Display for DockerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct RequestPool {
    #[serde(default, deserialize_with = "text")]
    pub pool: Option<IpNet>,
    #[serde(default, deserialize_with = "text")]
    pub sub_pool: Option<IpNet>,
    #[serde(default, deserialize_with = "nullable")]
    pub options: RawOptions,
    #[serde(default)]
    pub v6: bool,
}

/// RequestAddress, ReleaseAddress and ReleasePool.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct PoolCall {
    #[serde(rename = "PoolID")]
    pub pool_id: String,
    #[serde(default, deserialize_with = "text")]
    pub address: Option<IpAddr>,
    #[serde(default, deserialize_with = "nullable")]
    pub options: RawOptions,
}

impl PoolCall {
    pub(super) fn is_for_gateway(&self) -> bool {
        self.options.get("RequestAddressType").is_some_and(|kind| kind == GATEWAY_KEY)
    }

    /// The container's MAC. Only an engine that last shook hands with kuryr-libnetwork sends it.
    pub(super) fn mac(&self) -> Option<MacAddr> {
        self.options.get(MAC_KEY)?.as_str()?.parse().ok()
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct GwAllocCheck {
    #[serde(rename = "Options", default, deserialize_with = "nullable")]
    pub options: RawOptions,
}

/// The `-o` among a network's options.
pub(super) fn generic(options: &RawOptions) -> RawOptions {
    let generic = options.get("com.docker.network.generic").and_then(Value::as_object);
    generic.cloned().into_iter().flatten().collect()
}

/// CreateNetwork, DeleteNetwork, AllocateNetwork and FreeNetwork.
#[derive(Debug, Deserialize)]
pub(super) struct NetworkCall {
    #[serde(rename = "NetworkID")]
    pub network_id: DockerId,
    #[serde(rename = "Options", default, deserialize_with = "nullable")]
    pub options: RawOptions,
    #[serde(rename = "IPv4Data", default, deserialize_with = "nullable")]
    pub ipv4: Vec<IpamData>,
    #[serde(rename = "IPv6Data", default, deserialize_with = "nullable")]
    pub ipv6: Vec<IpamData>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct IpamData {
    #[serde(deserialize_with = "required_text")]
    pub pool: IpNet,
    #[serde(default, deserialize_with = "nullable")]
    pub aux_addresses: BTreeMap<String, IpNet>,
}

/// CreateEndpoint, Join, and the other calls about one endpoint.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct EndpointCall {
    #[serde(rename = "NetworkID")]
    pub network_id: DockerId,
    #[serde(rename = "EndpointID")]
    pub endpoint_id: DockerId,
    #[serde(default, deserialize_with = "nullable")]
    pub interface: Interface,
    #[serde(default, deserialize_with = "nullable")]
    pub options: RawOptions,
}

/// One port of `-p` or `--expose`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Binding {
    /// An IP protocol number.
    pub proto: u8,
    pub port: u16,
    #[serde(rename = "HostIP", default, deserialize_with = "text")]
    pub host_ip: Option<IpAddr>,
    /// 0 for any.
    #[serde(default)]
    pub host_port: u16,
    #[serde(default)]
    pub host_port_end: u16,
}

impl EndpointCall {
    pub(super) fn published(&self) -> Result<Vec<Binding>, Error> {
        self.bindings("com.docker.network.portmap")
    }

    pub(super) fn exposed(&self) -> Result<Vec<Binding>, Error> {
        self.bindings("com.docker.network.endpoint.exposedports")
    }

    fn bindings(&self, key: &str) -> Result<Vec<Binding>, Error> {
        nullable(self.options.get(key).unwrap_or(&Value::Null))
            .map_err(|error| Error::invalid(format!("cannot read {key}")).caused_by(error))
    }

    /// `--mac-address`. Older engines pass it only as an option, in base64.
    pub(super) fn mac(&self) -> Result<Option<MacAddr>, Error> {
        let Some(option) = self.options.get(MAC_KEY).filter(|it| !it.is_null()) else {
            return Ok(self.interface.mac_address);
        };
        let text = option.as_str().unwrap_or_default();
        let octets = BASE64.decode(text).ok().and_then(|bytes| <[u8; 6]>::try_from(bytes).ok());
        let mac = self.interface.mac_address.or(octets.map(MacAddr::from)).or(text.parse().ok());
        mac.map(Some).ok_or_else(|| Error::invalid(format!("{MAC_KEY} is not a MAC address")))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Interface {
    #[serde(default, deserialize_with = "text")]
    pub address: Option<IpNet>,
    #[serde(rename = "AddressIPv6", default, deserialize_with = "text")]
    pub address_ipv6: Option<IpNet>,
    #[serde(default, deserialize_with = "text")]
    pub mac_address: Option<MacAddr>,
}

impl Interface {
    /// IPv4 first.
    pub(super) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.address.iter().chain(&self.address_ipv6).map(IpNet::addr)
    }
}

fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// Unlike the types' own decoders, this quotes the text that it refuses.
pub(super) fn text<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let text: String = nullable(input)?;
    let refuse = |error| de::Error::custom(format_args!("{:?}: {error}", format!("{text:.60}")));
    if text.is_empty() { Ok(None) } else { text.parse().map(Some).map_err(refuse) }
}

fn required_text<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<T, D::Error> {
    text(input)?.ok_or_else(|| de::Error::custom("it is empty"))
}
