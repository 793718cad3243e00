//! The id type of each kind of resource.

macro_rules! ids {
    ($($id:ident: $kind:ident, $what:literal;)*) => {
        /// The types that tell one kind of [`Id`](crate::Id) from another.
        pub mod kind {
            pub use neutron_types::kind::*;
            $(
                #[doc = concat!("Marks the id of ", $what, ".")]
                #[derive(Debug)]
                pub enum $kind {}
            )*
        }
        $(
            #[doc = concat!("The id of ", $what, ".")]
            pub type $id = crate::Id<kind::$kind>;
        )*
    };
}

ids! {
    AddressScopeId: AddressScope, "an address scope";
    QosPolicyId: QosPolicy, "a QoS policy";
    SecurityGroupId: SecurityGroup, "a security group";
    SegmentId: Segment, "a network segment";
    SubnetPoolId: SubnetPool, "a subnet pool";
    TrunkId: Trunk, "a trunk";
}
