//! The changes that a VM's configuration needs. Settings that the spec does not name are left alone.

use capve_api::v1alpha2::NetworkDevice;
use capve_proxmox::{ConfigUpdate, Drive, NetDevice, ParseError, Smbios, Tags, VmConfig, VolumeId};

use super::{Facts, Flow, network, takeover};
use crate::{
    Why,
    identity::OwnedVm,
    mark::{self, Mark, Marking},
    record::{Lease, Record, Sizes},
};

const SEED_DRIVES: [&str; 4] = ["ide0", "ide1", "ide2", "ide3"];

/// All that a new VM needs, in one call.
pub(super) fn before_start(
    facts: &Facts<'_>,
    record: &Record,
    vm: &OwnedVm,
    addresses: &[Lease],
) -> Flow<ConfigUpdate> {
    let (spec, config) = (facts.spec(), vm.config());
    let mut update = ConfigUpdate::of(config);

    let mut tags = config.tags();
    tags.remove(takeover::CAPMOX_SEED_TAG);
    let node_address = addresses
        .iter()
        .find(|lease| lease.primary && lease.address.is_ipv4());
    let address_tag = node_address.map(|lease| format!("ip_net0_{}", lease.address));
    for tag in spec.tags.iter().chain(&address_tag) {
        tags.insert(tag)
            .map_err(|error| Why::invalid("spec.tags", error))?;
    }
    label(&mut update, config, &record.mark(facts.key()), tags);

    if config.smbios_uuid() != Some(record.uuid) {
        let smbios = Smbios {
            uuid: Some(record.uuid),
            ..config.smbios()
        };
        let smbios = smbios
            .to_property()
            .map_err(|error| Why::invalid("the template's smbios1", error))?;
        update.set("smbios1", smbios);
        // This protects the template; a clone inherits it, and could then never be deleted.
        if config.is_protected() {
            update.delete("protection");
        }
    }

    let (has, wants) = (Sizes::of(config), Sizes::wanted(spec, config));
    for (key, has, wants) in [
        ("sockets", has.sockets.into(), wants.sockets.into()),
        ("cores", has.cores.into(), wants.cores.into()),
        ("memory", has.memory_mib, wants.memory_mib),
    ] {
        if has != wants {
            update.set(key, wants);
        }
    }
    // Proxmox refuses a VM whose balloon target, inherited from the template, exceeds its memory.
    let balloon = config
        .get("balloon")
        .and_then(|mib| mib.parse::<u64>().ok());
    if balloon.is_some_and(|mib| mib > wants.memory_mib) {
        update.set("balloon", wants.memory_mib);
    }

    for device in &spec.network.network_devices {
        set_net(&mut update, config, record, device)
            .map_err(|error| Why::invalid("spec.network.networkDevices", error))?;
    }
    if let Some(seed) = &record.seed {
        attach_seed(&mut update, config, record, &seed.volume)?;
    }
    Ok(update)
}

/// What a started VM needs: its mark, and with `eject` the removal of its seeds.
pub(super) fn after_start(
    facts: &Facts<'_>,
    record: &Record,
    vm: &OwnedVm,
    eject: bool,
) -> ConfigUpdate {
    let config = vm.config();
    let mut update = ConfigUpdate::of(config);
    let mut tags = config.tags();
    if eject {
        tags.remove(takeover::CAPMOX_SEED_TAG);
        for (key, drive) in config.drives() {
            // An IDE drive cannot be unplugged from a running VM, but it can be emptied.
            if holds_seed(&drive, record) {
                update.set(&key, Drive::EMPTY_CDROM);
            }
        }
    }
    label(&mut update, config, &record.mark(facts.key()), tags);
    update
}

pub(super) fn holds_seed(drive: &Drive, record: &Record) -> bool {
    record
        .seeds()
        .any(|seed| Some(&seed.volume) == drive.volume.as_ref())
}

/// Writes the mark and `tags` with ours. A description that has no room for the mark stays as it is:
/// the UUID is proof enough.
fn label(update: &mut ConfigUpdate, config: &VmConfig, mark: &Mark, mut tags: Tags) {
    if Marking::of(config.description()) != Marking::Mark(mark.clone())
        && let Some(description) = mark.below(config.description())
    {
        update.set("description", description);
    }
    if tags.insert(mark::TAG).is_ok() && tags != config.tags() {
        update.set("tags", tags);
    }
}

fn set_net(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    record: &Record,
    device: &NetworkDevice,
) -> Result<(), ParseError> {
    let has = config
        .get(&device.name)
        .and_then(|text| text.parse::<NetDevice>().ok());
    let mut wants = has.clone().unwrap_or_default();
    let bridge = device.bridge.as_deref().map(str::trim);
    if bridge.is_some() && bridge != wants.bridge.as_deref() {
        // These were the template's settings for another network.
        (wants.bridge, wants.vlan, wants.mtu) = (bridge.map(Into::into), None, None);
        wants.other.remove("trunks");
    }
    wants.model = device.model.as_str().into();
    wants.mac = Some(network::mac(record.uuid, &device.name));
    wants.vlan = device.vlan.or(wants.vlan);
    wants.mtu = device.mtu.or(wants.mtu);
    wants.queues = device.queues.or(wants.queues);
    if has.as_ref() != Some(&wants) {
        update.set(&device.name, wants.to_property()?);
    }
    Ok(())
}

fn attach_seed(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    record: &Record,
    seed: &VolumeId,
) -> Result<(), Why> {
    let drives = config.drives();
    let is_replaceable = |drive: &Drive| {
        drive.is_cloud_init()
            || holds_seed(drive, record)
            || (drive.is_cdrom && drive.volume.is_none())
    };
    let attached = drives
        .iter()
        .find(|(_, drive)| drive.volume.as_ref() == Some(seed));
    let key = if let Some((key, _)) = attached {
        key.as_str()
    } else {
        let is_free = |key: &&str| drives.get(*key).is_none_or(is_replaceable);
        let no_drive = || Why::invalid("the template", "has no IDE drive free for the seed");
        let key = SEED_DRIVES.into_iter().find(is_free).ok_or_else(no_drive)?;
        update.set(
            key,
            Drive::cdrom(seed).map_err(|error| Why::invalid("the seed", error))?,
        );
        key
    };
    // A guest reads only one volume labelled cidata, and might pick the wrong one.
    for (other, drive) in &drives {
        if other != key && (drive.is_cloud_init() || holds_seed(drive, record)) {
            update.delete(other);
        }
    }
    Ok(())
}
