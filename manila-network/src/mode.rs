//! The driver modes, as values and as types.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Segment};

/// How a backend's driver uses the network.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// No share servers, and so no helper.
    SingleSvm,
    /// Share servers on one existing network, with no segmentation for the driver to set up.
    FlatMultiSvm,
    /// Share servers on segments that the helper chooses.
    ManagedMultiSvm,
}

impl Mode {
    /// Every mode.
    pub const ALL: [Self; 3] = [Self::SingleSvm, Self::FlatMultiSvm, Self::ManagedMultiSvm];

    /// The mode as a configuration file spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::SingleSvm => "single_svm",
            Self::FlatMultiSvm => "flat_multi_svm",
            Self::ManagedMultiSvm => "managed_multi_svm",
        }
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|it| it.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} is not single_svm, flat_multi_svm or managed_multi_svm"
            ))
        })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// [`Flat`] or [`Managed`]: what a driver is told beyond the subnet and its addresses.
///
/// A managed allocation always has a segment:
///
/// ```
/// # use manila_network::{Allocation, Managed};
/// fn vlan(allocation: &Allocation<Managed>) -> Option<u32> {
///     allocation.mode.segment.id()
/// }
/// ```
///
/// A flat one has no place for it:
///
/// ```compile_fail,E0609
/// # use manila_network::{Allocation, Flat};
/// fn vlan(allocation: &Allocation<Flat>) -> Option<u32> {
///     allocation.mode.segment.id()
/// }
/// ```
pub trait ServerMode: sealed::Sealed + fmt::Debug + Clone + Eq + Send + Sync + 'static {
    /// The mode that this type stands for.
    const MODE: Mode;

    /// The managed part, for code that serves both modes.
    fn managed(&self) -> Option<&Managed>;
}

/// Marks a helper or an allocation of `flat_multi_svm` mode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flat;

/// Marks a helper of `managed_multi_svm` mode, and is the managed part of its allocations.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Managed {
    /// Where the driver must put the share server's interfaces.
    #[serde(flatten)]
    pub segment: Segment,
    /// How the tenant reaches them.
    pub reach: Reach,
}

/// How a tenant's share network reaches a share server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reach {
    /// The server is on the tenant's own subnet.
    Direct,
    /// The helper has attached the server's subnet to the tenant's router.
    Routed,
    /// The helper made no route. Connecting the segment is the operator's job.
    Unrouted,
}

impl Managed {
    /// A segment, and how it is reached.
    pub fn new(segment: Segment, reach: Reach) -> Self {
        Self { segment, reach }
    }
}

impl ServerMode for Flat {
    const MODE: Mode = Mode::FlatMultiSvm;

    fn managed(&self) -> Option<&Managed> {
        None
    }
}

impl ServerMode for Managed {
    const MODE: Mode = Mode::ManagedMultiSvm;

    fn managed(&self) -> Option<&Managed> {
        Some(self)
    }
}

mod sealed {
    use super::{Flat, Managed};

    pub trait Sealed: Sized {
        /// `None` if that would drop a segment or invent one.
        fn from_managed(managed: Option<Managed>) -> Option<Self>;
    }

    impl Sealed for Flat {
        fn from_managed(managed: Option<Managed>) -> Option<Self> {
            managed.is_none().then_some(Self)
        }
    }

    impl Sealed for Managed {
        fn from_managed(managed: Option<Managed>) -> Option<Self> {
            managed
        }
    }
}
