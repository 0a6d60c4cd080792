//! Which changes a running VM can take.

use super::{
    Machine,
    devices::{Drive, family, is_drive, list},
};
use crate::guests::Behaviour;

/// The memory that is not on a pluggable module.
pub const STATIC_MIB: u64 = 1024;

/// The keys that QEMU never sees, which any update applies.
const ALWAYS_HOT: &str = "name description tags onboot protection startup hookscript lock unused \
    shares migrate_downtime migrate_speed vmstatestorage cicustom cipassword citype ciupgrade ciuser \
    ipconfig nameserver searchdomain sshkeys";
const COLD_DISK_OPTIONS: [&str; 9] = [
    "aio", "cache", "discard", "iothread", "product", "queues", "ro", "ssd", "vendor",
];

pub enum Plug {
    /// The change applies now, with this value.
    Now(Option<String>),
    /// The change waits for the next start, and the call succeeds.
    Later,
    /// The change waits for the next start, and the call fails.
    Refused(String),
}

/// Each amount of memory that whole modules make, with the size of its last module. The modules
/// double in size after every 32.
fn dimm_totals() -> impl Iterator<Item = (u64, u64)> {
    let sizes = (0..256).map(|slot| 512 << (slot / 32));
    let totals = sizes.scan(STATIC_MIB, |total, size: u64| {
        *total += size;
        Some((*total, size))
    });
    [(STATIC_MIB, 0)].into_iter().chain(totals)
}

/// The least memory of whole modules that covers `mib`, and the size of its last module.
pub fn whole_dimms(mib: u64) -> Option<(u64, u64)> {
    dimm_totals().find(|(total, _)| *total >= mib)
}

impl Machine {
    /// What becomes of a pending change. `None` removes the key.
    pub fn plug(&self, key: &str, value: Option<&str>, was_sent: bool, guest: Behaviour) -> Plug {
        let old = self.record.get(key);
        let is_hot = match family(key) {
            _ if !self.record.running => true,
            name if list(ALWAYS_HOT).any(|hot| hot == name) => true,
            _ if !was_sent => false,
            _ if is_drive(key) => self.takes_drive(key, value),
            "memory" if self.hot_plugs("memory") => return self.plug_memory(value, guest),
            "vcpus" if self.hot_plugs("cpu") => {
                let count = value.and_then(|count| count.parse::<u64>().ok());
                if count.is_some_and(|count| count > self.record.max_cpus()) {
                    return Plug::Refused("you can't add more vcpus than maxcpus".into());
                }
                true
            }
            "net" => self.hot_plugs("network"),
            "usb" => self.hot_plugs("usb"),
            "balloon" => (old == Some("0")) == (value == Some("0")),
            "hotplug" => !old
                .into_iter()
                .chain(value)
                .any(|features| features.contains("cpu") || features.contains("memory")),
            other => matches!(other, "cpulimit" | "cpuunits"),
        };
        if is_hot {
            Plug::Now(value.map(String::from))
        } else {
            Plug::Later
        }
    }

    fn takes_drive(&self, key: &str, value: Option<&str>) -> bool {
        let bus = family(key);
        match (
            self.record.get(key).map(Drive::parse),
            value.map(Drive::parse),
        ) {
            _ if matches!(bus, "efidisk" | "tpmstate") => false,
            (Some(old), Some(new)) if old.is_cdrom() && new.is_cdrom() => true,
            (Some(old), Some(new)) if old.file == new.file => COLD_DISK_OPTIONS
                .iter()
                .all(|option| old.options.get(*option) == new.options.get(*option)),
            _ => matches!(bus, "scsi" | "virtio") && self.hot_plugs("disk"),
        }
    }

    /// Adds or removes whole modules until the size is reached or passed.
    fn plug_memory(&self, value: Option<&str>, guest: Behaviour) -> Plug {
        let mib = value.and_then(|mib| mib.trim_start_matches("current=").parse().ok());
        let Some(mib) = mib.filter(|mib| *mib >= STATIC_MIB) else {
            return Plug::Refused(format!("memory can't be lower than {STATIC_MIB} MB"));
        };
        let (current, mut totals) = (
            self.record.memory_mib(),
            dimm_totals().map(|(total, _)| total),
        );
        let total = if mib >= current {
            totals.find(|total| *total >= mib)
        } else if guest == Behaviour::KeepsMemory {
            let last = totals.skip(1).take_while(|total| *total < current).count();
            return Plug::Refused(format!(
                "400 Parameter verification failed.\ndimm{last}: error unplug memory module\n"
            ));
        } else {
            totals.take_while(|total| *total <= mib).last()
        };
        match total {
            Some(total) => Plug::Now(Some(total.to_string())),
            None => Plug::Refused("you cannot add more memory than max mem 4194304 MB!".into()),
        }
    }
}
