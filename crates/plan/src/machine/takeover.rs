//! Gives a record to a machine that has a VM but no record: one that CAPMOX made, or one whose spec
//! names an existing VM. This is the only place where a status is read, and it is read once.

use capve_api::v1alpha2::ProxmoxMachineStatus;
use capve_proxmox::{PowerState, Upid, Vmid, VolumeId};
use uuid::Uuid;

use super::{Action, Facts, Flow, Step, copies, facts::vanished, leases};
use crate::{
    Inventory, Reason, Why, annotation, conditions,
    identity::{self, Occupant, OwnedVm, Proof, Verdict},
    mark::{Mark, Marking},
    record::{self, File, Record, Sizes, Stage},
};

/// The tag by which CAPMOX remembers that a VM still has its seed.
pub(super) const CAPMOX_SEED_TAG: &str = "go-proxmox+cloud-init";
const CAPMOX_SEED_PREFIX: &str = "user-data-";

/// The reasons that CAPMOX 0.8 and later give only once the VM has been started.
const STARTED: &[&str] = &[
    "Provisioned",
    "WaitingForClusterAPIMachineAddresses",
    "WaitingForCloudInit",
    "WaitingForBootstrapReady",
];

pub(super) fn is_capmox_seed(file: &File) -> bool {
    file.volume
        .iso_file_name()
        .is_some_and(|name| name.starts_with(CAPMOX_SEED_PREFIX))
}

pub(super) fn vmid(facts: &Facts<'_>) -> Option<Vmid> {
    facts.spec.virtual_machine_id?.try_into().ok()
}

/// Whether the machine has a VM to take over, so that its status must be kept as it is until then.
pub(super) fn is_pending(facts: &Facts<'_>) -> bool {
    facts.record.is_none() && vmid(facts).is_some()
}

/// Succeeds if the machine has no VM; otherwise gives the step towards its record.
pub(super) fn adopt(facts: &Facts<'_>) -> Flow {
    let known_uuid = facts.spec.provider_id.as_deref().and_then(record::uuid_of);
    let Some(vmid) = vmid(facts) else {
        if known_uuid.is_some() && !facts.is_deleting() {
            let problem = "is set, so a VM exists; set spec.virtualMachineID to its id, or create the machine without either";
            return Err(Why::invalid("spec.providerID", problem).into());
        }
        return Ok(());
    };
    let inventory = facts.inventory()?;
    let cluster = facts.cluster_id()?;
    if !facts.is_deleting() {
        facts.tenancy.access()?;
    }
    follow_task(facts)?;
    let row = inventory.vm(vmid);
    let occupant = facts.occupant(vmid, row.map(|row| &row.node))?;
    let is_vouched_for = facts.person_says(annotation::VM_IS_OURS, vmid);
    let uuid = match known_uuid {
        Some(uuid) => uuid,
        None => uuid_by_name(facts, vmid, occupant, is_vouched_for)?,
    };
    copies::yield_to_mark(facts, uuid, occupant)?;
    let mark = Mark {
        uuid,
        vmid,
        machine: facts.key(),
        cluster,
        is_unconfigured: false,
    };
    let proof = if is_vouched_for {
        Proof::Either
    } else {
        Proof::Uuid
    };
    match identity::judge(&mark, proof, occupant) {
        Verdict::Ours(vm) => Err(Action::Remember(record_of(facts, inventory, &mark, &vm)?).into()),
        Verdict::Unsure(why) => Err(why.into()),
        Verdict::Free | Verdict::Foreign => {
            // CAPMOX sets the provider ID before it starts a VM, so this clone simply came to nothing.
            let never_cloned = known_uuid.is_none() && has_capmox_cloned(facts);
            if facts.is_deleting() || never_cloned {
                return Ok(());
            }
            Err(vanished(vmid).into())
        }
    }
}

/// Whether CAPMOX has called for a clone, which shows by the host in the status: 0.7 gives no reason
/// that tells. Those who write a spec cannot write a status.
fn has_capmox_cloned(facts: &Facts<'_>) -> bool {
    status(facts).is_some_and(|status| status.proxmox_node.is_some())
}

fn follow_task(facts: &Facts<'_>) -> Flow {
    facts.vm_is_idle()?;
    let task = status(facts).and_then(|status| status.task_ref.as_ref());
    match task.and_then(|text| text.parse::<Upid>().ok()) {
        Some(upid) if !facts.memory.has_followed => Err(Action::Follow(upid).into()),
        _ => Ok(()),
    }
}

/// The UUID of a clone that CAPMOX has called for, and that bears the machine's name and nobody else's
/// mark, which is all that CAPMOX knew it by. Otherwise one that no VM has.
fn uuid_by_name(
    facts: &Facts<'_>,
    vmid: Vmid,
    occupant: &Occupant,
    is_vouched_for: bool,
) -> Flow<Uuid> {
    let nobodys = Uuid::max();
    let Occupant::Vm(host, config) = occupant else {
        return Ok(nobodys);
    };
    let is_unmarked = Marking::of(config.description()) == Marking::None;
    if !is_unmarked || config.name() != Some(&facts.key().name) {
        return Ok(nobodys);
    }
    if !has_capmox_cloned(facts) && !is_vouched_for {
        let differs = format!(
            "on {host} bears this machine's name, but nothing shows that it was made for it"
        );
        return if facts.is_deleting() {
            Ok(nobodys)
        } else {
            Err(identity::unsure(vmid, &differs).into())
        };
    }
    if facts.is_deleting() && !is_vouched_for {
        let differs =
            format!("on {host} bears this machine's name, which is too little to destroy it by");
        return Err(identity::unsure(vmid, &differs).into());
    }
    config.smbios_uuid().ok_or_else(|| {
        let message =
            format!("VM {vmid} has no UUID in smbios1 to make a provider ID from; give it one");
        Step::block(Reason::OwnershipUnsure, message)
    })
}

fn record_of(facts: &Facts<'_>, inventory: &Inventory, mark: &Mark, vm: &OwnedVm) -> Flow<Record> {
    let has_started = has_run(facts) || facts.power(vm)?.power == PowerState::Running;
    // CAPMOX uploads the seed as soon as it has the addresses, and tags the VM only afterwards.
    let may_be_uploading =
        !has_started && status(facts).is_some_and(|status| !status.ip_addresses.is_empty());
    Ok(Record {
        stage: if has_started {
            Stage::Started
        } else {
            Stage::Creating
        },
        uuid: mark.uuid,
        vmid: mark.vmid,
        cluster: mark.cluster,
        machine: Some(facts.key()),
        installation: inventory.installation.clone(),
        host: vm.host().clone(),
        sizes: if has_started {
            Sizes::of(vm.config())
        } else {
            Sizes::wanted(facts.spec, vm.config())
        },
        domain: (facts.infra)
            .and_then(|infra| crate::domain::of_host(&infra.spec, vm.host().as_str()))
            .filter(|_| has_started)
            .map(Into::into),
        site: facts.tenancy.site_name().map(Into::into),
        disk_gib: crate::placement::disk_gib(facts.spec, vm.config()),
        transit: None,
        devices: crate::placement::mapped_devices(vm.config()),
        space: std::collections::BTreeMap::new(),
        asked: crate::record::Asked::of(facts.spec),
        may_need_restart: false,
        ha: None,
        clone_call: None,
        seed: None,
        old_seeds: seeds(inventory, mark, vm, may_be_uploading),
        addresses: if has_started {
            leases::recover(facts)
        } else {
            Vec::new()
        },
        networks: crate::holders::segments(vm.config()),
        seed_expiry: None,
        unlisted_disks: std::collections::BTreeSet::new(),
        disks: std::collections::BTreeSet::new(),
        doomed_disks: Vec::new(),
    })
}

fn status<'a>(facts: &Facts<'a>) -> Option<&'a ProxmoxMachineStatus> {
    facts.machine.status.as_ref()
}

/// Whether anything says that the VM has run, so that it must not be set up and started again.
fn has_run(facts: &Facts<'_>) -> bool {
    // CAPMOX reports addresses only of a running VM, and keeps them whatever fails later.
    let status_says_so = status(facts).is_some_and(|status| {
        let condition = conditions::find(&status.conditions, conditions::VM_PROVISIONED);
        !status.addresses.is_empty()
            || condition.is_some_and(|condition| STARTED.contains(&condition.reason.as_str()))
    });
    // This is the only sign that outlives a move or a restore.
    let owner_says_so = facts
        .owner
        .and_then(|owner| owner.spec.provider_id.as_deref())
        .is_some_and(|id| !id.is_empty());
    status_says_so || owner_says_so || facts.machine.is_provisioned() || facts.has_joined()
}

/// The seed in the VM's drive. If there is a sign of one that is in no drive, wherever on the host
/// it may have gone.
fn seeds(inventory: &Inventory, mark: &Mark, vm: &OwnedVm, may_be_uploading: bool) -> Vec<File> {
    let (host, config) = (vm.host(), vm.config());
    let capmox_name = record::capmox_seed_name(mark.vmid);
    let own_suffix = format!("-{}.iso", mark.uuid);
    let storages = || {
        inventory
            .resources
            .storages
            .iter()
            .filter(|storage| storage.node == *host)
    };
    let mut volumes: Vec<_> = config
        .drives()
        .into_values()
        .filter_map(|drive| drive.volume)
        .collect();
    volumes.retain(|volume| {
        volume
            .iso_file_name()
            .is_some_and(|name| name == capmox_name || name.ends_with(&own_suffix))
    });
    if volumes.is_empty() && (may_be_uploading || config.tags().contains(CAPMOX_SEED_TAG)) {
        let for_isos =
            storages().filter(|storage| storage.is_available && storage.content.contains("iso"));
        volumes
            .extend(for_isos.filter_map(|storage| VolumeId::iso(&storage.id, &capmox_name).ok()));
    }
    let file = |volume: VolumeId| File {
        host: host.clone(),
        shared: storages().any(|storage| storage.id == volume.storage() && storage.is_shared),
        volume,
    };
    volumes.into_iter().map(file).collect()
}
