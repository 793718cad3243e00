//! Lets the conformance suite fail a chosen step of the work on a port. A step is one request to
//! the kernel or the switch, or one run of a script. Without the suite, this does nothing.

#[cfg(feature = "conformance")]
pub(crate) use crate::conformance::trap::{scope, step};

#[cfg(not(feature = "conformance"))]
pub(crate) fn scope<T>(_: neutron_types::PortId, work: impl FnOnce() -> T) -> T {
    work()
}

#[cfg(not(feature = "conformance"))]
pub(crate) fn step() -> std::io::Result<()> {
    Ok(())
}
