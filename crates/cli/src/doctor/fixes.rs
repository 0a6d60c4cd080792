//! The default advice for each category of finding, used when a check has nothing more exact.

use capve_plan::Reason;

use super::category::Category;

pub fn default_for(category: Category) -> &'static str {
    match category {
        Category::Manager(reason) => of_reason(reason),
        Category::ObjectNotFound => "correct the name, or create the object",
        Category::InvalidTopology => "make the Cluster's topology agree with its ClusterClass",
        _ => of_reason(Reason::InvalidSpec),
    }
}

fn of_reason(reason: Reason) -> &'static str {
    match reason {
        Reason::ProxmoxUnreachable => {
            "check the URL and its port, and that this machine and the manager can reach it"
        }
        Reason::CertificateNotTrusted => {
            "compare the fingerprint with `pvenode cert info` on the host; then give it as \
             fingerprint (PROXMOX_FINGERPRINT), or /etc/pve/pve-root-ca.pem as root_ca (PROXMOX_ROOT_CA)"
        }
        Reason::CredentialsNotFound => {
            "create the Secret, or set PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_SECRET"
        }
        Reason::InvalidCredentials => "correct that key; docs/reference/credentials.md lists them",
        Reason::CredentialsRefused => {
            "check the token's id, secret and expiry with `pveum user token list USER`"
        }
        Reason::MissingPrivilege => "grant it; `capve setup` prints the commands",
        Reason::SiteNotFound => "name a site that `kubectl get proxmoxsites` lists",
        Reason::SiteNotAllowed | Reason::NotAllowed => {
            "keep to what the site allows, or have its owners widen its spec.access"
        }
        Reason::TemplateNotFound => "name a template that exists, on the host that has it",
        Reason::ImageUnsupported => "use the URL of an uncompressed qcow2, raw or vmdk image",
        Reason::HostNotFound => "write the host's name as Proxmox shows it",
        Reason::HostOffline | Reason::HostInMaintenance => "bring the host back, or allow others",
        Reason::NoQuorum => "bring a majority of the hosts back; see `pvecm status`",
        Reason::FailureDomainNotFound => "name one of the ProxmoxCluster's failure domains",
        Reason::BridgeNotFound => {
            "name a bridge that the hosts have, or create it there and grant SDN.Use on it"
        }
        Reason::StorageNotFound => {
            "name a storage that has this content type, or add the type under Datacenter, Storage"
        }
        Reason::StorageFull => "free some space, ask for smaller disks, or name another storage",
        Reason::DeviceNotFound | Reason::InsufficientDevices => {
            "add devices under Datacenter, Resource Mappings, or ask for fewer"
        }
        Reason::InsufficientMemory => {
            "ask for less memory or fewer machines, allow more hosts, or overcommit with \
             schedulerHints.memoryAdjustment"
        }
        Reason::InsufficientCPU => "lower numSockets or numCores, or allow larger hosts",
        Reason::AntiAffinityUnmet => "allow a host for each control plane machine",
        Reason::NoFreeVMID => "widen vmIDRange",
        Reason::IPPoolNotFound => "create the pool or zone, or correct its name",
        Reason::MissingControlPlaneEndpoint => "give controlPlaneEndpoint a host and a port",
        Reason::ProxmoxCallFailed => "run this again; if it stays, see the host's system log",
        Reason::KubernetesCallFailed => "run this as someone who may read that object",
        _ => "correct the field; `kubectl explain` describes it",
    }
}
