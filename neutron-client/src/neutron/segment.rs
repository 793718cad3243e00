use super::NetworkType;
use crate::api::Kind;
use crate::{Api, NetworkId, Neutron, SegmentId, Timestamp};

model! {
    /// One layer 2 domain of a network.
    pub struct Segment {
        /// Its id.
        id: SegmentId,
        /// Its name, which need not be unique.
        name: String,
        /// Free text.
        description: String,
        /// The network that it is part of.
        network_id: NetworkId,
        /// How its frames are carried.
        network_type: NetworkType,
        /// The physical network that carries them.
        physical_network: Option<String>,
        /// Its VLAN id or tunnel key.
        segmentation_id: Option<u32>,
        /// Grows with every change.
        revision_number: Option<u64>,
        /// When it was created.
        created_at: Option<Timestamp>,
        /// When it last changed.
        updated_at: Option<Timestamp>,
    }
}

resource! {
    Segment { id: SegmentId } = Kind::new("segments", "segment", "segments");
    get, list(SegmentFilter), create(SegmentCreate), update(SegmentUpdate), delete, revisions
}

impl Neutron {
    /// Network segments. They need admin.
    pub fn segments(&self) -> Api<Segment> {
        self.service.api()
    }
}

body! {
    /// A new segment.
    pub struct SegmentCreate;
    /// Changes to a segment.
    pub struct SegmentUpdate: Default;
}

impl SegmentCreate {
    /// One more segment of `network`.
    pub fn new(network: NetworkId, network_type: NetworkType) -> Self {
        Self::empty()
            .field("network_id", network.as_str())
            .field("network_type", network_type.as_str())
    }
}

setters!(SegmentCreate, SegmentUpdate {
    /// Its name.
    name(text);
    /// Free text, at most 255 characters.
    description(text);
});

setters!(SegmentCreate {
    /// The physical network that carries its frames.
    physical_network(text);
    /// Its VLAN id or tunnel key, if Neutron is not to choose.
    segmentation_id(u32);
});

filter! {
    /// Chooses segments.
    pub struct SegmentFilter: ids(SegmentId), named {
        /// Of this network.
        network as "network_id"(NetworkId);
        /// Of this type.
        network_type(NetworkType);
        /// On this physical network.
        physical_network(text);
    }
}
