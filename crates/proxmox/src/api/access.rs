//! The server's version, and the caller's privileges.

use std::collections::{BTreeMap, BTreeSet};

use derive_more::Display;

use crate::{
    Error, Reader,
    client::Call,
    wire::{Object, Scalar},
};

/// A release of Proxmox VE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{major}.{minor}.{patch}")]
pub struct Version {
    /// 9 in 9.1.4.
    pub major: u32,
    /// 1 in 9.1.4.
    pub minor: u32,
    /// 4 in 9.1.4.
    pub patch: u32,
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', '-', '~']).map(|part| part.parse().ok());
        Some(Self {
            major: numbers.next()??,
            minor: numbers.next()??,
            patch: numbers.next().flatten().unwrap_or(0),
        })
    }
}

/// The caller's privileges.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Permissions {
    /// The privileges held at each path that Proxmox listed.
    pub paths: BTreeMap<String, BTreeSet<String>>,
}

impl Permissions {
    /// Whether the privilege is listed at exactly this path. To learn what a path inherits, pass it
    /// to [`Reader::permissions`].
    pub fn allows(&self, path: &str, privilege: &str) -> bool {
        let held = self.paths.get(path);
        held.is_some_and(|held| held.contains(privilege))
    }
}

impl Reader {
    /// The release of the node that answers. Needs no privilege.
    pub async fn version(&self) -> Result<Version, Error> {
        let reply = self.call(Call::get("/version", &[])).await?;
        let version = reply
            .data::<Object>()?
            .get("version")
            .text()
            .and_then(Version::parse);
        version.ok_or_else(|| Error::bad_reply("it has no version"))
    }

    /// The caller's own privileges, everywhere or at one path. Needs no privilege.
    pub async fn permissions(&self, path: Option<&str>) -> Result<Permissions, Error> {
        let call = Call::get("/access/permissions", &[]).optional("path", path);
        let reply = self.call(call).await?;
        let listed: BTreeMap<String, BTreeMap<String, Scalar>> = reply.data()?;
        // A privilege's value only says whether it propagates.
        let paths = listed
            .into_iter()
            .map(|(path, held)| (path, held.into_keys().collect()))
            .collect();
        Ok(Permissions { paths })
    }
}
