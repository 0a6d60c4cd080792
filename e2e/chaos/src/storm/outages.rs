//! Temporary faults of the site as a whole.

use std::time::Duration;

use capve_sim::{
    config::{IMAGE_STORAGE, TagPolicy, UserAllow},
    faults::Action,
};

use super::{Happening, Storm};
use crate::world::{HOME_TOKEN, HOSTS, SITE_PRIVILEGES, VM_PRIVILEGES};

pub(super) const FAULTS: &[Happening] = &[
    |storm| host(storm, |node| Action::HostDown { node }),
    |storm| host(storm, |node| Action::HostUnreachable { node }),
    |storm| host(storm, |node| Action::HostIsolated { node }),
    |storm| {
        let (node, duration) = (
            storm.pick(&HOSTS)?.to_owned(),
            storm.up_to(Duration::from_mins(1)),
        );
        storm.world.act(Action::HostReboot { node, duration }).ok()
    },
    |storm| storm.for_a_while(Action::Quorum { on: false }, Action::Quorum { on: true }),
    |storm| {
        storm.for_a_while(
            Action::StaleRows { on: true },
            Action::StaleRows { on: false },
        )
    },
    |storm| {
        let storage = storm.pick(&[IMAGE_STORAGE, "isos", "local"])?;
        let fill = |on| Action::FillStorage {
            storage: storage.to_owned(),
            on,
        };
        storm.for_a_while(fill(true), fill(false))
    },
    |storm| {
        let node = storm.pick(&HOSTS)?;
        let mark = |on| Action::Maintenance {
            node: node.to_owned(),
            on,
        };
        storm.for_a_while(mark(true), mark(false))
    },
    take_storages_down,
    slow_a_storage,
    restrict_tags,
    |storm| token(storm, |who| Action::Revoke { who }),
    |storm| token(storm, |who| Action::Expire { who }),
    |storm| {
        let privilege =
            storm.pick(&[&VM_PRIVILEGES[..], &SITE_PRIVILEGES, &["VM.Audit"; 4]].concat())?;
        token(storm, |who| Action::Restrict {
            who,
            privileges: vec![privilege.to_owned()],
        })
    },
];

fn host(storm: &mut Storm, fault: fn(String) -> Action) -> Option<()> {
    let node = storm.pick(&HOSTS)?.to_owned();
    storm.for_a_while(fault(node.clone()), Action::HostUp { node })
}

/// Takes down all storages for backups, for ISO images or for disks, on one host or everywhere.
fn take_storages_down(storm: &mut Storm) -> Option<()> {
    let content = storm.pick(&["backup", "iso", "images"])?;
    // Each disk leaked during the outage blocks a VMID, which a small range cannot spare.
    if content == "images" && storm.world.layout().vmids.is_some() {
        return None;
    }
    let node = storm.pick(&HOSTS).filter(|_| storm.rng.bool());
    let mut storages = storm.world.layout().site.storages.clone();
    storages.retain(|storage| storage.content.iter().any(|held| held == content));
    storages.iter().try_for_each(|storage| {
        let down = |on| Action::StorageDown {
            storage: storage.name.clone(),
            node: node.map(String::from),
            on,
        };
        storm.for_a_while(down(true), down(false))
    })
}

/// Slows a storage. Beyond five seconds, Proxmox also drops each upload that waits for it.
fn slow_a_storage(storm: &mut Storm) -> Option<()> {
    let storages = storm.world.layout().site.storages.clone();
    let (storage, duration) = (
        storm.pick(&storages)?.name,
        storm.up_to(Duration::from_secs(20)),
    );
    let slow = |duration| Action::SlowStorage {
        storage: storage.clone(),
        duration,
    };
    storm.for_a_while(slow(duration), slow(Duration::ZERO))
}

/// The rules may outlast the storm, since no machine needs a tag.
fn restrict_tags(storm: &mut Storm) -> Option<()> {
    let policy = TagPolicy {
        user_allow: storm.pick(&[
            UserAllow::None,
            UserAllow::List,
            UserAllow::Existing,
            UserAllow::Free,
        ])?,
        user_allow_list: vec!["worker".to_owned()],
        registered: Vec::from_iter(storm.rng.bool().then(|| "capve".to_owned())),
    };
    storm.world.act(Action::SetTagPolicy { policy }).ok()
}

fn token(storm: &mut Storm, fault: impl FnOnce(String) -> Action) -> Option<()> {
    storm.for_a_while(
        fault(HOME_TOKEN.to_owned()),
        Action::Restore {
            who: HOME_TOKEN.to_owned(),
        },
    )
}
