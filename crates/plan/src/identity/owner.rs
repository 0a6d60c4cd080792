//! The names of an identity's parts.

use capve_proxmox::PoolId;

use crate::{Cause, Key, mark::ClusterId};

/// The pool of a cluster that has an identity, below the one that its site confines it to.
pub fn pool(id: ClusterId, parent: Option<&PoolId>) -> Result<PoolId, Cause> {
    let above = parent.map(|parent| format!("{parent}/"));
    let name = format!("{}capve-{id}", above.unwrap_or_default()).parse();
    name.map_err(|error| Cause::invalid("spec.identity", error))
}

/// What the cloud controller manager calls a site.
pub fn region(site: Option<&str>) -> &str {
    site.unwrap_or("default")
}

/// The cluster that owns an identity, from which the identity's names and its mark derive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The cluster's id.
    pub id: ClusterId,
    /// The cluster's ProxmoxCluster.
    pub key: Key,
}

impl Owner {
    /// The name of the user.
    pub fn user(&self) -> String {
        format!("capve-{}@pve", self.id)
    }

    /// The notes of the pool and the user. The id alone is not enough: a tenant can write another
    /// cluster's id into its own annotation, but cannot choose its namespace.
    pub fn mark(&self) -> String {
        format!("capve-identity v1 cluster={} owner={}", self.id, self.key)
    }

    /// The notes of a token.
    pub fn token_mark(&self, region: &str) -> String {
        format!("{} region={region}", self.mark())
    }

    /// The role on the pool, and the one on the storage.
    pub(super) fn roles(&self) -> [String; 2] {
        ["vms", "volumes"].map(|purpose| format!("capve-{}-{purpose}", self.id))
    }
}
