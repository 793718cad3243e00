//! A token, and the choice of an endpoint from its catalog.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::transport::parse_url;
use crate::{Error, ErrorKind, Interface, ProjectId, Result, ServiceType};

/// The proof of a login, and what Keystone said about it. `Debug` never shows the secret.
#[derive(Debug, Clone)]
pub struct Token {
    secret: SecretString,
    scheme: Scheme,
    /// The time that was left when the token was made.
    pub(super) lifetime: Option<Duration>,
    pub(super) expires_at: Option<Timestamp>,
    pub(super) user_id: Option<String>,
    pub(super) user_name: Option<String>,
    pub(super) project_id: Option<ProjectId>,
    pub(super) project_name: Option<String>,
    pub(super) roles: Vec<String>,
    pub(super) catalog: Vec<Endpoint>,
}

#[derive(Debug, Clone, Copy)]
enum Scheme {
    Keystone,
    Basic,
    Anonymous,
}

/// One entry of Keystone's catalog.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// Such as `network`.
    pub service_type: String,
    /// Who it is meant for.
    pub interface: Interface,
    /// Its region.
    pub region: Option<String>,
    /// Its URL, as the catalog spells it.
    pub url: String,
}

impl Token {
    /// A token of which nothing more is known. It is used until a service refuses it.
    pub fn new(secret: impl Into<String>) -> Self {
        Self {
            secret: secret.into().into(),
            scheme: Scheme::Keystone,
            lifetime: None,
            expires_at: None,
            user_id: None,
            user_name: None,
            project_id: None,
            project_name: None,
            roles: Vec::new(),
            catalog: Vec::new(),
        }
    }

    pub(super) fn http_basic(user: &str, password: &str) -> Self {
        Self {
            scheme: Scheme::Basic,
            ..Self::new(BASE64_STANDARD.encode(format!("{user}:{password}")))
        }
    }

    pub(super) fn anonymous() -> Self {
        Self { scheme: Scheme::Anonymous, ..Self::new("") }
    }

    /// Says when the token expires, so that it is replaced before then.
    #[must_use]
    pub fn with_expiry(mut self, expires_at: Timestamp) -> Self {
        self.lifetime =
            Some(expires_at.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        self.expires_at = Some(expires_at);
        self
    }

    /// Says which project the token is scoped to.
    #[must_use]
    pub fn with_project(mut self, project: ProjectId) -> Self {
        self.project_id = Some(project);
        self
    }

    /// The token itself, for a call to a service that this crate does not cover.
    pub fn expose_secret(&self) -> &str {
        self.secret.expose_secret()
    }

    /// When the token expires.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires_at
    }

    /// The user's id.
    pub fn user_id(&self) -> Option<&str> {
        self.user_id.as_deref()
    }

    /// The user's name.
    pub fn user_name(&self) -> Option<&str> {
        self.user_name.as_deref()
    }

    /// The project that the token is scoped to.
    pub fn project_id(&self) -> Option<&ProjectId> {
        self.project_id.as_ref()
    }

    /// The name of that project.
    pub fn project_name(&self) -> Option<&str> {
        self.project_name.as_deref()
    }

    /// The user's roles in the token's scope.
    pub fn roles(&self) -> &[String] {
        &self.roles
    }

    /// Whether the user has this role. Policies ignore the case of its name, and so does this.
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|it| it.eq_ignore_ascii_case(role))
    }

    /// Every endpoint of every service.
    pub fn catalog(&self) -> &[Endpoint] {
        &self.catalog
    }

    pub(crate) fn header(&self) -> Result<Option<(HeaderName, HeaderValue)>> {
        let secret = self.expose_secret().trim();
        let (name, value) = match self.scheme {
            Scheme::Keystone => (HeaderName::from_static("x-auth-token"), secret.try_into()),
            Scheme::Basic => (AUTHORIZATION, format!("Basic {secret}").try_into()),
            Scheme::Anonymous => return Ok(None),
        };
        let mut value: HeaderValue = value.map_err(|_| {
            Error::new(ErrorKind::Authentication, "the token has characters that HTTP forbids")
        })?;
        value.set_sensitive(true);
        Ok(Some((name, value)))
    }

    fn endpoints(&self, service: ServiceType) -> impl Iterator<Item = &Endpoint> {
        self.catalog.iter().filter(move |it| it.service_type == service.as_str())
    }

    pub(crate) fn lists(&self, service: ServiceType) -> bool {
        self.endpoints(service).next().is_some()
    }

    /// The endpoint on the first of `interfaces` that has one, whatever the catalog's order.
    pub(crate) fn endpoint(
        &self,
        service: ServiceType,
        region: Option<&str>,
        interfaces: &[Interface],
    ) -> Result<Option<Url>> {
        let unusable = |why| {
            Error::new(
                ErrorKind::NoEndpoint,
                format!("the catalog's {} endpoint {why}", service.as_str()),
            )
        };
        for interface in interfaces {
            let candidates = || {
                self.endpoints(service).filter(|it| {
                    it.interface == *interface
                        && (region.is_none() || it.region.as_deref() == region)
                })
            };
            let regions: BTreeSet<_> = candidates().filter_map(|it| it.region.as_deref()).collect();
            if regions.len() > 1 {
                let regions = Vec::from_iter(regions).join(", ");
                return Err(unusable(format!(
                    "is in several regions ({regions}); set region_name"
                )));
            }
            if let Some(url) = candidates().map(|it| &it.url).min() {
                return parse_url(url).map(Some).map_err(|why| unusable(why.to_owned()));
            }
        }
        Ok(None)
    }

    /// Says what was sought in the catalog, and what is there.
    pub(crate) fn no_endpoint(
        &self,
        service: ServiceType,
        region: Option<&str>,
        interfaces: &[Interface],
    ) -> String {
        let name = service.as_str();
        if self.catalog.is_empty() {
            return format!(
                "the token has no catalog; log in to a project, or set the {name} endpoint"
            );
        }
        let place = |region: Option<&str>| region.map(|it| format!(" in {it}")).unwrap_or_default();
        let wanted = interfaces.iter().map(Interface::as_str).collect::<Vec<_>>().join(" or ");
        let found: BTreeSet<_> = self
            .endpoints(service)
            .map(|it| format!("{}{}", it.interface, place(it.region.as_deref())))
            .collect();
        let found =
            if found.is_empty() { "none".to_owned() } else { Vec::from_iter(found).join(", ") };
        format!("the catalog has no {wanted} {name} endpoint{} (it has: {found})", place(region))
    }
}
