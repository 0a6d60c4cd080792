//! Resource pools.

use std::collections::BTreeSet;

use crate::client::Call;
use crate::wire::Object;
use crate::{Client, Error, PoolId, StorageId, Vmid};

/// A resource pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// Its VMs and containers.
    pub guests: BTreeSet<Vmid>,
    /// Its storages.
    pub storages: BTreeSet<StorageId>,
}

impl Client {
    /// The pools that the caller may audit.
    pub async fn pools(&self) -> Result<BTreeSet<PoolId>, Error> {
        let reply = self.call(Call::get("/pools", &[])).await?;
        let rows = reply.rows::<Object>()?;
        Ok(rows.filter_map(|row| row.get("poolid").parse()).collect())
    }

    /// A pool and its members. Needs `Pool.Audit` on it.
    pub async fn pool(&self, id: &PoolId) -> Result<Pool, Error> {
        #[derive(serde::Deserialize)]
        struct Row<'a> {
            #[serde(borrow, default)]
            members: Vec<Object<'a>>,
        }

        let call = Call::get("/pools", &[]).param("poolid", id);
        let reply = self.call(call).await?;
        let row = reply.rows::<Row>()?.next();
        let row = row.ok_or_else(|| Error::bad_reply("it has no pool"))?;
        let mut pool = Pool::default();
        for member in row.members {
            pool.guests.extend(member.get("vmid").vmid());
            pool.storages.extend(member.get("storage").parse());
        }
        Ok(pool)
    }
}
