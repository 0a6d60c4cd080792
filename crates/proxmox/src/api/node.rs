//! A node's hardware, networks and certificates.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Error, Fingerprint, NodeName, Reader, client::Call, wire::Object};

/// A bridge or SDN VNet, to which a network device can be attached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bridge {
    /// The bridge's name, such as `vmbr0`.
    pub name: String,
    /// `bridge`, `OVSBridge` or `vnet`.
    pub kind: String,
}

/// Stops the recursion in a cyclic configuration. A bridge on a VLAN on a bond has fewer layers.
const MAX_LAYERS: u8 = 6;
const ETHERNET_MTU: u16 = 1500;

struct Interface {
    mtu: Option<u16>,
    ports: Vec<String>,
}

impl Interface {
    fn of(row: &Object) -> Self {
        let keys = [
            "bridge_ports",
            "slaves",
            "ovs_ports",
            "ovs_bonds",
            "vlan-raw-device",
        ];
        let lists = keys.into_iter().filter_map(|key| row.get(key).text());
        let ports = lists
            .flat_map(str::split_whitespace)
            .filter(|port| *port != "none");
        Self {
            mtu: row.get("mtu").number(),
            ports: ports.map(Into::into).collect(),
        }
    }
}

/// The largest MTU that an interface can have, or `None` if an interface below it is not listed.
fn mtu(name: &str, all: &BTreeMap<String, Interface>, layers: u8) -> Option<u16> {
    let below = |port: &str| mtu(port, all, layers.checked_sub(1)?);
    match (all.get(name), name.rsplit_once('.')) {
        (Some(Interface { mtu: Some(own), .. }), _) => Some(*own),
        (_, Some((parent, _vlan))) => below(parent),
        (Some(interface), None) => {
            (interface.ports.iter()).try_fold(ETHERNET_MTU, |max, port| Some(max.max(below(port)?)))
        }
        (None, None) => None,
    }
}

impl Reader {
    /// The node's bridges and SDN vnets that the caller may use or audit, sorted by name.
    pub async fn bridges(&self, node: &NodeName) -> Result<Vec<Bridge>, Error> {
        let call = Call::get("/nodes/{node}/network", &[node]).param("type", "any_bridge");
        let bridge = |row: Object| {
            Some(Bridge {
                name: row.get("iface").string()?,
                kind: row.get("type").string().unwrap_or_default(),
            })
        };
        let mut bridges: Vec<_> = self.call(call).await?.rows()?.filter_map(bridge).collect();
        bridges.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(bridges)
    }

    /// The MTU of each of the node's interfaces. One that sets none has that of its ports.
    pub async fn interface_mtus(&self, node: &NodeName) -> Result<BTreeMap<String, u16>, Error> {
        let reply = self
            .call(Call::get("/nodes/{node}/network", &[node]))
            .await?;
        let named = |row: Object| Some((row.get("iface").string()?, Interface::of(&row)));
        let all: BTreeMap<_, _> = reply.rows()?.filter_map(named).collect();
        let known = |name: &String| Some((name.clone(), mtu(name, &all, MAX_LAYERS)?));
        Ok(all.keys().filter_map(known).collect())
    }

    /// The CPU types that the node offers. Custom ones need `Sys.Audit` on `/nodes`.
    pub async fn cpu_types(&self, node: &NodeName) -> Result<BTreeSet<String>, Error> {
        let call = Call::get("/nodes/{node}/capabilities/qemu/cpu", &[node]);
        let name = |row: Object| row.get("name").string();
        Ok(self.call(call).await?.rows()?.filter_map(name).collect())
    }

    /// How many more mediated devices of each type a PCI mapping can give on the node. Needs
    /// `Sys.Audit` on `/`.
    pub async fn free_mediated_devices(
        &self,
        node: &NodeName,
        mapping: &str,
    ) -> Result<BTreeMap<String, u32>, Error> {
        let route = "/nodes/{node}/hardware/pci/{pci-id-or-mapping}/mdev";
        let cards = self.mapped_cards().await?.remove(mapping);
        let mut free = BTreeMap::<_, u32>::new();
        // For a query by the mapping's name, Proxmox would count only the first card.
        for (_, path) in cards.iter().flatten().filter(|(host, _)| host == node) {
            let reply = self.call(Call::get(route, &[node, path])).await?;
            for row in reply.rows::<Object>()? {
                let sum = free
                    .entry(row.get("type").string().unwrap_or_default())
                    .or_default();
                *sum = sum.saturating_add(row.get("available").number().unwrap_or(0));
            }
        }
        Ok(free)
    }

    /// Identifies the installation by the fingerprint of the root CA that Proxmox made at install
    /// time. All nodes of a cluster give the same, whichever certificate they serve. Needs no
    /// privilege.
    pub async fn installation_id(&self, node: &NodeName) -> Result<Fingerprint, Error> {
        let call = Call::get("/nodes/{node}/certificates/info", &[node]);
        let reply = self.call(call).await?;
        let mut certificates = reply.rows::<Object>()?;
        certificates
            .find(|row| row.get("filename").text() == Some("pve-root-ca.pem"))
            .and_then(|row| row.get("fingerprint").parse())
            .ok_or_else(|| Error::bad_reply("it has no fingerprint of pve-root-ca.pem"))
    }
}
