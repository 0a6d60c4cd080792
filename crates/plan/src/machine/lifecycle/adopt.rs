//! Gives a record to a machine that has a VM but no record: one that CAPMOX made, or one whose spec
//! names an existing VM. This is the only place where a status is read, and it is read once.

use capve_api::v1alpha2::ProxmoxMachineStatus;
use capve_proxmox::{PowerState, Upid, Vmid, VolumeId};
use uuid::Uuid;

use crate::{
    Cause, Inventory, Reason, annotation, conditions, domain,
    engine::{
        Pending, Plan,
        Step::{Act, Done},
        done,
    },
    machine::{Action, PlanningInput, addresses::slots, input::vanished, owned_vm},
    mark,
    mark::{Mark, Marking},
    ownership,
    ownership::{Occupant, OwnedVm, Proof, Verdict},
    record,
    record::{File, Record, RequestedSizes, Sizes, Stage},
    vm,
};

/// The reasons that CAPMOX 0.8 and later give only once the VM has been started.
const STARTED: &[&str] = &[
    "Provisioned",
    "WaitingForClusterAPIMachineAddresses",
    "WaitingForCloudInit",
    "WaitingForBootstrapReady",
];

pub(crate) fn vmid(input: &PlanningInput<'_>) -> Option<Vmid> {
    input.spec.virtual_machine_id?.try_into().ok()
}

/// Whether the machine has a VM to take over, so that its status must be kept as it is until then.
pub(crate) fn is_pending(input: &PlanningInput<'_>) -> bool {
    input.record.is_none() && vmid(input).is_some()
}

/// Succeeds if the machine has no VM. Otherwise returns the next step towards its record.
pub(crate) fn next(input: &PlanningInput<'_>) -> Plan<Action> {
    let known_uuid = input.spec.provider_id.as_deref().and_then(record::uuid_of);
    let Some(vmid) = vmid(input) else {
        if known_uuid.is_some() && !input.is_deleting() {
            let problem = "is set, so a VM exists; set spec.virtualMachineID to its id, or create \
                           the machine without either";
            return Err(Cause::invalid("spec.providerID", problem).into());
        }
        return Ok(Done(()));
    };
    let inventory = input.inventory()?;
    let cluster = input.cluster_id()?;
    if !input.is_deleting() {
        input.tenancy.access()?;
    }
    done!(follow_task(input)?);
    let row = inventory.vm(vmid);
    let occupant = input.occupant(vmid, row.map(|row| &row.node))?;
    let is_vouched_for = input.is_annotated(annotation::VM_IS_OURS, vmid);
    let uuid = match known_uuid {
        Some(uuid) => uuid,
        None => uuid_by_name(input, vmid, occupant, is_vouched_for)?,
    };
    owned_vm::check_mark(input, uuid, occupant)?;
    let mark = Mark {
        uuid,
        vmid,
        machine: input.key(),
        cluster,
        is_unconfigured: false,
    };
    let proof = if is_vouched_for {
        Proof::Either
    } else {
        Proof::Uuid
    };
    match ownership::judge(&mark, proof, occupant) {
        Verdict::Ours(vm) => Ok(Act(Action::Persist(record_of(input, &mark, &vm)?))),
        Verdict::Unsure(cause) => Err(cause.into()),
        Verdict::Free | Verdict::Foreign => {
            // CAPMOX sets the provider ID before it starts a VM, so without one its clone failed.
            let never_cloned = known_uuid.is_none() && has_capmox_cloned(input);
            if input.is_deleting() || never_cloned {
                return Ok(Done(()));
            }
            Err(vanished(vmid).into())
        }
    }
}

/// Whether CAPMOX has made a clone call. The host in the status shows it, since CAPMOX 0.7 sets no
/// reason that does. A user who can write the spec cannot forge the status.
fn has_capmox_cloned(input: &PlanningInput<'_>) -> bool {
    status(input).is_some_and(|status| status.proxmox_node.is_some())
}

fn follow_task(input: &PlanningInput<'_>) -> Plan<Action> {
    input.vm_is_idle()?;
    let task = status(input).and_then(|status| status.task_ref.as_ref());
    match task.and_then(|text| text.parse::<Upid>().ok()) {
        Some(upid) if !input.state.has_inherited_task_ended => Ok(Act(Action::Follow(upid))),
        _ => Ok(Done(())),
    }
}

/// The UUID of CAPMOX's clone, which must have the machine's name and no mark. CAPMOX knew its
/// clone only by that name. For any other VM, returns a UUID that no VM has.
fn uuid_by_name(
    input: &PlanningInput<'_>,
    vmid: Vmid,
    occupant: &Occupant,
    is_vouched_for: bool,
) -> Result<Uuid, Pending> {
    let no_vm = Uuid::max();
    let Occupant::Vm(host, config) = occupant else {
        return Ok(no_vm);
    };
    let is_unmarked = Marking::of(config.description()) == Marking::None;
    if !is_unmarked || config.name() != Some(&input.key().name) {
        return Ok(no_vm);
    }
    if !has_capmox_cloned(input) && !is_vouched_for {
        if input.is_deleting() {
            return Ok(no_vm);
        }
        let differs = format!(
            "on {host} bears this machine's name, but nothing shows that it was made for it"
        );
        return Err(ownership::unsure(vmid, &differs).into());
    }
    if input.is_deleting() && !is_vouched_for {
        let differs =
            format!("on {host} bears this machine's name, which is too little to destroy it by");
        return Err(ownership::unsure(vmid, &differs).into());
    }
    config.smbios_uuid().ok_or_else(|| {
        let message =
            format!("VM {vmid} has no UUID in smbios1 to make a provider ID from; give it one");
        Pending::block(Reason::OwnershipUnsure, message)
    })
}

fn record_of(input: &PlanningInput<'_>, mark: &Mark, vm: &OwnedVm) -> Result<Record, Pending> {
    let (inventory, host) = (input.inventory()?, vm.host());
    let has_started = has_run(input) || input.power(vm)?.power == PowerState::Running;
    // CAPMOX uploads the seed as soon as it has the addresses, and tags the VM only afterwards.
    let may_be_uploading =
        !has_started && status(input).is_some_and(|status| !status.ip_addresses.is_empty());
    let sizes = if has_started {
        Sizes::of(vm.config())
    } else {
        Sizes::wanted(input.spec, vm.config())
    };
    let mut record = Record {
        site: input.site(),
        disk_gib: vm::disk_gib(input.spec, vm.config()),
        devices: vm::mapped_devices(vm.config()),
        asked: RequestedSizes::of(input.spec),
        old_seeds: seeds(inventory, mark, vm, may_be_uploading),
        networks: record::segments(vm.config()),
        ..Record::new(mark.clone(), &inventory.installation, host.clone(), sizes)
    };
    if has_started {
        let domain = (input.infra).and_then(|infra| domain::of_host(&infra.spec, host.as_str()));
        record.stage = Stage::Started;
        record.domain = domain.map(Into::into);
        record.addresses = slots::recover(input);
    }
    Ok(record)
}

fn status<'a>(input: &PlanningInput<'a>) -> Option<&'a ProxmoxMachineStatus> {
    input.machine.status.as_ref()
}

/// Whether anything says that the VM has run, so that it must not be set up and started again.
fn has_run(input: &PlanningInput<'_>) -> bool {
    // CAPMOX reports addresses only of a running VM, and keeps them whatever fails later.
    let status_says_so = status(input).is_some_and(|status| {
        let condition = conditions::find(&status.conditions, conditions::VM_PROVISIONED);
        !status.addresses.is_empty()
            || condition.is_some_and(|condition| STARTED.contains(&condition.reason.as_str()))
    });
    // The Machine's provider ID is the only sign that survives a move or a restore.
    let provider_id = input.owner.and_then(|it| it.spec.provider_id.as_deref());
    let owner_says_so = provider_id.is_some_and(|id| !id.is_empty());
    status_says_so || owner_says_so || input.machine.is_provisioned() || input.has_joined()
}

/// The seeds in the VM's drives. If there is a sign of an unattached seed, returns every file on
/// the host that it could be.
fn seeds(inventory: &Inventory, mark: &Mark, vm: &OwnedVm, may_be_uploading: bool) -> Vec<File> {
    let (host, config) = (vm.host(), vm.config());
    let capmox_name = record::capmox_seed_name(mark.vmid);
    let own_suffix = format!("-{}.iso", mark.uuid);
    let all_storages = &inventory.resources.storages;
    let storages = || all_storages.iter().filter(|storage| storage.node == *host);
    let is_seed = |name: &str| name == capmox_name || name.ends_with(&own_suffix);

    let drives = config.drives().into_values();
    let mut volumes: Vec<_> = drives.filter_map(|drive| drive.volume).collect();
    volumes.retain(|volume| volume.iso_file_name().is_some_and(is_seed));
    if volumes.is_empty() && (may_be_uploading || config.tags().contains(mark::CAPMOX_SEED_TAG)) {
        let for_isos = storages().filter(|it| it.is_available && it.content.contains("iso"));
        volumes.extend(for_isos.filter_map(|it| VolumeId::iso(&it.id, &capmox_name).ok()));
    }
    let file = |volume: VolumeId| File {
        host: host.clone(),
        shared: storages().any(|storage| storage.id == volume.storage() && storage.is_shared),
        volume,
    };
    volumes.into_iter().map(file).collect()
}
