//! What a platform team does: sites and quotas.

use anyhow::Result;
use serde_json::{Value, json};

use super::{HOSTS, Layout, Management};
use crate::{
    kubernetes::Kind,
    secrets::{TOKEN_SECRET, secret_data},
};

/// The manager's own namespace.
pub const PLATFORM: &str = "capmox-system";

/// The privileges that a manager needs to give clusters identities.
pub(super) const FOR_IDENTITIES: [&str; 5] = [
    "Pool.Allocate",
    "Pool.Audit",
    "Realm.AllocateUser",
    "Sys.Modify",
    "User.Modify",
];

/// The URL at which one host answers. It is never dialled.
pub(super) fn url_of(host: &str) -> String {
    format!("https://{host}.invalid:8006")
}

/// The patch for a cluster that uses this site.
pub fn at_site(name: &str) -> Value {
    json!({ "credentialsRef": null, "siteRef": { "name": name } })
}

impl Layout {
    /// Lets the tokens make pools, users and roles.
    #[must_use]
    pub fn with_identities(mut self) -> Self {
        self.has_identities = true;
        self
    }
}

impl Management {
    /// Creates a ProxmoxSite with each host as an endpoint, and a Secret of the same name.
    pub fn add_site(&self, name: &str, access: &Value) -> Result<()> {
        self.server
            .store()
            .ensure(&Kind::Namespace.key("", PLATFORM), json!({}));
        let data = secret_data(&[("token", self.token), ("secret", TOKEN_SECRET)]);
        self.create(&Kind::Secret.key(PLATFORM, name), json!({ "data": data }))?;
        let endpoints = HOSTS.map(|host| json!({ "url": url_of(host) }));
        let spec =
            json!({ "endpoints": endpoints, "credentialsRef": { "name": name }, "access": access });
        self.create(&Kind::ProxmoxSite.key("", name), json!({ "spec": spec }))
    }

    /// Creates a ProxmoxQuota with the name of its tenant.
    pub fn add_quota(&self, tenant: &str, limits: &Value) -> Result<()> {
        let spec = json!({ "tenant": tenant, "limits": limits });
        self.create(&Kind::ProxmoxQuota.key("", tenant), json!({ "spec": spec }))
    }
}
