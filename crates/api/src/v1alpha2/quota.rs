//! ProxmoxQuota.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Condition, LocalRef};
use crate::schema::{default_to, keyed_by, rule};

/// The limits on one tenant's machines, taken together.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha2",
    kind = "ProxmoxQuota",
    plural = "proxmoxquotas",
    status = "ProxmoxQuotaStatus",
    category = "proxmox",
    derive = "Default",
    derive = "PartialEq",
    doc = "A limit on one tenant's machines. Every quota that applies must have room for a new one.",
    printcolumn = r#"{"name":"Tenant","type":"string","jsonPath":".spec.tenant"}"#,
    printcolumn = r#"{"name":"Site","type":"string","jsonPath":".spec.siteRef.name"}"#,
    printcolumn = r#"{"name":"Machines","type":"string","jsonPath":".status.summary.machines"}"#,
    printcolumn = r#"{"name":"vCPUs","type":"string","jsonPath":".status.summary.vcpus"}"#,
    printcolumn = r#"{"name":"Memory_MiB","type":"string","jsonPath":".status.summary.memoryMiB"}"#,
    printcolumn = r#"{"name":"Disk_GiB","type":"string","jsonPath":".status.summary.diskGiB"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxQuotaSpec {
    /// The tenant: the value of a Namespace's label or annotation capve.cluster.x-k8s.io/tenant,
    /// or the name of a namespace that has neither.
    #[schemars(length(min = 1, max = 253))]
    pub tenant: String,
    /// If set, only the machines at this site count.
    #[schemars(transform = rule("self.name != ''", "name is required"))]
    pub site_ref: Option<LocalRef>,
    /// The limits. Lowering one never touches a machine that exists.
    pub limits: Amounts<Option<u64>>,
    /// How many machines that are being replaced or deleted are not counted against a new machine
    /// of the same control plane or MachineDeployment.
    #[schemars(range(max = 1000), transform = default_to(1))]
    pub rollout_allowance: Option<u16>,
}

/// A value for each thing that a quota counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(bound(
    serialize = "T: Serialize + Unset",
    deserialize = "T: Deserialize<'de>"
))]
#[schemars(bound = "T: JsonSchema + Unset")]
pub struct Amounts<T> {
    /// Machines.
    #[serde(skip_serializing_if = "Unset::is_unset")]
    pub machines: T,
    /// Sockets times cores.
    #[serde(skip_serializing_if = "Unset::is_unset")]
    pub vcpus: T,
    /// Memory in MiB.
    #[serde(rename = "memoryMiB", skip_serializing_if = "Unset::is_unset")]
    pub memory_mib: T,
    /// The sizes of the disks in GiB, without CSI volumes.
    #[serde(rename = "diskGiB", skip_serializing_if = "Unset::is_unset")]
    pub disk_gib: T,
}

/// A value that may be left out of [`Amounts`].
pub trait Unset {
    /// Whether the value is left out.
    fn is_unset(&self) -> bool {
        false
    }
}

impl Unset for u64 {}

impl Unset for String {}

impl Unset for Option<u64> {
    fn is_unset(&self) -> bool {
        self.is_none()
    }
}

impl<T> Amounts<T> {
    /// The fields' names, in the order of [`Self::into_array`].
    pub const NAMES: [&str; 4] = ["machines", "vcpus", "memoryMiB", "diskGiB"];

    /// The values.
    pub fn into_array(self) -> [T; 4] {
        [self.machines, self.vcpus, self.memory_mib, self.disk_gib]
    }

    /// Combines each value with the same field of `other`.
    pub fn with<U, V>(self, other: Amounts<U>, combine: impl Fn(T, U) -> V) -> Amounts<V> {
        Amounts {
            machines: combine(self.machines, other.machines),
            vcpus: combine(self.vcpus, other.vcpus),
            memory_mib: combine(self.memory_mib, other.memory_mib),
            disk_gib: combine(self.disk_gib, other.disk_gib),
        }
    }
}

/// How much of a quota is in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProxmoxQuotaStatus {
    /// Ready is false while more is used than the limits allow.
    #[schemars(length(max = 32), transform = keyed_by("type"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// What the machines use, including those that are being created.
    pub used: Amounts<u64>,
    /// What is reserved for the machines that newly admitted clusters have yet to create.
    pub reserved: Amounts<u64>,
    /// Usage and limit, as text.
    pub summary: Amounts<String>,
}
