use std::net::{IpAddr, SocketAddr};

use super::{Octavia, OperatingStatus, ProvisioningStatus};
use crate::api::Kind;
use crate::{Api, MemberId, PoolId, ProjectId, SubnetId, Timestamp};

model! {
    /// A server in a pool. No two in one pool have the same address and port.
    pub struct Member {
        /// Its id.
        id: MemberId,
        /// Its name, which need not be unique.
        name: String,
        /// Its owner.
        project_id or "tenant_id": Option<ProjectId>,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
        /// Whether it is switched on.
        admin_state_up: bool = true,
        /// Its address.
        address: IpAddr,
        /// Its port.
        protocol_port: u16,
        /// The subnet on which it is reached.
        subnet_id: Option<SubnetId>,
        /// Its share of new connections, from 0 to 256.
        weight: u16 = 1,
        /// Whether it gets connections only when all others fail.
        backup: bool = false,
        /// The address that is checked, if another.
        monitor_address: Option<IpAddr>,
        /// The port that is checked, if another.
        monitor_port: Option<u16>,
        /// Its tags.
        tags: Vec<String>,
        /// When it was created.
        created_at: Option<Timestamp>,
        /// When it last changed.
        updated_at: Option<Timestamp>,
    }
}

resource! {
    Member { id: MemberId } = Kind::new("members", "member", "members");
    state = |member| format!("{} and {}", member.provisioning_status, member.operating_status);
    get, list(MemberFilter)
}

impl Octavia {
    /// Reads the members of one pool.
    pub fn members(&self, pool: PoolId) -> Api<Member> {
        self.pools().nested(pool)
    }
}

impl Member {
    /// Its address and port.
    pub fn endpoint(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.protocol_port)
    }
}

body! {
    /// A new member.
    pub struct MemberCreate;
    /// Changes to a member.
    pub struct MemberUpdate: Default;
}

impl MemberCreate {
    /// The server at this address and port.
    pub fn new(address: IpAddr, port: u16) -> Self {
        Self::empty().field("address", address.to_string()).field("protocol_port", port)
    }
}

setters!(MemberCreate, MemberUpdate {
    /// Its name.
    name(text);
    /// Whether it is switched on.
    admin_state_up(bool);
    /// All its tags.
    tags([text]);
    /// Its share of new connections, from 0 to 256.
    weight(u16);
    /// Whether it gets connections only when all others fail.
    backup(bool);
    /// The address that is checked, if another.
    monitor_address(IpAddr);
    /// The port that is checked, if another.
    monitor_port(u16);
});

setters!(MemberCreate {
    /// The subnet on which it is reached. OVN needs it outside the VIP's subnet, and LBaaS v2
    /// always.
    subnet as "subnet_id"(SubnetId);
});

setters!(MemberUpdate {
    /// Has its own address checked.
    clear_monitor_address as "monitor_address"(= null);
    /// Has its own port checked.
    clear_monitor_port as "monitor_port"(= null);
});

filter! {
    /// Chooses members.
    pub struct MemberFilter: tags {
        /// With this name.
        name(text);
        /// With this address.
        address(IpAddr);
        /// With this port.
        protocol_port(u16);
        /// In this state.
        operating_status(OperatingStatus);
    }
}
