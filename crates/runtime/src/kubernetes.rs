//! Calls to the management cluster, each with a deadline.

use std::time::Duration;

use capve_api::Key;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
    discovery,
};
use serde::Serialize;
use serde_json::json;

use super::{Edit, Object, Scope};
use crate::edit::replacement;

const DEADLINE: Duration = Duration::from_secs(20);
const FIELD_MANAGER: &str = "capve";

/// Why a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum KubernetesError {
    /// The object has changed since it was read. The watch is about to enqueue it again.
    #[error("{0} has changed meanwhile")]
    Conflict(String),
    /// The call was refused, or got no answer.
    #[error("cannot {verb} {object}: {detail}")]
    Failed {
        /// What was tried.
        verb: &'static str,
        /// The object that it was tried on.
        object: String,
        /// What went wrong.
        detail: String,
        /// The HTTP status, if the API server answered with one.
        code: Option<u16>,
    },
}

/// A client for the management cluster.
#[derive(Clone)]
pub struct Kubernetes {
    client: Client,
}

impl Kubernetes {
    /// Wraps a client.
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    /// The client, for calls that have no method here.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Reads an object from the API server, and not from a cache.
    pub async fn get<K: Object>(&self, key: &Key) -> Result<Option<K>, KubernetesError> {
        let api = self.api::<K>(&key.namespace);
        call("read", &describe::<K>(key), api.get_opt(&key.name)).await
    }

    /// Lists the objects' metadata from the API server, including objects that cannot be read as
    /// `K`.
    pub async fn list_metadata<K: Object>(
        &self,
        namespace: &str,
    ) -> Result<Vec<ObjectMeta>, KubernetesError> {
        let (api, all) = (self.api::<K>(namespace), ListParams::default());
        let list = call("list", &K::plural(&()), api.list_metadata(&all)).await?;
        Ok(list.items.into_iter().map(|item| item.metadata).collect())
    }

    /// Lists objects from the API server, and not from a cache.
    pub async fn list<K: Object>(&self, namespace: &str) -> Result<Vec<K>, KubernetesError> {
        let (api, all) = (self.api::<K>(namespace), ListParams::default());
        Ok(call("list", &K::plural(&()), api.list(&all)).await?.items)
    }

    /// The resource of another provider's kind and whether it has namespaces, if it is installed.
    pub async fn discover(
        &self,
        group: &str,
        kind: &str,
    ) -> Result<Option<(ApiResource, bool)>, KubernetesError> {
        let discover = async {
            match discovery::group(&self.client, group).await {
                Err(kube::Error::Discovery(_)) => Ok(None),
                other => other.map(Some),
            }
        };
        let found = call("discover", group, discover).await?;
        let mut kinds = found
            .iter()
            .flat_map(discovery::ApiGroup::resources_by_stability);
        let found = kinds.find(|(resource, _)| resource.kind == kind);
        Ok(found.map(|(resource, capabilities)| {
            (resource, capabilities.scope == discovery::Scope::Namespaced)
        }))
    }

    /// Creates an object.
    pub async fn create<K: Object>(&self, object: &K) -> Result<K, KubernetesError> {
        let key = Key::of(object.meta());
        let params = PostParams {
            field_manager: Some(FIELD_MANAGER.into()),
            ..PostParams::default()
        };
        let api = self.api::<K>(&key.namespace);
        call("create", &describe::<K>(&key), api.create(&params, object)).await
    }

    /// Applies the edit to an object that no cache holds, unless the edit changes nothing.
    pub async fn apply<K: Object>(
        &self,
        object: &K,
        edit: Edit<'_>,
    ) -> Result<(), KubernetesError> {
        if !edit.is_empty() {
            self.patch(object, edit).await?;
        }
        Ok(())
    }

    /// Applies the patch only if `object` is still the current version.
    pub async fn patch<K: Object>(
        &self,
        object: &K,
        patch: Edit<'_>,
    ) -> Result<K, KubernetesError> {
        let key = Key::of(object.meta());
        let api = self.api::<K>(&key.namespace);
        let (params, patch) = (patch_params(), Patch::Merge(patch.into_json()));
        let request = api.patch(&key.name, &params, &patch);
        call("update", &describe::<K>(&key), request).await
    }

    /// Replaces the status `old` with `new`, if `object` is still the current version.
    pub async fn replace_status<K: Object, S: Serialize>(
        &self,
        object: &K,
        old: Option<&S>,
        new: &S,
    ) -> Result<K, KubernetesError> {
        let key = Key::of(object.meta());
        let api = self.api::<K>(&key.namespace);
        let params = patch_params();
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": object.resource_version() },
            "status": replacement(&json!(old), json!(new)),
        }));
        let request = api.patch_status(&key.name, &params, &patch);
        call("update the status of", &describe::<K>(&key), request).await
    }

    /// The API of a kind in a namespace.
    pub fn api<K: Object>(&self, namespace: &str) -> Api<K> {
        K::Scope::api(self.client(), Some(namespace))
    }
}

fn patch_params() -> PatchParams {
    PatchParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    }
}

/// An object's kind and key, for a message.
pub fn describe<K: Object>(key: &Key) -> String {
    format!("{} {key}", K::kind(&()))
}

/// Makes one call, and says in its error what was tried on what.
pub async fn call<T>(
    verb: &'static str,
    object: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, KubernetesError> {
    let (detail, code) = match tokio::time::timeout(DEADLINE, Box::pin(request)).await {
        Ok(Ok(reply)) => return Ok(reply),
        Ok(Err(kube::Error::Api(status)))
            if status.code == 409 || (status.code == 404 && verb != "create") =>
        {
            return Err(KubernetesError::Conflict(object.into()));
        }
        Ok(Err(kube::Error::Api(status))) => (status.message, Some(status.code)),
        // The parser's own message may quote a Secret.
        Ok(Err(kube::Error::SerdeError(_))) => ("the reply cannot be read".into(), None),
        Ok(Err(error)) => (error.to_string(), None),
        Err(_) => (format!("no answer within {} s", DEADLINE.as_secs()), None),
    };
    Err(KubernetesError::Failed {
        verb,
        object: object.into(),
        detail,
        code,
    })
}
