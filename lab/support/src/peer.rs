use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use tempfile::TempDir;

use crate::{Account, Daemon, lab_var, unique};

/// The real kuryr-libnetwork, from `lab/lab install peer`, as the cloud `admin`.
///
/// It works only with an [`Engine`](crate::Engine) in the usual place.
#[derive(Debug)]
pub struct Peer {
    /// The process.
    pub daemon: Daemon,
    /// How much of Neutron's access log has been read.
    read: Mutex<usize>,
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
        let (name, directory) = (unique("peer-"), TempDir::new().unwrap());

        let admin = Account::named("admin");
        let login =
            admin.env().map(|(key, value)| format!("{} = {value}\n", key[3..].to_lowercase()));
        let conf = format!(
            "[DEFAULT]\nkuryr_uri = http://{address}\nbindir = {venv}/libexec/kuryr\n\n\
             [neutron]\nauth_type = password\n{}",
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

        let peer = Self { daemon, read: Mutex::default(), name, directory };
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

    /// The requests of Python's clients since the last call, such as `GET /v2.0/ports`. They come
    /// from Neutron's log, because kuryr-libnetwork ignores `endpoint_override` and so a proxy.
    pub fn take_requests(&self) -> Vec<String> {
        let log = fs::read_to_string(format!("{}/log/neutron-access.log", lab_var("LAB_DIR")));
        let (log, mut read) = (log.unwrap(), self.read.lock().unwrap());
        let lines = log[std::mem::replace(&mut *read, log.len())..].lines();
        let lines = lines.filter(|line| line.contains("python"));
        lines.filter_map(|line| Some(line.split('"').nth(1)?.to_owned())).collect()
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
