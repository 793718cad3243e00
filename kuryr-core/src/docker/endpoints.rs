//! Docker's endpoint calls. None makes a request unless the container asks for something of its own.

use std::net::IpAddr;

use serde_json::{Value, json};
use vif_binding::Route;

use super::Engine;
use super::network::Network;
use super::options::{self, Options};
use super::protocol::EndpointCall;
use crate::ports::{Lease, PortSpec};
use crate::{Error, ErrorKind, Result, lookup};

const PUBLISHED: &str = "com.docker.network.portmap";

impl EndpointCall {
    fn holder(&self) -> String {
        Network::endpoint(&self.network_id, &self.endpoint_id)
    }
}

impl Engine {
    /// The first call that says all that a container wants, and so the authority on its port.
    pub(super) async fn create_endpoint(&self, call: EndpointCall) -> Result<Value> {
        let options = Options::for_endpoint(&call.options)?;
        if call.options.get(PUBLISHED).and_then(Value::as_array).is_some_and(|it| !it.is_empty()) {
            return Err(Error::invalid(
                "-p and -P are not supported: reach the container at its own address",
            ));
        }
        let slot = self.network(&call.network_id).await?;
        let network = slot.get();
        let holder = call.holder();

        let lease = match self.ports.lease(&holder) {
            Some(lease) => lease,
            None => self.reservation_for(&network, &call).await?,
        };
        slot.pairing.withdraw(&lease.holder);
        let spec = self.endpoint_spec(&network, &lease, &call, &options).await?;
        let lease = match spec == lease.spec {
            true => lease,
            false => self.ports.amend(&lease.holder, &spec).await?,
        };
        // Under SLAAC, an address changes with the MAC.
        if let Some(ip) = call.interface.addresses().find(|ip| !lease.port.has(*ip)) {
            let port = lease.port.id;
            return Err(Error::new(
                ErrorKind::Cloud,
                format!("port {port} did not keep address {ip}"),
            ));
        }
        self.ports.transfer(&lease.holder, &holder).await?;

        // Docker fails the call if it is told anything that it said itself.
        Ok(match call.interface.mac_address {
            Some(_) => json!({}),
            None => json!({"Interface": {"MacAddress": lease.port.mac}}),
        })
    }

    /// The port that RequestAddress reserved, or a new one if that reservation has lapsed.
    async fn reservation_for(&self, network: &Network, call: &EndpointCall) -> Result<Lease> {
        let ip = call.interface.addresses().next();
        let ip = ip.ok_or_else(|| Error::invalid("the endpoint has no address"))?;
        let mut leases = self.leases_with(network, ip).into_iter();
        if let Some(lease) = leases.find(|it| Network::is_reservation(&network.id, &it.holder)) {
            return Ok(lease);
        }
        let mut spec = network.placement()?.spec.clone();
        for ip in call.interface.addresses() {
            spec.pin(network.address_for_container(ip)?);
        }
        self.ports.acquire(&Network::reservation(&network.id), &spec).await
    }

    async fn endpoint_spec(
        &self,
        network: &Network,
        lease: &Lease,
        call: &EndpointCall,
        options: &Options,
    ) -> Result<PortSpec> {
        let mut spec = lease.spec.clone();
        for ip in call.interface.addresses().filter(|ip| !lease.port.has(*ip)) {
            spec.pin(network.address_for_container(ip)?);
        }
        spec.mac = call.mac()?.filter(|mac| *mac != lease.port.mac).or(spec.mac);
        spec.dns_name = options.get(options::DNS_NAME).map(Into::into);
        self.apply_policies(options, &mut spec).await?;
        Ok(spec)
    }

    /// Sets the security groups and QoS policy that a network or a container asks for.
    pub(super) async fn apply_policies(
        &self,
        options: &Options,
        spec: &mut PortSpec,
    ) -> Result<()> {
        if let Some(groups) = options.get(options::SECURITY_GROUPS) {
            let project = match spec.project.clone() {
                Some(project) => project,
                None => self.own_project().await?,
            };
            spec.security_groups =
                Some(lookup::security_groups(&self.neutron, groups, &project).await?);
        }
        if let Some(policy) = options.get(options::QOS_POLICY) {
            spec.qos_policy = Some(lookup::qos_policy(&self.neutron, policy.into()).await?.id);
        }
        Ok(())
    }

    pub(super) fn endpoint_info(&self, call: &EndpointCall) -> Value {
        let lease = self.ports.lease(&call.holder());
        json!({"Value": lease.map_or(json!({}), |it| json!({"neutron.port.uuid": it.port.id}))})
    }

    /// Names the link, which Docker itself moves and configures.
    pub(super) async fn join(&self, call: EndpointCall) -> Result<Value> {
        let network = self.network(&call.network_id).await?.get();
        let lease = self.ports.lease(&call.holder()).ok_or_else(|| {
            let id = call.endpoint_id.head(12);
            Error::new(ErrorKind::NotFound, format!("endpoint {id} has no port"))
        })?;
        let link = lease.plugged.link().ok_or_else(|| {
            let kind = &lease.port.vif.vif_type;
            Error::invalid(format!("a {kind} port has no link that Docker could use"))
        })?;

        let routes = network.placement()?.routes(&lease.port);
        let (defaults, routes): (Vec<Route>, Vec<Route>) =
            routes.into_iter().partition(|route| route.destination.prefix_len() == 0);
        let gateway = |of_family: fn(&IpAddr) -> bool| {
            let gateway = defaults.iter().filter_map(|route| route.gateway).find(of_family);
            gateway.filter(|_| !network.internal).map(|it| it.to_string()).unwrap_or_default()
        };
        let routes = routes.iter().map(|route| match route.gateway {
            Some(hop) => json!({"Destination": route.destination, "RouteType": 0, "NextHop": hop}),
            None => json!({"Destination": route.destination, "RouteType": 1}),
        });
        Ok(json!({
            "InterfaceName": {"SrcName": link, "DstPrefix": "eth"},
            "Gateway": gateway(IpAddr::is_ipv4),
            "GatewayIPv6": gateway(IpAddr::is_ipv6),
            "StaticRoutes": routes.collect::<Vec<_>>(),
            // Or else, lacking a gateway, Docker adds an interface that bypasses Neutron.
            "DisableGatewayService": true,
        }))
    }

    /// Keeps the port until Docker releases its address too. Were it pooled now, that call might
    /// find it with the next container.
    pub(super) async fn delete_endpoint(&self, call: EndpointCall) -> Result<()> {
        match self.ports.transfer(&call.holder(), &Network::reservation(&call.network_id)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }
}
