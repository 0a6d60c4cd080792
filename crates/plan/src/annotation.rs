//! The annotations and finalizers that capve defines, and helpers that read an object's metadata.

use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;

use crate::{Cause, Reason};

/// The prefix of every key in this module.
pub const PREFIX: &str = "capve.cluster.x-k8s.io/";

/// On a ProxmoxMachine: its [`Record`](crate::record::Record).
pub const RECORD: &str = "capve.cluster.x-k8s.io/record";
/// On a ProxmoxCluster: the [`ClusterId`](crate::mark::ClusterId) in the marks of its VMs.
pub const CLUSTER_ID: &str = "capve.cluster.x-k8s.io/cluster-id";
/// On a ProxmoxCluster or a ProxmoxSite: the credentials Secret that it holds, as `namespace/name`.
pub const HELD_SECRET: &str = "capve.cluster.x-k8s.io/held-secret";
/// On a credentials Secret: the ProxmoxClusters that hold it, joined by commas.
pub const HELD_BY: &str = "capve.cluster.x-k8s.io/held-by";
/// On a ProxmoxCluster: the [record](crate::teardown::volumes::VolumeRecord) of its CSI volumes.
pub const CSI_VOLUMES: &str = "capve.cluster.x-k8s.io/csi-volumes";
/// On a ProxmoxCluster: the [`Builds`](crate::image::Builds) of templates for its machines.
pub const IMAGES: &str = "capve.cluster.x-k8s.io/images";
/// On a ProxmoxCluster: the [`Order`](crate::quota::Order) that it was admitted with.
pub const ADMITTED: &str = "capve.cluster.x-k8s.io/admitted";
/// On a ProxmoxCluster: the token [`Generations`](crate::identity::Generations) of its identity.
pub const IDENTITY: &str = "capve.cluster.x-k8s.io/identity";
/// On a ProxmoxCluster: its [`Leftovers`](crate::teardown::Leftovers).
pub const LEFTOVERS: &str = "capve.cluster.x-k8s.io/leftovers";
/// On a ProxmoxCluster that is being deleted: cleanup is done, and needs no more credentials.
pub const CLEANED: &str = "capve.cluster.x-k8s.io/cleaned";
/// On an IPAddressClaim that is being deleted: its pool no longer holds addresses back for reuse.
pub const GRACE_LIFTED: &str = "capve.cluster.x-k8s.io/grace-lifted";
/// On an IPAddress: capve has released it, so [`ADDRESS_FINALIZER`] on it protects nothing.
pub const RELEASED: &str = "capve.cluster.x-k8s.io/released";

/// Set by the operator on a ProxmoxMachine, to the VMID: the VM there is this machine's, though its
/// UUID and its mark do not both say so.
pub const VM_IS_OURS: &str = "capve.cluster.x-k8s.io/vm-is-ours";
/// Set by the operator on a ProxmoxMachine, to the VMID or `true`: leave that VM alone and go on.
/// On a ProxmoxCluster, `true` finishes its deletion without looking for leftovers in Proxmox,
/// and a VMID leaves alone what is at the id of an image's template.
pub const GIVE_UP_VM: &str = "capve.cluster.x-k8s.io/give-up-vm";

/// On an in-cluster pool, `true`: a guest gets each address alone, as a /32 or a /128.
pub const ROUTED: &str = "capve.cluster.x-k8s.io/routed";
/// Set by the operator on a ProxmoxMachine, to the VMID: destroy that VM with its foreign disks.
pub const DELETE_FOREIGN_DISKS: &str = "capve.cluster.x-k8s.io/delete-foreign-disks";
/// Set by the operator, to `true`, on an object whose Cluster went away while it was paused.
pub const RESUME: &str = "capve.cluster.x-k8s.io/resume";
/// Set by the operator on a credentials Secret or a global address pool: the namespaces that it
/// serves, joined by commas, or `*`.
pub const ALLOWED_NAMESPACES: &str = "capve.cluster.x-k8s.io/allowed-namespaces";

/// Set by the operator on a Namespace, as a label or an annotation: its tenant.
pub const TENANT: &str = "capve.cluster.x-k8s.io/tenant";

/// The finalizer that keeps a ProxmoxSite while clusters use it, and its Secret while it exists.
pub const SITE_FINALIZER: &str = "capve.cluster.x-k8s.io/site-in-use";

/// The finalizer that keeps an IPAddressClaim and its IPAddress for as long as the VM may run.
///
/// Both need the finalizer: the in-cluster IPAM provider deletes the address as soon as the claim
/// is being deleted, whatever finalizers the claim still has.
pub const ADDRESS_FINALIZER: &str = "capve.cluster.x-k8s.io/address-in-use";

/// The value of an annotation, trimmed.
pub fn get<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(metadata.annotations.as_ref()?.get(key)?.trim())
}

/// Parses the JSON that a ProxmoxCluster stores under this key.
pub(crate) fn parsed<T: DeserializeOwned>(
    metadata: &ObjectMeta,
    key: &str,
) -> Result<Option<T>, Cause> {
    let stored = get(metadata, key).map(serde_json::from_str).transpose();
    stored.map_err(|error| {
        let message = format!(
            "annotation {key} cannot be read ({error}); restore it, run the release that wrote it, \
             or remove it"
        );
        Cause::new(Reason::RecordUnreadable, message)
    })
}

/// Whether [`ALLOWED_NAMESPACES`] admits this namespace.
pub(crate) fn admits(metadata: &ObjectMeta, namespace: &str) -> bool {
    let allowed = get(metadata, ALLOWED_NAMESPACES).unwrap_or_default();
    (allowed.split(',').map(str::trim)).any(|name| name == "*" || name == namespace)
}

/// The value of a label.
pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(metadata.labels.as_ref()?.get(key)?)
}

/// Whether the object has this finalizer.
pub fn has_finalizer(metadata: &ObjectMeta, finalizer: &str) -> bool {
    let mut finalizers = metadata.finalizers.iter().flatten();
    finalizers.any(|name| name == finalizer)
}

/// The name of the object's owner of this Cluster API kind.
pub fn capi_owner<'a>(metadata: &'a ObjectMeta, kind: &str) -> Option<&'a str> {
    let mut owners = metadata.owner_references.iter().flatten();
    let is_capi = |version: &str| version.split('/').next() == Some(capve_api::capi::GROUP);
    let owner = owners.find(|owner| owner.kind == kind && is_capi(&owner.api_version))?;
    Some(&owner.name)
}
