//! The changes that an identity can need in Proxmox.

use std::collections::BTreeSet;

use capve_proxmox::{AclEntry, PoolId};

/// One call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Make the pool.
    CreatePool(PoolId),
    /// Make the user.
    CreateUser,
    /// Make a role with these privileges.
    CreateRole(String, BTreeSet<String>),
    /// Give a role exactly these.
    SetRole(String, BTreeSet<String>),
    /// Add an entry, whose role has these.
    Grant(AclEntry, BTreeSet<String>),
    /// Remove an entry.
    Revoke(AclEntry),
    /// End a token at this Unix time.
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
