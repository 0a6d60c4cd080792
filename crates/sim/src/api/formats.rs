//! The types of parameters, and of the keys inside property strings.

use std::collections::BTreeSet;

use super::params::{self, MISSING, UNKNOWN};
use crate::world::{
    devices::{Drive, NIC_MODELS, Nic, is_drive, list, parse_size, properties},
    volumes::content_of,
};

type Verdict = Result<(), String>;

const FORMAT_ERROR: &str = "invalid format - format error\n";
const LONGEST_DESCRIPTION: usize = 8192;
const LONGEST_SMBIOS: usize = 512;
const NIC: &str = "model macaddr:mac bridge firewall:switch link_down:switch mtu:1..65520 queues:0..64 \
    rate tag:1..4094 trunks";
const DRIVE: &str = "file volume media:cdrom|disk size:size format:raw|qcow|qed|qcow2|vmdk|cloop import-from aio:native|threads|io_uring \
    backup:switch cache:none|writethrough|writeback|unsafe|directsync detect_zeroes:switch \
    discard:ignore|on iothread:switch model product queues:2.. replicate:switch rerror ro:switch \
    scsiblock:switch serial:serial shared:switch snapshot:switch ssd:switch vendor werror wwn efitype:2m|4m ms-cert \
    pre-enrolled-keys:switch version bps bps_rd bps_wr iops iops_max iops_rd iops_rd_max iops_wr \
    iops_wr_max mbps mbps_max mbps_rd mbps_rd_max mbps_wr mbps_wr_max";
const PCI: &str = "host mapping:id pcie:switch rombar:switch x-vga:switch legacy-igd:switch mdev romfile \
    device-id vendor-id sub-device-id sub-vendor-id driver";
const CPU: &str =
    "cputype flags hidden:switch hv-vendor-id phys-bits guest-phys-bits reported-model level";
const MACHINE: &str = "type:chipset viommu:intel|virtio aw-bits enable-s3:switch enable-s4:switch";
const HOTPLUG: [&str; 6] = ["network", "disk", "cpu", "memory", "usb", "cloudinit"];
const SMBIOS: &str = "uuid:uuid base64:switch family:base64 manufacturer:base64 product:base64 \
    serial:base64 sku:base64 version:base64";
const AGENT: &str =
    "enabled:switch fstrim_cloned_disks:switch freeze-fs-on-backup:switch type:virtio|isa";

#[expect(clippy::too_many_lines, reason = "one short arm for each type")]
pub fn check(kind: &str, value: &str) -> Verdict {
    let format = |valid: bool, problem: &str| {
        if valid {
            Ok(())
        } else {
            Err(format!("invalid format - {problem}\n"))
        }
    };
    let pattern = |valid: bool| {
        if valid {
            Ok(())
        } else {
            Err("value does not match the regex pattern".into())
        }
    };
    let made_of = |text: &str, extra: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
    };
    match kind {
        "bool" if matches!(value, "0" | "1") => Ok(()),
        "switch" if list("0 1 on off yes no true false").any(|word| word == value) => Ok(()),
        "bool" | "switch" => Err(format!("type check ('boolean') failed - got '{value}'")),
        "vmid" => integer(value, "", "").and_then(|()| {
            let is_valid = value.parse().is_ok_and(|vmid| super::VMIDS.contains(&vmid));
            format(is_valid, "value does not look like a valid VM ID")
        }),
        "note" => at_most(LONGEST_DESCRIPTION, value),
        "dns" => {
            let label = |label: &str| {
                !label.is_empty() && made_of(label, "-") && label.trim_matches('-') == label
            };
            format(
                value.split('.').all(label),
                "value does not look like a valid DNS name",
            )
        }
        "tags" => {
            let valid = |tag: &str| made_of(tag, "_+.-") && !tag.starts_with(['+', '.', '-']);
            format(list(value).all(valid), "invalid characters in tag")
        }
        "pool" => {
            let valid = value
                .split('/')
                .all(|part| !part.is_empty() && made_of(part, "._-"));
            format(
                valid,
                &format!("pool name '{value}' contains invalid characters"),
            )?;
            format(
                value.split('/').count() <= 3,
                &format!("pool name '{value}' nested too deeply (max levels = 3)"),
            )
        }
        "role" => format(
            !value.is_empty() && made_of(value, "._-"),
            &format!("role name '{value}' contains invalid characters"),
        ),
        "user" => format(
            value.len() <= 64
                && !value.contains([':', '/', '!', ' '])
                && value
                    .rsplit_once('@')
                    .is_some_and(|(name, realm)| !name.is_empty() && realm.len() > 1),
            &format!("value '{value}' does not look like a valid user name"),
        ),
        "urlencoded" => format(
            made_of(value, "-%_.!~*'()"),
            &format!("invalid urlencoded string: {value}"),
        ),
        "base64" => pattern(!value.is_empty() && made_of(value.trim_end_matches('='), "+/")),
        "uuid" => pattern(value.len() == 36 && uuid::Uuid::try_parse(value).is_ok()),
        "size" => pattern(parse_size(value.strip_prefix('+').unwrap_or(value)).is_some()),
        "mac" => format(
            is_unicast_mac(value),
            "value does not look like a valid unicast MAC address",
        ),
        "disk" if is_drive(value) && params::config_key(value).is_some() => Ok(()),
        "disk" => Err(format!(
            "value '{value}' does not have a value in the enumeration 'ide0, ide1, ...'"
        )),
        "memory" => property_string("current:16..", "current", value),
        "agent" => property_string(AGENT, "enabled", value),
        "boot" => property_string("order legacy:legacy", "legacy", value),
        "legacy" => {
            pattern((1..=4).contains(&value.len()) && value.chars().all(|c| "acdn".contains(c)))
        }
        "smbios" => {
            at_most(LONGEST_SMBIOS, value).and_then(|()| property_string(SMBIOS, "", value))
        }
        "nic" => nic(value),
        "drive" => drive(value),
        "ide" | "sata" | "scsi" | "virtio" => drive(value).and_then(|()| fits_bus(kind, value)),
        "serial" => at_most(60, value).and_then(|()| check("urlencoded", value)),
        "pci" => property_string(PCI, "host", value),
        "cpu" => property_string(CPU, "cputype", value),
        "machine" => property_string(MACHINE, "type", value),
        "chipset" => pattern(is_chipset(value)),
        "hotplug" => match list(value).find(|feature| !HOTPLUG.contains(feature)) {
            Some(feature) => format(
                matches!(value, "0" | "1"),
                &format!("invalid hotplug feature '{feature}'"),
            ),
            None => Ok(()),
        },
        "url" => pattern(value.starts_with("http://") || value.starts_with("https://")),
        "id" => format(
            value.len() > 1 && value.starts_with(char::is_alphabetic) && made_of(value, "_-"),
            &format!("invalid configuration ID '{value}'"),
        ),
        "hosts" => list(value).try_for_each(|entry| {
            let (name, priority) = entry.split_once(':').unwrap_or((entry, "0"));
            format(
                made_of(name, "-") && priority.parse::<u32>().is_ok(),
                &format!("unable to parse HA node entry '{entry}'"),
            )
        }),
        _ => match kind.split_once("..") {
            Some((least, most)) => integer(value, least, most),
            None if kind.is_empty() || kind.split('|').any(|choice| choice == value) => Ok(()),
            None => Err(format!(
                "value '{value}' does not have a value in the enumeration '{}'",
                kind.replace('|', ", ")
            )),
        },
    }
}

fn integer(value: &str, least: &str, most: &str) -> Verdict {
    let Ok(number) = value.parse::<i64>() else {
        return Err(format!("type check ('integer') failed - got '{value}'"));
    };
    if least.parse().is_ok_and(|least: i64| number < least) {
        return Err(format!("value must have a minimum value of {least}"));
    }
    if most.parse().is_ok_and(|most: i64| number > most) {
        return Err(format!("value must have a maximum value of {most}"));
    }
    Ok(())
}

fn at_most(characters: usize, value: &str) -> Verdict {
    if value.chars().count() > characters {
        return Err(format!("value may only be {characters} characters long"));
    }
    Ok(())
}

fn is_unicast_mac(value: &str) -> bool {
    let octet = |part: &str| {
        hex::decode(part)
            .ok()
            .filter(|bytes| bytes.len() == 1)
            .map(|bytes| bytes[0])
    };
    let octets: Option<Vec<_>> = value.split(':').map(octet).collect();
    octets.is_some_and(|octets| octets.len() == 6 && octets[0] & 1 == 0)
}

/// Names the parameter before the key of a property string that is at fault, as in `net0.tag`.
pub fn qualify(parameter: &str, problem: &str) -> String {
    problem.replacen(FORMAT_ERROR, &format!("{FORMAT_ERROR}{parameter}."), 1)
}

fn inside(key: &str, problem: &str) -> String {
    format!("{FORMAT_ERROR}{key}: {problem}\n")
}

fn property_string(keys: &'static str, default_key: &str, value: &str) -> Verdict {
    check_pairs(keys, properties(value, default_key))
}

fn check_pairs<'a>(keys: &'static str, pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Verdict {
    let mut seen = BTreeSet::new();
    for (key, value) in pairs {
        if !seen.insert(key) {
            return Err(format!(
                "invalid format - duplicate key in comma-separated list property: {key}\n"
            ));
        }
        if value.is_empty() {
            return Err("invalid format - missing key in comma-separated list property\n".into());
        }
        let spec = params::find(keys, key).ok_or_else(|| inside(key, UNKNOWN))?;
        check(spec.kind, value).map_err(|problem| inside(key, &problem))?;
    }
    Ok(())
}

fn nic(value: &str) -> Verdict {
    let is_model = |name: &str| list(NIC_MODELS).any(|model| model == name);
    let pairs = properties(value, "model")
        .map(|(key, value)| (if is_model(key) { "macaddr" } else { key }, value));
    check_pairs(NIC, pairs)?;
    match Nic::parse(value).model.as_str() {
        "" => Err(inside("model", MISSING)),
        model => {
            check(&NIC_MODELS.replace(' ', "|"), model).map_err(|problem| inside("model", &problem))
        }
    }
}

fn is_chipset(value: &str) -> bool {
    let release = ["pc-i440fx-", "pc-q35-", "pc-", "virt-"]
        .iter()
        .find_map(|prefix| value.strip_prefix(prefix));
    matches!(value, "pc" | "q35" | "virt")
        || release.is_some_and(|release| {
            release.starts_with(|c: char| c.is_ascii_digit()) && release.contains('.')
        })
}

fn fits_bus(bus: &str, value: &str) -> Verdict {
    let drive = Drive::parse(value);
    let foreign: &[&str] = match bus {
        "ide" | "sata" => &["iothread", "queues", "ro"],
        "virtio" => &["ssd", "queues", "wwn"],
        _ => &[],
    };
    match foreign.iter().find(|key| drive.options.contains_key(**key)) {
        Some(key) => Err(inside(key, UNKNOWN)),
        None if bus == "virtio" && drive.is_cdrom() => Err("unable to parse drive options".into()),
        None => Ok(()),
    }
}

fn drive(value: &str) -> Verdict {
    property_string(DRIVE, "file", value)?;
    let drive = Drive::parse(value);
    if drive.file.is_empty() {
        return Err(inside("file", MISSING));
    }
    if drive.volume().is_none()
        && !matches!(drive.file.as_str(), "none" | "cdrom")
        && !drive.file.starts_with('/')
    {
        return Err(inside(
            "file",
            &format!(
                "invalid format - unable to parse volume ID '{}'",
                drive.file
            ),
        ));
    }
    if content_of(&drive.file) == "iso" && !drive.options.contains_key("media") {
        return Err("explicit 'media=cdrom' is required for iso images".into());
    }
    if drive.options.contains_key("import-from") && drive.requested_size() != Some(0) {
        return Err(
            "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>"
                .into(),
        );
    }
    Ok(())
}
