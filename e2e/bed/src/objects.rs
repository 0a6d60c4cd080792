//! Kubernetes objects as JSON, which is how a user sees them.

use std::ops::Deref;

use anyhow::{Context as _, Result, ensure};
use kube::{
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::{ApiResource, GroupVersion, Request},
};
use serde::Deserialize;
use serde_json::Value;

/// A kind of object: its `apiVersion` and `kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind<'a>(pub &'a str, pub &'a str);

#[expect(missing_docs, reason = "each constant is named after its kind")]
impl Kind<'static> {
    pub const CONFIG_MAP: Self = Self("v1", "ConfigMap");
    pub const EVENT: Self = Self("v1", "Event");
    pub const NAMESPACE: Self = Self("v1", "Namespace");
    pub const NODE: Self = Self("v1", "Node");
    pub const POD: Self = Self("v1", "Pod");
    pub const SECRET: Self = Self("v1", "Secret");
    pub const SERVICE: Self = Self("v1", "Service");
    pub const DEPLOYMENT: Self = Self("apps/v1", "Deployment");
    pub const LEASE: Self = Self("coordination.k8s.io/v1", "Lease");
    pub const CRD: Self = Self("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    pub const CLUSTER: Self = Self("cluster.x-k8s.io/v1beta2", "Cluster");
    pub const MACHINE: Self = Self("cluster.x-k8s.io/v1beta2", "Machine");
    pub const MACHINE_SET: Self = Self("cluster.x-k8s.io/v1beta2", "MachineSet");
    pub const MACHINE_DEPLOYMENT: Self = Self("cluster.x-k8s.io/v1beta2", "MachineDeployment");
    pub const KUBEADM_CONFIG: Self = Self("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfig");
    pub const CONTROL_PLANE: Self = Self(
        "controlplane.cluster.x-k8s.io/v1beta2",
        "KubeadmControlPlane",
    );
    pub const CLAIM: Self = Self("ipam.cluster.x-k8s.io/v1beta2", "IPAddressClaim");
    pub const ADDRESS: Self = Self("ipam.cluster.x-k8s.io/v1beta2", "IPAddress");
    pub const POOL: Self = Self("ipam.cluster.x-k8s.io/v1alpha2", "InClusterIPPool");
    pub const PROXMOX_CLUSTER: Self =
        Self("infrastructure.cluster.x-k8s.io/v1alpha2", "ProxmoxCluster");
    pub const PROXMOX_MACHINE: Self =
        Self("infrastructure.cluster.x-k8s.io/v1alpha2", "ProxmoxMachine");
    pub const PROXMOX_SITE: Self = Self("infrastructure.cluster.x-k8s.io/v1alpha2", "ProxmoxSite");
    pub const PROXMOX_QUOTA: Self =
        Self("infrastructure.cluster.x-k8s.io/v1alpha2", "ProxmoxQuota");
    pub const PROXMOX_MACHINE_TEMPLATE: Self = Self(
        "infrastructure.cluster.x-k8s.io/v1alpha2",
        "ProxmoxMachineTemplate",
    );
}

const CLUSTER_SCOPED: [&str; 12] = [
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "GlobalInClusterIPPool",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "ProxmoxQuota",
    "ProxmoxSite",
    "StorageClass",
    "ValidatingWebhookConfiguration",
];

/// One object. Index it as JSON: `machine["status"]["phase"] == "Running"`.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Object(pub Value);

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Object {
    /// The string at a JSON pointer, or "" if there is none.
    pub fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// The list at a JSON pointer, which is empty if there is none.
    pub fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer)
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    /// `metadata.name`.
    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// The condition of that type.
    pub fn condition(&self, kind: &str) -> Option<&Value> {
        self.items("/status/conditions")
            .iter()
            .find(|condition| condition["type"] == kind)
    }

    /// Fails, with the condition, unless it is `True`.
    pub fn require(&self, kind: &str) -> Result<()> {
        let condition = self.condition(kind).unwrap_or(&Value::Null);
        ensure!(
            condition["status"] == "True",
            "{kind} of {} is {condition}",
            self.name()
        );
        Ok(())
    }
}

/// A client for one API server, in one namespace or in all.
#[derive(Clone)]
pub struct Kube {
    client: kube::Client,
    namespace: Option<String>,
}

impl Kube {
    /// A client, from the text of a kubeconfig.
    pub async fn connect(kubeconfig: &str) -> Result<Self> {
        let kubeconfig = Kubeconfig::from_yaml(kubeconfig)?;
        let mut config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        config.default_retry = false;
        Ok(Self {
            client: config.try_into()?,
            namespace: None,
        })
    }

    /// The same server, in `namespace`.
    #[must_use]
    pub fn namespace(&self, namespace: &str) -> Self {
        Self {
            client: self.client.clone(),
            namespace: Some(namespace.to_owned()),
        }
    }

    /// The client underneath, for watches and typed calls.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    fn request(&self, Kind(api_version, kind): Kind<'_>) -> Result<Request> {
        let plural =
            ApiResource::from_gvk(&api_version.parse::<GroupVersion>()?.with_kind(kind)).plural;
        let root = if api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let scope = match &self.namespace {
            Some(namespace) if !CLUSTER_SCOPED.contains(&kind) => {
                format!("/namespaces/{namespace}")
            }
            _ => String::new(),
        };
        Ok(Request::new(format!(
            "/{root}/{api_version}{scope}/{plural}"
        )))
    }

    /// The object, if it exists.
    pub async fn find(&self, kind: Kind<'_>, name: &str) -> Result<Option<Object>> {
        let request = self.request(kind)?.get(name, &GetParams::default())?;
        unless_missing(self.client.request(request).await)
    }

    /// The object, which must exist.
    pub async fn get(&self, kind: Kind<'_>, name: &str) -> Result<Object> {
        self.find(kind, name)
            .await?
            .with_context(|| format!("there is no {} {name}", kind.1))
    }

    /// Every object of a kind.
    pub async fn list(&self, kind: Kind<'_>) -> Result<Vec<Object>> {
        self.select(kind, "").await
    }

    /// The objects that match a label selector.
    pub async fn select(&self, kind: Kind<'_>, labels: &str) -> Result<Vec<Object>> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Object>,
        }
        let request = self
            .request(kind)?
            .list(&ListParams::default().labels(labels))?;
        Ok(self.client.request::<List>(request).await?.items)
    }

    /// Applies one object on the server side. An unknown field is an error.
    pub async fn apply(&self, object: Value) -> Result<Object> {
        self.apply_with(object, PatchParams::apply("test-bed"))
            .await
    }

    /// As [`Self::apply`], through admission too, but stores nothing.
    pub async fn dry_run(&self, object: Value) -> Result<Object> {
        self.apply_with(object, PatchParams::apply("test-bed").dry_run())
            .await
    }

    async fn apply_with(&self, object: Value, params: PatchParams) -> Result<Object> {
        let object = Object(object);
        let kind = Kind(object.text("/apiVersion"), object.text("/kind"));
        let request = match object.text("/metadata/namespace") {
            "" => self.request(kind)?,
            namespace => self.namespace(namespace).request(kind)?,
        };
        let params = params.force().validation_strict();
        let request = request.patch(object.name(), &params, &Patch::Apply(&object.0))?;
        let reply = self.client.request(request).await;
        reply.with_context(|| format!("cannot apply {} {}", kind.1, object.name()))
    }

    /// Applies each document of a YAML stream, in order.
    pub async fn apply_yaml(&self, yaml: &str) -> Result<()> {
        for object in parse_yaml(yaml)? {
            self.apply(object).await?;
        }
        Ok(())
    }

    /// Changes an object by a JSON merge patch.
    pub async fn patch(&self, kind: Kind<'_>, name: &str, patch: Value) -> Result<Object> {
        let params = PatchParams::default().validation_strict();
        let request = self
            .request(kind)?
            .patch(name, &params, &Patch::Merge(patch))?;
        let reply = self.client.request(request).await;
        reply.with_context(|| format!("cannot patch {} {name}", kind.1))
    }

    /// Merges `status` into an object's status.
    pub async fn patch_status(&self, kind: Kind<'_>, name: &str, status: Value) -> Result<Object> {
        let patch = Patch::Merge(serde_json::json!({ "status": status }));
        let request = self.request(kind)?.patch_subresource(
            "status",
            name,
            &PatchParams::default(),
            &patch,
        )?;
        let reply = self.client.request(request).await;
        reply.with_context(|| format!("cannot patch the status of {} {name}", kind.1))
    }

    /// Asks for an object's deletion, if it exists, and does not wait.
    pub async fn delete(&self, kind: Kind<'_>, name: &str) -> Result<()> {
        self.delete_with(kind, name, &DeleteParams::default()).await
    }

    /// As [`Self::delete`], with options such as foreground propagation.
    pub async fn delete_with(
        &self,
        kind: Kind<'_>,
        name: &str,
        params: &DeleteParams,
    ) -> Result<()> {
        let request = self.request(kind)?.delete(name, params)?;
        unless_missing(self.client.request::<Value>(request).await).map(drop)
    }

    /// A token of a ServiceAccount, good for a year.
    pub async fn token(&self, service_account: &str) -> Result<String> {
        let body = serde_json::json!({ "spec": { "expirationSeconds": 365 * 24 * 3600 } });
        let request = self.request(Kind("v1", "ServiceAccount"))?;
        let request = request.create_subresource(
            "token",
            service_account,
            &PostParams::default(),
            serde_json::to_vec(&body)?,
        )?;
        Ok(self
            .client
            .request::<Object>(request)
            .await?
            .text("/status/token")
            .to_owned())
    }

    pub(crate) async fn is_ready(&self) -> Result<()> {
        let request = Request::new("").get("readyz", &GetParams::default())?;
        Ok(self.client.request_text(request).await.map(drop)?)
    }
}

/// The documents of a YAML stream.
pub fn parse_yaml(yaml: &str) -> Result<Vec<Value>> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
    Ok(documents
        .into_iter()
        .filter(|document| !document.is_null())
        .collect())
}

fn unless_missing<T>(reply: kube::Result<T>) -> Result<Option<T>> {
    match reply {
        Ok(value) => Ok(Some(value)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(error) => Err(error.into()),
    }
}
