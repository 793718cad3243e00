//! A daemon's Unix socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use tokio::net::{UnixListener, UnixStream};

use crate::{Error, ErrorKind, Result};

/// Listens at `path` for its owner alone, in place of a dead daemon's socket but never of a live
/// one's.
pub(crate) async fn listen(path: &Path) -> Result<UnixListener> {
    replace(path).await.map_err(|error| {
        Error::new(ErrorKind::Host, format!("cannot listen on {}", path.display())).caused_by(error)
    })
}

async fn replace(path: &Path) -> io::Result<UnixListener> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        if UnixStream::connect(path).await.is_ok() {
            return Err(io::Error::new(io::ErrorKind::AddrInUse, "another daemon answers there"));
        }
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}
