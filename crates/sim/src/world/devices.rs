//! Property strings: drives, NICs, sizes and lists.

use std::{collections::BTreeMap, fmt};

pub const NIC_MODELS: &str = "e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b \
    i82559er ne2k_isa ne2k_pci pcnet rtl8139 virtio vmxnet3";

/// The `key=value` pairs of a property string; a bare value belongs to `default_key`.
pub fn properties<'a>(
    text: &'a str,
    default_key: &'a str,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let parts = text.split(',').filter(|part| !part.trim().is_empty());
    parts.map(move |part| part.split_once('=').unwrap_or((default_key, part)))
}

pub fn property<'a>(text: &'a str, default_key: &'a str, key: &str) -> Option<&'a str> {
    properties(text, default_key)
        .find(|(name, _)| *name == key)
        .map(|(_, value)| value)
}

pub fn is_true(value: &str) -> bool {
    matches!(value, "1" | "on" | "yes" | "true")
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';', ' ']).filter(|item| !item.is_empty())
}

/// `scsi` for `scsi3`.
pub fn family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

pub fn is_drive(key: &str) -> bool {
    matches!(
        family(key),
        "ide" | "sata" | "scsi" | "virtio" | "efidisk" | "tpmstate"
    )
}

pub fn parse_size(text: &str) -> Option<u64> {
    let unit = text.chars().last().and_then(|last| "KMGT".find(last));
    let number = if unit.is_some() {
        &text[..text.len() - 1]
    } else {
        text
    };
    let scale = unit.map_or(1, |unit| 1_u128 << (10 * (unit + 1)));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty()
        || fraction.len() > 9
        || !number.bytes().all(|c| c.is_ascii_digit() || c == b'.')
    {
        return None;
    }
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10_u128.pow(u32::try_from(fraction.len()).ok()?);
    u64::try_from(digits.checked_mul(scale)? / divisor).ok()
}

pub fn format_size(bytes: u64) -> String {
    let units = [(40, "T"), (30, "G"), (20, "M"), (10, "K")];
    let exact = units
        .into_iter()
        .find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift);
    exact.map_or_else(
        || bytes.to_string(),
        |(shift, unit)| format!("{}{unit}", bytes >> shift),
    )
}

#[derive(Clone, Default)]
pub struct Drive {
    /// A volume id, `none`, `cdrom` or a host path.
    pub file: String,
    pub options: BTreeMap<String, String>,
}

impl Drive {
    pub fn parse(text: &str) -> Self {
        let mut drive = Self::default();
        for (key, value) in properties(text, "file") {
            match key {
                "file" | "volume" => drive.file = value.into(),
                _ => drop(drive.options.insert(key.into(), value.into())),
            }
        }
        drive
    }

    /// The storage and the volume's name on it.
    pub fn volume(&self) -> Option<(&str, &str)> {
        self.file
            .split_once(':')
            .filter(|_| !self.file.starts_with('/'))
    }

    pub fn is_cloud_init(&self) -> bool {
        self.volume()
            .is_some_and(|(_, name)| name.trim_end_matches(".qcow2").ends_with("cloudinit"))
    }

    /// A CD drive other than the built-in cloud-init one.
    pub fn is_cdrom(&self) -> bool {
        self.options
            .get("media")
            .is_some_and(|media| media == "cdrom")
            && !self.is_cloud_init()
    }

    /// The size in bytes, if the drive asks for a new volume as in `store:32`.
    pub fn requested_size(&self) -> Option<u64> {
        parse_size(&format!("{}G", self.volume()?.1))
    }

    pub fn size(&self) -> u64 {
        self.options
            .get("size")
            .and_then(|size| parse_size(size))
            .unwrap_or_default()
    }

    pub fn set_size(&mut self, bytes: u64) {
        self.options.insert("size".into(), format_size(bytes));
    }
}

impl fmt::Display for Drive {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.file)?;
        self.options
            .iter()
            .try_for_each(|(key, value)| write!(formatter, ",{key}={value}"))
    }
}

/// The drives of a config, in key order, `unusedN` included.
pub fn drives(config: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, Drive)> {
    let entries = config
        .iter()
        .filter(|(key, _)| is_drive(key) || family(key) == "unused");
    entries.map(|(key, value)| (key.as_str(), Drive::parse(value)))
}

#[derive(Default)]
pub struct Nic {
    pub model: String,
    pub mac: Option<String>,
    pub options: BTreeMap<String, String>,
}

impl Nic {
    pub fn parse(text: &str) -> Self {
        let mut nic = Self::default();
        for (key, value) in properties(text, "model") {
            match key {
                "model" => nic.model = value.into(),
                "macaddr" => nic.mac = Some(value.into()),
                _ if list(NIC_MODELS).any(|model| model == key) => {
                    (nic.model, nic.mac) = (key.into(), Some(value.into()));
                }
                _ => drop(nic.options.insert(key.into(), value.into())),
            }
        }
        nic
    }

    pub fn bridge(&self) -> Option<&str> {
        self.options.get("bridge").map(String::as_str)
    }
}

impl fmt::Display for Nic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.model)?;
        self.mac
            .iter()
            .try_for_each(|mac| write!(formatter, "={mac}"))?;
        self.options
            .iter()
            .try_for_each(|(key, value)| write!(formatter, ",{key}={value}"))
    }
}

/// The NICs of a config, in the order of their slots.
pub fn nics(config: &BTreeMap<String, String>) -> Vec<Nic> {
    let mut entries: Vec<_> = config
        .iter()
        .filter(|(key, _)| family(key) == "net")
        .collect();
    entries.sort_by_key(|(key, _)| key.len());
    entries
        .into_iter()
        .map(|(_, value)| Nic::parse(value))
        .collect()
}
