//! The QEMU guest agent. A call blocks one of the node's three workers until the guest answers,
//! so each has a short deadline and is never retried.

use std::net::IpAddr;

use derive_more::Debug;
use serde::Deserialize;

use crate::{
    Error, MacAddr, NodeName, Reader, Vmid,
    client::Call,
    wire::{Object, Scalar},
};

/// A network interface as the guest sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestInterface {
    /// The interface's name in the guest.
    pub name: String,
    /// The interface's Ethernet address, if it has one.
    pub mac: Option<MacAddr>,
    /// The interface's addresses with their prefix lengths, link-local ones too.
    pub addresses: Vec<(IpAddr, u8)>,
}

/// A file of the guest.
#[derive(Clone, Default, PartialEq, Eq, Debug)]
pub struct GuestFile {
    /// The file's text. `Debug` leaves it out, since it may be secret.
    #[debug(skip)]
    pub content: String,
    /// Whether Proxmox truncated the content.
    pub is_truncated: bool,
}

impl Reader {
    /// The guest's network interfaces, in its own order. The guest controls this data.
    pub async fn agent_interfaces(
        &self,
        node: &NodeName,
        vmid: Vmid,
    ) -> Result<Vec<GuestInterface>, Error> {
        #[derive(Deserialize)]
        struct Response<'a> {
            #[serde(borrow)]
            result: Vec<Interface<'a>>,
        }

        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "kebab-case", bound(deserialize = "'de: 'a"))]
        struct Interface<'a> {
            name: Scalar<'a>,
            hardware_address: Scalar<'a>,
            ip_addresses: Vec<Object<'a>>,
        }

        let address =
            |row: &Object| Some((row.get("ip-address").parse()?, row.get("prefix").number()?));
        let interface = |row: &Interface| GuestInterface {
            name: row.name.string().unwrap_or_default(),
            mac: row.hardware_address.parse(),
            addresses: row.ip_addresses.iter().filter_map(address).collect(),
        };
        let route = "/nodes/{node}/qemu/{vmid}/agent/network-get-interfaces";
        let reply = self
            .call(Call::get(route, &[node, &vmid]).for_agent())
            .await?;
        Ok(reply
            .data::<Response>()?
            .result
            .iter()
            .map(interface)
            .collect())
    }

    /// Reads a text file of the guest.
    pub async fn agent_read_file(
        &self,
        node: &NodeName,
        vmid: Vmid,
        path: &str,
    ) -> Result<GuestFile, Error> {
        let call = Call::get("/nodes/{node}/qemu/{vmid}/agent/file-read", &[node, &vmid]);
        let reply = self.call(call.param("file", path).for_agent()).await?;
        let file: Object = reply.data()?;
        Ok(GuestFile {
            content: file.get("content").string().unwrap_or_default(),
            is_truncated: file.get("truncated").flag(),
        })
    }
}
