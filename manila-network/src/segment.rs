use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::check_name;
use crate::{Error, Result};

/// The way a segment's traffic is kept apart from other segments'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Segmentation {
    /// Untagged frames.
    Flat,
    /// 802.1Q.
    Vlan,
    /// VXLAN tunnels.
    Vxlan,
    /// Geneve tunnels.
    Geneve,
    /// GRE tunnels.
    Gre,
}

impl Segmentation {
    /// The physical network within which an id is unique. A tunnel's id is unique everywhere.
    pub(crate) fn wire(self, physical_network: Option<&str>) -> Option<&str> {
        physical_network.filter(|_| matches!(self, Self::Flat | Self::Vlan))
    }

    /// The type as Neutron spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Flat => "flat",
            Self::Vlan => "vlan",
            Self::Vxlan => "vxlan",
            Self::Geneve => "geneve",
            Self::Gre => "gre",
        }
    }

    fn check_id(self, id: Option<u32>) -> Result<Option<u32>> {
        let highest = match (self, id) {
            (Self::Flat, None | Some(0)) => return Ok(None),
            (Self::Flat, _) => return Err(Error::invalid("a flat network has no segment id")),
            (Self::Vlan, _) => 4094,
            (Self::Vxlan | Self::Geneve, _) => 0xff_ffff,
            (Self::Gre, _) => u32::MAX,
        };
        id.filter(|id| (1..=highest).contains(id)).map(Some).ok_or_else(|| {
            Error::invalid(format!("a {self} segment needs an id from 1 to {highest}"))
        })
    }
}

impl FromStr for Segmentation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Flat, Self::Vlan, Self::Vxlan, Self::Geneve, Self::Gre];
        all.into_iter().find(|it| it.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
            Error::invalid(format!("{text:?} is not flat, vlan, vxlan, geneve or gre"))
        })
    }
}

impl fmt::Display for Segmentation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One layer 2 network: a segmentation, an id that is valid for it, and a physical network.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Segment {
    network_type: Segmentation,
    segmentation_id: Option<u32>,
    physical_network: Option<String>,
}

#[derive(Deserialize)]
struct Unchecked {
    network_type: Segmentation,
    segmentation_id: Option<u32>,
    physical_network: Option<String>,
}

impl TryFrom<Unchecked> for Segment {
    type Error = Error;

    fn try_from(it: Unchecked) -> Result<Self> {
        Self::new(it.network_type, it.segmentation_id, it.physical_network.as_deref())
    }
}

impl Segment {
    /// Fails if `id` is missing or out of range. A flat segment takes none, or 0.
    pub fn new(
        segmentation: Segmentation,
        id: Option<u32>,
        physical_network: Option<&str>,
    ) -> Result<Self> {
        physical_network.map(|name| check_name("a physical network", name)).transpose()?;
        Ok(Self {
            network_type: segmentation,
            segmentation_id: segmentation.check_id(id)?,
            physical_network: physical_network.map(str::to_owned),
        })
    }

    /// A flat segment on no particular physical network.
    pub fn untagged() -> Self {
        Self { network_type: Segmentation::Flat, segmentation_id: None, physical_network: None }
    }

    /// The type of segment.
    pub fn segmentation(&self) -> Segmentation {
        self.network_type
    }

    /// The VLAN tag, VNI or GRE key. Only a flat segment has none.
    pub fn id(&self) -> Option<u32> {
        self.segmentation_id
    }

    /// The physical network that carries the segment, if it is tied to one.
    pub fn physical_network(&self) -> Option<&str> {
        self.physical_network.as_deref()
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.network_type)?;
        if let Some(id) = self.id() {
            write!(f, " {id}")?;
        }
        self.physical_network().map_or(Ok(()), |name| write!(f, " on {name}"))
    }
}

/// The segments that a [`StandaloneHelper`](crate::StandaloneHelper) may give to share networks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SegmentPool {
    pub(crate) segmentation: Segmentation,
    pub(crate) ids: RangeInclusive<u32>,
    pub(crate) physical_network: Option<String>,
}

impl SegmentPool {
    /// Fails if `ids` is empty, or holds an id that `segmentation` cannot carry.
    pub fn new(
        segmentation: Segmentation,
        ids: RangeInclusive<u32>,
        physical_network: Option<&str>,
    ) -> Result<Self> {
        if ids.is_empty() {
            return Err(Error::invalid("the ends of the range of ids are reversed"));
        }
        for end in [ids.start(), ids.end()] {
            let id = Segment::new(segmentation, Some(*end), physical_network)?.id();
            id.ok_or_else(|| Error::invalid("a flat network has no segment id"))?;
        }
        Ok(Self { segmentation, ids, physical_network: physical_network.map(str::to_owned) })
    }

    pub(crate) fn contains(&self, segment: &Segment) -> bool {
        segment.network_type == self.segmentation
            && segment.physical_network == self.physical_network
            && segment.id().is_some_and(|id| self.ids.contains(&id))
    }
}
