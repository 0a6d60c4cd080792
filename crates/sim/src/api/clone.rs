//! Cloning, with each intermediate state that a client can observe.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Call, cpu, rights};
use crate::{
    config::Kind,
    faults::Fault,
    wire::{Answer, Params, Result, data, die},
    world::{
        Lock, Script, Settings, World,
        devices::{Drive, drives, is_drive},
        volumes::{Allocation, format_of, is_base, storage_of},
    },
};

#[derive(Clone)]
struct Request {
    node: String,
    source: u32,
    vmid: u32,
    params: Params,
}

/// What the checks found.
struct Plan {
    config: Settings,
    /// The drives that get new volumes, in key order.
    disks: Vec<(String, Drive)>,
    full: bool,
}

pub fn clone(world: &mut World, call: &mut Call) -> Result<Answer> {
    let vmid = call.params.number("newid").unwrap_or_default();
    let request = Request {
        node: call.node().into(),
        source: call.vmid(),
        vmid,
        params: call.params.clone(),
    };
    world.qemu_to_run(&request.node, request.source)?;
    check(world, &request)?;

    let Request { node, source, .. } = request.clone();
    let (source_lock, wait) = (Lock::vm(&node, source), world.timing.lock_wait / 10);
    let name = request.params.get("name").map(String::from);
    let script = Script::default().run(move |world, worker| {
        if matches!(worker.fault, Some(Fault::VmidTakenInTask)) {
            world.take_vmid(vmid, name.as_deref());
        }
        Ok(())
    });
    let script = if world.vm(source)?.record.running {
        script.lock(source_lock, wait)
    } else {
        script.lock_shared(source_lock, wait)
    };
    let script = script
        .lock(Lock::vm(&node, vmid), wait)
        .run(move |world, worker| {
            let plan = check(world, &request)?;
            let serial = write_placeholder(world, &request)?;
            let made = Made::default();
            worker.next(copy(world, &request, plan, &made)?.then(finish(world, &request)));
            worker.on_failure(move |world, failure| {
                undo(world, &request, serial, &made);
                format!("clone failed: {}", failure.line()).into()
            });
            Ok(())
        });
    data(world.spawn(&node, "qmclone", source, script)?)
}

fn check(world: &World, request: &Request) -> Result<Plan> {
    let Request {
        node, params, vmid, ..
    } = request;
    rights::pool_exists(world, params.get("pool"))?;
    let target = params.get("target").filter(|target| target != node);
    if let Some(target) = target {
        world.host(target)?;
    }
    if let Some(name) = params.get("storage") {
        let storage = world.storage_on(node, name)?;
        if let Some(target) = target {
            world.storage_on(target, name)?;
            if !storage.shared {
                die!("can't clone to non-shared storage '{name}'");
            }
        }
    }
    world.require_quorum()?;
    let source = world.qemu(node, request.source)?;
    source.check_lock()?;
    let config = match params.get("snapname") {
        Some(name) => source
            .snapshots
            .get(name)
            .ok_or_else(|| format!("snapshot '{name}' does not exist"))?,
        None => &source.record.config,
    };
    let is_template = source.record.kind == Kind::Template;
    let full = params.get("full").map_or(!is_template, |full| full == "1");
    if let Some(name) = ["storage", "format"]
        .into_iter()
        .find(|name| !full && params.get(name).is_some())
    {
        die!("parameter '{name}' not allowed for linked clones");
    }

    let disks = drives(config)
        .filter(|(key, drive)| is_drive(key) && !drive.is_cdrom() && drive.volume().is_some());
    let disks: Vec<_> = disks.map(|(key, drive)| (key.to_owned(), drive)).collect();
    check_rights(world, request, config)?;
    if let Some(target) = target.filter(|_| !world.local_volumes(config).is_empty()) {
        die!("can't clone VM to node '{target}' (VM uses local storage)");
    }
    if world.qemu(node, *vmid).is_ok() {
        die!("unable to create VM {vmid}: config file already exists");
    }
    for (key, drive) in disks
        .iter()
        .filter(|(_, drive)| !full && !drive.is_cloud_init())
    {
        let kind = world.storage(storage_of(&drive.file))?.kind.as_str();
        let from_snapshot = params.get("snapname").is_some() && matches!(kind, "rbd" | "lvmthin");
        if kind == "lvm" || !(is_base(&drive.file) || from_snapshot) {
            die!(
                "Linked clone feature is not supported for '{}' ({key})",
                drive.file
            );
        }
    }
    Ok(Plan {
        config: config.clone(),
        disks,
        full,
    })
}

/// The caller needs what it would need to give a VM each of the source's devices.
fn check_rights(world: &World, request: &Request, config: &Settings) -> Result<()> {
    // Storages are checked before bridges and mappings.
    let (disks, others): (Vec<_>, Vec<_>) = config.iter().partition(|(key, _)| is_drive(key));
    for (key, value) in disks.into_iter().chain(others) {
        let drive = Drive::parse(value);
        if !is_drive(key) || drive.file == "cdrom" {
            rights::device(world, &request.node, key, value)?;
        } else if drive.file.starts_with('/') {
            die!("unable to parse volume ID '{}'", drive.file);
        } else if let Some((storage, _)) = drive.volume() {
            world.storage(storage)?;
            if !drive.is_cdrom() && !drive.is_cloud_init() {
                rights::allocate_space(world, request.params.get("storage").unwrap_or(storage))?;
            }
        }
    }
    if let Some(storage) = config.get("vmstatestorage") {
        rights::allocate_space(world, storage)?;
    }
    cpu::require_model(world, config.get("cpu").map(String::as_str), None)
}

/// Writes the placeholder config, which is the same for every clone by any caller.
fn write_placeholder(world: &mut World, request: &Request) -> Result<u64> {
    let Request {
        node, vmid, params, ..
    } = request;
    if world.vms.contains_key(vmid) {
        die!(
            "close (rename) atomic file '/etc/pve/nodes/{node}/qemu-server/{vmid}.conf' failed: File exists"
        );
    }
    let placeholder = [
        ("lock", "clone"),
        ("description", " qmclone temporary file"),
    ];
    let placeholder = placeholder.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let serial = world.register(node, *vmid, placeholder.into(), params.flatten())?;
    world.vm_mut(*vmid)?.behaviour = world.vm(request.source)?.behaviour;
    Ok(serial)
}

/// The new drives so far, by key. The config lists one only once it is filled.
type Made = Arc<Mutex<Vec<(String, Drive)>>>;

fn copy(world: &mut World, request: &Request, plan: Plan, made: &Made) -> Result<Script> {
    let Request {
        node,
        vmid,
        params,
        source,
    } = request.clone();
    let mut config = world.fresh_identity(&plan.config);
    let source_name = plan
        .config
        .get("name")
        .cloned()
        .unwrap_or_else(|| source.to_string());
    let name = params
        .get("name")
        .map_or_else(|| format!("Copy-of-VM-{source_name}"), String::from);
    config.extend([("name".into(), name), ("lock".into(), "clone".into())]);
    if let Some(description) = params.get("description").filter(|text| !text.is_empty()) {
        config.insert("description".into(), description.trim_end().into());
    }
    let write = |made: Made, mut config: Settings| {
        move |world: &mut World, _: &mut _| {
            config.extend(
                made.lock()
                    .iter()
                    .map(|(key, drive)| (key.clone(), drive.to_string())),
            );
            world.edit(vmid, "config", |vm| vm.config = config)
        }
    };

    let total = world.jittered(|timing| {
        if plan.full {
            timing.full_clone
        } else {
            timing.linked_clone
        }
    });
    let copies = plan
        .disks
        .iter()
        .filter(|(_, drive)| !drive.is_cloud_init())
        .count();
    let each = total / u32::try_from(copies.max(1)).unwrap_or(u32::MAX);
    let mut script = Script::default();
    if copies == 0 {
        script = script.work(total).run(write(made.clone(), config.clone()));
    }
    for (key, drive) in plan.disks {
        let storage = params
            .get("storage")
            .unwrap_or(storage_of(&drive.file))
            .to_owned();
        let (lock, is_copied) = (world.storage_lock(&node, &storage)?, !drive.is_cloud_init());
        let (node, params, so_far, full) = (node.clone(), params.clone(), made.clone(), plan.full);
        script = script.then(world.on_storage(lock, move |world, worker| {
            let kind = if full { "full" } else { "linked" };
            worker.log.push(format!(
                "create {kind} clone of drive {key} ({})",
                drive.file
            ));
            let file = if is_copied {
                let parent = (!full).then_some(drive.file.as_str());
                let format = params.get("format").or(Some(if full {
                    format_of(&drive.file)
                } else {
                    "qcow2"
                }));
                world.allocate(
                    &node,
                    &Allocation {
                        parent,
                        format,
                        ..Allocation::new(&storage, vmid, drive.size())
                    },
                )?
            } else {
                world.allocate_cloud_init(&node, &storage, vmid)?
            };
            so_far.lock().push((key, Drive { file, ..drive }));
            Ok(())
        }));
        if is_copied {
            script = script.work(each);
        }
        script = script.run(write(made.clone(), config.clone()));
    }
    Ok(script)
}

/// Finishes the clone: removes the lock, then moves the VM, and last adds it to its pool.
fn finish(world: &World, request: &Request) -> Script {
    let (vmid, step) = (request.vmid, world.timing.step);
    let mut script = Script::default()
        .sleep(step)
        .run(move |world, _| world.set_key(vmid, "lock", None));
    if let Some(target) = request
        .params
        .get("target")
        .filter(|target| *target != request.node)
    {
        let target = target.to_owned();
        script = script
            .sleep(step)
            .run(move |world, _| world.relocate(vmid, &target));
    }
    if let Some(pool) = request.params.get("pool").map(String::from) {
        script = script
            .sleep(step)
            .run(move |world, _| world.join_pool(vmid, &pool));
    }
    script
}

/// Proxmox seeks the config only on the source's host, so a VM that has moved stays, without disks.
fn undo(world: &mut World, request: &Request, serial: u64, made: &Made) {
    for (_, drive) in made.lock().iter() {
        // A disk on a storage that is down stays.
        world.try_free(&request.node, &drive.file).ok();
    }
    if world
        .qemu(&request.node, request.vmid)
        .is_ok_and(|vm| vm.record.serial == serial)
    {
        world.unregister(request.vmid);
    }
}
