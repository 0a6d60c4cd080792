//! What a platform team does, for the scenarios that need one.

use anyhow::{Result, ensure};
use capve_bed::{Bed, Kind, Kube, Site, TOKEN, Variables, wait::until};
use capve_sim::Server;
use serde_json::{Value, json};

/// The manager's namespace.
pub const MANAGERS: &str = "capmox-system";

pub fn object(Kind(api_version, kind): Kind<'_>, name: &str, content: Value) -> Value {
    let mut object = content;
    let head = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } });
    json_patch::merge(&mut object, &head);
    object
}

pub async fn be_strict(bed: &Bed) -> Result<()> {
    bed.manager().set_flags(&["--strict-tenancy=true"]).await
}

/// Applies a ProxmoxSite that pins each endpoint, and a Secret of its name, and waits for it.
pub async fn add_site(
    bed: &Bed,
    name: &str,
    site: &Site,
    endpoints: impl IntoIterator<Item = &Server>,
    access: Value,
) -> Result<()> {
    let kube = bed.kube().namespace(MANAGERS);
    let data = json!({ "stringData": { "token": TOKEN, "secret": site.secret } });
    kube.apply(object(Kind::SECRET, name, data)).await?;
    let pinned = |it: &Server| json!({ "url": it.url(), "fingerprint": it.fingerprint() });
    let endpoints: Vec<_> = endpoints.into_iter().map(pinned).collect();
    let spec =
        json!({ "endpoints": endpoints, "credentialsRef": { "name": name }, "access": access });
    kube.apply(object(Kind::PROXMOX_SITE, name, json!({ "spec": spec })))
        .await?;
    until("the site to be ready", || async {
        kube.get(Kind::PROXMOX_SITE, name).await?.require("Ready")
    })
    .await
}

/// Deletes a site and its Secret, and waits until both are gone.
pub async fn remove_site(bed: &Bed, name: &str) -> Result<()> {
    let kube = bed.kube().namespace(MANAGERS);
    for kind in [Kind::PROXMOX_SITE, Kind::SECRET] {
        kube.delete(kind, name).await?;
        until(&format!("{} {name} to go", kind.1), || async {
            let left = kube.find(kind, name).await?;
            ensure!(left.is_none(), "it is still there");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Applies a ProxmoxQuota with the name of its tenant.
pub async fn add_quota(bed: &Bed, tenant: &str, limits: Value) -> Result<()> {
    let spec = json!({ "spec": { "tenant": tenant, "limits": limits } });
    bed.kube()
        .apply(object(Kind::PROXMOX_QUOTA, tenant, spec))
        .await
        .map(drop)
}

/// Installs one of the release's classes as the manual says, and waits for it.
pub async fn install_class(
    bed: &Bed,
    kube: &Kube,
    name: &str,
    variables: &Variables,
) -> Result<()> {
    let folder = bed.releases().join(xtask::VERSION);
    let file = folder.join(format!("clusterclass-{name}.yaml"));
    let args = ["generate", "yaml", "--from", &file.to_string_lossy()];
    kube.apply_yaml(&bed.clusterctl(&args, variables).await?)
        .await?;
    until("the class", || async {
        let class = kube
            .get(Kind(Kind::CLUSTER.0, "ClusterClass"), name)
            .await?;
        class.require("VariablesReady")
    })
    .await
}

pub async fn quota_shows(kube: &Kube, tenant: &str, machines: &str) -> Result<()> {
    let quota = kube.get(Kind::PROXMOX_QUOTA, tenant).await?;
    let shown = quota.text("/status/summary/machines");
    ensure!(shown == machines, "the quota of {tenant} shows {shown:?}");
    Ok(())
}

/// A ServiceAccount with rights in one namespace.
pub struct Member<'a> {
    bed: &'a Bed,
    namespace: String,
}

impl<'a> Member<'a> {
    /// A member who may do anything to these resources of these groups.
    pub async fn of(
        bed: &'a Bed,
        namespace: &str,
        groups: &[&str],
        resources: &[&str],
    ) -> Result<Self> {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        let role =
            json!({ "rules": [{ "apiGroups": groups, "resources": resources, "verbs": ["*"] }] });
        let binding = json!({
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "member" },
            "subjects": [{ "kind": "ServiceAccount", "name": "member", "namespace": namespace }],
        });
        for (kind, content) in [
            (Kind("v1", "ServiceAccount"), json!({})),
            (Kind(RBAC, "Role"), role),
            (Kind(RBAC, "RoleBinding"), binding),
        ] {
            bed.kube()
                .namespace(namespace)
                .apply(object(kind, "member", content))
                .await?;
        }
        let member = Self {
            bed,
            namespace: namespace.into(),
        };
        until("the role to take effect", || {
            member.kubectl(&["get", "clusters"], None)
        })
        .await?;
        Ok(member)
    }

    async fn kubectl(&self, args: &[&str], input: Option<&str>) -> Result<String> {
        let user = format!("system:serviceaccount:{}:member", self.namespace);
        let args = [&["--namespace", &self.namespace, "--as", &user], args].concat();
        self.bed.kubectl(&args, input).await
    }

    pub async fn create(&self, object: &Value) -> Result<()> {
        let args = ["create", "--filename=-"];
        self.kubectl(&args, Some(&object.to_string()))
            .await
            .map(drop)
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, resource: &str, name: &str, patch: &Value) -> Result<()> {
        let args = [
            "patch",
            resource,
            name,
            "--type=merge",
            "--patch",
            &patch.to_string(),
        ];
        self.kubectl(&args, None).await.map(drop)
    }
}
