//! The flags and environment variables that become the controllers' settings.

use std::{num::NonZeroUsize, time::Duration};

use capve_backend::ManagerCredentials;
use clap::Args;
use tracing::error;

use super::go;
use crate::controllers::{OrphanPolicy, Settings};

#[derive(Debug, Args)]
pub struct ControllerFlags {
    /// The only namespace to watch, if not all
    #[arg(long)]
    namespace: Option<String>,
    /// Reconcile only objects whose label cluster.x-k8s.io/watch-filter has this value
    #[arg(long, value_name = "VALUE")]
    watch_filter: Option<String>,
    /// How often every object is looked at again though nothing changed
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = go::period)]
    sync_period: Duration,
    /// ProxmoxClusters reconciled at once
    #[arg(long, value_name = "N", default_value_t = Settings::default().cluster_concurrency, value_parser = limit)]
    proxmoxcluster_concurrency: NonZeroUsize,
    /// ProxmoxMachines reconciled at once for each Proxmox endpoint
    #[arg(long, value_name = "N", default_value_t = Settings::default().machine_concurrency, value_parser = limit)]
    proxmoxmachine_concurrency: NonZeroUsize,
    /// What happens to VMs and seeds that bear a cluster's mark but have no machine
    #[arg(long, value_name = "POLICY", default_value = "report")]
    orphan_policy: OrphanPolicy,
    /// How long something must have been an orphan before it is removed
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = go::duration)]
    orphan_grace_period: Duration,
    /// Keep tenants from the manager's credentials, from other namespaces' Secrets and from each other's VMs
    #[arg(long, default_value = "false")]
    pub strict_tenancy: bool,
    /// Cluster API's feature gates, as Name=true,Other=false. capve needs none
    #[arg(long, value_name = "GATES", value_delimiter = ',', value_parser = go::feature_gate)]
    pub feature_gates: Vec<String>,
}

#[derive(Debug, Args)]
pub struct ProxmoxFlags {
    /// Do not verify the certificate at PROXMOX_URL. Overrides PROXMOX_INSECURE
    #[arg(long)]
    proxmox_insecure: Option<bool>,
    /// PEM certificates to trust at PROXMOX_URL, besides PROXMOX_ROOT_CA
    #[arg(long, value_name = "FILE", value_parser = clap::builder::OsStringValueParser::new())]
    proxmox_root_cert_file: Option<std::ffi::OsString>,
    /// Proxmox calls in flight for each endpoint and credential
    #[arg(long, value_name = "N", default_value_t = Settings::default().proxmox_concurrency, value_parser = limit)]
    proxmox_concurrency: NonZeroUsize,
    /// Clones that run at once on one host
    #[arg(long, value_name = "N", default_value_t = Settings::default().clones_per_node, value_parser = limit)]
    clones_per_node: NonZeroUsize,
    /// Clones that write to one storage at once
    #[arg(long, value_name = "N", default_value_t = Settings::default().clones_per_storage, value_parser = limit)]
    clones_per_storage: NonZeroUsize,
    /// How often the list of all VMs is read
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = go::period)]
    inventory_interval: Duration,
}

fn limit(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse::<std::num::NonZeroU16>()
        .map(Into::into)
        .map_err(|_| "expected a number from 1 to 65535")
}

impl ControllerFlags {
    pub fn settings(
        &self,
        proxmox: &ProxmoxFlags,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Settings {
        let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        Settings {
            namespace: given(&self.namespace),
            watch_filter: given(&self.watch_filter),
            sync_period: self.sync_period,
            cluster_concurrency: self.proxmoxcluster_concurrency,
            machine_concurrency: self.proxmoxmachine_concurrency,
            proxmox_concurrency: proxmox.proxmox_concurrency,
            clones_per_node: proxmox.clones_per_node,
            clones_per_storage: proxmox.clones_per_storage,
            inventory_interval: proxmox.inventory_interval,
            orphan_policy: self.orphan_policy,
            orphan_grace_period: self.orphan_grace_period,
            credentials: ManagerCredentials {
                is_strict: self.strict_tenancy,
                ..proxmox.credentials(variable)
            },

            ..Settings::default()
        }
    }
}

impl ProxmoxFlags {
    /// Nothing is checked here: an error must not stop the clusters with their own credentials.
    fn credentials(&self, variable: impl Fn(&str) -> Option<String>) -> ManagerCredentials {
        let file = self.proxmox_root_cert_file.as_ref();
        let pem = file.filter(|file| !file.is_empty()).and_then(|file| {
            let report = |error: &std::io::Error| {
                error!(%error, file = %file.display(), "cannot read --proxmox-root-cert-file");
            };
            std::fs::read_to_string(file).inspect_err(report).ok()
        });
        ManagerCredentials::from_variables(|name| match (name, self.proxmox_insecure, &pem) {
            ("PROXMOX_INSECURE", Some(is_insecure), _) => Some(is_insecure.to_string()),
            ("PROXMOX_ROOT_CA", _, Some(pem)) => {
                Some(format!("{pem}\n{}", variable(name).unwrap_or_default()))
            }
            _ => variable(name),
        })
    }
}
