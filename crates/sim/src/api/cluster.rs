//! The views of the whole cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::Call;
use crate::{
    config::Version,
    wire::{Answer, Failure, Result, data, die},
    world::{World, statistics::Row},
};

const NEXT_IDS: std::ops::Range<u32> = 100..1_000_000;

pub fn release(version: Version) -> (&'static str, &'static str) {
    match version {
        Version::V8 => ("8.4", "8.4.1"),
        Version::V9 => ("9.2", "9.2.11"),
    }
}

pub fn version(world: &mut World, _: &mut Call) -> Result<Answer> {
    let (release, version) = release(world.version);
    data(json!({ "release": release, "version": version, "repoid": "0000000000000000" }))
}

pub fn next_id(world: &mut World, call: &mut Call) -> Result<Answer> {
    let is_free = |vmid: &u32| !world.knows_vmid(*vmid);
    let range = world.next_ids.clone().unwrap_or(NEXT_IDS);
    match call
        .params
        .number("vmid")
        .or_else(|| range.clone().find(is_free))
    {
        Some(vmid) if is_free(&vmid) => data(vmid.to_string()),
        Some(vmid) => Err(Failure::parameter(
            "vmid",
            format!("VM {vmid} already exists"),
        )),
        None => die!(
            "unable to get any free VMID in range [{}, {}]",
            range.start,
            range.end
        ),
    }
}

pub fn status(world: &mut World, call: &mut Call) -> Result<Answer> {
    let cluster = json!({
        "id": "cluster",
        "type": "cluster",
        "name": world.name,
        "nodes": world.hosts.len(),
        "quorate": u8::from(world.has_quorum()),
        "version": 1,
    });
    let nodes = world.hosts.iter().zip(1_usize..).map(|(host, number)| {
        json!({
            "id": format!("node/{}", host.spec.name),
            "type": "node",
            "name": host.spec.name,
            "nodeid": number,
            "online": u8::from(world.reaches(host)),
            "local": u8::from(number == call.entry + 1),
            "level": "",
            "ip": "127.0.0.1",
        })
    });
    let cluster = (world.hosts.len() > 1).then_some(cluster);
    data(cluster.into_iter().chain(nodes).collect::<Vec<_>>())
}

pub fn nodes(world: &mut World, _: &mut Call) -> Result<Answer> {
    let mut rows = node_rows(world);
    for (row, leaf) in rows.iter_mut().zip(&world.certificates.leaves) {
        row["ssl_fingerprint"] = leaf.fingerprint.as_str().into();
    }
    data(rows)
}

pub fn resources(world: &mut World, call: &mut Call) -> Result<Answer> {
    #[derive(Serialize)]
    #[serde(untagged)]
    #[expect(
        clippy::large_enum_variant,
        reason = "nearly all rows are of the large kind"
    )]
    enum Resource {
        Guest(Row),
        Other(Value),
    }

    let wanted = |kind| call.params.get("type").is_none_or(|asked| asked == kind);
    let mut rows = Vec::new();
    if call.params.get("type").is_none() {
        let pools = world
            .pools
            .keys()
            .filter(|pool| world.may(&format!("/pool/{pool}"), &["Pool.Audit"]));
        let row = |pool| json!({ "id": format!("/pool/{pool}"), "type": "pool", "pool": pool });
        rows.extend(pools.map(row).map(Resource::Other));
    }
    if wanted("vm") {
        rows.extend(guest_rows(world).into_iter().map(Resource::Guest));
    }
    if wanted("node") {
        rows.extend(node_rows(world).into_iter().map(Resource::Other));
    }
    if wanted("storage") {
        rows.extend(storage_rows(world).into_iter().map(Resource::Other));
    }
    data(rows)
}

/// Decides which VMs the caller may audit. VMs without ACL entries of their own differ only by
/// pool, so thousands of them cost one look-up for each pool.
pub struct Auditor<'a> {
    world: &'a World,
    with_own_acl: BTreeSet<u32>,
    /// For each pool, whether the caller may audit its members, and the pool itself.
    pools: BTreeMap<Option<&'a str>, (bool, bool)>,
}

impl<'a> Auditor<'a> {
    pub fn new(world: &'a World) -> Self {
        let own = world
            .access
            .acls
            .iter()
            .filter_map(|acl| acl.path.strip_prefix("/vms/")?.parse().ok());
        let pools = world
            .pools
            .keys()
            .map(|pool| Some(pool.as_str()))
            .chain([None])
            .map(|pool| {
                let members = world
                    .access
                    .privileges(&world.cause.caller, "/vms/0", pool)
                    .has("VM.Audit");
                (
                    pool,
                    (
                        members,
                        pool.is_some_and(|pool| {
                            world.may(&format!("/pool/{pool}"), &["Pool.Audit"])
                        }),
                    ),
                )
            });
        Self {
            world,
            with_own_acl: own.collect(),
            pools: pools.collect(),
        }
    }

    pub fn sees(&self, vmid: u32, pool: Option<&str>) -> bool {
        if self.with_own_acl.contains(&vmid) {
            return self.world.may(&format!("/vms/{vmid}"), &["VM.Audit"]);
        }
        self.rights(pool).0
    }

    fn rights(&self, pool: Option<&str>) -> (bool, bool) {
        self.pools.get(&pool).copied().unwrap_or_default()
    }
}

fn guest_rows(world: &World) -> Vec<Row> {
    let auditor = Auditor::new(world);
    let mut rows = world.rows();
    rows.retain_mut(|row| {
        let seen = auditor.sees(row.vmid, row.pool.as_deref());
        row.pool.take_if(|pool| !auditor.rights(Some(pool)).1);
        seen
    });
    rows
}

fn node_rows(world: &World) -> Vec<Value> {
    let rows = world.hosts.iter().zip(world.memory_in_use()).map(|(host, used)| {
        let name = &host.spec.name;
        let status = if world.reaches(host) { "online" } else { "offline" };
        let mut row = json!({ "id": format!("node/{name}"), "type": "node", "node": name, "status": status, "level": "" });
        if host.maintenance {
            row["hastate"] = "maintenance".into();
        }
        if world.reaches(host) && world.may(&format!("/nodes/{name}"), &["Sys.Audit"]) {
            let total = host.spec.memory_mib.saturating_mul(1 << 20);
            row["maxcpu"] = host.spec.cores.into();
            row["cpu"] = 0.02.into();
            row["maxmem"] = total.into();
            row["mem"] = used.min(total).into();
            row["uptime"] = (world.now.saturating_sub(host.since).as_secs() + 1).into();
        }
        row
    });
    rows.collect()
}

fn storage_rows(world: &World) -> Vec<Value> {
    let mut rows = Vec::new();
    for storage in &world.storages {
        if !world.may(&format!("/storage/{}", storage.name), &["Datastore.Audit"]) {
            continue;
        }
        for host in world
            .hosts
            .iter()
            .filter(|host| storage.is_enabled_on(&host.spec.name))
        {
            let (total, used) = world.usage(storage, &host.spec.name);
            rows.push(json!({
                "id": format!("storage/{}/{}", host.spec.name, storage.name),
                "type": "storage",
                "storage": storage.name,
                "node": host.spec.name,
                "plugintype": storage.kind,
                "content": storage.content.join(","),
                "shared": u8::from(storage.shared),
                "status": if world.reaches(host) && world.activate(&host.spec.name, &storage.name).is_ok() { "available" } else { "unknown" },
                "disk": used,
                "maxdisk": total,
            }));
        }
    }
    rows
}
