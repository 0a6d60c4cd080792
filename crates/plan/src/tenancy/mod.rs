//! A namespace's tenant, the site that its machines use, and what they may use there.

mod confinement;
mod sites;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use capve_api::v1alpha2::{ProxmoxSite, SiteAccess};
use kube::core::ObjectMeta;

pub(crate) use self::sites::site_of_domain;
pub use self::sites::{home, site_of_machine};
use crate::{Cause, Reason, annotation};

pub(crate) const TAG_PREFIX: &str = "tenant.";

/// The tenant of a Namespace, which only those who may edit the Namespace can set.
pub fn tenant_of(namespace: &ObjectMeta) -> &str {
    let given = [
        annotation::label(namespace, annotation::TENANT),
        annotation::get(namespace, annotation::TENANT),
    ];
    let mut names = given.into_iter().flatten().chain(namespace.name.as_deref());
    names.find(|name| !name.is_empty()).unwrap_or_default()
}

/// A namespace and its tenant at one Proxmox.
#[derive(Clone, Debug, Default)]
pub struct Tenancy {
    /// The namespace.
    pub namespace: String,
    /// The namespace's tenant.
    pub tenant: String,
    /// The site, unless the Proxmox is reached with a cluster's own credentials or the manager's.
    pub site: Option<Arc<ProxmoxSite>>,
}

impl Tenancy {
    /// The site's name.
    pub fn site_name(&self) -> Option<&str> {
        self.site.as_ref()?.metadata.name.as_deref()
    }

    /// The site's entry for the namespace, or `None` without a site. Fails if no entry admits it.
    pub fn access(&self) -> Result<Option<&SiteAccess>, Cause> {
        let Some(site) = &self.site else {
            return Ok(None);
        };
        let admits = |entry: &&SiteAccess| {
            let mut names = entry.namespaces.iter();
            names.any(|name| name == "*" || *name == self.namespace)
                || entry.tenants.contains(&self.tenant)
        };
        site.spec.access.iter().find(admits).map(Some).ok_or_else(|| {
            let message = format!(
                "ProxmoxSite {} does not admit the namespace {} or its tenant {}; its owners can \
                 add either to its spec.access",
                self.site_name().unwrap_or_default(),
                self.namespace,
                self.tenant
            );
            Cause::new(Reason::SiteNotAllowed, message)
        })
    }

    /// The tag of the tenant's VMs.
    pub(crate) fn tag(&self) -> String {
        let is_fit = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let name = self.tenant.to_lowercase().replace(|c| !is_fit(c), "_");
        format!("{TAG_PREFIX}{name}")
    }
}
