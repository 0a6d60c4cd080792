//! The kinds that are served, and stored objects as plain JSON.

use std::{fmt, ops::Deref, sync::Arc};

use serde_json::{Value, json};

/// A kind of object that the API server serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the variants are the kinds' own names")]
pub enum Kind {
    Namespace,
    Secret,
    Event,
    Cluster,
    Machine,
    ProxmoxCluster,
    ProxmoxMachine,
    ProxmoxMachineTemplate,
    ProxmoxSite,
    ProxmoxQuota,
    MachineDeployment,
    IpAddressClaim,
    IpAddress,
    InClusterIpPool,
    GlobalInClusterIpPool,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 15] = [
        Self::Namespace,
        Self::Secret,
        Self::Event,
        Self::Cluster,
        Self::Machine,
        Self::ProxmoxCluster,
        Self::ProxmoxMachine,
        Self::ProxmoxMachineTemplate,
        Self::ProxmoxSite,
        Self::ProxmoxQuota,
        Self::MachineDeployment,
        Self::IpAddressClaim,
        Self::IpAddress,
        Self::InClusterIpPool,
        Self::GlobalInClusterIpPool,
    ];

    /// The `apiVersion`, the `kind` and the plural.
    const fn names(self) -> (&'static str, &'static str, &'static str) {
        const CORE: &str = "cluster.x-k8s.io/v1beta2";
        const OURS: &str = "infrastructure.cluster.x-k8s.io/v1alpha2";
        const IPAM: &str = "ipam.cluster.x-k8s.io/v1beta2";
        const POOLS: &str = "ipam.cluster.x-k8s.io/v1alpha2";
        match self {
            Self::Namespace => ("v1", "Namespace", "namespaces"),
            Self::Secret => ("v1", "Secret", "secrets"),
            Self::Event => ("events.k8s.io/v1", "Event", "events"),
            Self::Cluster => (CORE, "Cluster", "clusters"),
            Self::Machine => (CORE, "Machine", "machines"),
            Self::ProxmoxCluster => (OURS, "ProxmoxCluster", "proxmoxclusters"),
            Self::ProxmoxMachine => (OURS, "ProxmoxMachine", "proxmoxmachines"),
            Self::ProxmoxMachineTemplate => {
                (OURS, "ProxmoxMachineTemplate", "proxmoxmachinetemplates")
            }
            Self::ProxmoxSite => (OURS, "ProxmoxSite", "proxmoxsites"),
            Self::ProxmoxQuota => (OURS, "ProxmoxQuota", "proxmoxquotas"),
            Self::MachineDeployment => (CORE, "MachineDeployment", "machinedeployments"),
            Self::IpAddressClaim => (IPAM, "IPAddressClaim", "ipaddressclaims"),
            Self::IpAddress => (IPAM, "IPAddress", "ipaddresses"),
            Self::InClusterIpPool => (POOLS, "InClusterIPPool", "inclusterippools"),
            Self::GlobalInClusterIpPool => {
                (POOLS, "GlobalInClusterIPPool", "globalinclusterippools")
            }
        }
    }

    pub(crate) const fn api_version(self) -> &'static str {
        self.names().0
    }

    pub(crate) const fn name(self) -> &'static str {
        self.names().1
    }

    pub(crate) const fn plural(self) -> &'static str {
        self.names().2
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub(crate) const fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::Namespace | Self::GlobalInClusterIpPool | Self::ProxmoxSite | Self::ProxmoxQuota
        )
    }

    /// The key of an object of this kind. A cluster-scoped kind ignores the namespace.
    pub fn key(self, namespace: &str, name: &str) -> Key {
        let namespace = if self.is_namespaced() { namespace } else { "" };
        Key {
            kind: self,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }
}

/// Where an object is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    /// A manifest for this key, with the given top-level fields and metadata.
    pub fn manifest(&self, mut fields: Value) -> Value {
        fields["apiVersion"] = self.kind.api_version().into();
        fields["kind"] = self.kind.name().into();
        fields["metadata"]["name"] = self.name.as_str().into();
        if self.kind.is_namespaced() {
            fields["metadata"]["namespace"] = self.namespace.as_str().into();
        }
        fields
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name(), self.namespace, self.name)
    }
}

/// One version of a stored object.
#[derive(Clone, Debug)]
pub struct Object(Arc<(Key, Value)>);

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0.1
    }
}

impl Object {
    pub(super) fn new(key: Key, value: Value) -> Self {
        Self(Arc::new((key, value)))
    }

    /// Where the object is stored.
    pub fn key(&self) -> &Key {
        &self.0.0
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.key().name
    }

    /// The key of another object in the same namespace.
    pub(crate) fn sibling(&self, kind: Kind, name: &str) -> Key {
        kind.key(&self.key().namespace, name)
    }

    pub(crate) fn uid(&self) -> &str {
        text(&self["metadata"]["uid"])
    }

    /// Whether the object is being deleted.
    pub fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    /// The object's finalizers.
    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        items(&self["metadata"]["finalizers"]).iter().map(text)
    }

    /// The object's owner references.
    pub fn owners(&self) -> &[Value] {
        items(&self["metadata"]["ownerReferences"])
    }

    /// A reference that makes this object the controller of another.
    pub(crate) fn as_controller(&self) -> Value {
        json!({
            "apiVersion": self["apiVersion"], "kind": self["kind"],
            "name": self.name(), "uid": self.uid(),
            "controller": true, "blockOwnerDeletion": true,
        })
    }

    /// The condition of this type, or null.
    pub fn condition(&self, kind: &str) -> &Value {
        let conditions = items(&self["status"]["conditions"]);
        conditions
            .iter()
            .find(|condition| condition["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    /// Whether `Ready` is true.
    pub fn is_ready(&self) -> bool {
        self.condition("Ready")["status"] == "True"
    }

    /// The reason of `Ready`.
    pub fn reason(&self) -> &str {
        text(&self.condition("Ready")["reason"])
    }

    /// The message of `Ready`.
    pub fn message(&self) -> &str {
        text(&self.condition("Ready")["message"])
    }

    /// Whether the object reports `status.initialization.provisioned`.
    pub fn is_provisioned(&self) -> bool {
        self["status"]["initialization"]["provisioned"] == true
    }
}

/// The string in a value; empty if there is none.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The list in a value; empty if there is none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
