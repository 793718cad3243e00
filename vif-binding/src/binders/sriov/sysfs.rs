//! What sysfs says of a virtual function.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::error::{Doing, Result};

/// A function's directory, `bus/pci/devices/SLOT`.
pub(super) struct Function {
    directory: PathBuf,
}

/// Whether `text` is a PCI address such as `0000:03:10.1`, and so safe to put in a path.
pub(super) fn is_slot(text: &str) -> bool {
    let shape = text.replace(|it: char| it.is_ascii_hexdigit(), "0");
    // Domains beyond 16 bits exist, and are written with more digits.
    shape.ends_with("0000:00:00.0") && shape.trim_start_matches('0') == ":00:00.0"
}

impl Function {
    pub(super) fn new(sysfs: &Path, slot: &str) -> Self {
        Self { directory: sysfs.join("bus/pci/devices").join(slot.to_ascii_lowercase()) }
    }

    /// The name of its link. That fails with `NotFound` if no network driver has the function, and
    /// with `ResourceBusy` if the link is in another namespace.
    pub(super) fn link(&self) -> Result<String> {
        only_link(&self.directory)
    }

    /// The name of the physical function's link, through which this one is configured.
    pub(super) fn parent_link(&self) -> Result<String> {
        only_link(&self.directory.join("physfn"))
    }

    /// Its number among the physical function's.
    pub(super) fn index(&self) -> Result<u32> {
        let find = || {
            for entry in fs::read_dir(self.directory.join("physfn"))? {
                let entry = entry?;
                let name = entry.file_name();
                let index = name.to_str().and_then(|it| it.strip_prefix("virtfn")?.parse().ok());
                if let Some(index) = index
                    && fs::read_link(entry.path())?.file_name() == self.directory.file_name()
                {
                    return Ok(index);
                }
            }
            Err(io::Error::other("its physical function does not list it"))
        };
        find().doing(format_args!("find the virtual function {}", self.directory.display()))
    }
}

fn only_link(device: &Path) -> Result<String> {
    let find = || {
        let entries = fs::read_dir(device.join("net"))?.collect::<io::Result<Vec<_>>>()?;
        // In switchdev mode the functions' representors are listed beside the uplink.
        let is_representor = |entry: &&fs::DirEntry| {
            fs::read_to_string(entry.path().join("phys_port_name"))
                .is_ok_and(|it| it.contains("pf"))
        };
        match entries.iter().filter(|entry| !is_representor(entry)).collect::<Vec<_>>()[..] {
            [entry] => Ok(entry.file_name().to_string_lossy().into_owned()),
            [] => Err(io::Error::new(ErrorKind::ResourceBusy, "it is in another namespace")),
            _ => Err(io::Error::other("it has several")),
        }
    };
    find().doing(format_args!("find the link of {}", device.display()))
}
