use std::{collections::BTreeMap, net::IpAddr};

use uuid::Uuid;

use crate::{Error, Network};

/// A guest's identity, which goes into `meta-data`, and its SSH keys.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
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
    /// Written as `failure_domain`, which is empty without one.
    pub failure_domain: Option<String>,
    /// Written as `site`, which is empty without one.
    pub site: Option<String>,
    /// Written as `control_plane_host` and `control_plane_port`, which are empty without one.
    pub control_plane_endpoint: Option<(String, u16)>,
    /// Lines of `authorized_keys`: for `root` with cloud-init, for `core` with Ignition.
    pub ssh_keys: Vec<String>,
}

impl Instance {
    /// An instance with none of the optional keys.
    pub fn new(uuid: Uuid, hostname: impl Into<String>) -> Self {
        Self {
            uuid,
            hostname: hostname.into(),
            ..Self::default()
        }
    }

    /// Checks the hostname, since it also goes into files that have no quoting.
    pub(crate) fn check_hostname(&self) -> Result<(), Error> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
        if self.hostname.is_empty() || !self.hostname.chars().all(allowed) {
            return Err(Error::Hostname(self.hostname.clone()));
        }
        Ok(())
    }

    pub(crate) fn meta_data(&self, network: &Network) -> BTreeMap<&'static str, String> {
        let address = |in_family| {
            let own = network.primary_address(in_family);
            own.map(|own| own.addr().to_string()).unwrap_or_default()
        };
        [
            ("instance-id", Some(self.uuid.to_string())),
            ("hostname", Some(self.hostname.clone())),
            ("local-hostname", Some(self.hostname.clone())),
            ("provider-id", self.provider_id.clone()),
            ("kubernetes-version", self.kubernetes_version.clone()),
            ("proxmox_node", self.proxmox_node.clone()),
            ("zone", self.zone.clone()),
            ("ipv4_address", Some(address(IpAddr::is_ipv4))),
            ("ipv6_address", Some(address(IpAddr::is_ipv6))),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .chain(self.cluster_keys())
        .collect()
    }

    /// The keys that are written even when empty, since a template fails the boot on a missing key.
    pub(crate) fn cluster_keys(&self) -> [(&'static str, String); 4] {
        let (host, port) = self.control_plane_endpoint.clone().unzip();
        [
            ("failure_domain", self.failure_domain.clone()),
            ("site", self.site.clone()),
            ("control_plane_host", host),
            ("control_plane_port", port.map(|port| port.to_string())),
        ]
        .map(|(key, value)| (key, value.unwrap_or_default()))
    }
}
