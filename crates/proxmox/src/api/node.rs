//! A node's architecture, networks and certificates.

use crate::{Client, Error, Fingerprint, NodeName, client::Call, wire::Object};

/// Something to which a network device can be attached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bridge {
    /// Its name, such as `vmbr0`.
    pub name: String,
    /// `bridge`, `OVSBridge` or `vnet`.
    pub kind: String,
    /// Its MTU, if one is set.
    pub mtu: Option<u16>,
}

impl Client {
    /// The node's bridges and SDN vnets that the caller may use or audit, sorted by name.
    pub async fn bridges(&self, node: &NodeName) -> Result<Vec<Bridge>, Error> {
        let call = Call::get("/nodes/{node}/network", &[node]).param("type", "any_bridge");
        let bridge = |row: Object| {
            Some(Bridge {
                name: row.get("iface").string()?,
                kind: row.get("type").string().unwrap_or_default(),
                mtu: row.get("mtu").number(),
            })
        };
        let mut bridges: Vec<_> = self.call(call).await?.rows()?.filter_map(bridge).collect();
        bridges.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(bridges)
    }

    /// The node's architecture as its kernel names it: `x86_64` or `aarch64`. Early releases of
    /// Proxmox VE 8 do not tell. Needs `Sys.Audit` on the node.
    pub async fn architecture(&self, node: &NodeName) -> Result<Option<String>, Error> {
        #[derive(serde::Deserialize)]
        struct Status<'a> {
            #[serde(borrow, default, rename = "current-kernel")]
            kernel: Option<Object<'a>>,
        }

        let reply = self
            .call(Call::get("/nodes/{node}/status", &[node]))
            .await?;
        let kernel = reply.data::<Status>()?.kernel;
        Ok(kernel.and_then(|kernel| kernel.get("machine").string()))
    }

    /// Tells installations apart: the fingerprint of the root CA that Proxmox made when it was
    /// installed. All nodes of a cluster give the same, whichever certificate they serve. Needs no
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
