//! The changes that an identity can need in Proxmox.

use std::collections::BTreeSet;

use capve_proxmox::{AclEntry, PoolId};

/// One call to Proxmox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Create the pool.
    CreatePool(PoolId),
    /// Create the user.
    CreateUser,
    /// Create a role with these privileges.
    CreateRole(String, BTreeSet<String>),
    /// Give a role exactly these privileges.
    SetRole(String, BTreeSet<String>),
    /// Add an ACL entry, whose role has these privileges.
    Grant(AclEntry, BTreeSet<String>),
    /// Remove an ACL entry.
    Revoke(AclEntry),
    /// Make a token expire at this Unix time.
    ExpireToken(String, i64),
    /// Remove a token.
    DeleteToken(String),
    /// Remove a role.
    DeleteRole(String),
    /// Remove the user, and so its ACL entries.
    DeleteUser,
    /// Remove a pool.
    DeletePool(PoolId),
}
