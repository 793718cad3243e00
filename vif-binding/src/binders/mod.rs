//! Our binders, and the frame that they share.
//!
//! Each one is plain blocking code, written as [`Steps`]. The frame makes a [`Binder`] of it:
//! it moves the work off the runtime, and cleans up after a failed plug.
//!
//! [`Binder`]: crate::Binder

use crate::netlink::Netlink;
use crate::{Plugged, Presence, Result, Vif, device, turn};

/// Implements [`Binder`](crate::Binder) for a type that has [`Steps`].
macro_rules! binder_from_steps {
    ($binder:ty) => {
        #[async_trait::async_trait]
        impl $crate::Binder for $binder {
            fn plan(&self, vif: &$crate::Vif) -> $crate::Result<$crate::Plugged> {
                self.record(vif)
            }

            async fn plug(&self, vif: &$crate::Vif) -> $crate::Result<$crate::Plugged> {
                $crate::binders::plug(Box::new(self.clone()), vif).await
            }

            async fn check(&self, plugged: &$crate::Plugged) -> $crate::Result<$crate::Presence> {
                $crate::binders::check(Box::new(self.clone()), plugged.clone()).await
            }

            async fn unplug(&self, plugged: &$crate::Plugged) -> $crate::Result<()> {
                $crate::binders::unplug(Box::new(self.clone()), plugged.clone()).await
            }
        }
    };
}

#[cfg(feature = "bridge")]
pub(crate) mod bridge;
#[cfg(feature = "exec")]
pub(crate) mod exec;
#[cfg(feature = "ovs")]
mod hybrid;
#[cfg(feature = "ipvlan")]
pub(crate) mod ipvlan;
#[cfg(feature = "macvlan")]
pub(crate) mod macvlan;
#[cfg(feature = "ovs")]
pub(crate) mod ovs;
#[cfg(feature = "exec")]
mod script;
#[cfg(feature = "sriov")]
pub(crate) mod sriov;
mod stacked;
#[cfg(feature = "tap")]
pub(crate) mod tap;
mod veth;
#[cfg(feature = "vhostuser")]
pub(crate) mod vhostuser;
#[cfg(feature = "vlan")]
pub(crate) mod vlan;

/// The prefix of the workload's end while it is on the host.
const WORKLOAD_PREFIX: &str = "t_c";

trait Steps: Send + 'static {
    /// See [`Binder::plan`](crate::Binder::plan).
    fn record(&self, vif: &Vif) -> Result<Plugged>;

    /// Makes what is missing, and mends what is wrong.
    fn build(&self, host: &mut Netlink, plugged: &Plugged) -> Result<()>;

    /// Whether the workload's end is in another namespace.
    fn is_in_use(&self, host: &mut Netlink, plugged: &Plugged) -> Result<bool>;

    /// Whether a port that is not in use is ready for a container.
    fn is_intact(&self, host: &mut Netlink, plugged: &Plugged) -> Result<bool>;

    /// Removes whatever there is.
    fn remove(&self, host: &mut Netlink, plugged: &Plugged) -> Result<()>;
}

async fn plug(steps: Box<dyn Steps>, vif: &Vif) -> Result<Plugged> {
    let plugged = steps.record(vif)?;
    turn::take(vif.port, move || {
        let (port, binder) = (plugged.port(), plugged.binder());
        let host = &mut Netlink::open()?;
        if let Err(cause) = steps.build(host, &plugged) {
            let undone = steps.is_in_use(host, &plugged).and_then(|is_in_use| {
                if is_in_use { Ok(()) } else { steps.remove(host, &plugged) }
            });
            if let Err(error) = undone {
                tracing::warn!(%port, binder, ?error, "cannot clean up after a failed plug");
            }
            return Err(cause);
        }
        tracing::debug!(%port, binder, "plugged");
        Ok(plugged)
    })
    .await
}

async fn check(steps: Box<dyn Steps>, plugged: Plugged) -> Result<Presence> {
    turn::take(plugged.port(), move || {
        let host = &mut Netlink::open()?;
        Ok(if steps.is_in_use(host, &plugged)? {
            Presence::InUse
        } else if steps.is_intact(host, &plugged)? {
            Presence::Idle
        } else if steps.is_in_use(host, &plugged)? {
            // Docker took the link between the two looks.
            Presence::InUse
        } else {
            Presence::Broken
        })
    })
    .await
}

async fn unplug(steps: Box<dyn Steps>, plugged: Plugged) -> Result<()> {
    turn::take(plugged.port(), move || {
        let host = &mut Netlink::open()?;
        if plugged.is_inherited() {
            device::mark_inherited(host, plugged.vif())?;
        }
        steps.remove(host, &plugged)?;
        tracing::debug!(port = %plugged.port(), binder = plugged.binder(), "unplugged");
        Ok(())
    })
    .await
}
