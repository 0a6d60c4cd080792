//! Cluster-wide state: VMIDs, quorum and device mappings.

use std::{collections::BTreeMap, ops::RangeInclusive};

use crate::{
    Error, ErrorKind, NodeName, Reader, Vmid,
    client::Call,
    wire::{Object, Scalar},
};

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
    /// Whether the node takes part.
    pub is_online: bool,
}

impl Reader {
    /// The lowest free VMID. It is not reserved. Needs no privilege.
    pub async fn next_id(&self) -> Result<Vmid, Error> {
        let reply = self.call(Call::get("/cluster/nextid", &[])).await?;
        let vmid = reply.data::<Scalar>()?.vmid();
        vmid.ok_or_else(|| Error::bad_reply("it has no VMID"))
    }

    /// The range from which [`Self::next_id`] picks. Without `Sys.Audit` on `/`, Proxmox hides the
    /// datacenter's own range, and this gives the default.
    pub async fn next_id_range(&self) -> Result<RangeInclusive<u32>, Error> {
        #[derive(serde::Deserialize)]
        struct Options<'a> {
            #[serde(borrow, default, rename = "next-id")]
            next_id: Object<'a>,
        }

        let reply = self.call(Call::get("/cluster/options", &[])).await?;
        let range = reply.data::<Options>()?.next_id;
        let end: u32 = range.get("upper").number().unwrap_or(1_000_000);
        Ok(range.get("lower").number().unwrap_or(100)..=end.saturating_sub(1))
    }

    /// Whether no guest on any node has this id, visible to the caller or not. Needs no privilege.
    pub async fn is_id_free(&self, vmid: Vmid) -> Result<bool, Error> {
        let call = Call::get("/cluster/nextid", &[]).param("vmid", vmid);
        match self.call(call).await {
            // Callers conclude from "free" that a VM is gone, so only an exact reply counts.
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

    /// How many devices each PCI resource mapping has on each host. Lists the mappings on which
    /// the caller has a `Mapping` privilege.
    pub async fn pci_mappings(&self) -> Result<BTreeMap<String, BTreeMap<NodeName, u32>>, Error> {
        let count = |(mapping, cards): (String, Vec<(NodeName, String)>)| {
            let mut devices = BTreeMap::new();
            for (host, _) in cards {
                *devices.entry(host).or_default() += 1;
            }
            (mapping, devices)
        };
        Ok(self.mapped_cards().await?.into_iter().map(count).collect())
    }

    /// The host and the PCI address of each device, by mapping.
    pub(super) async fn mapped_cards(
        &self,
    ) -> Result<BTreeMap<String, Vec<(NodeName, String)>>, Error> {
        #[derive(serde::Deserialize)]
        struct Row {
            id: String,
            #[serde(default)]
            map: Vec<String>,
        }

        let card = |device: &String| {
            let field = |name| device.split(',').find_map(|part| part.strip_prefix(name));
            Some((
                field("node=")?.parse().ok()?,
                field("path=").unwrap_or_default().into(),
            ))
        };
        let cards = |row: Row| (row.id, row.map.iter().filter_map(card).collect());
        let reply = self.call(Call::get("/cluster/mapping/pci", &[])).await?;
        Ok(reply.rows()?.map(cards).collect())
    }
}
