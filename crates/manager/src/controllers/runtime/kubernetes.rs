//! Calls to the management cluster, each with a deadline.

use std::time::Duration;

use capve_plan::{Key, Reason, Why, provenance::Owned};
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams,
        Preconditions,
    },
    discovery,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Edit, Object, Scope};

const DEADLINE: Duration = Duration::from_secs(20);
const FIELD_MANAGER: &str = "capve";

#[derive(Debug, thiserror::Error)]
pub(crate) enum KubernetesError {
    /// What the call was based on has changed. The watch is about to bring the news.
    #[error("{0} has changed meanwhile")]
    Outdated(String),
    #[error("cannot {verb} {object}: {cause}")]
    Failed {
        verb: &'static str,
        object: String,
        cause: String,
        /// The HTTP status, if the API server answered with one.
        code: Option<u16>,
    },
}

impl From<&KubernetesError> for Why {
    fn from(error: &KubernetesError) -> Self {
        Self::new(Reason::KubernetesCallFailed, error.to_string())
    }
}

#[derive(Clone)]
pub(crate) struct Kubernetes {
    client: Client,
}

impl Kubernetes {
    pub(crate) fn new(client: Client) -> Self {
        Self { client }
    }

    pub(crate) fn client(&self) -> Client {
        self.client.clone()
    }

    /// Reads past the cache.
    pub(crate) async fn get<K: Object>(&self, key: &Key) -> Result<Option<K>, KubernetesError> {
        let api = self.api::<K>(&key.namespace);
        call("read", &describe::<K>(key), api.get_opt(&key.name)).await
    }

    /// Lists past the cache, objects that cannot be read as `K` included.
    pub(crate) async fn list_metadata<K: Object>(
        &self,
        namespace: &str,
    ) -> Result<Vec<ObjectMeta>, KubernetesError> {
        let (api, all) = (self.api::<K>(namespace), ListParams::default());
        let list = call("list", &K::plural(&()), api.list_metadata(&all)).await?;
        Ok(list.items.into_iter().map(|item| item.metadata).collect())
    }

    /// Lists past the cache.
    pub(crate) async fn list<K: Object>(&self, namespace: &str) -> Result<Vec<K>, KubernetesError> {
        let (api, all) = (self.api::<K>(namespace), ListParams::default());
        Ok(call("list", &K::plural(&()), api.list(&all)).await?.items)
    }

    /// The resource of another provider's kind and whether it has namespaces, if it is installed.
    pub(crate) async fn discover(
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

    pub(crate) async fn create<K: Object>(&self, object: &K) -> Result<K, KubernetesError> {
        let key = Key::of(object.meta());
        let params = PostParams {
            field_manager: Some(FIELD_MANAGER.into()),
            ..PostParams::default()
        };
        let api = self.api::<K>(&key.namespace);
        call("create", &describe::<K>(&key), api.create(&params, object)).await
    }

    /// Applies the patch only if `object` is still the current version.
    pub(crate) async fn patch<K: Object>(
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
    pub(crate) async fn replace_status<K: Object, S: Serialize>(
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

    /// Deletes this object, and never a later one of its name. One that is gone already is fine.
    pub(crate) async fn delete<K: Object>(&self, object: Owned<&K>) -> Result<(), KubernetesError> {
        let key = Key::of(object.meta());
        let api = self.api::<K>(&key.namespace);
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: object.uid(),
            resource_version: None,
        });
        match call(
            "delete",
            &describe::<K>(&key),
            api.delete(&key.name, &params),
        )
        .await
        {
            Ok(_) | Err(KubernetesError::Outdated(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn api<K: Object>(&self, namespace: &str) -> Api<K> {
        K::Scope::api(self.client(), Some(namespace))
    }
}

fn patch_params() -> PatchParams {
    PatchParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    }
}

fn describe<K: Object>(key: &Key) -> String {
    format!("{} {key}", K::kind(&()))
}

/// Makes one call, and says in its error what was tried on what.
pub(crate) async fn call<T>(
    verb: &'static str,
    object: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, KubernetesError> {
    let (cause, code) = match tokio::time::timeout(DEADLINE, Box::pin(request)).await {
        Ok(Ok(reply)) => return Ok(reply),
        Ok(Err(kube::Error::Api(status)))
            if status.code == 409 || (status.code == 404 && verb != "create") =>
        {
            return Err(KubernetesError::Outdated(object.into()));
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
        cause,
        code,
    })
}

/// The merge patch that turns `old` into `new`: all of `new`, and null for what it lacks.
pub(super) fn replacement(old: &Value, new: Value) -> Value {
    let (Value::Object(old), Value::Object(mut new)) = (old, new.clone()) else {
        return new;
    };
    for (field, before) in old {
        let after = new.remove(field).unwrap_or_default();
        new.insert(field.clone(), replacement(before, after));
    }
    Value::Object(new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_removes_fields_at_any_depth() {
        let mut old = json!({"a": 1, "b": {"c": [1, 2], "d": 2}, "e": {"f": 1}});
        let new = json!({"b": {"c": [3]}, "g": true});
        let patch = replacement(&old, new.clone());
        json_patch::merge(&mut old, &patch);
        assert_eq!(old, new);
    }
}
