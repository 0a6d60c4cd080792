//! Typed views of the property strings that describe a VM's devices.

use std::str::FromStr;

use uuid::Uuid;

use crate::{MacAddr, ParseError, PropertyString, VolumeId};

/// A network device: the value of `net0` to `net31`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetDevice {
    /// The emulated card, such as `virtio`.
    pub model: String,
    /// The MAC address. Without one, Proxmox generates a new one each time the device is written.
    pub mac: Option<MacAddr>,
    /// The bridge or SDN vnet.
    pub bridge: Option<String>,
    /// The VLAN, which Proxmox calls `tag`.
    pub vlan: Option<u16>,
    /// The MTU; 1 means the bridge's.
    pub mtu: Option<u16>,
    /// The number of packet queues.
    pub queues: Option<u16>,
    /// Every other key, such as `firewall`.
    pub other: PropertyString,
}

impl NetDevice {
    /// The value to write into a configuration.
    pub fn to_property(&self) -> Result<PropertyString, ParseError> {
        let mut property = self.other.clone();
        match self.mac {
            Some(mac) => property.set(&self.model, mac)?,
            None => property.set_default_value(&self.model)?,
        }
        property.set_if_some("bridge", self.bridge.as_ref())?;
        property.set_if_some("tag", self.vlan)?;
        property.set_if_some("mtu", self.mtu)?;
        property.set_if_some("queues", self.queues)?;
        Ok(property)
    }
}

impl FromStr for NetDevice {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut other: PropertyString = text.parse()?;
        let mut mac = other.take("macaddr")?;
        let model = if let Some(model) = other.take_main("model") {
            model
        } else {
            // In the usual form, `virtio=BC:24:...`, the model is the key of the address.
            let (model, address) = other
                .iter()
                .find_map(|(key, value)| Some((key.to_owned(), value.parse().ok()?)))
                .ok_or_else(|| ParseError::new("network device", text, "it names no model"))?;
            other.remove(&model);
            mac = Some(address);
            model
        };
        // The model is written as a key, where it must not replace another or be taken for one.
        let is_key = ["bridge", "macaddr", "model", "mtu", "queues", "tag"].contains(&&*model);
        let names_model = |(key, value): (&str, &str)| {
            key == "model" || key == model || value.parse::<MacAddr>().is_ok()
        };
        if is_key || model.contains('=') || other.iter().any(names_model) {
            return Err(ParseError::new(
                "network device",
                text,
                "its model is ambiguous",
            ));
        }
        Ok(Self {
            model,
            mac,
            bridge: other.remove("bridge"),
            vlan: other.take("tag")?,
            mtu: other.take("mtu")?,
            queues: other.take("queues")?,
            other,
        })
    }
}

/// A disk or CD drive: the value of `scsi0`, `ide2` and the like.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drive {
    /// The volume, which is absent for an empty CD drive and for a device of the host.
    pub volume: Option<VolumeId>,
    /// The size that the configuration states.
    pub size_bytes: Option<u64>,
    /// Whether the drive is a CD drive.
    pub is_cdrom: bool,
    /// Whether the drive is the host's own CD drive.
    pub is_host_cdrom: bool,
}

impl Drive {
    /// The value of a CD drive with no medium. Writing it ejects the medium of a running VM.
    pub const EMPTY_CDROM: &str = "none,media=cdrom";

    /// The value of a CD drive that holds this image.
    pub fn cdrom(image: &VolumeId) -> Result<PropertyString, ParseError> {
        let mut property = PropertyString::default();
        property.set_default_value(image)?;
        property.set("media", "cdrom")?;
        Ok(property)
    }

    /// Whether this is the drive that Proxmox's built-in cloud-init support fills.
    pub fn is_cloud_init(&self) -> bool {
        self.volume.as_ref().is_some_and(|volume| {
            let stem = volume.name().split('.').next().unwrap_or_default();
            stem == "cloudinit" || (volume.owner().is_some() && stem.ends_with("-cloudinit"))
        })
    }
}

impl FromStr for Drive {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut property: PropertyString = text.parse()?;
        let file = property
            .take_main("file")
            .or_else(|| property.remove("volume"))
            .ok_or_else(|| ParseError::new("drive", text, "it names no volume"))?;
        Ok(Self {
            volume: file.parse().ok(),
            size_bytes: property.get("size").and_then(parse_size),
            is_cdrom: file == "cdrom" || property.get("media") == Some("cdrom"),
            is_host_cdrom: file == "cdrom",
        })
    }
}

/// Reads `10G`, `2.5T` or a number of bytes, rounding down as Proxmox does.
fn parse_size(text: &str) -> Option<u64> {
    let (number, shift) = [('K', 10), ('M', 20), ('G', 30), ('T', 40)]
        .into_iter()
        .find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))
        .unwrap_or((text, 0));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(1 << shift)? / scale).try_into().ok()
}

/// What the guest's firmware says about the machine: the value of `smbios1`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Smbios {
    /// The system UUID.
    pub uuid: Option<Uuid>,
    /// Every other key, such as `serial`, still encoded.
    pub other: PropertyString,
}

impl Smbios {
    /// The value to write into a configuration.
    pub fn to_property(&self) -> Result<PropertyString, ParseError> {
        let mut property = self.other.clone();
        property.set_if_some("uuid", self.uuid)?;
        Ok(property)
    }
}

impl FromStr for Smbios {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut other: PropertyString = text.parse()?;
        let uuid = other.take("uuid")?;
        Ok(Self { uuid, other })
    }
}
