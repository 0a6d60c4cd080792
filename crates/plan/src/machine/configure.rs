//! The changes that a VM's configuration needs. Settings that the spec does not name are left alone.

use capve_api::v1alpha2::NetworkDevice;
use capve_proxmox::{ConfigUpdate, Drive, NetDevice, ParseError, Smbios, Tags, VmConfig};

use super::{Facts, Flow, drives, hardware, network, takeover};
use crate::{
    Why,
    identity::OwnedVm,
    mark::{self, Mark, Marking},
    record::{Asked, Lease, Record, Sizes},
};

/// All that a new VM needs, in one call.
pub(super) fn before_start(
    facts: &Facts<'_>,
    record: &Record,
    vm: &OwnedVm,
    addresses: &[Lease],
) -> Flow<ConfigUpdate> {
    let (spec, config) = (facts.spec, vm.config());
    let mut update = ConfigUpdate::of(config);

    let mut tags = config.tags();
    tags.remove(takeover::CAPMOX_SEED_TAG);
    let node_address = addresses
        .iter()
        .find(|lease| lease.primary && lease.address.is_ipv4());
    let address_tag = node_address.map(|lease| format!("ip_net0_{}", lease.address));
    for tag in spec
        .tags
        .iter()
        .chain(&address_tag)
        .chain([&facts.tenancy.tag()])
    {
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

    hardware::set_sizes(&mut update, config, Sizes::wanted(spec, config));
    hardware::tune(&mut update, config, spec).map_err(|error| Why::invalid("spec", error))?;
    drives::set_controller(&mut update, config, spec)?;
    drives::set_disks(&mut update, config, spec, &Asked::default())?;

    for device in &spec.network.network_devices {
        set_net(&mut update, config, record, device)
            .map_err(|error| Why::invalid("spec.network.networkDevices", error))?;
    }
    if let Some(seed) = &record.seed {
        drives::attach_seed(&mut update, config, spec, record, &seed.volume)?;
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
            if drives::holds_seed(&drive, record) {
                update.set(&key, Drive::EMPTY_CDROM);
            }
        }
    }
    label(&mut update, config, &record.mark(facts.key()), tags);
    update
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
    match device.firewall {
        Some(true) => wants.other.set("firewall", 1)?,
        Some(false) => drop(wants.other.remove("firewall")),
        None => {}
    }
    if has.as_ref() != Some(&wants) {
        update.set(&device.name, wants.to_property()?);
    }
    Ok(())
}
