use serde_json::{Value, json};

use crate::account::{KEYSTONE, PASSWORD};
use crate::{Account, Vm, text};

/// What the lab's cluster has in Neutron, in the project `kube`. The first test makes it, and it
/// stays for the others. The addresses match `lab/components/30-kube.sh`.
#[derive(Debug)]
pub struct KubeCloud {
    /// The cloud's administrator. What a test creates through it is removed afterwards.
    pub admin: Account,
    /// A member of the cluster's project. Likewise.
    pub owner: Account,
    /// `kube-pods`, 10.250.0.0/24. The node is 10.250.0.10, and Neutron allocates from .100 on.
    pub pod_subnet: Value,
    /// `kube-services`, 10.252.0.0/23 on the same network. Kubernetes has its lower half.
    pub service_subnet: Value,
    /// 198.18.250.0/24, on the external network `kube-public`.
    pub external_subnet: Value,
    /// `kube-router`, which joins the three.
    pub router: Value,
}

impl KubeCloud {
    pub(super) fn find_or_make() -> Self {
        let admin = Account::named("admin");
        let ensure = |path: &str, kind: &str, fields: Value| {
            let found = admin.list(&format!("{path}?name={}", text(&fields, "name"))).pop();
            found.unwrap_or_else(|| admin.call("POST", path, &json!({kind: fields}))[kind].take())
        };
        let named = json!({"name": "kube", "domain_id": "default"});
        let project = ensure(&format!("{KEYSTONE}/projects"), "project", named);
        let project = text(&project, "id");
        let make = |kind: &str, name: &str, mut fields: Value| {
            (fields["name"], fields["project_id"]) = (name.into(), project.into());
            ensure(&format!("{kind}s"), kind, fields)
        };
        let subnet = |name, network: &Value, cidr: &str, gateway: &str, pool: [&str; 2]| {
            let pools = json!([{"start": pool[0], "end": pool[1]}]);
            let fields = json!({"network_id": network["id"], "ip_version": 4, "cidr": cidr,
                "gateway_ip": gateway, "allocation_pools": pools});
            make("subnet", name, fields)
        };

        let network = make("network", "kube", json!({}));
        let pool = ["10.250.0.100", "10.250.0.250"];
        let pod_subnet = subnet("kube-pods", &network, "10.250.0.0/24", "10.250.0.1", pool);
        let pool = ["10.252.1.2", "10.252.1.250"];
        let service_subnet = subnet("kube-services", &network, "10.252.0.0/23", "10.252.1.1", pool);
        let external = json!({"router:external": true, "provider:network_type": "vlan",
            "provider:physical_network": "physnet1", "provider:segmentation_id": 1250});
        let public = make("network", "kube-public", external);
        let pool = ["198.18.250.10", "198.18.250.250"];
        let external_subnet =
            subnet("kube-public", &public, "198.18.250.0/24", "198.18.250.1", pool);
        let gateway = json!({"external_gateway_info": {"network_id": public["id"]}});
        let router = make("router", "kube-router", gateway);

        let id = text(&router, "id");
        let routed = json!(admin.list(&format!("ports?device_id={id}"))).to_string();
        if !routed.contains(text(&service_subnet, "id")) {
            let user = json!({"name": "kube", "domain_id": "default", "password": PASSWORD});
            let user = ensure(&format!("{KEYSTONE}/users"), "user", user);
            let role = &admin.list(&format!("{KEYSTONE}/roles?name=member"))[0];
            let (user, role) = (text(&user, "id"), text(role, "id"));
            let grant = format!("{KEYSTONE}/projects/{project}/users/{user}/roles/{role}");
            admin.call("PUT", &grant, &Value::Null);
        }
        for subnet in [&pod_subnet, &service_subnet] {
            if !routed.contains(text(subnet, "id")) {
                let body = json!({"subnet_id": subnet["id"]});
                admin.call("PUT", &format!("routers/{id}/add_router_interface"), &body);
            }
        }
        let owner = Account::named("kube");
        Self { admin, owner, pod_subnet, service_subnet, external_subnet, router }
    }

    /// A machine on the external network, from which floating IPs can be reached.
    pub fn outside(&self) -> Vm {
        let network = &self.external_subnet["network_id"];
        let fields = json!({"network_id": network, "port_security_enabled": false});
        Vm::boot_on(self.owner.create("port", fields))
    }

    /// The project's resources in a collection, such as `ports`, whose mark has all these `words`.
    pub fn marked(&self, collection: &str, words: &str) -> Vec<Value> {
        let mut all = self.admin.list(&format!("{collection}?project_id={}", self.owner.project()));
        all.retain(|it| {
            let mark: Vec<_> = text(it, "description").split(' ').collect();
            words.split_whitespace().chain(["cluster=lab"]).all(|word| mark.contains(&word))
        });
        all
    }
}
