//! A VM's configuration, and changes to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use uuid::Uuid;

use super::property::is_true;
use crate::{Drive, NetDevice, PropertyString, Smbios, Tags};

const DRIVE_KEY_PREFIXES: [&str; 7] = [
    "ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "unused",
];

/// A VM's configuration. Accessors fill in Proxmox's defaults, and treat a value that they cannot
/// read as absent.
///
/// ```
/// # use capve_proxmox::VmConfig;
/// let config = VmConfig::from_iter([("cores", "4"), ("memory", "current=2048")]);
/// assert_eq!((config.sockets(), config.cores(), config.memory_mib()), (1, 4, 2048));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VmConfig {
    /// Every key, with its value as text.
    pub values: BTreeMap<String, String>,
}

impl VmConfig {
    /// The text of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// The checksum that lets a change apply to exactly this configuration.
    pub fn digest(&self) -> Option<&str> {
        self.get("digest")
    }

    /// The lock on the VM, such as `clone` or `backup`.
    pub fn lock(&self) -> Option<&str> {
        self.get("lock")
    }

    /// The VM's name, which need not be unique.
    pub fn name(&self) -> Option<&str> {
        self.get("name")
    }

    /// The notes; empty if there are none.
    pub fn description(&self) -> &str {
        self.get("description").unwrap_or_default()
    }

    /// The tags.
    pub fn tags(&self) -> Tags {
        Tags::from_list(self.get("tags").unwrap_or_default())
    }

    /// The value of `smbios1`.
    pub fn smbios(&self) -> Smbios {
        self.parsed("smbios1").unwrap_or_default()
    }

    /// The system UUID that the guest sees.
    pub fn smbios_uuid(&self) -> Option<Uuid> {
        self.smbios().uuid
    }

    /// The number of CPU sockets.
    pub fn sockets(&self) -> u32 {
        self.parsed("sockets").or(self.parsed("smp")).unwrap_or(1)
    }

    /// The `vcpus` key: how many CPUs the guest gets, if not sockets times cores.
    pub fn vcpus(&self) -> Option<u32> {
        self.parsed("vcpus")
    }

    /// The CPU type, if one is set.
    pub fn cpu_type(&self) -> Option<String> {
        self.main_value("cpu", "cputype")
    }

    /// Whether a boolean key is set and on.
    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(is_true)
    }

    /// The kinds of device that can change while the VM runs, such as `disk` and `memory`.
    pub fn hotplug(&self) -> Vec<&str> {
        match self.get("hotplug") {
            None | Some("1") => vec!["network", "disk", "usb"],
            Some("0") => Vec::new(),
            Some(kinds) => kinds.split([',', ';', ' ']).collect(),
        }
    }

    /// The number of cores in each socket.
    pub fn cores(&self) -> u32 {
        self.parsed("cores").unwrap_or(1)
    }

    /// The memory in MiB.
    pub fn memory_mib(&self) -> u64 {
        let memory = self.main_value("memory", "current");
        memory.and_then(|mib| mib.parse().ok()).unwrap_or(512)
    }

    /// Whether Proxmox refuses to destroy the VM.
    pub fn is_protected(&self) -> bool {
        self.is_on("protection")
    }

    /// Whether the VM is a template.
    pub fn is_template(&self) -> bool {
        self.is_on("template")
    }

    /// Whether Proxmox may talk to a guest agent.
    pub fn agent_enabled(&self) -> bool {
        let enabled = self.main_value("agent", "enabled");
        enabled.as_deref().is_some_and(is_true)
    }

    /// The keys of the devices to boot from; for the older format, only `bootdisk`.
    pub fn boot_order(&self) -> Vec<String> {
        let boot: PropertyString = self.parsed("boot").unwrap_or_default();
        let order = boot.get("order").or(self.get("bootdisk"));
        let keys = order.into_iter().flat_map(|order| order.split(';'));
        keys.map(str::to_owned).collect()
    }

    /// The network devices, by the number in their key.
    pub fn nets(&self) -> BTreeMap<u8, NetDevice> {
        let net = |key: &String| Some((index_in(key, "net")?, self.parsed(key)?));
        self.values.keys().filter_map(net).collect()
    }

    /// The drive at a key such as `scsi0`.
    pub fn drive(&self, key: &str) -> Option<Drive> {
        let mut prefixes = DRIVE_KEY_PREFIXES.into_iter();
        prefixes.find_map(|prefix| index_in(key, prefix))?;
        self.parsed(key)
    }

    /// Every drive by its key, including `efidisk0`, `tpmstate0` and the `unused` ones.
    pub fn drives(&self) -> BTreeMap<String, Drive> {
        let drive = |key: &String| self.drive(key).map(|drive| (key.clone(), drive));
        self.values.keys().filter_map(drive).collect()
    }

    fn parsed<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    fn main_value(&self, key: &str, main_key: &str) -> Option<String> {
        self.parsed::<PropertyString>(key)?.take_main(main_key)
    }
}

fn index_in(key: &str, prefix: &str) -> Option<u8> {
    key.strip_prefix(prefix)?.parse().ok()
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for VmConfig {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter().map(|(k, v)| (k.into(), v.into()));
        Self {
            values: pairs.collect(),
        }
    }
}

/// Changes to a VM's configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigUpdate {
    /// The keys to write. Booleans are `0` or `1`.
    pub set: BTreeMap<String, String>,
    /// The keys to remove.
    pub delete: BTreeSet<String>,
    /// If given, the update fails unless the configuration still has this digest.
    pub digest: Option<String>,
}

impl ConfigUpdate {
    /// An empty update that applies only while the VM's configuration is still `config`.
    pub fn of(config: &VmConfig) -> Self {
        Self {
            digest: config.digest().map(str::to_owned),
            ..Self::default()
        }
    }

    /// Writes a key.
    pub fn set(&mut self, key: &str, value: impl fmt::Display) -> &mut Self {
        self.delete.remove(key);
        self.set.insert(key.to_owned(), value.to_string());
        self
    }

    /// Removes a key.
    pub fn delete(&mut self, key: &str) -> &mut Self {
        self.set.remove(key);
        self.delete.insert(key.to_owned());
        self
    }

    /// Whether this update makes every change that `other` makes.
    pub fn covers(&self, other: &Self) -> bool {
        other.delete.is_subset(&self.delete)
            && (other.set.iter()).all(|(key, value)| self.set.get(key) == Some(value))
    }

    /// What `config` becomes with this update.
    pub fn applied_to(&self, config: &VmConfig) -> VmConfig {
        let mut values = config.values.clone();
        values.retain(|key, _| !self.delete.contains(key));
        values.extend(self.set.clone());
        VmConfig { values }
    }

    /// Whether the update changes nothing.
    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.delete.is_empty()
    }
}
