//! The `manila-net` program, as an operator's script runs it.
#![cfg(test)]

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const KILO: &str = include_str!("../../manila-network/tests/fixtures/manila-kilo.conf");
const TODAY: &str = include_str!("../../manila-network/tests/fixtures/manila.conf");

struct Host(TempDir);

impl Host {
    fn with(config: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("manila.conf"), config).unwrap();
        Self(directory)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_manila-net"));
        command.env_clear().current_dir(self.0.path()).stdout(Stdio::piped());
        command.args(["--config-file", "manila.conf", "--state-dir", "state"]);
        command.args(arguments.split(' ')).arg("--json");
        command
    }

    fn run(&self, arguments: &str) -> Result<Value, String> {
        let output = self.command(arguments).output().unwrap();
        if output.status.success() {
            return Ok(serde_json::from_slice(&output.stdout).unwrap());
        }
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
        Err(String::from_utf8(output.stderr).unwrap())
    }
}

#[test]
fn an_allocation_lasts_from_one_run_to_the_next() {
    let host = Host::with(KILO);
    assert_eq!(host.run("check").unwrap()[1]["mode"], "flat_multi_svm");
    let given = host.run("allocate --backend netapp1 --server s --count 2").unwrap();
    assert_eq!(given["addresses"], json!(["192.168.10.50", "192.168.10.51"]));
    assert_eq!(given["broadcast"], "192.168.10.255");
    let refused = host.run("allocate --backend netapp1 --server t --count 49").unwrap_err();
    assert!(refused.contains("exhausted"), "{refused}");
    assert_eq!(host.run("list").unwrap(), json!([given]));

    host.run("forget --backend netapp1 --server s").unwrap();
    let adopted = host.run("adopt --backend netapp1 --server s 192.168.10.50 192.168.10.51");
    assert_eq!(adopted.unwrap(), given);
    host.run("release --backend netapp1 --server s").unwrap();
    assert_eq!(host.run("list").unwrap(), json!([]));
}

#[test]
fn eight_programs_that_start_together_get_different_addresses() {
    let host = Host::with(KILO);
    let start = |n| host.command(&format!("allocate --backend netapp1 --server s{n}")).spawn();
    let outputs = [0, 1, 2, 3, 4, 5, 6, 7].map(start).map(|it| it.unwrap().wait_with_output());
    let given = outputs.map(|it| serde_json::from_slice::<Value>(&it.unwrap().stdout).unwrap());
    assert_eq!(BTreeSet::from(given.map(|it| it["addresses"].to_string())).len(), 8);
}

#[test]
fn a_fault_in_the_file_is_told_with_its_place() {
    assert_eq!(
        Host::with(&KILO.replace("10.2.0.1", "10.3.0.1")).run("check").unwrap_err(),
        "manila-net: manila.conf:24: [helper2] gateway: 10.3.0.1 is outside the network 10.2.0.0/16\n"
    );
}

#[test]
fn a_variable_beats_the_file() {
    let host = Host::with(KILO);
    let mut allocate = host.command("allocate --backend netapp1 --server s");
    let output = allocate.env("OS_HELPER1__IP_RANGE", "192.168.10.7").output().unwrap();
    let given: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(given["addresses"], json!(["192.168.10.7"]));
}

#[test]
fn each_share_network_gets_its_own_segment() {
    let host = Host::with(TODAY);
    host.run("share-network create storage --public").unwrap();
    host.run("share-network create own --project p").unwrap();
    let vlan = |arguments: &str| {
        let given = host.run(&format!("allocate --backend tenants {arguments}"));
        given.ok().and_then(|it| it["segmentation_id"].as_u64())
    };
    assert_eq!(vlan("--server a --project p"), Some(100));
    assert_eq!(vlan("--server b --project p --share-network own"), Some(101));
    assert_eq!(vlan("--server c --project q --share-network own"), None);
    assert_eq!(vlan("--server c --project q"), Some(100));
    assert!(host.run("allocate --backend lvm --server d").unwrap_err().contains("single_svm"));
}
