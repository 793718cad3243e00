//! The five types of QoS rule. Each is a collection of its own under its policy.

use super::Direction;
use crate::api::{Kind, Query};
use crate::{Api, Neutron, QosPolicyId, QosRuleId};

model! {
    /// Limits bits a second.
    pub struct BandwidthLimitRule {
        /// Its id.
        id: QosRuleId,
        /// The highest rate, in kilobits a second.
        max_kbps: u64,
        /// The largest burst, in kilobits. Zero leaves it to the driver.
        max_burst_kbps: u64 = 0,
        /// The traffic that it applies to.
        direction: Direction = Direction::Egress,
    }

    /// Guarantees bits a second.
    pub struct MinimumBandwidthRule {
        /// Its id.
        id: QosRuleId,
        /// The guaranteed rate, in kilobits a second.
        min_kbps: u64,
        /// The traffic that it applies to.
        direction: Direction = Direction::Egress,
    }

    /// Limits packets a second.
    pub struct PacketRateLimitRule {
        /// Its id.
        id: QosRuleId,
        /// The highest rate, in thousands of packets a second.
        max_kpps: u64,
        /// The largest burst, in thousands of packets.
        max_burst_kpps: u64 = 0,
        /// The traffic that it applies to.
        direction: Direction = Direction::Egress,
    }

    /// Guarantees packets a second.
    pub struct MinimumPacketRateRule {
        /// Its id.
        id: QosRuleId,
        /// The guaranteed rate, in thousands of packets a second.
        min_kpps: u64,
        /// The traffic that it applies to.
        direction: Direction = Direction::Egress,
    }

    /// Marks outgoing packets.
    pub struct DscpMarkingRule {
        /// Its id.
        id: QosRuleId,
        /// The code point that they get.
        dscp_mark: u8,
    }
}

/// Declares a rule's collection and bodies, from its key and the one field that it needs.
macro_rules! rules {
    ($($rule:ident, $create:ident, $update:ident, $key:literal, $api:ident, $field:ident: $type:ty;)*) => {$(
        resource! {
            $rule { id: QosRuleId } = Kind::new(concat!($key, "s"), $key, concat!($key, "s"));
            get, list(Query), create($create), update($update), delete
        }

        impl Neutron {
            #[doc = concat!("A policy's [`", stringify!($rule), "`]s. Changing them needs admin.")]
            pub fn $api(&self, policy: QosPolicyId) -> Api<$rule> {
                self.qos_policies().nested(policy)
            }
        }

        body! {
            #[doc = concat!("A new [`", stringify!($rule), "`].")]
            pub struct $create;
            #[doc = concat!("Changes to a [`", stringify!($rule), "`].")]
            pub struct $update: Default;
        }

        impl $create {
            #[doc = concat!("A rule with this [`", stringify!($rule), "::", stringify!($field), "`].")]
            pub fn new($field: $type) -> Self {
                Self::empty().field(stringify!($field), $field)
            }
        }

        setters!($update {
            #[doc = concat!("Its [`", stringify!($rule), "::", stringify!($field), "`].")]
            $field($type);
        });
    )*};
}

rules! {
    BandwidthLimitRule, BandwidthLimitRuleCreate, BandwidthLimitRuleUpdate,
        "bandwidth_limit_rule", bandwidth_limit_rules, max_kbps: u64;
    MinimumBandwidthRule, MinimumBandwidthRuleCreate, MinimumBandwidthRuleUpdate,
        "minimum_bandwidth_rule", minimum_bandwidth_rules, min_kbps: u64;
    PacketRateLimitRule, PacketRateLimitRuleCreate, PacketRateLimitRuleUpdate,
        "packet_rate_limit_rule", packet_rate_limit_rules, max_kpps: u64;
    MinimumPacketRateRule, MinimumPacketRateRuleCreate, MinimumPacketRateRuleUpdate,
        "minimum_packet_rate_rule", minimum_packet_rate_rules, min_kpps: u64;
    DscpMarkingRule, DscpMarkingRuleCreate, DscpMarkingRuleUpdate,
        "dscp_marking_rule", dscp_marking_rules, dscp_mark: u8;
}

setters!(
    BandwidthLimitRuleCreate, BandwidthLimitRuleUpdate, MinimumBandwidthRuleCreate, MinimumBandwidthRuleUpdate,
    PacketRateLimitRuleCreate, PacketRateLimitRuleUpdate, MinimumPacketRateRuleCreate, MinimumPacketRateRuleUpdate {
        /// The traffic that it applies to. A new rule's default is egress.
        direction(Direction);
    }
);

setters!(BandwidthLimitRuleCreate, BandwidthLimitRuleUpdate {
    /// The largest burst, in kilobits.
    max_burst_kbps(u64);
});

setters!(PacketRateLimitRuleCreate, PacketRateLimitRuleUpdate {
    /// The largest burst, in thousands of packets.
    max_burst_kpps(u64);
});
