//! Creating a VM, and turning one into a template.

use std::time::Duration;

use super::{Call, config, cpu, power, rights, tags};
use crate::{
    config::{Kind, Version},
    wire::{Answer, Params, Result, data, die},
    world::{
        Script, Settings, World,
        devices::{drives, family, is_drive},
    },
};

pub fn create(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, vmid, params) = (call.node().to_owned(), call.vmid(), call.params.clone());
    let mut settings = config::settings(&params);
    cpu::check_type(world, &params)?;
    rights::pool_exists(world, params.get("pool"))?;
    world.require_quorum()?;
    rights::allocate(world, params.text("vmid"), params.get("pool"))?;
    for (key, value) in &settings {
        rights::device(world, &node, key, value)?;
        if key != "tags" {
            rights::key(world, vmid, params.get("pool"), key, Some(value))?;
        }
    }
    cpu::require_model(world, params.get("cpu"), None)?;
    if params.flag("ha-managed") {
        world.require("/", &["Sys.Console"])?;
    }
    let reserved = Settings::from([("lock".into(), "create".into())]);
    world.register(&node, vmid, reserved, params.flatten())?;

    let imports = drives(&settings).any(|(_, drive)| drive.options.contains_key("import-from"));
    let copying = if imports {
        world.jittered(|timing| timing.full_clone)
    } else {
        Duration::ZERO
    };
    let duration = world.jittered(|timing| timing.config) + copying;
    let leftovers = world.disks_named_for(&node, vmid);
    let script = Script::default()
        .run(move |_, worker| {
            worker.on_failure(move |world, failure| {
                world.discard_except(vmid, &leftovers);
                format!("unable to create VM {vmid} - {}", failure.line()).into()
            });
            Ok(())
        })
        .then(world.locking(&node, vmid))
        .run(move |world, worker| {
            // The disks come first, so a killed task leaves some that no config names.
            for (key, value) in settings.iter_mut().filter(|(key, _)| is_drive(key)) {
                *value = world.materialise(vmid, key, value)?;
            }
            let rest = Script::default().work(duration);
            worker.next(rest.run(move |world, _| finish(world, vmid, &params, settings)));
            Ok(())
        });
    data(world.spawn(&node, "qmcreate", vmid, script)?)
}

fn finish(world: &mut World, vmid: u32, params: &Params, mut settings: Settings) -> Result<()> {
    // Version 8 does not check a new VM's tags. Version 9 does so on the VM's own path, where a
    // pool's roles do not reach yet, and takes a Perl reference for a tag that is being removed.
    if let Some(new) = params.get("tags").filter(|_| world.version == Version::V9) {
        tags::require(world, vmid, Some("HASH(0x5a1b2c3d4e5f)"), Some(new))?;
    }
    if let Some(boot) = default_boot(&settings) {
        settings.entry("boot".into()).or_insert(boot);
    }
    let meta = format!("creation-qemu=10.0.2,ctime={}", world.unix(world.now));
    settings.insert("meta".into(), meta);
    world.install(vmid, settings)?;
    if let Some(tags) = params.get("tags").filter(|_| world.version == Version::V8) {
        // On version 8, only an update sorts the tags.
        world.set_key(vmid, "tags", Some(tags.into()))?;
    }
    if params.flag("template") {
        world.mark_template(vmid)?;
        world.make_base_volumes(vmid)?;
    }
    if let Some(pool) = params.get("pool") {
        world.join_pool(vmid, pool)?;
    }
    match (params.flag("ha-managed"), params.flag("start")) {
        (true, true) => world.request_ha(vmid, "started"),
        (true, false) => world.request_ha(vmid, "stopped"),
        (false, true) => power::spawn_start(world, params.text("node"), vmid).map(drop),
        (false, false) => Ok(()),
    }
}

/// The first disk, the first CD drive and the first NIC.
fn default_boot(settings: &Settings) -> Option<String> {
    let first = |wants_cd: bool| {
        let on_bus =
            |bus: &'static str| drives(settings).filter(move |(key, _)| family(key) == bus);
        let mut all = ["ide", "scsi", "virtio", "sata"]
            .into_iter()
            .flat_map(on_bus);
        all.find(|(_, drive)| (drive.is_cdrom() || drive.is_cloud_init()) == wants_cd)
            .map(|(key, _)| key)
    };
    let nic = settings
        .keys()
        .map(String::as_str)
        .find(|key| family(key) == "net");
    let order: Vec<_> = [first(false), first(true), nic]
        .into_iter()
        .flatten()
        .collect();
    (!order.is_empty()).then(|| format!("order={}", order.join(";")))
}

/// The config says `template` before the disks are converted, and a failure does not undo that.
pub fn template(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, vmid) = (call.node().to_owned(), call.vmid());
    check_convertible(world, &node, vmid)?;
    let duration = world.jittered(|timing| timing.config);
    let script = world
        .locking(&node, vmid)
        .run(move |world, _| {
            check_convertible(world, &node, vmid)?;
            world.require_writable(&node, vmid)?;
            world.mark_template(vmid)
        })
        .work(duration)
        .run(move |world, _| world.make_base_volumes(vmid));
    data(world.spawn(call.node(), "qmtemplate", vmid, script)?)
}

fn check_convertible(world: &World, node: &str, vmid: u32) -> Result<()> {
    let vm = world.qemu(node, vmid)?;
    vm.check_lock()?;
    if !vm.snapshots.is_empty() {
        die!("unable to create template, because VM contains snapshots");
    }
    if vm.record.kind == Kind::Template {
        die!("you can't convert a template to a template");
    }
    if vm.record.running {
        die!("you can't convert a VM to template if VM is running");
    }
    Ok(())
}
