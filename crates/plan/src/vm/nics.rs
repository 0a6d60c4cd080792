//! A VM's network devices.

use capve_api::v1alpha2::NetworkDevice;
use capve_proxmox::{ConfigUpdate, MacAddr, NetDevice, ParseError, VmConfig};

pub(super) fn set(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    device: &NetworkDevice,
    mac: Option<MacAddr>,
) -> Result<(), ParseError> {
    let has: Option<NetDevice> = config.get(&device.name).and_then(|text| text.parse().ok());
    let mut wants = has.clone().unwrap_or_default();
    let bridge = device.bridge.as_deref().map(str::trim);
    if bridge.is_some() && bridge != wants.bridge.as_deref() {
        // The VLAN, MTU and trunks were the template's settings for another network.
        (wants.bridge, wants.vlan, wants.mtu) = (bridge.map(Into::into), None, None);
        wants.other.remove("trunks");
    }
    wants.model = device.model.as_str().into();
    wants.mac = mac;
    // A template's link is often down to keep it off the network, but a node needs it up.
    wants.other.remove("link_down");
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
