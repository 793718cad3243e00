use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Account, Daemon, Proxy, lab_var, unique};

/// The real kuryr-libnetwork, from `lab/lab install peer`, as the cloud `admin`.
///
/// It works only with an [`Engine`](crate::Engine) in the usual place.
#[derive(Debug)]
pub struct Peer {
    /// The process.
    pub daemon: Daemon,
    /// Its way to Neutron.
    pub proxy: Proxy,
    name: String,
    directory: TempDir,
}

impl Peer {
    /// Starts it on a free port of loopback, and tells Docker where it is.
    pub fn start() -> Self {
        let venv = format!("{}/peer", lab_var("LAB_DIR"));
        let program = format!("{venv}/bin/kuryr-server");
        assert!(Path::new(&program).exists(), "run `lab/lab install peer` first");
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (name, directory, proxy) =
            (unique("peer-"), TempDir::new().unwrap(), Proxy::to_neutron());

        let admin = Account::named("admin");
        let login =
            admin.env().map(|(key, value)| format!("{} = {value}\n", key[3..].to_lowercase()));
        let conf = format!(
            "[DEFAULT]\nkuryr_uri = http://{address}\nbindir = {venv}/libexec/kuryr\n\n\
             [neutron]\nauth_type = password\nendpoint_override = {}\n{}",
            proxy.url(),
            login.concat()
        );
        fs::write(directory.path().join("kuryr.conf"), conf).unwrap();
        let mut command = Command::new(program);
        command
            .arg("--config-file")
            .arg(directory.path().join("kuryr.conf"))
            .env_remove("OS_CLOUD");
        let mut daemon = Daemon::spawn(&mut command, directory.path().join("log"));
        daemon.wait_until("kuryr-libnetwork listened", || TcpStream::connect(address).is_ok());

        let peer = Self { daemon, proxy, name, directory };
        fs::create_dir_all("/etc/docker/plugins").unwrap();
        fs::write(peer.spec(), format!("http://{address}")).unwrap();
        peer
    }

    /// Its name in Docker.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its `kuryr.conf`.
    pub fn conf(&self) -> PathBuf {
        self.directory.path().join("kuryr.conf")
    }

    /// The flags of `docker network create` that choose it.
    pub fn drivers(&self) -> String {
        format!("-d {0} --ipam-driver {0}", self.name)
    }

    fn spec(&self) -> String {
        format!("/etc/docker/plugins/{}.spec", self.name)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.spec());
    }
}
