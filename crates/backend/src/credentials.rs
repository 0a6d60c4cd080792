//! The manager's own credentials, and whose credentials a cluster may use.

use std::collections::BTreeMap;

use capve_plan::{
    Cause,
    credentials::{Access, Lending},
};
use secrecy::{ExposeSecret, SecretString};

/// The keys of a credentials Secret that have a variable, which is `PROXMOX_` and the key in capitals.
const KEYS: [&str; 6] = [
    "url",
    "token",
    "secret",
    "root_ca",
    "fingerprint",
    "insecure",
];

/// What the manager's flags and environment say about credentials.
#[derive(Clone, Debug)]
pub struct ManagerCredentials {
    /// The credentials for clusters that name none, under the keys of a credentials Secret. They are
    /// checked on use, so that an error shows on the cluster and does not stop the manager.
    pub values: BTreeMap<String, SecretString>,
    /// Whether the manager keeps these credentials from clusters, as `--strict-tenancy` asks.
    pub is_strict: bool,
    /// The manager's namespace, which has the Secrets that sites name.
    pub own_namespace: String,
}

impl Default for ManagerCredentials {
    fn default() -> Self {
        Self::from_variables(|_| None)
    }
}

impl ManagerCredentials {
    /// Reads the `PROXMOX_` variables through `variable`.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let read = |key: &str| {
            let value = variable(&format!("PROXMOX_{}", key.to_uppercase()))?;
            (!value.trim().is_empty()).then(|| (key.into(), value.into()))
        };
        Self {
            values: KEYS.into_iter().filter_map(read).collect(),
            is_strict: false,
            own_namespace: "capmox-system".into(),
        }
    }

    /// Whose credentials a cluster may use.
    pub fn lending(&self) -> Lending<'_> {
        Lending {
            own_namespace: &self.own_namespace,
            is_strict: self.is_strict,
        }
    }

    /// The access to Proxmox for clusters that name no credentials and no site.
    pub fn default_access(&self) -> Result<Access, Cause> {
        let values = (self.values.iter())
            .map(|(key, value)| (key.as_str(), value.expose_secret().as_bytes()));
        Access::of_manager(&values.collect())
    }
}
