//! Cluster-wide state: VMIDs, quorum, pools and HA.

use std::collections::BTreeSet;

use crate::client::Call;
use crate::wire::{Object, Scalar};
use crate::{Client, Error, ErrorKind, NodeName, PoolId, StorageId, Vmid};

/// The cluster's membership, as the node that answers sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterStatus {
    /// The cluster's name; absent on a standalone host.
    pub name: Option<String>,
    /// Whether changes are possible. Without quorum, reads still answer but may be stale.
    pub is_quorate: bool,
    /// The nodes, sorted by name.
    pub members: Vec<ClusterMember>,
}

/// A node of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterMember {
    /// The node's name.
    pub name: NodeName,
    /// Whether it takes part.
    pub is_online: bool,
    /// Whether it is the node that answered.
    pub is_local: bool,
}

/// The members of a resource pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// Its VMs and containers.
    pub guests: BTreeSet<Vmid>,
    /// Its storages.
    pub storages: BTreeSet<StorageId>,
}

/// A VM that the HA manager looks after.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HaResource {
    /// The VM.
    pub vmid: Vmid,
    /// The requested state, such as `started`.
    pub state: String,
}

impl Client {
    /// The lowest free VMID. It is not reserved. Needs no privilege.
    pub async fn next_id(&self) -> Result<Vmid, Error> {
        let reply = self.call(Call::get("/cluster/nextid", &[])).await?;
        let vmid = reply.data::<Scalar>()?.vmid();
        vmid.ok_or_else(|| Error::bad_reply("it has no VMID"))
    }

    /// Whether no guest on any node has this id, visible to the caller or not. Needs no privilege.
    pub async fn is_id_free(&self, vmid: Vmid) -> Result<bool, Error> {
        let call = Call::get("/cluster/nextid", &[]).param("vmid", vmid);
        match self.call(call).await {
            // Callers conclude from "free" that a VM is gone, so only the exact answer counts.
            Ok(reply) if reply.data::<Scalar>()?.vmid() == Some(vmid) => Ok(true),
            Ok(_) => Err(Error::bad_reply(format_args!(
                "it does not name VMID {vmid}"
            ))),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Quorum and membership. Needs `Sys.Audit` on `/`.
    pub async fn cluster_status(&self) -> Result<ClusterStatus, Error> {
        let reply = self.call(Call::get("/cluster/status", &[])).await?;
        let mut status = ClusterStatus {
            name: None,
            is_quorate: true,
            members: Vec::new(),
        };
        for row in reply.rows::<Object>()? {
            match (row.get("type").text(), row.get("name").parse()) {
                (Some("cluster"), _) => {
                    status.name = row.get("name").string();
                    status.is_quorate = row.get("quorate").flag();
                }
                (Some("node"), Some(name)) => status.members.push(ClusterMember {
                    name,
                    is_online: row.get("online").flag(),
                    is_local: row.get("local").flag(),
                }),
                _ => {}
            }
        }
        if status.members.is_empty() {
            return Err(Error::bad_reply("it names no node"));
        }
        status.members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(status)
    }

    /// The pools that the caller may audit.
    pub async fn pools(&self) -> Result<BTreeSet<PoolId>, Error> {
        let reply = self.call(Call::get("/pools", &[])).await?;
        let rows = reply.rows::<Object>()?;
        Ok(rows.filter_map(|row| row.get("poolid").parse()).collect())
    }

    /// A pool's members. Needs `Pool.Audit` on it.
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

    /// The VMs under HA, sorted by VMID. Needs `Sys.Audit` on `/`.
    pub async fn ha_resources(&self) -> Result<Vec<HaResource>, Error> {
        let reply = self.call(Call::get("/cluster/ha/resources", &[])).await?;
        let resource = |row: Object| {
            let state = row.get("state").text().unwrap_or("started");
            Some(HaResource {
                vmid: row.get("sid").text()?.strip_prefix("vm:")?.parse().ok()?,
                state: state.to_owned(),
            })
        };
        let mut resources: Vec<_> = reply.rows()?.filter_map(resource).collect();
        resources.sort_by_key(|resource| resource.vmid);
        Ok(resources)
    }

    /// Takes a VM out of HA and leaves it as it is. Needs `Sys.Console` on `/`.
    pub async fn delete_ha_resource(&self, vmid: Vmid) -> Result<(), Error> {
        let call = Call::delete("/cluster/ha/resources/{sid}", &[&format!("vm:{vmid}")]);
        self.call(call).await?.done()
    }
}
