//! Just enough of Keystone and Neutron for any SDK to list ports. It keeps no state, so that a
//! hundred thousand ports cost it nothing.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const NAME: &str = "bench";
const PAGE: usize = 1000;
const PROJECT: &str = "45cde9aeb64d44df9239a679ace61f24";

pub(crate) struct Cloud {
    pub(crate) ports: usize,
    home: TempDir,
}

impl Cloud {
    /// Serves until the process ends.
    pub(crate) fn start(ports: usize) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let base = format!("http://{}", listener.local_addr()?);
        let auth = json!({
            "auth_url": format!("{base}/identity/v3"), "username": "bench", "password": "bench",
            "user_domain_id": "default", "project_id": PROJECT,
        });
        let home = TempDir::new()?;
        std::fs::write(
            home.path().join("clouds.yaml"),
            json!({"clouds": {NAME: {"auth": auth}}}).to_string(),
        )?;
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let base = base.clone();
                // A connection ends when its client exits, and the client reports any other failure.
                std::thread::spawn(move || serve(stream, &base, ports));
            }
        });
        Ok(Self { ports, home })
    }

    /// A directory that holds its `clouds.yaml`.
    pub(crate) fn home(&self) -> &Path {
        self.home.path()
    }
}

fn serve(stream: TcpStream, base: &str, ports: usize) -> Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head: Vec<_> = head.map(|line| line.to_lowercase()).collect();
        let target = head.first().and_then(|line| line.split(' ').nth(1)).context("closed")?;
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        stream.read_exact(&mut vec![0; length.unwrap_or(0)])?;

        let (status, body) = match answer(target, base, ports) {
            Some(body) => ("200 OK", body.to_string()),
            None => ("404 Not Found", "{}".to_owned()),
        };
        let headers = format!(
            "content-type: application/json\r\nx-subject-token: token\r\ncontent-length: {}",
            body.len()
        );
        stream
            .get_mut()
            .write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    }
}

fn answer(target: &str, base: &str, ports: usize) -> Option<Value> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let version = |id, status, path| json!({"id": id, "status": status, "links": [{"rel": "self", "href": format!("{base}{path}")}]});
    Some(match path.trim_end_matches('/') {
        "/identity/v3" => json!({"version": version("v3.14", "stable", "/identity/v3/")}),
        "/identity/v3/auth/tokens" => token(base),
        "/network" => json!({"versions": [version("v2.0", "CURRENT", "/network/v2.0/")]}),
        "/network/v2.0/ports" if query.contains("name=") => json!({"ports": []}),
        "/network/v2.0/ports" => {
            let marker = query.split('&').find_map(|pair| pair.strip_prefix("marker="));
            let first = marker.map_or(Some(0), |id| {
                Some(usize::from_str_radix(id.rsplit('-').next()?, 16).ok()? + 1)
            })?;
            let end = ports.min(first + PAGE);
            let next = (end - first == PAGE).then(|| {
                json!({"rel": "next", "href": format!("{base}{path}?limit={PAGE}&marker={}", id(1, end - 1))})
            });
            json!({"ports": Vec::from_iter((first..end).map(port)), "ports_links": next.as_slice()})
        }
        _ => return None,
    })
}

fn token(base: &str) -> Value {
    let service = |kind, path| {
        let endpoint = json!({"id": kind, "interface": "public", "region": "One", "region_id": "One", "url": format!("{base}{path}")});
        json!({"id": kind, "name": kind, "type": kind, "endpoints": [endpoint]})
    };
    let named =
        |id| json!({"id": id, "name": "bench", "domain": {"id": "default", "name": "Default"}});
    json!({"token": {
        "methods": ["password"], "user": named("user"), "project": named(PROJECT), "roles": [],
        "issued_at": "2000-01-01T00:00:00.000000Z", "expires_at": "2100-01-01T00:00:00.000000Z",
        "catalog": [service("identity", "/identity/v3"), service("network", "/network")],
    }})
}

fn id(kind: u8, n: usize) -> String {
    format!("{kind:08x}-7b44-4c0a-9d35-{n:012x}")
}

/// A bound port, with the fields that ML2/OVN shows an admin.
fn port(n: usize) -> Value {
    let [.., a, b, c] = n.to_be_bytes();
    let (ip, host) = (Ipv4Addr::new(10, a, b, c), format!("host-10-{a}-{b}-{c}"));
    let vif_details = json!({
        "port_filter": true, "connectivity": "l2", "ovs_create_tap": true, "bridge_name": "br-int",
        "datapath_type": "system", "bound_drivers": {"0": "ovn"},
    });
    json!({
        "id": id(1, n), "name": format!("web-{n}"), "description": "", "network_id": id(2, n / 250),
        "project_id": PROJECT, "tenant_id": PROJECT, "mac_address": format!("fa:16:3e:{a:02x}:{b:02x}:{c:02x}"),
        "admin_state_up": true, "status": "ACTIVE", "device_id": id(3, n), "device_owner": "compute:kuryr",
        "fixed_ips": [{"subnet_id": id(4, n / 250), "ip_address": ip}], "ip_allocation": "immediate",
        "allowed_address_pairs": [], "extra_dhcp_opts": [], "security_groups": [id(5, n % 10)],
        "port_security_enabled": true, "qos_policy_id": null, "qos_network_policy_id": null,
        "binding:vnic_type": "normal", "binding:profile": {}, "binding:host_id": format!("node-{}", n % 100),
        "binding:vif_type": "ovs", "binding:vif_details": vif_details, "resource_request": null,
        "dns_name": "", "dns_domain": "",
        "dns_assignment": [{"ip_address": ip, "hostname": host, "fqdn": format!("{host}.cloud.example.")}],
        "tags": ["kuryr"], "revision_number": 4,
        "created_at": "2026-03-04T05:06:07Z", "updated_at": "2026-03-04T05:06:09Z",
    })
}
