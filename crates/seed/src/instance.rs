use std::collections::BTreeMap;

use uuid::Uuid;

use crate::Error;

/// Who a guest is: the content of `meta-data`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instance {
    /// The VM's SMBIOS UUID, written as `instance-id`.
    pub uuid: Uuid,
    /// Written as `hostname` and `local-hostname`.
    pub hostname: String,
    /// Written as `provider-id`.
    pub provider_id: Option<String>,
    /// Written as `kubernetes-version`.
    pub kubernetes_version: Option<String>,
    /// The host that the VM is created on, written as `proxmox_node`.
    pub proxmox_node: Option<String>,
    /// Written as `zone`.
    pub zone: Option<String>,
}

impl Instance {
    /// An instance with none of the optional keys.
    pub fn new(uuid: Uuid, hostname: impl Into<String>) -> Self {
        Self {
            uuid,
            hostname: hostname.into(),
            provider_id: None,
            kubernetes_version: None,
            proxmox_node: None,
            zone: None,
        }
    }

    /// The hostname also goes into files that have no quoting.
    pub(crate) fn check_hostname(&self) -> Result<(), Error> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
        if self.hostname.is_empty() || !self.hostname.chars().all(allowed) {
            return Err(Error::Hostname(self.hostname.clone()));
        }
        Ok(())
    }

    pub(crate) fn meta_data(&self) -> BTreeMap<&'static str, String> {
        [
            ("instance-id", Some(self.uuid.to_string())),
            ("hostname", Some(self.hostname.clone())),
            ("local-hostname", Some(self.hostname.clone())),
            ("provider-id", self.provider_id.clone()),
            ("kubernetes-version", self.kubernetes_version.clone()),
            ("proxmox_node", self.proxmox_node.clone()),
            ("zone", self.zone.clone()),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
    }
}
