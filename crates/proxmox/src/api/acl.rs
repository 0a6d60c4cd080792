//! Roles and access control lists.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Client, Error, Reader,
    client::Call,
    wire::{Object, comma_list},
};

const ROLE: &str = "/access/roles/{roleid}";

/// To whom a role is granted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grantee {
    /// A user, such as `csi@pve`.
    User(String),
    /// A token, such as `csi@pve!a`.
    Token(String),
    /// A group of users.
    Group(String),
}

/// A role that someone has at a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AclEntry {
    /// The path, such as `/pool/k8s`.
    pub path: String,
    /// Who has the role.
    pub grantee: Grantee,
    /// The role's name.
    pub role: String,
    /// Whether the paths below inherit the role.
    pub propagates: bool,
}

impl AclEntry {
    fn call(&self) -> Call {
        let (kind, name) = match &self.grantee {
            Grantee::User(name) => ("users", name),
            Grantee::Token(name) => ("tokens", name),
            Grantee::Group(name) => ("groups", name),
        };
        Call::put("/access/acl", &[])
            .param("path", &self.path)
            .param("roles", &self.role)
            .param(kind, name)
            .param("propagate", u8::from(self.propagates))
    }
}

impl Reader {
    /// The privileges of every role, the built-in ones too. Needs no privilege.
    pub async fn roles(&self) -> Result<BTreeMap<String, BTreeSet<String>>, Error> {
        let role = |row: Object| Some((row.get("roleid").string()?, row.get("privs").comma_list()));
        let reply = self.call(Call::get("/access/roles", &[])).await?;
        Ok(reply.rows()?.filter_map(role).collect())
    }

    /// The entries at the paths where the caller may grant roles, sorted.
    pub async fn acl(&self) -> Result<BTreeSet<AclEntry>, Error> {
        let entry = |row: Object| {
            let name = row.get("ugid").string()?;
            Some(AclEntry {
                path: row.get("path").string()?,
                grantee: match row.get("type").text()? {
                    "user" => Grantee::User(name),
                    "token" => Grantee::Token(name),
                    "group" => Grantee::Group(name),
                    _ => return None,
                },
                role: row.get("roleid").string()?,
                propagates: row.get("propagate").flag(),
            })
        };
        let reply = self.call(Call::get("/access/acl", &[])).await?;
        Ok(reply.rows()?.filter_map(entry).collect())
    }
}

impl Client {
    /// Adds an entry; repeating that is harmless. Needs `Permissions.Modify` at its path, or the
    /// path's `Allocate` privilege together with all of the role's.
    pub async fn grant(&self, entry: &AclEntry) -> Result<(), Error> {
        self.call(entry.call()).await?.done()
    }

    /// Removes an entry, if present. Its role and grantee must exist. Needs the same as `grant`.
    pub async fn revoke(&self, entry: &AclEntry) -> Result<(), Error> {
        self.call(entry.call().flag("delete", true)).await?.done()
    }

    /// Makes a role, whose name may not begin with `PVE`. Needs `Sys.Modify` on `/access`.
    pub async fn create_role(
        &self,
        name: &str,
        privileges: &BTreeSet<String>,
    ) -> Result<(), Error> {
        let call = Call::post("/access/roles", &[]).param("roleid", name);
        let call = call.param("privs", comma_list(privileges));
        self.call(call).await?.done()
    }

    /// Replaces a role's privileges. Needs `Sys.Modify` on `/access`.
    pub async fn set_role(&self, name: &str, privileges: &BTreeSet<String>) -> Result<(), Error> {
        let call = Call::put(ROLE, &[&name]).param("privs", comma_list(privileges));
        self.call(call).await?.done()
    }

    /// Removes a role, even one that is granted. Needs `Sys.Modify` on `/access`.
    pub async fn delete_role(&self, name: &str) -> Result<(), Error> {
        self.call(Call::delete(ROLE, &[&name])).await?.done()
    }
}
