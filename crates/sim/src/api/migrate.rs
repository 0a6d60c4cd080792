//! Migrating a VM.

use super::{Call, power::is_under_ha, rights};
use crate::{
    wire::{Answer, Failure, Result, data, die},
    world::{Script, StorageMap, World},
};

pub fn migrate(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, vmid, target) = (
        call.node(),
        call.vmid(),
        call.params.text("target").to_owned(),
    );
    if target == node {
        return Err(Failure::parameter("target", "target is local node."));
    }
    world.require_quorum()?;
    world.host(&target)?;
    let vm = world.qemu(node, vmid)?;
    vm.check_lock()?;
    if vm.record.running && !call.params.flag("online") {
        die!("can't migrate running VM without --online");
    }
    let map = StorageMap::parse(call.params.text("targetstorage"));
    check_storages(world, vmid, &target, &map)?;
    let may_copy = !vm.record.running || call.params.flag("with-local-disks");
    let duration = world.jittered(|timing| timing.migrate);
    let source = node.to_owned();
    let script = world.locking(node, vmid).run(move |world, worker| {
        if let Err(cause) = check_migration(world, &source, vmid, &target, &map, may_copy) {
            worker.log.extend(abort_log(&cause.line()));
            die!("migration aborted");
        }
        world.set_key(vmid, "lock", Some("migrate".into()))?;
        worker.on_failure(move |world, _| {
            world.set_key(vmid, "lock", None).ok();
            Failure::new(500, "migration aborted")
        });
        worker.next(Script::default().work(duration).run(move |world, _| {
            check_online(world, &target)?;
            world.check_room(vmid, &target, &map)?;
            world.relocate_to(vmid, &target, &map)?;
            world.set_key(vmid, "lock", None)
        }));
        Ok(())
    });
    if is_under_ha(world, vmid) {
        let source = node.to_owned();
        let request = Script::default()
            .run(move |world, _| world.spawn(&source, "qmigrate", vmid, script).map(drop));
        return data(world.spawn(node, "hamigrate", vmid, request)?);
    }
    data(world.spawn(node, "qmigrate", vmid, script)?)
}

/// A disk that cannot move is named on a line of its own, which does not say `ERROR`.
fn abort_log(cause: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut error = cause;
    if cause.starts_with("can't migrate local disk") {
        lines.push(cause.to_owned());
        error = "Problem found while scanning volumes - can't migrate VM - check log";
    }
    lines.extend([
        format!("ERROR: {error}"),
        "aborting phase 1 - cleanup resources".into(),
        format!("ERROR: migration aborted (duration 00:00:00): {error}"),
    ]);
    lines
        .iter()
        .map(|line| format!("2027-01-15 08:00:00 {line}"))
        .collect()
}

fn check_migration(
    world: &World,
    source: &str,
    vmid: u32,
    target: &str,
    map: &StorageMap,
    may_copy: bool,
) -> Result<()> {
    world.qemu(source, vmid)?.check_lock()?;
    check_online(world, target)?;
    if !world.migratable_disks(vmid, target, map)?.is_empty() && !may_copy {
        die!("can't live migrate attached local disks without with-local-disks option");
    }
    world.check_room(vmid, target, map)
}

fn check_online(world: &World, node: &str) -> Result<()> {
    if !world.host(node)?.online() {
        die!("Can't connect to destination address using public key");
    }
    Ok(())
}

fn check_storages(world: &World, vmid: u32, target: &str, map: &StorageMap) -> Result<()> {
    for name in map.targets() {
        world.require(&format!("/vms/{vmid}"), &["VM.Config.Disk"])?;
        let storage = world.storage_on(target, name)?;
        rights::allocate_space(world, name)?;
        if !storage.holds("images") {
            die!("storage '{name}' does not support vm images");
        }
    }
    Ok(())
}
