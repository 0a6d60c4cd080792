//! Applies edits of a started machine's sizes. What differs for any other cause is only reported.

use capve_proxmox::{ConfigUpdate, PowerState, VmConfig, VmRow};

use super::{Action, Facts, Flow, Question, Step, disks, drives, facts::ask, living, seconds};
use crate::{
    Reason, Why,
    identity::OwnedVm,
    list,
    placement::{self, GIB, Growth},
    record::{Asked, Record, Sizes},
    vm::hardware,
};

/// Seconds between looks for a pending restart, since not every one shows in the inventory.
pub(super) const RESTART_CHECK: i64 = 300;

/// Succeeds once the VM's configuration has every edit since the record.
pub(super) fn apply(facts: &Facts<'_>, record: &Record) -> Flow {
    let asked = Asked::of(facts.spec);
    if asked == record.asked {
        return Ok(());
    }
    facts.vm_is_idle()?;
    let vm = living::owned(facts, record)?;
    let has = Sizes::of(vm.config());
    let edited = |now: Option<u32>, before: Option<u32>| now.filter(|_| now != before);
    let sockets = edited(asked.sockets, record.asked.sockets);
    let cores = edited(asked.cores, record.asked.cores);
    let memory = edited(asked.memory_mib, record.asked.memory_mib);
    let wants = Sizes {
        sockets: sockets.unwrap_or(has.sockets),
        cores: cores.unwrap_or(has.cores),
        memory_mib: memory.map_or(has.memory_mib, u64::from),
    };
    if asked
        .disks
        .keys()
        .any(|key| !record.asked.disks.contains_key(key))
    {
        facts.tenancy.check_spec(facts.spec)?;
        drives::check_storages(facts, vm.config())?;
    }
    // A slot is recorded before its disk is added, so that the disk is known for ours after a crash.
    let disks = disks::slots_after_edit(facts, record, &vm)?;
    if disks != record.disks {
        return Err(Action::Remember(Record {
            disks,
            ..record.clone()
        })
        .into());
    }
    let mut update = ConfigUpdate::of(vm.config());
    if sockets.or(cores).is_some() {
        hardware::use_all_cpus(&mut update, vm.config());
    }
    hardware::set_sizes(&mut update, vm.config(), wants);
    if has != wants {
        hardware::check_hotplug(&update.applied_to(vm.config()))?;
    }
    reserve(facts, record, &vm, wants)?;
    drives::set_disks(&mut update, vm.config(), facts.spec, &record.asked)?;
    living::write(facts, &vm, update)?;

    // Proxmox cannot grow a disk that waits for the VM's next start.
    let running = running_config(facts, &vm)?;
    let mut applied = asked.clone();
    let mut not_to_grow = record.asked.clone();
    for key in pending_disks(facts, vm.config(), running) {
        let bytes = vm.config().drive(&key).and_then(|drive| drive.size_bytes);
        let gib = u32::try_from(bytes.unwrap_or(0) / GIB).unwrap_or(u32::MAX);
        (not_to_grow.disks).extend(asked.disks.get(&key).map(|&wanted| (key.clone(), wanted)));
        applied
            .disks
            .entry(key)
            .and_modify(|wanted| *wanted = gib.min(*wanted));
    }
    drives::grow(facts, &vm, &record.disks, &not_to_grow)?;

    // An update that failed to plug the memory has left it pending, and Proxmox does not try again.
    if memory.is_some()
        && hardware::has_memory_hotplug(running)
        && running.memory_mib() != wants.memory_mib
    {
        let mut again = ConfigUpdate::of(vm.config());
        again.set("memory", wants.memory_mib);
        if facts.answers.is_unwritten(&again) {
            living::write(facts, &vm, again)?;
        }
    }
    let pending = restart_pending(facts, &vm, running);
    let next = Record {
        may_need_restart: record.may_need_restart
            || pending.is_some()
            || sockets.or(cores).or(memory).is_some(),
        unlisted_disks: disks::unlisted(record, &vm, &applied),
        asked: applied,
        ..record.clone()
    };
    match pending {
        Some(why) if next == *record => Err(Step::Wait(why, Some(seconds(RESTART_CHECK)))),
        _ => Err(Action::Remember(next).into()),
    }
}

fn running_config<'a>(facts: &Facts<'a>, vm: &OwnedVm) -> Flow<&'a VmConfig> {
    ask(facts.answers.running_config.as_ref(), || {
        Question::RunningConfig(vm.host().clone(), vm.vmid())
    })
}

/// The spec's disks that are configured, but that Proxmox could not plug into the running VM.
fn pending_disks(facts: &Facts<'_>, configured: &VmConfig, running: &VmConfig) -> Vec<String> {
    let keys = Asked::of(facts.spec).disks.into_keys();
    keys.filter(|key| configured.get(key).is_some() && running.get(key).is_none())
        .collect()
}

fn describe(config: &VmConfig) -> String {
    match config.vcpus() {
        Some(count) => format!("{} (limited to {count} CPUs by vcpus)", Sizes::of(config)),
        None => Sizes::of(config).to_string(),
    }
}

/// Says what the VM gets only at its next start, if there is anything.
fn restart_pending(facts: &Facts<'_>, vm: &OwnedVm, running: &VmConfig) -> Option<Why> {
    let (now, later) = (describe(running), describe(vm.config()));
    let mut gains = pending_disks(facts, vm.config(), running);
    if now != later {
        gains.insert(0, later);
    }
    (!gains.is_empty()).then(|| {
        let message = format!(
            "VM {} runs with {now}, and gets {} at its next start; drain the Node and reboot the \
             VM from Proxmox, which capve never does",
            vm.vmid(),
            list(gains)
        );
        Why::new(Reason::RestartPending, message)
    })
}

/// The CPUs and the bytes of memory that the inventory shows for a VM with this configuration.
pub(super) fn as_in_row(config: &VmConfig) -> (Option<u32>, Option<u64>) {
    let cpus = config.vcpus().or(Sizes::of(config).cpus().try_into().ok());
    (cpus, config.memory_mib().checked_mul(1 << 20))
}

/// Succeeds once the record covers these sizes and the spec's disks. It is written before the VM
/// grows, so that after a crash no other machine counts on the same room.
pub(super) fn reserve(facts: &Facts<'_>, record: &Record, vm: &OwnedVm, wants: Sizes) -> Flow {
    let (held, disk_gib) = (
        record.sizes,
        placement::disk_gib(facts.spec, vm.config()).max(record.disk_gib),
    );
    let sizes = Sizes {
        memory_mib: held.memory_mib.max(wants.memory_mib),
        ..if wants.cpus() > held.cpus() {
            wants
        } else {
            held
        }
    };
    if (sizes, disk_gib) == (held, record.disk_gib) {
        return Ok(());
    }
    facts.tenancy.access()?;
    let growth = Growth {
        vmid: vm.vmid(),
        host: vm.host().clone(),
        from: held,
        to: sizes,
        disk_gib,
        hints: facts.hints()?,
    };
    ask(facts.answers.growth.as_ref(), || Question::Growth(growth))?.clone()?;
    Err(Action::Remember(Record {
        sizes,
        disk_gib,
        ..record.clone()
    })
    .into())
}

/// Why the VM does not run with the spec's sizes, if it does not.
pub(super) fn shortfall(
    facts: &Facts<'_>,
    record: &Record,
    vm: &OwnedVm,
    row: Option<&VmRow>,
) -> Flow<Option<Why>> {
    let differences = differences(facts, vm.config());
    if !differences.is_empty() && !record.may_need_restart {
        let message = format!(
            "VM {} has {}; that was not capve's doing, and stays until the spec is edited",
            vm.vmid(),
            list(differences)
        );
        return Ok(Some(Why::new(Reason::SizeDiffers, message)));
    }
    // The row vouches for the CPUs and the memory, which spares most VMs a second read.
    let is_contradicted = |row: &VmRow| {
        row.power == PowerState::Running && (row.cpus, row.memory_bytes) != as_in_row(vm.config())
    };
    let may_be_pending = record.may_need_restart
        || !facts.spec.data_volumes().is_empty()
        || row.is_some_and(is_contradicted);
    if !may_be_pending {
        return Ok(None);
    }
    let pending = restart_pending(facts, vm, running_config(facts, vm)?);
    if pending.is_some() == record.may_need_restart {
        return Ok(pending);
    }
    Err(Action::Remember(Record {
        may_need_restart: pending.is_some(),
        sizes: if pending.is_some() {
            record.sizes
        } else {
            Sizes::of(vm.config())
        },
        ..record.clone()
    })
    .into())
}

fn differences(facts: &Facts<'_>, config: &VmConfig) -> Vec<String> {
    let (has, wants) = (Sizes::of(config), Sizes::wanted(facts.spec, config));
    let of_disk = |(key, gib): (String, u32)| match config.drive(&key).map(|drive| drive.size_bytes)
    {
        Some(Some(bytes)) if bytes / GIB != u64::from(gib) => Some(format!(
            "{} GiB on {key} where the spec has {gib}",
            bytes / GIB
        )),
        Some(_) => None,
        None => Some(format!("no {key}")),
    };
    let is_limited = facts.spec.has_cpu_count()
        && config
            .vcpus()
            .is_some_and(|count| u64::from(count) != wants.cpus());
    let of_sizes = (has != wants || is_limited)
        .then(|| format!("{} where the spec has {wants}", describe(config)));
    let of_disks = Asked::of(facts.spec).disks.into_iter().filter_map(of_disk);
    of_sizes.into_iter().chain(of_disks).collect()
}
