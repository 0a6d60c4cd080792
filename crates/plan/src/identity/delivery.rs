//! The Secret that a ClusterResourceSet delivers, which is the only place with a token's value.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::{Value, json};

use super::{Minted, Owner};
use crate::{
    Cause, Reason, annotation,
    ownership::{Owned, proven},
};

/// The only type of Secret that a ClusterResourceSet reads.
pub const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";
/// A ClusterResourceSet applies the keys in order, so the namespace comes before its Secret.
const KEYS: [&str; 3] = ["ccm.yaml", "csi-namespace.yaml", "csi-secret.yaml"];
const CSI_NAMESPACE: &str = "csi-proxmox";
const CONFIG: &str = "config.yaml";

/// The name of a ProxmoxCluster's Secret.
pub fn secret_name(cluster: &str) -> String {
    format!("{cluster}-proxmox-identity")
}

/// How the workload cluster reaches one site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// The URL of the site's API, with `/api2/json`.
    pub url: String,
    /// Whether the API's certificate goes unchecked.
    pub is_insecure: bool,
    /// The token.
    pub token: Minted,
}

/// The Secret's content, by region.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivery(pub BTreeMap<String, Region>);

impl Delivery {
    /// Whether capve created the Secret for this cluster.
    pub fn is_ours(secret: &Secret, owner: &Owner) -> bool {
        annotation::get(&secret.metadata, annotation::IDENTITY) == Some(&owner.mark())
    }

    /// Parses the Secret. An entry that cannot be read is left out, and so is replaced.
    pub fn read(secret: Option<&Secret>, owner: &Owner) -> Result<Self, Cause> {
        if secret.is_some_and(|secret| !Self::is_ours(secret, owner)) {
            let message = format!(
                "the Secret {} exists and was not made for this cluster; delete it",
                secret_name(&owner.key.name)
            );
            return Err(Cause::new(Reason::IdentityConflict, message));
        }
        let config = || {
            let manifest: Value =
                serde_json::from_slice(&secret?.data.as_ref()?.get(KEYS[0])?.0).ok()?;
            serde_json::from_str::<Value>(manifest["stringData"][CONFIG].as_str()?).ok()
        };
        let prefix = format!("{}!", owner.user());
        let region = |entry: &Value| {
            let text = |key| entry[key].as_str().filter(|text| !text.is_empty());
            let token = Minted {
                name: text("token_id")?.strip_prefix(&prefix)?.into(),
                value: text("token_secret")?.into(),
            };
            let region = Region {
                url: text("url")?.into(),
                is_insecure: entry["insecure"] == true,
                token,
            };
            Some((text("region")?.into(), region))
        };
        let config = config().unwrap_or_default();
        let entries = config["clusters"].as_array().into_iter().flatten();
        Ok(Self(entries.filter_map(region).collect()))
    }

    /// The Secret's data: manifests in JSON, which is YAML too. `authorities` are the sites' CAs.
    pub fn data(
        &self,
        owner: &Owner,
        has_csi: bool,
        authorities: &[&str],
    ) -> BTreeMap<String, ByteString> {
        let entry = |(name, region): (&String, &Region)| {
            json!({
                "region": name,
                "url": region.url,
                "insecure": region.is_insecure,
                "token_id": format!("{}!{}", owner.user(), region.token.name),
                "token_secret": region.token.value,
            })
        };
        let clusters: Vec<_> = self.0.iter().map(entry).collect();
        // This provider's IDs have the form that both programs know by CAPMOX's name.
        let config = json!({ "features": { "provider": "capmox" }, "clusters": clusters });
        let mut files = json!({ CONFIG: format!("{config:#}") });
        if !authorities.is_empty() {
            files["ca.crt"] = authorities.join("\n").into();
        }
        let secret = |namespace, name| {
            let metadata = json!({ "namespace": namespace, "name": name });
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files })
        };
        let mut manifests = vec![secret("kube-system", "proxmox-cloud-controller-manager")];
        if has_csi {
            let metadata = json!({ "name": CSI_NAMESPACE });
            manifests
                .push(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
            manifests.push(secret(CSI_NAMESPACE, "proxmox-csi-plugin"));
        }
        let bytes = manifests.iter().map(|it| ByteString(it.to_string().into()));
        KEYS.map(String::from).into_iter().zip(bytes).collect()
    }
}

impl<'a> Owned<&'a Secret> {
    /// The Secret that capve created for a cluster's identity.
    pub fn identity_secret(secret: &'a Secret, owner: &Owner) -> Option<Self> {
        proven(secret, Delivery::is_ours(secret, owner))
    }
}
