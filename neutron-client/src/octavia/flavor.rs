//! What the operator offers: providers, and flavors of them.

use super::Octavia;
use crate::api::{Kind, Query};
use crate::{Api, FlavorId, FlavorProfileId, JsonMap};

model! {
    /// A driver that runs load balancers.
    pub struct Provider {
        /// What a new load balancer calls it.
        name: String,
        /// Free text.
        description: String,
    }

    /// A provider with settings of the operator's choice.
    pub struct Flavor {
        /// Its id.
        id: FlavorId,
        /// Its name, which is unique.
        name: String,
        /// Free text.
        description: String,
        /// Whether new load balancers may have it.
        enabled: bool = true,
        /// Its settings.
        profile_id as "flavor_profile_id": Option<FlavorProfileId>,
    }

    /// The settings behind a flavor.
    pub struct FlavorProfile {
        /// Its id.
        id: FlavorProfileId,
        /// Its name, which need not be unique.
        name: String,
        /// The provider that they are for.
        provider as "provider_name": String,
        /// The settings, as the text of a JSON object.
        data as "flavor_data": String,
    }
}

resource! {
    Provider { name: String } = Kind::new("lbaas/providers", "provider", "providers").unpaged();
    list(Query)
}

resource! {
    Flavor { id: FlavorId } = Kind::new("lbaas/flavors", "flavor", "flavors");
    get, list(FlavorFilter), create(FlavorCreate), update(FlavorUpdate), delete
}

resource! {
    FlavorProfile { id: FlavorProfileId } = Kind::new("lbaas/flavorprofiles", "flavorprofile", "flavorprofiles");
    get, list(FlavorProfileFilter), create(FlavorProfileCreate), update(FlavorProfileUpdate), delete
}

impl Octavia {
    /// The providers. Octavia ignores any filter on them.
    pub fn providers(&self) -> Api<Provider> {
        self.service.api()
    }

    /// Flavors. Changing them needs admin.
    pub fn flavors(&self) -> Api<Flavor> {
        self.service.api()
    }

    /// Flavor profiles. They need admin.
    pub fn flavor_profiles(&self) -> Api<FlavorProfile> {
        self.service.api()
    }
}

body! {
    /// A new flavor.
    pub struct FlavorCreate;
    /// Changes to a flavor.
    pub struct FlavorUpdate: Default;
    /// A new flavor profile.
    pub struct FlavorProfileCreate;
    /// Changes to a flavor profile.
    pub struct FlavorProfileUpdate: Default;
}

impl FlavorCreate {
    /// A flavor with the settings of `profile`.
    pub fn new(name: impl Into<String>, profile: FlavorProfileId) -> Self {
        Self::empty().name(name).field("flavor_profile_id", profile.as_str())
    }
}

impl FlavorProfileCreate {
    /// These settings for `provider`.
    pub fn new(name: impl Into<String>, provider: impl Into<String>, data: JsonMap) -> Self {
        Self::empty().name(name).provider(provider).field("flavor_data", data_text(data))
    }
}

impl FlavorProfileUpdate {
    /// All its settings. They cannot change while a flavor has them.
    pub fn data(self, data: JsonMap) -> Self {
        self.field("flavor_data", data_text(data))
    }
}

fn data_text(data: JsonMap) -> String {
    serde_json::Value::Object(data).to_string()
}

setters!(FlavorCreate, FlavorUpdate, FlavorProfileCreate, FlavorProfileUpdate {
    /// Its name.
    name(text);
});

setters!(FlavorCreate, FlavorUpdate {
    /// Free text, at most 255 characters.
    description(text);
    /// Whether new load balancers may have it.
    enabled(bool);
});

setters!(FlavorProfileCreate, FlavorProfileUpdate {
    /// The provider that its settings are for.
    provider as "provider_name"(text);
});

filter! {
    /// Chooses flavors.
    pub struct FlavorFilter {
        /// With this name.
        name(text);
        /// With these settings.
        profile as "flavor_profile_id"(FlavorProfileId);
    }
}

filter! {
    /// Chooses flavor profiles.
    pub struct FlavorProfileFilter {
        /// With this name.
        name(text);
        /// For this provider.
        provider as "provider_name"(text);
    }
}
