open_enum! {
    /// The state of a firewall group, a VPN service or an IPsec connection.
    pub enum ServiceStatus {
        /// It works.
        Active = "ACTIVE",
        /// It does not.
        Down = "DOWN",
        /// It has nothing to work on.
        Inactive = "INACTIVE",
        /// It is being set up, and cannot be changed.
        PendingCreate = "PENDING_CREATE",
        /// It is being changed.
        PendingUpdate = "PENDING_UPDATE",
        /// It is being deleted.
        PendingDelete = "PENDING_DELETE",
        /// Its last change failed.
        Error = "ERROR",
    }
}
