//! Plays a CNI runtime.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Account, Daemon, Proxy, attempt, eventually, ovsdb, run, unique};

const STOCK_PLUGINS: &str = "/usr/lib/cni";

/// One of the reference plugins, such as `bridge`.
pub fn stock_plugin(name: &str) -> PathBuf {
    let path = Path::new(STOCK_PLUGINS).join(name);
    assert!(path.exists(), "{} is missing: install containernetworking-plugins", path.display());
    path
}

/// A container, as far as CNI knows one: an id and a network namespace.
#[derive(Debug)]
pub struct Sandbox {
    /// Its `CNI_CONTAINERID`, and the name of its namespace.
    pub id: String,
    /// Its `CNI_ARGS`.
    pub args: String,
}

impl Sandbox {
    /// Makes the namespace.
    pub fn create() -> Self {
        let id = unique("cni-");
        run(&["ip", "netns", "add", &id]);
        Self { id, args: String::new() }
    }

    /// Its `CNI_NETNS`.
    pub fn netns(&self) -> String {
        format!("/run/netns/{}", self.id)
    }

    /// Runs a plugin. Gives what it printed, or `Null`, as its exit status sorts it.
    pub fn cni(
        &self,
        plugin: &Path,
        command: &str,
        interface: &str,
        config: &Value,
    ) -> Result<Value, Value> {
        let mut child = Command::new(plugin)
            .env_clear()
            .envs([
                ("CNI_COMMAND", command),
                ("CNI_IFNAME", interface),
                ("CNI_PATH", STOCK_PLUGINS),
            ])
            .envs([("CNI_CONTAINERID", &self.id), ("CNI_ARGS", &self.args)])
            .env("CNI_NETNS", self.netns())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(config.to_string().as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let printed = match output.stdout.is_empty() {
            true => Value::Null,
            false => serde_json::from_slice(&output.stdout).unwrap(),
        };
        if output.status.success() { Ok(printed) } else { Err(printed) }
    }

    /// Like [`attempt`], inside the namespace. The words of `command` are split at spaces.
    pub fn attempt(&self, command: &str) -> Result<String, String> {
        let enter = format!("--net={}", self.netns());
        attempt(&["nsenter", &enter].into_iter().chain(command.split(' ')).collect::<Vec<_>>())
    }

    /// The page that an HTTP server answers with, at the first try.
    pub fn fetch(&self, ip: &str, port: u16) -> Result<String, String> {
        let host = if ip.contains(':') { format!("[{ip}]") } else { ip.into() };
        self.attempt(&format!("curl -fgsS --noproxy * -m 20 http://{host}:{port}/"))
    }

    /// Removes the namespace, as a dying container does.
    pub fn destroy(&self) {
        let _ = attempt(&["ip", "netns", "delete", &self.id]);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.destroy();
    }
}

/// A `kuryr-node` with a name, a socket and a control directory of its own.
#[derive(Debug)]
pub struct CniNode {
    /// The process.
    pub daemon: Daemon,
    /// Its `--name`.
    pub name: String,
    proxy: Option<Proxy>,
    programs: PathBuf,
    command: Command,
    directory: TempDir,
}

impl CniNode {
    /// Starts the `kuryr-node` at `program` on the lab, where it reaches Neutron through a proxy.
    pub fn on_lab(program: &Path, flags: &str) -> Self {
        let (admin, proxy) = (Account::named("admin"), Proxy::to_neutron());
        let mut command = Command::new(program);
        command.envs(admin.env()).env("OS_NETWORK_ENDPOINT_OVERRIDE", proxy.url());
        command.args(["--ovsdb", &ovsdb()]).args(flags.split_whitespace());
        let mut node = Self::start(command);
        node.proxy = Some(proxy);
        node
    }

    /// Starts `command`, which has its credentials. The other programs lie beside it.
    pub fn start(mut command: Command) -> Self {
        let (name, directory) = (unique("node-"), TempDir::new().unwrap());
        let inside = |name| directory.path().join(name);
        command.env_remove("OS_CLOUD").env("KURYR_CONTROL_DIR", inside("control"));
        command.env("KURYR_LOG_FORMAT", "json").args(["--name", &name]);
        command.arg("--socket").arg(inside("cni.sock")).arg("--state-dir").arg(inside("state"));
        let programs = Path::new(command.get_program()).parent().unwrap().to_owned();
        let daemon = Daemon::spawn(&mut command, inside("log"));
        let mut node = Self { daemon, name, proxy: None, programs, command, directory };
        node.wait_until_serving();
        node
    }

    /// Starts it again after it has ended.
    pub fn restart(&mut self) {
        self.daemon = Daemon::spawn(&mut self.command, self.directory.path().join("log"));
        self.wait_until_serving();
    }

    fn wait_until_serving(&mut self) {
        let socket = self.socket();
        self.daemon.wait_until("the node listened", || UnixStream::connect(&socket).is_ok());
    }

    /// Its way to the lab's Neutron.
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the node is not on the lab")
    }

    /// Its `--socket`.
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("cni.sock")
    }

    /// Its `--state-dir`.
    pub fn state_dir(&self) -> PathBuf {
        self.directory.path().join("state")
    }

    /// The `kuryr-cni` executable.
    pub fn plugin(&self) -> PathBuf {
        self.programs.join("kuryr-cni")
    }

    /// A network configuration for this node.
    pub fn config(&self, subnet: &Value) -> Value {
        json!({
            "cniVersion": "1.0.0", "name": "blue", "type": "kuryr-cni",
            "socket": self.socket(), "subnet": subnet,
        })
    }

    /// Runs `kuryr-cni` for a sandbox's `eth0`.
    pub fn cni(&self, command: &str, sandbox: &Sandbox, config: &Value) -> Result<Value, Value> {
        sandbox.cni(&self.plugin(), command, "eth0", config)
    }

    /// Runs `kuryrctl`, which finds this daemon and no other.
    pub fn kuryrctl(&self, arguments: &str) -> Result<String, String> {
        let directory = self.directory.path().join("control");
        let variable = format!("KURYR_CONTROL_DIR={}", directory.display());
        let program = self.programs.join("kuryrctl");
        let start = ["env", &variable, program.to_str().unwrap()];
        attempt(&start.into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
    }

    /// Its entry in what `kuryrctl` prints for `--json`.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        let printed = self.kuryrctl(&format!("{arguments} --json")).unwrap();
        serde_json::from_str::<Value>(&printed).unwrap()["daemons"][0].take()
    }

    /// Waits until this many ports are ready in pools.
    pub fn wait_until_warm(&self, ports: u64) {
        eventually("the pools were full", || {
            let pools = self.report("status")["pools"].take();
            let ready = pools.as_array().unwrap().iter().map(|it| it["ready"].as_u64().unwrap());
            ready.sum::<u64>() == ports
        });
    }
}

impl Drop for CniNode {
    fn drop(&mut self) {
        self.proxy.iter().for_each(|proxy| proxy.cut(false));
        if self.daemon.is_running() {
            let _ = self.kuryrctl("gc --pools");
            self.daemon.terminate();
        }
    }
}
