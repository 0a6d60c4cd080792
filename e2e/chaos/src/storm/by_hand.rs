//! What operators and other tools do to the provider's VMs.

use std::time::Duration;

use capve_sim::{
    config::{IMAGE_STORAGE, VM_POOL, VmSpec},
    faults::Action,
    guests::Behaviour,
    state::Vm,
};

use super::{Happening, Storm, fired};
use crate::world::HOSTS;

/// Longer than the gap between a call's reply and the next call, or its task's first step.
const BETWEEN_CALLS: Duration = Duration::from_secs(1);
/// The first VMID for copies, above every VMID that a machine gets.
pub(super) const COPIES: u32 = 20_000;

pub(super) const FAULTS: &[Happening] = &[
    |storm| {
        let target = storm.pick(&HOSTS)?.to_owned();
        on_a_vm(storm, |vmid| Action::Migrate { vmid, target })
    },
    |storm| on_a_vm(storm, |vmid| Action::Stop { vmid }),
    |storm| on_a_vm(storm, |vmid| Action::Delete { vmid }),
    |storm| {
        on_a_vm(storm, |vmid| Action::Rename {
            vmid,
            name: "renamed".to_owned(),
        })
    },
    |storm| on_a_vm(storm, |vmid| Action::Protect { vmid, on: true }),
    |storm| on_a_vm(storm, |vmid| Action::Ha { vmid, on: true }),
    |storm| {
        let vmid = unlocked_vm(storm)?.vmid;
        storm.for_a_while(
            Action::HideRow { vmid, on: true },
            Action::HideRow { vmid, on: false },
        )
    },
    |storm| on_a_vm(storm, |vmid| Action::Renumber { vmid }),
    |storm| {
        let mut templates = storm.world.home.templates();
        templates.retain(|vm| vm.get("lock").is_none());
        let template = storm.pick(&templates)?;
        storm
            .world
            .act(Action::Delete {
                vmid: template.vmid,
            })
            .ok()?;
        impersonate(storm, &template)
    },
    keep_memory,
    leave_a_disk,
    back_up,
    replace,
    reuse_vmid,
];

/// These happenings only add bystanders, so every run includes them.
pub(super) const COPY: Happening = |storm| {
    let (new_vmid, keep_uuid) = (COPIES + storm.next_serial(), storm.rng.bool());
    on_a_vm(storm, |vmid| Action::Copy {
        vmid,
        new_vmid,
        keep_uuid,
    })
};
pub(super) const ATTACH_CSI_VOLUME: Happening = |storm| {
    let (storage, name) = (
        IMAGE_STORAGE.to_owned(),
        format!("pvc-{}", storm.next_serial()),
    );
    on_a_vm(storm, |vmid| Action::AttachCsiVolume {
        vmid,
        storage,
        name,
    })
};

/// Picks an unlocked VM, because Proxmox refuses operators' actions on a locked one too.
fn unlocked_vm(storm: &mut Storm) -> Option<Vm> {
    let mut vms = storm.world.home.vms();
    vms.retain(|vm| vm.get("lock").is_none());
    storm.pick(&vms)
}

fn on_a_vm(storm: &mut Storm, action: impl FnOnce(u32) -> Action) -> Option<()> {
    let vmid = unlocked_vm(storm)?.vmid;
    storm.world.act(action(vmid)).ok()
}

/// A guest gives back no memory for a while, so a smaller size stays pending.
fn keep_memory(storm: &mut Storm) -> Option<()> {
    let vmid = Some(unlocked_vm(storm)?.vmid);
    let set = |behaviour| Action::SetGuest { vmid, behaviour };
    storm.for_a_while(set(Behaviour::KeepsMemory), set(Behaviour::Ok))
}

/// Leaves a cloud-init disk that is named for the VMID which the next machine would take.
fn leave_a_disk(storm: &mut Storm) -> Option<()> {
    let site = storm.world.site.state();
    let is_free = |vmid: &u32| {
        site.vms.iter().all(|vm| vm.vmid != *vmid)
            && site.volumes.iter().all(|disk| disk.owner != Some(*vmid))
    };
    let vmid = storm
        .world
        .layout()
        .vmids
        .clone()
        .unwrap_or(100..=COPIES)
        .find(is_free)?;
    storm.take_spare_vmid()?;
    let (node, volid) = (
        HOSTS[0].to_owned(),
        format!("{IMAGE_STORAGE}:vm-{vmid}-cloudinit"),
    );
    storm.world.act(Action::PutDisk { node, volid }).ok()
}

fn back_up(storm: &mut Storm) -> Option<()> {
    let vmid = unlocked_vm(storm)?.vmid;
    storm
        .world
        .act(Action::Lock {
            vmid,
            lock: "backup".to_owned(),
        })
        .ok()?;
    storm.later(move |world| {
        if world
            .site
            .vm(vmid)
            .is_some_and(|vm| vm.get("lock") == Some("backup"))
        {
            world.act(Action::Unlock { vmid }).ok();
        }
    });
    Some(())
}

/// Destroys a VM, and at once creates a foreign VM in its place.
fn replace(storm: &mut Storm) -> Option<()> {
    let vm = unlocked_vm(storm)?;
    storm.world.act(Action::Delete { vmid: vm.vmid }).ok()?;
    impersonate(storm, &vm)
}

/// Creates a foreign VM at a VMID that one of the provider's VMs had.
fn reuse_vmid(storm: &mut Storm) -> Option<()> {
    let mut ended = storm.world.site.state().ended;
    ended.retain(|vm| vm.created.caller == storm.world.home.token);
    impersonate(storm, ended.last()?)
}

/// Makes a VM with the id, host, name and tags of one that is gone.
fn impersonate(storm: &mut Storm, gone: &Vm) -> Option<()> {
    // Proxmox has no conditional destroy, so no client can close the gap between its last read of a
    // VM and the call that follows.
    if storm.world.home.wire.is_busy_with(gone.vmid, BETWEEN_CALLS) {
        return None;
    }
    // A client also cannot distinguish a leaked disk from the new VM's own disk.
    let volumes = storm.world.site.volumes();
    if volumes.iter().any(|disk| disk.owner == Some(gone.vmid)) {
        return None;
    }
    storm.take_spare_vmid()?;
    let vm = VmSpec {
        running: storm.rng.bool(),
        pool: storm.rng.bool().then(|| VM_POOL.to_owned()),
        tags: gone
            .get("tags")
            .unwrap_or_default()
            .split_terminator(';')
            .map(str::to_owned)
            .collect(),
        ..VmSpec::new(gone.vmid, &gone.node, gone.name().unwrap_or("stranger"))
            .with("scsi0", "ceph:10")
    };
    storm.world.act(Action::Create { vm }).ok()?;
    fired("Stranger: reuses a VMID");
    Some(())
}
