//! A cluster at one Proxmox.

use std::sync::Arc;

use capve_api::v1alpha2::ProxmoxCluster;
use capve_plan::{Cause, Inventory, tenancy::Tenancy};

use super::proxmox::Connection;

/// What a cluster may use at one Proxmox, and its connection there.
#[derive(Clone)]
pub struct SiteContext {
    /// The site's name, even if there is no such site.
    pub name: Option<String>,
    /// What the cluster's namespace may use there.
    pub tenancy: Tenancy,
    /// The connection, or why there is none.
    pub connection: Result<Arc<Connection>, Cause>,
}

impl SiteContext {
    /// The connection, or why there is none.
    pub fn connection(&self) -> Result<Arc<Connection>, Cause> {
        self.connection.clone()
    }

    /// The latest inventory, or why this Proxmox cannot be used.
    pub fn inventory(&self) -> Result<Arc<Inventory>, Cause> {
        self.connection()?.inventory()
    }

    /// Whether the site was mistyped. A real one cannot go while a cluster has anything there.
    pub fn is_missing(&self) -> bool {
        self.name.is_some() && self.tenancy.site.is_none()
    }

    /// See [`Tenancy::view`].
    pub fn view(&self, infra: &Arc<ProxmoxCluster>) -> Arc<ProxmoxCluster> {
        match &self.connection {
            Ok(connection) => self
                .tenancy
                .view(infra, connection.inventory().ok().as_deref()),
            Err(_) => infra.clone(),
        }
    }
}
