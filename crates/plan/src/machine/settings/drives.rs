//! A VM's disks, and the drive for its seed.

use std::collections::BTreeSet;

use capve_api::v1alpha2::{
    Architecture, DataVolume, DiskCache, DiskOptions, ProxmoxMachineSpec, SeedBus,
};
use capve_proxmox::{
    ConfigUpdate, Drive, ParseError, PropertyString, StorageId, VmConfig, VolumeId,
};

use crate::{
    Cause, Reason,
    cause::parsed,
    engine::{
        Plan,
        Step::{Act, Done},
    },
    machine::{Action, InFlightState, PlanningInput, VmChange},
    ownership::{Owned, OwnedVm},
    record::{Record, RequestedSizes},
    scheduler, vm,
    vm::{BootDisk, GIB, hardware::amend},
};

pub(super) const DATA_VOLUMES: &str = "spec.disks.dataVolumes";
/// The only SCSI controller that gives a disk its own thread.
const THREADED_CONTROLLER: &str = "virtio-scsi-single";

/// Checks the template for what would otherwise fail only after the clone.
pub(crate) fn check_ahead(spec: &ProxmoxMachineSpec, template: &VmConfig) -> Result<(), Cause> {
    seed_drive(spec, template, |_| false)?;
    set_controller(&mut ConfigUpdate::default(), template, spec)
}

fn has_virtio_scsi(config: &VmConfig) -> bool {
    let controller = config.get("scsihw");
    controller.is_some_and(|kind| kind.starts_with("virtio-scsi"))
}

pub(crate) fn set_controller(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    spec: &ProxmoxMachineSpec,
) -> Result<(), Cause> {
    let boot = spec.boot_volume().map(|disk| (&disk.disk, &disk.options));
    let data = spec.data_volumes().iter().map(|it| (&it.disk, &it.options));
    let mut disks = boot.into_iter().chain(data);
    let needs_threads =
        disks.any(|(key, options)| key.starts_with("scsi") && options.iothread == Some(true));
    if needs_threads && config.get("scsihw") != Some(THREADED_CONTROLLER) {
        // Both VirtIO controllers use one driver, which a guest without either may lack.
        if !has_virtio_scsi(config) {
            let problem = "iothread on a scsi disk needs a template with a VirtIO SCSI controller";
            return Err(Cause::invalid("spec.disks", problem));
        }
        update.set("scsihw", THREADED_CONTROLLER);
    }
    Ok(())
}

/// Sets the boot disk's options and adds the data disks, except for those in `applied`.
pub(crate) fn set_disks(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    spec: &ProxmoxMachineSpec,
    applied: &RequestedSizes,
) -> Result<(), Cause> {
    let is_new = |key: &str| !applied.disks.contains_key(key);
    if let Some(boot) = spec.boot_volume()
        && is_new(&boot.disk)
        && config.get(&boot.disk).is_some()
    {
        let edit = |disk: &mut PropertyString| set_options(disk, &boot.options);
        amend(update, config, &boot.disk, edit)
            .map_err(|error| Cause::invalid("spec.disks.bootVolume", error))?;
    }
    for volume in spec.data_volumes() {
        if is_new(&volume.disk) && config.get(&volume.disk).is_none() {
            let disk = allocation(volume, &storage(volume, config)?);
            let disk = disk.map_err(|error| Cause::invalid(DATA_VOLUMES, error))?;
            update.set(&volume.disk, disk);
        }
    }
    Ok(())
}

/// Checks that the site allows the storage of each data volume that the VM does not have yet.
pub(crate) fn check_storages(input: &PlanningInput<'_>, config: &VmConfig) -> Result<(), Cause> {
    let volumes = input.spec.data_volumes().iter();
    let mut new = volumes.filter(|volume| config.get(&volume.disk).is_none());
    new.try_for_each(|volume| input.tenancy.check_storage(&storage(volume, config)?))
}

fn storage(volume: &DataVolume, config: &VmConfig) -> Result<StorageId, Cause> {
    let of_first_disk = || Some(vm::first_disk(config)?.volume?.storage());
    let storage = parsed(DATA_VOLUMES, volume.storage.as_deref())?.or_else(of_first_disk);
    let problem = "needs a storage, since the template has no disk";
    storage.ok_or_else(|| Cause::invalid(DATA_VOLUMES, problem))
}

fn allocation(volume: &DataVolume, storage: &StorageId) -> Result<PropertyString, ParseError> {
    let mut disk = PropertyString::default();
    disk.set_default_value(format_args!("{storage}:{}", volume.size_gb))?;
    if let Some(format) = volume.format {
        disk.set("format", format.as_str())?;
    }
    set_options(&mut disk, &volume.options)?;
    Ok(disk)
}

fn set_options(disk: &mut PropertyString, options: &DiskOptions) -> Result<(), ParseError> {
    let flag = |value: Option<bool>| value.map(|is_on| if is_on { "1" } else { "0" });
    let discard = |is_on| if is_on { "on" } else { "ignore" };
    let values = [
        ("discard", options.discard.map(discard)),
        ("iothread", flag(options.iothread)),
        ("ssd", flag(options.ssd)),
        ("cache", options.cache.map(DiskCache::as_str)),
        ("backup", flag(options.backup)),
        ("serial", options.serial.as_deref()),
    ];
    for (key, value) in values {
        value.map_or(Ok(()), |value| disk.set(key, value))?;
    }
    Ok(())
}

/// Succeeds once no disk is smaller than the spec says. Sizes in `applied` are skipped.
pub(crate) fn grow(
    input: &PlanningInput<'_>,
    vm: &OwnedVm,
    own: &BTreeSet<String>,
    applied: &RequestedSizes,
) -> Plan<Action> {
    BootDisk::of(input.spec, vm.vmid(), vm.config())?;
    for (key, gib) in RequestedSizes::of(input.spec).disks {
        let bytes = u64::from(gib) * GIB;
        let is_small =
            |drive: Drive| !drive.is_cdrom && drive.size_bytes.is_none_or(|has| has < bytes);
        if applied.disks.get(&key) != Some(&gib)
            && vm.config().drive(&key).is_some_and(is_small)
            && input.state.vm.resized.get(&key) != Some(&bytes)
        {
            vm.unlocked()?;
            let change = VmChange::Resize(Owned::disk(vm, own, &key)?, bytes);
            return Ok(Act(Action::Change(vm.clone(), change)));
        }
    }
    Ok(Done(()))
}

pub(crate) fn holds_seed(drive: &Drive, record: &Record) -> bool {
    let volume = drive.volume.as_ref();
    record.seeds().any(|seed| Some(&seed.volume) == volume)
}

pub(crate) fn has_seed_attached(config: &VmConfig, record: &Record) -> bool {
    config.drives().values().any(|it| holds_seed(it, record))
}

pub(crate) fn invalid_seed(error: impl std::fmt::Display) -> Cause {
    Cause::new(Reason::InvalidSpec, format!("the seed: {error}"))
}

/// Whether a CD drive holds an image that the guest may need, such as Talos's installer. An image
/// as small as a seed is left over from the template's build, and could be read as the seed.
fn may_be_wanted(drive: &Drive) -> bool {
    let is_large = |bytes| bytes > scheduler::SEED_BYTES;
    drive.volume.is_some() && drive.size_bytes.is_none_or(is_large)
}

/// Whether a CD drive's medium would keep the VM from starting or from reading its seed.
pub(crate) fn is_harmful_medium(drive: &Drive, state: &InFlightState) -> bool {
    match &drive.volume {
        Some(volume) => !may_be_wanted(drive) || state.rejected.is_missing(volume),
        None => drive.is_host_cdrom,
    }
}

/// The first drive on the seed's bus that is free or can be replaced.
fn seed_drive(
    spec: &ProxmoxMachineSpec,
    config: &VmConfig,
    is_old_seed: impl Fn(&Drive) -> bool,
) -> Result<String, Cause> {
    // ARM64 has no IDE, and some cloud kernels have no driver for q35's.
    let lacks_ide = vm::architecture(spec, config) == Architecture::Arm64
        || (vm::is_q35(config) && has_virtio_scsi(config));
    let chosen = spec.seed.as_ref().and_then(|seed| seed.bus);
    let (bus, numbers): (_, Vec<u8>) = match chosen.or(lacks_ide.then_some(SeedBus::Scsi)) {
        None | Some(SeedBus::Ide) => ("ide", (0..4).collect()),
        Some(SeedBus::Sata) => ("sata", (0..6).rev().collect()),
        // The CSI plugin takes scsi1 to scsi29.
        Some(SeedBus::Scsi) => ("scsi", (0..31).rev().collect()),
    };
    let is_replaceable = |drive: Drive| {
        drive.is_cloud_init() || is_old_seed(&drive) || (drive.is_cdrom && !may_be_wanted(&drive))
    };
    let is_free = |key: &String| {
        config.drive(key).is_none_or(is_replaceable)
            && spec.data_volumes().iter().all(|volume| volume.disk != *key)
    };
    let mut keys = numbers.into_iter().map(|number| format!("{bus}{number}"));
    keys.find(is_free).ok_or_else(|| {
        let message =
            format!("the template: has no {bus} drive free for the seed; see spec.seed.bus");
        Cause::new(Reason::InvalidSpec, message).at("spec.seed.bus")
    })
}

pub(crate) fn attach_seed(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    spec: &ProxmoxMachineSpec,
    record: &Record,
    seed: &VolumeId,
) -> Result<(), Cause> {
    let drives = config.drives();
    let attached = drives
        .iter()
        .find(|(_, drive)| drive.volume.as_ref() == Some(seed));
    let key = if let Some((key, _)) = attached {
        key.clone()
    } else {
        let key = seed_drive(spec, config, |drive| holds_seed(drive, record))?;
        update.set(&key, Drive::cdrom(seed).map_err(invalid_seed)?);
        key
    };
    // A guest reads only one volume labelled cidata, and might pick the wrong one.
    for (other, drive) in &drives {
        if *other != key && (drive.is_cloud_init() || holds_seed(drive, record)) {
            update.delete(other);
        }
    }
    Ok(())
}

/// Empties these CD drives.
pub(crate) fn eject(update: &mut ConfigUpdate, config: &VmConfig, which: impl Fn(&Drive) -> bool) {
    for (key, drive) in config.drives() {
        if drive.is_cdrom && !drive.is_cloud_init() && which(&drive) {
            update.set(&key, Drive::EMPTY_CDROM);
        }
    }
}
