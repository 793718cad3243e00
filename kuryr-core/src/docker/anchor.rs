//! A Docker network's record, kept in Neutron as well as in the journal.
//!
//! It lets a driver that lost its state directory carry on, with the same security groups and
//! ranges, and it tells the engine that created a network that another engine still uses it. The
//! network's own tags could do neither for long: there are only 50, and they may not be ours to set.
//!
//! An anchor is a subnet pool, since those have tags, no quota by default and no effect on anything
//! else. Its one prefix is too small to cut a subnet from.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use neutron_client::neutron::{SubnetPool, SubnetPoolCreate, SubnetPoolFilter};
use neutron_client::{IpNet, NetworkId, SubnetPoolId};
use tracing::{info, warn};

use super::Engine;
use super::network::{Network, Phase, Slot};
use crate::Result;
use crate::journal::Stored;

const NAME: &str = crate::ANCHOR_NAME;
const NETWORK_TAG: &str = "kuryr.network:";
/// Then a two-digit index, a colon and a piece of the record in base64.
const RECORD_TAG: &str = "kuryr.record.";
const BYTES_PER_TAG: usize = 177;
const MOST_PIECES: usize = 49;

impl Network {
    fn anchor_tags(&self) -> Result<Vec<String>> {
        // Two engines that each waited for the other's anchor to go would wait for ever.
        let used = self.neutron_id().filter(|_| self.phase != Phase::Lingering);
        let mut tags = Vec::from_iter(used.map(|id| format!("{NETWORK_TAG}{id}")));
        let record = self.encode()?;
        let pieces = record.as_bytes().chunks(BYTES_PER_TAG).map(|piece| BASE64.encode(piece));
        if pieces.len() > MOST_PIECES {
            warn!(network = %self.id, "a network is too large to be recovered without the journal");
        } else {
            tags.extend(
                pieces.enumerate().map(|(at, piece)| format!("{RECORD_TAG}{at:02}:{piece}")),
            );
        }
        Ok(tags)
    }

    fn from_anchor(anchor: &SubnetPool) -> Result<Self> {
        let mut pieces: Vec<_> = anchor
            .tags
            .iter()
            .filter_map(|tag| tag.strip_prefix(RECORD_TAG)?.split_once(':'))
            .collect();
        pieces.sort();
        let bytes: Vec<u8> =
            pieces.iter().flat_map(|(_, it)| BASE64.decode(it).unwrap_or_default()).collect();
        let network = Self::decode(&anchor.name, &String::from_utf8_lossy(&bytes))?;
        Ok(Self { anchor: Some(anchor.id), ..network })
    }
}

#[test]
fn version_1_opens() {
    let anchor = serde_json::from_str(include_str!("../../tests/fixtures/anchor-1.json")).unwrap();
    let network = Network::from_anchor(&anchor).unwrap();
    assert_eq!(format!("{NAME}{}", network.id), anchor.name);
    assert_eq!(network.pools[0].cidr.to_string(), "10.1.0.0/24");
    assert_eq!(network.anchor, Some(anchor.id));
}

/// A cloud may lack subnet pools, or keep them from this user. The driver then works without.
fn unless_unavailable<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(error)
            if error.cloud_error().is_some_and(|it| matches!(it.status(), Some(403 | 404))) =>
        {
            warn!(%error, "without subnet pools, networks cannot be recovered if the journal is lost");
            Ok(T::default())
        }
        other => other,
    }
}

impl Engine {
    fn anchor_of(&self, network: &Network) -> SubnetPoolFilter {
        SubnetPoolFilter::new()
            .name(format!("{NAME}{}", network.id))
            .description(self.settings.owner.mark())
    }

    async fn anchors(&self, filter: &SubnetPoolFilter) -> Result<Vec<SubnetPool>> {
        let listed = self.neutron.subnet_pools().list_all(filter).await;
        let mut anchors = unless_unavailable(listed.map_err(Into::into))?;
        anchors.retain(|anchor| anchor.name.starts_with(NAME));
        Ok(anchors)
    }

    pub(super) async fn create_anchor(&self, network: &Network) -> Result<Option<SubnetPoolId>> {
        let pools = self.neutron.subnet_pools();
        let prefix = IpNet::new_assert([192, 0, 2, 0].into(), 32);
        let body = SubnetPoolCreate::new(format!("{NAME}{}", network.id), [prefix]);
        let body = body.description(self.settings.owner.mark());
        let created = pools.create_new(&body, &self.anchor_of(network)).await.map_err(Into::into);
        let anchor = unless_unavailable(created.map(|anchor| Some(anchor.id)))?;
        self.rewrite_anchor(&Network { anchor, ..network.clone() }).await?;
        Ok(anchor)
    }

    pub(super) async fn rewrite_anchor(&self, network: &Network) -> Result<()> {
        let Some(anchor) = network.anchor else { return Ok(()) };
        let written = self.neutron.subnet_pools().set_tags(anchor, network.anchor_tags()?).await;
        unless_unavailable(written.map_err(Into::into))
    }

    pub(super) async fn delete_anchor(&self, network: &Network) -> Result<()> {
        let mut ids = Vec::from_iter(network.anchor);
        if network.placement.is_none() {
            let found = self.anchors(&self.anchor_of(network)).await?;
            let is_it = |it: &&SubnetPool| {
                it.name.strip_prefix(NAME) == Some(network.id.as_str())
                    && self.settings.owner.made(&it.description)
            };
            ids.extend(found.iter().filter(is_it).map(|anchor| anchor.id));
        }
        for id in ids {
            self.neutron.subnet_pools().delete(id).await?;
        }
        Ok(())
    }

    pub(super) async fn is_anchored_by_others(
        &self,
        network: &Network,
        id: NetworkId,
    ) -> Result<bool> {
        let anchors =
            self.anchors(&SubnetPoolFilter::new().tag(format!("{NETWORK_TAG}{id}"))).await?;
        // The engines of a swarm know one network by the same id.
        Ok(anchors.iter().any(|anchor| {
            anchor.name.strip_prefix(NAME) != Some(network.id.as_str())
                || !self.settings.owner.made(&anchor.description)
        }))
    }

    /// Takes in the networks that have an anchor and no record. It succeeds once in a daemon's life.
    pub(super) async fn recover_networks(&self) -> Result<()> {
        let recover = async || {
            // One that is removed while the anchors are being listed must not come back.
            let known: Vec<_> =
                self.networks.all().iter().map(|it| format!("{NAME}{}", it.get().id)).collect();
            let mut anchors = self
                .anchors(&SubnetPoolFilter::new().description(self.settings.owner.mark()))
                .await?;
            anchors.retain(|it| {
                self.settings.owner.made(&it.description) && !known.contains(&it.name)
            });
            for anchor in anchors {
                match Network::from_anchor(&anchor) {
                    Ok(network) => {
                        info!(network = %network.id, "recovered a network");
                        let slot = Slot::new(network);
                        self.save(&slot, |_| {}).await?;
                        self.networks.add(&slot);
                        self.warm_up(&slot.get());
                    }
                    Err(error) => {
                        warn!(error = %format_args!("{error:#}"), "an anchor is left alone")
                    }
                }
            }
            Ok(())
        };
        self.networks.recovered.get_or_try_init(recover).await.copied()
    }
}
