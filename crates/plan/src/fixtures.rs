//! Small values that the tests build on.

use capve_proxmox::{NodeName, NodeRow, NodeState, Resources, Storage, VmRow, Vmid};

use crate::{
    Inventory, Key,
    mark::{ClusterId, Mark},
    record::Sizes,
    scheduler::{Candidate, Route},
};

pub(crate) const HOST_MIB: u64 = 16_384;

pub(crate) fn vmid(id: u32) -> Vmid {
    Vmid::new(id).unwrap()
}

pub(crate) fn host(name: &str) -> NodeName {
    name.parse().unwrap()
}

pub(crate) fn mark() -> Mark {
    Mark {
        uuid: "00000000-0000-4000-8000-000000000001".parse().unwrap(),
        vmid: vmid(500),
        machine: Key::new("team", "web-1"),
        cluster: ClusterId(0xc1),
        is_unconfigured: false,
    }
}

pub(crate) fn row(id: u32, on: &str) -> VmRow {
    VmRow::new(vmid(id), host(on))
}

pub(crate) fn storage(id: &str, content: &str, is_shared: bool) -> Storage {
    Storage {
        id: id.parse().unwrap(),
        kind: "dir".into(),
        content: [content.to_owned()].into(),
        is_available: true,
        is_shared,
        total_bytes: None,
        available_bytes: None,
    }
}

/// A candidate for a one-core clone of template 9000, which is on `pve1`.
pub(crate) fn candidate(on: &str, memory_mib: u64) -> Candidate {
    Candidate {
        host: host(on),
        domain: None,
        template: (host("pve1"), vmid(9000)),
        route: Route::default(),
        shared_storage: None,
        seed_storage: storage("local", "iso", false),
        sizes: Sizes {
            sockets: 1,
            cores: 1,
            memory_mib,
        },
        disk_gib: 10,
        devices: Vec::new(),
        devices_on_host: std::collections::BTreeMap::new(),
        space: Vec::new(),
    }
}

/// Three hosts that are online, with these guests.
pub(crate) fn inventory(rows: impl IntoIterator<Item = VmRow>) -> Inventory {
    let node = |name| NodeRow {
        name: host(name),
        state: NodeState::Online,
        is_in_maintenance: false,
        cpus: Some(8),
        memory_bytes: Some(HOST_MIB << 20),
        used_memory_bytes: None,
    };
    let mut vms = Vec::from_iter(rows);
    vms.sort_by_key(|row| row.vmid);
    Inventory {
        installation: "site".into(),
        resources: Resources {
            vms,
            nodes: ["pve1", "pve2", "pve3"].map(node).into(),
            storages: Vec::new(),
        },
    }
}
