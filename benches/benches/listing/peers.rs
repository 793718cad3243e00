//! Installs the peers under the target directory. Their programs are in `benches/peers`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}

pub(crate) fn python() -> Result<Command> {
    let venv = Path::new(SCRATCH).join("openstacksdk");
    if !venv.join("bin/pip").exists() {
        output(Command::new("python3").args(["-m", "venv"]).arg(&venv))?;
    }
    let requirements = format!("{PEERS}/openstacksdk/requirements.txt");
    output(Command::new(venv.join("bin/pip")).args(["install", "-qr", &requirements]))?;
    let mut command = Command::new(venv.join("bin/python"));
    command.arg(format!("{PEERS}/openstacksdk/list_ports.py"));
    Ok(command)
}

pub(crate) fn rust() -> Result<Command> {
    let target = Path::new(SCRATCH).join("openstack_sdk");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(format!("{PEERS}/openstack_sdk")).args([
        "build",
        "--release",
        "--locked",
        "--target-dir",
    ]);
    output(cargo.arg(&target))?;
    Ok(Command::new(target.join("release/list-ports")))
}

/// Counts the distinct normal and build dependencies of an empty crate that uses each SDK for
/// networking alone, over rustls.
pub(crate) fn dependency_counts() -> Result<Vec<(&'static str, usize)>> {
    let sdks = [
        ("neutron-client", format!("path = {:?}", format!("{PEERS}/../../neutron-client"))),
        ("openstack", r#"version = "=0.6.0", default-features = false, features = ["network", "rustls"]"#.to_owned()),
        ("openstack_sdk", r#"version = "=0.22.8", default-features = false, features = ["async", "network", "load_balancer"]"#.to_owned()),
    ];
    let count = |(name, source)| {
        let dependent = tempfile::tempdir_in(SCRATCH)?;
        let manifest = format!(
            "workspace = {{}}\npackage = {{ name = 'dependent', edition = '2024' }}\n\
             lib = {{ path = 'lib.rs' }}\ndependencies = {{ {name} = {{ {source} }} }}\n"
        );
        std::fs::write(dependent.path().join("Cargo.toml"), manifest)?;
        let mut cargo = Command::new(env!("CARGO"));
        let tree = output(cargo.current_dir(&dependent).args([
            "tree",
            "--quiet",
            "--edges",
            "normal,build",
            "--prefix",
            "none",
        ]))?;
        let crates: BTreeSet<Vec<_>> =
            tree.lines().skip(1).map(|line| line.split(' ').take(2).collect()).collect();
        Ok((name, crates.len()))
    };
    sdks.into_iter().map(count).collect()
}
