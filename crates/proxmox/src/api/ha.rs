//! High availability. Reads need `Sys.Audit` on `/`, changes `Sys.Console` there.

use std::collections::BTreeSet;

use crate::{
    Client, Error, ErrorKind, NodeName, Reader, Vmid,
    client::Call,
    wire::{Object, comma_list},
};

const RESOURCE: &str = "/cluster/ha/resources/{sid}";

/// A VM that the HA manager controls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HaResource {
    /// The VM.
    pub vmid: Vmid,
    /// The requested state, such as `started`.
    pub state: String,
    /// The resource's group, under [`HaStyle::Groups`].
    pub group: Option<String>,
    /// The resource's notes.
    pub comment: String,
}

/// How a release keeps an HA resource on certain hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HaStyle {
    /// Proxmox VE 8: a resource names its group, which must exist first and be removed last.
    Groups,
    /// Proxmox VE 9: a node-affinity rule names its resources, and is deleted with the last one.
    Rules,
}

impl HaStyle {
    /// The name of the rule that an upgrade to release 9 makes of this group.
    pub fn rule_of_group(group: &str) -> String {
        format!("ha-group-{group}")
    }

    fn route(self) -> &'static str {
        match self {
            Self::Groups => "/cluster/ha/groups/{group}",
            Self::Rules => "/cluster/ha/rules/{rule}",
        }
    }
}

fn sid(vmid: Vmid) -> String {
    format!("vm:{vmid}")
}

fn resource(row: &Object) -> Option<HaResource> {
    Some(HaResource {
        vmid: row.get("sid").text()?.strip_prefix("vm:")?.parse().ok()?,
        state: row.get("state").text().unwrap_or("started").to_owned(),
        group: row.get("group").string(),
        comment: row.get("comment").string().unwrap_or_default(),
    })
}

impl Reader {
    /// The style that the cluster uses now. After an upgrade to release 9 it keeps its groups
    /// until every host has been upgraded.
    pub async fn ha_style(&self) -> Result<HaStyle, Error> {
        match self.call(Call::get("/cluster/ha/groups", &[])).await {
            Ok(_) => Ok(HaStyle::Groups),
            Err(error) if error.kind() == ErrorKind::HaGroupsMigrated => Ok(HaStyle::Rules),
            Err(error) => Err(error),
        }
    }

    /// A VM's HA entry, if it has one.
    pub async fn ha_resource(&self, vmid: Vmid) -> Result<Option<HaResource>, Error> {
        let Some(reply) = self.find(Call::get(RESOURCE, &[&sid(vmid)])).await? else {
            return Ok(None);
        };
        let found = resource(&reply.data()?).map(Some);
        found.ok_or_else(|| Error::bad_reply("it has no HA resource"))
    }

    /// The hosts of a group or node-affinity rule, if there is one of this name.
    pub async fn ha_confinement(
        &self,
        style: HaStyle,
        name: &str,
    ) -> Result<Option<BTreeSet<NodeName>>, Error> {
        let Some(reply) = self.find(Call::get(style.route(), &[&name])).await? else {
            return Ok(None);
        };
        let entries = reply.data::<Object>()?.get("nodes").comma_list();
        // An entry is a host and perhaps its priority, as in `pve1:2`.
        let host = |entry: &String| entry.split(':').next()?.parse().ok();
        Ok(Some(entries.iter().filter_map(host).collect()))
    }
}

impl Client {
    /// Puts a VM under HA, which starts it if it is stopped.
    pub async fn add_ha_resource(
        &self,
        vmid: Vmid,
        group: Option<&str>,
        comment: &str,
    ) -> Result<(), Error> {
        let call = Call::post("/cluster/ha/resources", &[])
            .param("sid", sid(vmid))
            .param("comment", comment)
            .optional("group", group);
        self.call(call).await?.done()
    }

    /// Moves an HA resource into a group, or out of the one it is in.
    pub async fn set_ha_group(&self, vmid: Vmid, group: Option<&str>) -> Result<(), Error> {
        let call = Call::put(RESOURCE, &[&sid(vmid)]);
        let call = match group {
            Some(group) => call.param("group", group),
            None => call.param("delete", "group"),
        };
        self.call(call).await?.done()
    }

    /// Removes a VM from HA and from any rule, without starting or stopping it.
    pub async fn delete_ha_resource(&self, vmid: Vmid) -> Result<(), Error> {
        let call = Call::delete(RESOURCE, &[&sid(vmid)]);
        self.call(call).await?.done()
    }

    /// Makes a restricted group, which `vmid` has yet to join, or a strict node-affinity rule for
    /// `vmid`, which must be an HA resource already.
    pub async fn add_ha_confinement(
        &self,
        style: HaStyle,
        name: &str,
        vmid: Vmid,
        hosts: &BTreeSet<NodeName>,
    ) -> Result<(), Error> {
        let call = match style {
            HaStyle::Groups => Call::post("/cluster/ha/groups", &[])
                .param("group", name)
                .flag("restricted", true),
            HaStyle::Rules => Call::post("/cluster/ha/rules", &[])
                .param("rule", name)
                .param("type", "node-affinity")
                .param("resources", sid(vmid))
                .flag("strict", true),
        };
        let call = call.param("nodes", comma_list(hosts));
        self.call(call).await?.done()
    }

    /// Replaces the hosts of a group or node-affinity rule.
    pub async fn set_ha_confinement(
        &self,
        style: HaStyle,
        name: &str,
        hosts: &BTreeSet<NodeName>,
    ) -> Result<(), Error> {
        let call = Call::put(style.route(), &[&name])
            .optional("type", (style == HaStyle::Rules).then_some("node-affinity"))
            .param("nodes", comma_list(hosts));
        self.call(call).await?.done()
    }

    /// Removes a rule, or a group that no resource uses. One that is already gone is no error.
    pub async fn delete_ha_confinement(&self, style: HaStyle, name: &str) -> Result<(), Error> {
        let call = Call::delete(style.route(), &[&name]);
        self.call(call).await?.done()
    }
}
