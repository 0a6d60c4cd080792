//! Parameter verification.
//!
//! A list of parameters is written as words of the form `name[slots]!:type@9`, where all but the
//! name is optional: `[slots]` makes an indexed key, `!` a required one, and `@9` one that version 8
//! lacks. A type is `a|b`, a range `1..30` or `0..`, or a name from [`super::formats`]. The word
//! `CONFIG` stands for a VM's config keys.

use std::collections::BTreeMap;

use super::{formats, routes::Route};
use crate::{
    config::Version,
    wire::{Failure, Params, Result},
    world::devices::family,
};

pub const UNKNOWN: &str =
    "property is not defined in schema and the schema does not allow additional properties";
pub const MISSING: &str = "property is missing and it is not optional";

const CONFIG: &str = "name:dns description:note tags:tags memory:memory cores:1.. sockets:1.. net[32]:nic \
    ide[4]:ide sata[6]:sata scsi[31]:scsi virtio[16]:virtio efidisk[1]:drive tpmstate[1]:drive \
    unused[256] smbios1:smbios boot:boot agent:agent acpi:bool affinity allow-ksm:bool@9 amd-sev \
    arch:x86_64|aarch64 args audio0 autostart:bool balloon:0.. bios:seabios|ovmf bootdisk cicustom \
    cipassword citype:configdrive2|nocloud|opennebula ciupgrade:bool ciuser cpu:cpu cpulimit \
    cpuunits:1..262144 freeze:bool hookscript hostpci[16]:pci hotplug:hotplug hugepages:any|2|1024 intel-tdx@9 \
    ipconfig[32] ivshmem keephugepages:bool keyboard kvm:bool localtime:bool \
    lock:backup|clone|create|migrate|rollback|snapshot|snapshot-delete|suspending|suspended machine:machine \
    migrate_downtime migrate_speed:0.. nameserver numa:bool numa[8] onboot:bool \
    ostype:other|wxp|w2k|w2k3|w2k8|wvista|win7|win8|win10|win11|l24|l26|solaris parallel[3] \
    protection:bool reboot:bool rng0 scsihw:lsi|lsi53c810|virtio-scsi-pci|virtio-scsi-single|megasas|pvscsi \
    searchdomain serial[4] shares:0..50000 smp:1.. spice_enhancements sshkeys:urlencoded startdate \
    startup tablet:bool tdf:bool template:bool usb[14] vcpus:1.. vga virtiofs[10] vmgenid \
    vmstatestorage watchdog";

#[derive(Clone, Copy)]
pub struct Spec {
    name: &'static str,
    slots: Option<u32>,
    required: bool,
    only_in_9: bool,
    pub kind: &'static str,
}

impl Spec {
    fn parse(word: &'static str) -> Self {
        let (word, only_in_9) = word
            .strip_suffix("@9")
            .map_or((word, false), |word| (word, true));
        let (word, kind) = word.split_once(':').unwrap_or((word, ""));
        let (name, slots) = word
            .trim_end_matches(['!', ']'])
            .split_once('[')
            .unwrap_or((word.trim_end_matches('!'), ""));
        Self {
            name,
            slots: slots.parse().ok(),
            required: word.ends_with('!'),
            only_in_9,
            kind,
        }
    }

    fn covers(self, key: &str) -> bool {
        let Some(slots) = self.slots else {
            return key == self.name;
        };
        let index = &key[family(key).len()..];
        family(key) == self.name
            && (index == "0" || !index.starts_with('0'))
            && index.parse().is_ok_and(|index: u32| index < slots)
    }

    /// Whether a config shows the parameter's value as a JSON number.
    pub fn is_number(self) -> bool {
        self.kind == "bool" || self.kind.contains("..")
    }
}

fn specs(list: &'static str) -> impl Iterator<Item = Spec> {
    list.split_ascii_whitespace().map(Spec::parse)
}

pub fn find(list: &'static str, key: &str) -> Option<Spec> {
    specs(list).find(|spec| spec.covers(key))
}

pub fn config_key(key: &str) -> Option<Spec> {
    static SPECS: std::sync::LazyLock<Vec<Spec>> =
        std::sync::LazyLock::new(|| specs(CONFIG).collect());
    SPECS.iter().copied().find(|spec| spec.covers(key))
}

pub fn validate(version: Version, route: &Route, params: &Params) -> Result<()> {
    let mut errors = BTreeMap::new();
    for (key, values) in &params.0 {
        let kind = if route.path.contains(&format!("{{{key}}}")) {
            Some(if key == "vmid" { "vmid" } else { "" })
        } else {
            let own = find(route.params, key).filter(|spec| spec.name != "CONFIG");
            let spec = own.or_else(|| config_key(key).filter(|_| route.params.ends_with("CONFIG")));
            spec.filter(|spec| version == Version::V9 || !spec.only_in_9)
                .map(|spec| spec.kind)
        };
        let verdict = match (kind, values.as_slice()) {
            (None, _) => Err(UNKNOWN.into()),
            (Some("array"), _) => Ok(()),
            (Some(kind), [value]) => formats::check(kind, value),
            (Some(_), _) => Err("type check ('string') failed - got ARRAY".into()),
        };
        errors.extend(
            verdict
                .err()
                .map(|problem| (key.clone(), formats::qualify(key, &problem))),
        );
    }
    let missing =
        specs(route.params).filter(|spec| spec.required && !params.0.contains_key(spec.name));
    errors.extend(missing.map(|spec| (spec.name.into(), MISSING.into())));
    if errors.is_empty() {
        Ok(())
    } else {
        Err(Failure::parameters(errors))
    }
}
