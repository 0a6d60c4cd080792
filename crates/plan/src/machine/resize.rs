//! Applies edits of a started machine's sizes. What differs for any other cause is only reported.

use capve_proxmox::{ConfigUpdate, VmConfig};

use super::{Action, Facts, Flow, Question, drives, facts::ask, hardware, living};
use crate::{
    Reason, Why,
    identity::OwnedVm,
    list,
    placement::{self, GIB, Growth},
    record::{Asked, Record, Sizes},
};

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
    }
    reserve(facts, record, &vm, wants)?;
    let mut update = ConfigUpdate::of(vm.config());
    hardware::set_sizes(&mut update, vm.config(), wants);
    drives::set_disks(&mut update, vm.config(), facts.spec, &record.asked)?;
    living::write(facts, &vm, update)?;
    drives::grow(facts, &vm, &record.asked)?;
    Err(Action::Remember(Record {
        may_need_restart: record.may_need_restart || sockets.or(cores).or(memory).is_some(),
        asked,
        ..record.clone()
    })
    .into())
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
pub(super) fn shortfall(facts: &Facts<'_>, record: &Record, vm: &OwnedVm) -> Flow<Option<Why>> {
    let (vmid, configured) = (vm.vmid(), Sizes::of(vm.config()));
    if record.may_need_restart {
        let question = || Question::RunningConfig(vm.host().clone(), vmid);
        let running = Sizes::of(ask(facts.answers.running_config.as_ref(), question)?);
        if running == configured {
            return Err(Action::Remember(Record {
                may_need_restart: false,
                sizes: configured,
                ..record.clone()
            })
            .into());
        }
        let message = format!(
            "VM {vmid} runs with {running}, and gets {configured} at its next start; drain the Node \
             and reboot the VM from Proxmox, which capve never does"
        );
        return Ok(Some(Why::new(Reason::RestartPending, message)));
    }
    let differences = differences(facts, vm.config());
    Ok((!differences.is_empty()).then(|| {
        let message = format!(
            "VM {vmid} has {}; that was not capve's doing, and stays until the spec is edited",
            list(differences)
        );
        Why::new(Reason::SizeDiffers, message)
    }))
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
    let of_sizes = (has != wants).then(|| format!("{has} where the spec has {wants}"));
    let of_disks = Asked::of(facts.spec).disks.into_iter().filter_map(of_disk);
    of_sizes.into_iter().chain(of_disks).collect()
}
