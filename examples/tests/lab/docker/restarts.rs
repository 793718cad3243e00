use lab_support::{Account, eventually};

use super::{assert_leaves_nothing, fetch, plugin};

#[test]
#[ignore = "needs the lab"]
fn a_warm_port_starts_a_container_while_neutron_is_unreachable() {
    let (admin, plugin) = (Account::named("admin"), plugin("--warm 2"));
    let docker = &plugin.docker;
    let on_net = format!("--net {}", plugin.network("--subnet 10.20.0.0/24"));
    plugin.wait_until_warm(2);
    let ports = plugin.made(&admin, "ports");

    plugin.proxy.cut(true);
    let server = docker.start(&format!("{on_net} --hostname server"));
    assert_eq!(
        docker.once(&on_net, &fetch(&docker.endpoint(&server, "IPAddress"), 80)).unwrap(),
        "server"
    );
    docker.clear();
    plugin.proxy.cut(false);
    assert_leaves_nothing(&plugin, &ports);
}

#[test]
#[ignore = "needs the lab"]
fn containers_keep_their_ports_through_a_stop_a_kill_and_a_lost_state_directory() {
    let (admin, mut plugin) = (Account::named("admin"), plugin("--warm 1"));
    let on_net = format!("--net {}", plugin.network("--subnet 10.21.0.0/24"));
    let server = plugin.docker.start(&format!("{on_net} --hostname server"));
    let script = fetch(&plugin.docker.endpoint(&server, "IPAddress"), 80);

    for fault in ["stop", "kill", "lose the state"] {
        match fault {
            "stop" => assert!(plugin.daemon.terminate().success()),
            _ => plugin.daemon.kill(),
        }
        if fault == "lose the state" {
            std::fs::remove_dir_all(plugin.state_dir()).unwrap();
        }
        plugin.restart();
        assert_eq!(plugin.docker.once(&on_net, &script).unwrap(), "server", "after: {fault}");
    }
    eventually("the ports were recovered", || plugin.daemon.log().contains("recovered a port"));
    let ports = plugin.made(&admin, "ports");
    plugin.docker.clear();
    assert_leaves_nothing(&plugin, &ports);
}
