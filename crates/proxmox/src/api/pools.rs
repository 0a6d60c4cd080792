//! Resource pools.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Client, Error, PoolId, Reader, StorageId, Vmid, client::Call, wire::Object};

/// A resource pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// The pool's VMs and containers.
    pub guests: BTreeSet<Vmid>,
    /// The pool's storages.
    pub storages: BTreeSet<StorageId>,
}

impl Reader {
    /// The pools that the caller may audit.
    pub async fn pools(&self) -> Result<BTreeSet<PoolId>, Error> {
        Ok(self.pool_comments().await?.into_keys().collect())
    }

    /// The pools that the caller may audit, each with its comment.
    pub async fn pool_comments(&self) -> Result<BTreeMap<PoolId, String>, Error> {
        let pool = |row: Object| {
            let comment = row.get("comment").string().unwrap_or_default();
            Some((row.get("poolid").parse()?, comment))
        };
        let reply = self.call(Call::get("/pools", &[])).await?;
        Ok(reply.rows()?.filter_map(pool).collect())
    }

    /// A pool and its members. Unlike the list, this needs no privilege.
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

impl Client {
    /// Makes an empty pool. Needs `Pool.Allocate` on it.
    pub async fn create_pool(&self, id: &PoolId, comment: &str) -> Result<(), Error> {
        let call = Call::post("/pools", &[]).param("poolid", id);
        self.call(call.param("comment", comment)).await?.done()
    }

    /// Removes an empty pool, and the ACL entries at its path unless the pool is nested in another.
    /// Needs `Pool.Allocate` on it.
    pub async fn delete_pool(&self, id: &PoolId) -> Result<(), Error> {
        let call = Call::delete("/pools", &[]).param("poolid", id);
        self.call(call).await?.done()
    }
}
