//! What a cluster's identity should be allowed at one site.

use capve_api::v1alpha2::{Identity, SiteAccess};
use capve_proxmox::{PoolId, StorageId};

use super::pool;
use crate::{Cause, Inventory, Reason, mark::ClusterId, tenancy::Tenancy};

/// The part of a cluster's request that a site grants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DesiredIdentity {
    /// The pool for new VMs, or why there may be none. Existing pools keep their ACL entries.
    pub pool: Result<PoolId, Cause>,
    /// The CSI plugin's storage, if the spec requests one, or why it is refused.
    pub storage: Result<Option<StorageId>, Cause>,
    /// The text whose change requests a new token.
    pub rotation: Option<String>,
}

impl DesiredIdentity {
    /// Checks a request against the site's rules and storages.
    pub fn of(id: ClusterId, request: &Identity, tenancy: &Tenancy, inventory: &Inventory) -> Self {
        let storage = (request.csi == Some(true)).then(|| storage(tenancy, inventory));
        Self {
            pool: Self::pool(id, tenancy),
            storage: storage.transpose(),
            rotation: request.rotation.clone(),
        }
    }

    /// The cluster's pool at a site.
    pub fn pool(id: ClusterId, tenancy: &Tenancy) -> Result<PoolId, Cause> {
        pool(id, tenancy.site_pool()?.as_ref())
    }

    /// Why a part of the request is refused, if one is.
    pub fn refusal(&self) -> Option<&Cause> {
        self.pool.as_ref().err().or(self.storage.as_ref().err())
    }
}

/// The CSI plugin's storage. Its token can read every volume there, so no other tenant may use it.
fn storage(tenancy: &Tenancy, inventory: &Inventory) -> Result<StorageId, Cause> {
    let refuse = |problem: String| Cause::invalid("spec.identity.csi", problem);
    let (Some(site), Some(ours)) = (&tenancy.site, tenancy.access()?) else {
        let problem = "only a ProxmoxSite can dedicate a storage to it; use spec.siteRef";
        return Err(refuse(problem.into()));
    };
    let site_name = tenancy.site_name().unwrap_or_default();
    let name = ours.csi_storage.as_ref().ok_or_else(|| {
        refuse(format!(
            "ProxmoxSite {site_name} gives the namespace {} no csiStorage",
            tenancy.namespace
        ))
    })?;

    let names_it = |entry: &&SiteAccess| {
        entry.csi_storage.as_ref() == Some(name) || entry.storages.contains(name)
    };
    let admits_others = |entry: &SiteAccess| {
        let mut namespaces = entry.namespaces.iter();
        namespaces.any(|name| name == "*" || !ours.namespaces.contains(name))
            || entry.tenants.iter().any(|tenant| *tenant != tenancy.tenant)
    };
    if site.spec.access.iter().filter(names_it).any(admits_others) {
        return Err(refuse(format!(
            "ProxmoxSite {site_name} also gives storage {name} to other namespaces or tenants, \
             whose volumes the token could read"
        )));
    }

    let rows = inventory.resources.storages.iter();
    let mut rows = rows.filter(|row| row.id.as_str() == name);
    if rows.clone().any(|row| row.content.contains("iso")) {
        return Err(refuse(format!(
            "storage {name} may hold ISO images, so the token could read other machines' seeds"
        )));
    }
    // A row without content says nothing about ISO images.
    let row = rows.find(|row| row.content.contains("images"));
    row.map(|row| row.id.clone()).ok_or_else(|| {
        let message = format!(
            "the csiStorage {name} of ProxmoxSite {site_name} does not exist, holds no disk \
             images, or is hidden for lack of Datastore.Audit"
        );
        Cause::new(Reason::StorageNotFound, message)
    })
}
