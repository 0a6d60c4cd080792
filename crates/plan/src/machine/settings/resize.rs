//! Applies edits of a started machine's sizes. Any other difference is only reported.

use capve_proxmox::{ConfigUpdate, PowerState, VmConfig, VmRow};

use super::{configure, disks, drives};
use crate::{
    Cause, Reason,
    engine::{
        Pending, Plan,
        Step::{Act, Done},
        done, query, seconds,
    },
    list,
    machine::{Action, PlanningInput, action::persist, owned_vm},
    ownership::OwnedVm,
    record::{Record, RequestedSizes, Sizes},
    scheduler::Growth,
    vm,
    vm::{GIB, hardware},
};

/// Seconds between checks of a pending restart, since the inventory does not show every restart.
pub(crate) const RESTART_CHECK: i64 = 300;

/// Succeeds once the VM's configuration has every edit since the record.
pub(crate) fn apply(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    let asked = RequestedSizes::of(input.spec);
    if asked == record.asked {
        return Ok(Done(()));
    }
    input.vm_is_idle()?;
    let vm = done!(owned_vm::started(input, record)?);
    let current = Sizes::of(vm.config());
    let edited = |now: Option<u32>, before: Option<u32>| now.filter(|_| now != before);
    let sockets = edited(asked.sockets, record.asked.sockets);
    let cores = edited(asked.cores, record.asked.cores);
    let memory = edited(asked.memory_mib, record.asked.memory_mib);
    let desired = Sizes {
        sockets: sockets.unwrap_or(current.sockets),
        cores: cores.unwrap_or(current.cores),
        memory_mib: memory.map_or(current.memory_mib, u64::from),
    };
    let is_new = |key: &String| !record.asked.disks.contains_key(key);
    if asked.disks.keys().any(is_new) {
        input.tenancy.check_spec(input.spec)?;
        drives::check_storages(input, vm.config())?;
    }
    // A slot is recorded before its disk is added, so that the disk is still ours after a crash.
    let disks = disks::slots_after_edit(input, record, &vm)?;
    if disks != record.disks {
        return Ok(persist(record, |it| it.disks = disks));
    }
    let mut update = ConfigUpdate::of(vm.config());
    if sockets.or(cores).is_some() {
        hardware::use_all_cpus(&mut update, vm.config());
    }
    hardware::set_sizes(&mut update, vm.config(), desired);
    if current != desired {
        hardware::check_hotplug(&update.applied_to(vm.config()))?;
    }
    done!(reserve(input, record, &vm, desired)?);
    drives::set_disks(&mut update, vm.config(), input.spec, &record.asked)?;
    done!(configure::write(input, &vm, update)?);

    // Proxmox cannot grow a disk that waits for the VM's next start.
    let running = running_config(input, &vm)?;
    let mut applied = asked.clone();
    let mut not_to_grow = record.asked.clone();
    for key in pending_disks(input, vm.config(), running) {
        let bytes = vm.config().drive(&key).and_then(|drive| drive.size_bytes);
        let gib = u32::try_from(bytes.unwrap_or(0) / GIB).unwrap_or(u32::MAX);
        if let Some(size) = applied.disks.get_mut(&key) {
            not_to_grow.disks.insert(key, *size);
            *size = gib.min(*size);
        }
    }
    done!(drives::grow(input, &vm, &record.disks, &not_to_grow)?);

    // An update that failed to plug the memory has left it pending, and Proxmox does not try again.
    if memory.is_some()
        && hardware::has_memory_hotplug(running)
        && running.memory_mib() != desired.memory_mib
    {
        let mut again = ConfigUpdate::of(vm.config());
        again.set("memory", desired.memory_mib);
        if input.observations.is_unwritten(&again) {
            done!(configure::write(input, &vm, again)?);
        }
    }
    let pending = restart_pending(input, &vm, running);
    let next = Record {
        may_need_restart: record.may_need_restart
            || pending.is_some()
            || sockets.or(cores).or(memory).is_some(),
        unlisted_disks: disks::unlisted(record, &vm, &applied),
        asked: applied,
        ..record.clone()
    };
    match pending {
        Some(cause) if next == *record => Err(Pending::Wait(cause, Some(seconds(RESTART_CHECK)))),
        _ => Ok(Act(Action::Persist(next))),
    }
}

fn running_config<'a>(input: &PlanningInput<'a>, vm: &OwnedVm) -> Result<&'a VmConfig, Pending> {
    let (host, vmid) = (vm.host().clone(), vm.vmid());
    input.get(query::RunningConfig { vmid, host })
}

/// The spec's disks that are configured, but that Proxmox could not plug into the running VM.
fn pending_disks(
    input: &PlanningInput<'_>,
    configured: &VmConfig,
    running: &VmConfig,
) -> Vec<String> {
    let keys = RequestedSizes::of(input.spec).disks.into_keys();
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
fn restart_pending(input: &PlanningInput<'_>, vm: &OwnedVm, running: &VmConfig) -> Option<Cause> {
    let (now, later) = (describe(running), describe(vm.config()));
    let mut gains = pending_disks(input, vm.config(), running);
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
        Cause::new(Reason::RestartPending, message)
    })
}

/// The CPUs and the bytes of memory that the inventory shows for a VM with this configuration.
pub(crate) fn as_in_row(config: &VmConfig) -> (Option<u32>, Option<u64>) {
    let cpus = config.vcpus().or(Sizes::of(config).cpus().try_into().ok());
    (cpus, config.memory_mib().checked_mul(1 << 20))
}

/// Succeeds once the record covers these sizes and the spec's disks. The record is persisted before
/// the VM grows, so that after a crash no other machine counts on the same room.
pub(crate) fn reserve(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: &OwnedVm,
    desired: Sizes,
) -> Plan<Action> {
    let reserved = record.sizes;
    let disk_gib = vm::disk_gib(input.spec, vm.config()).max(record.disk_gib);
    let needs_cpus = desired.cpus() > reserved.cpus();
    let mut sizes = if needs_cpus { desired } else { reserved };
    sizes.memory_mib = reserved.memory_mib.max(desired.memory_mib);
    if (sizes, disk_gib) == (reserved, record.disk_gib) {
        return Ok(Done(()));
    }
    input.tenancy.access()?;
    let growth = Growth {
        vmid: vm.vmid(),
        host: vm.host().clone(),
        from: reserved,
        to: sizes,
        disk_gib,
        hints: input.hints()?,
    };
    input.get(query::Growth { growth })?.clone()?;
    Ok(persist(record, |it| {
        (it.sizes, it.disk_gib) = (sizes, disk_gib);
    }))
}

/// Why the VM does not run with the spec's sizes, if it does not.
pub(crate) fn shortfall(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: &OwnedVm,
    row: Option<&VmRow>,
) -> Plan<Action, Option<Cause>> {
    let differences = differences(input, vm.config());
    if !differences.is_empty() && !record.may_need_restart {
        let message = format!(
            "VM {} has {}; that was not capve's doing, and stays until the spec is edited",
            vm.vmid(),
            list(differences)
        );
        return Ok(Done(Some(Cause::new(Reason::SizeDiffers, message))));
    }
    // The inventory confirms the CPUs and the memory, which spares most VMs a second read.
    let is_contradicted = |row: &VmRow| {
        row.power == PowerState::Running && (row.cpus, row.memory_bytes) != as_in_row(vm.config())
    };
    let may_be_pending = record.may_need_restart
        || !input.spec.data_volumes().is_empty()
        || row.is_some_and(is_contradicted);
    if !may_be_pending {
        return Ok(Done(None));
    }
    let pending = restart_pending(input, vm, running_config(input, vm)?);
    if pending.is_some() == record.may_need_restart {
        return Ok(Done(pending));
    }
    Ok(persist(record, |it| {
        it.may_need_restart = pending.is_some();
        if pending.is_none() {
            it.sizes = Sizes::of(vm.config());
        }
    }))
}

fn differences(input: &PlanningInput<'_>, config: &VmConfig) -> Vec<String> {
    let (current, desired) = (Sizes::of(config), Sizes::wanted(input.spec, config));
    let is_limited = |count| input.spec.has_cpu_count() && u64::from(count) != desired.cpus();
    let mut differences = Vec::new();
    if current != desired || config.vcpus().is_some_and(is_limited) {
        differences.push(format!("{} where the spec has {desired}", describe(config)));
    }
    for (key, gib) in RequestedSizes::of(input.spec).disks {
        let Some(drive) = config.drive(&key) else {
            differences.push(format!("no {key}"));
            continue;
        };
        let size = drive.size_bytes.map(|bytes| bytes / GIB);
        if let Some(size) = size.filter(|&size| size != u64::from(gib)) {
            differences.push(format!("{size} GiB on {key} where the spec has {gib}"));
        }
    }
    differences
}
