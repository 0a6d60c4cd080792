//! The watched objects of one kind.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    pin::pin,
    sync::Arc,
};

use capve_api::Key;
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::ObjectMeta,
    core::{ClusterResourceScope, DeserializeGuard},
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::SetOnce;

/// Small pages keep the peak of memory at start near that of the steady state.
const PAGE_SIZE: u32 = 100;
/// Refusals in a row before a watch is given up. The pauses between them let a new role take effect.
const MAX_REFUSALS: u32 = 6;

fn is_forbidden(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    matches!(error, InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status))
        if status.code == 403)
}
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether a kind has namespaces.
pub trait Scope: Sized {
    /// The objects of a namespace, or all if none is given or the kind has none.
    fn api<K: Resource<DynamicType = (), Scope = Self>>(
        client: Client,
        namespace: Option<&str>,
    ) -> Api<K>;
}

impl Scope for NamespaceResourceScope {
    fn api<K: Resource<DynamicType = (), Scope = Self>>(
        client: Client,
        namespace: Option<&str>,
    ) -> Api<K> {
        match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        }
    }
}

impl Scope for ClusterResourceScope {
    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: Client, _: Option<&str>) -> Api<K> {
        Api::all(client)
    }
}

/// A kind that can be watched and written.
pub trait Object:
    Resource<DynamicType = (), Scope: Scope>
    + Clone
    + Debug
    + DeserializeOwned
    + Serialize
    + Send
    + Sync
    + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope: Scope>
        + Clone
        + Debug
        + DeserializeOwned
        + Serialize
        + Send
        + Sync
        + 'static
{
}

/// An object appeared, changed or went.
pub struct Change<K> {
    /// The object's key.
    pub key: Key,
    /// The object before the change.
    pub old: Option<Arc<K>>,
    /// The object after the change.
    pub new: Option<Arc<K>>,
}

impl<K> Change<K> {
    /// The object as it was and as it is.
    pub fn versions(&self) -> impl Iterator<Item = &K> {
        self.old.iter().chain(&self.new).map(Arc::as_ref)
    }

    /// Whether `part` of the object differs, as it does when the object appears or goes.
    pub fn alters<'a, T: PartialEq>(&'a self, part: impl Fn(&'a K) -> T) -> bool {
        self.old.as_deref().map(&part) != self.new.as_deref().map(&part)
    }
}

/// The watched objects of one kind, in the order of their keys.
pub struct Cache<K> {
    objects: Mutex<BTreeMap<Key, Arc<K>>>,
    listed: SetOnce<()>,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self {
            objects: Mutex::default(),
            listed: SetOnce::new(),
        }
    }
}

impl<K: Object> Cache<K> {
    /// The object with this key.
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.objects.lock().get(key).cloned()
    }

    /// The objects of a namespace whose names begin with `prefix`.
    pub fn named(&self, namespace: &str, prefix: &str) -> Vec<Arc<K>> {
        self.objects
            .lock()
            .range(Key::new(namespace, prefix)..)
            .take_while(|(key, _)| key.namespace == namespace && key.name.starts_with(prefix))
            .map(|(_, object)| object.clone())
            .collect()
    }

    /// Every object.
    pub fn all(&self) -> Vec<Arc<K>> {
        self.objects.lock().values().cloned().collect()
    }

    /// The objects of a namespace.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.named(namespace, "")
    }

    /// Waits until every object that existed at start is here.
    pub async fn listed(&self) {
        self.listed.wait().await;
    }

    /// Takes in the reply to a write, so that the next reconcile sees it however far the watch
    /// lags. This never adds an object, because the watch may have seen its deletion already.
    pub fn insert_written(&self, object: K) -> Option<Change<K>> {
        let known = self.get(&Key::of(object.meta()))?;
        (known.meta().uid == object.meta().uid).then(|| self.insert(object))?
    }

    /// Takes in a list, for a cache that is not watched.
    pub fn fill(&self, objects: Vec<K>) {
        for object in objects {
            self.insert(object);
        }
    }

    /// Keeps the cache current, forever. An object that cannot be read is left out and reported.
    ///
    /// It ends only if the manager lacks the right to watch.
    pub async fn watch(
        &self,
        api: Api<DeserializeGuard<K>>,
        on_change: impl Fn(Change<K>),
        on_unreadable: impl Fn(&ObjectMeta, &str),
    ) {
        let config = watcher::Config::default().page_size(PAGE_SIZE);
        let mut events = pin!(crate::watch_events(api, config));
        let forget = |key| self.remove(key).into_iter().for_each(&on_change);
        let apply = |object: DeserializeGuard<K>| match object.0 {
            Ok(object) => self.insert(object).into_iter().for_each(&on_change),
            Err(unreadable) => {
                on_unreadable(&unreadable.metadata, &unreadable.error);
                forget(Key::of(&unreadable.metadata));
            }
        };
        let (mut unlisted, mut refusals) = (BTreeSet::new(), 0);
        while let Some(event) = events.next().await {
            refusals = match &event {
                Err(error) if is_forbidden(error) => refusals + 1,
                Ok(Event::Init) | Err(_) => refusals,
                Ok(_) => 0,
            };
            match event {
                Ok(Event::Init) => unlisted = self.objects.lock().keys().cloned().collect(),
                Ok(Event::InitApply(object)) => {
                    unlisted.remove(&Key::of(object.meta()));
                    apply(object);
                }
                Ok(Event::InitDone) => {
                    std::mem::take(&mut unlisted).into_iter().for_each(forget);
                    self.listed.set(()).ok();
                }
                Ok(Event::Apply(object)) => apply(object),
                Ok(Event::Delete(object)) => forget(Key::of(object.meta())),
                Err(error) if refusals >= MAX_REFUSALS => {
                    tracing::error!(kind = %K::kind(&()), %error, "the manager may not list and watch a kind that it needs");
                    return;
                }
                Err(error) => {
                    tracing::warn!(kind = %K::kind(&()), %error, "watch failed; trying again");
                }
            }
        }
    }

    /// Skips a version that is no newer than the one which a write has put in the cache.
    fn insert(&self, object: K) -> Option<Change<K>> {
        let key = Key::of(object.meta());
        let mut objects = self.objects.lock();
        if objects
            .get(&key)
            .is_some_and(|known| supersedes(known.meta(), object.meta()))
        {
            return None;
        }
        let new = Arc::new(slim(object));
        let old = objects.insert(key.clone(), new.clone());
        let new = Some(new);
        Some(Change { key, old, new })
    }

    fn remove(&self, key: Key) -> Option<Change<K>> {
        let old = Some(self.objects.lock().remove(&key)?);
        Some(Change {
            key,
            old,
            new: None,
        })
    }
}

/// Whether both are versions of one object, and the first is the same or later.
fn supersedes(first: &ObjectMeta, second: &ObjectMeta) -> bool {
    let version = |meta: &ObjectMeta| meta.resource_version.as_ref()?.parse::<u128>().ok();
    first.uid == second.uid
        && version(first)
            .zip(version(second))
            .is_some_and(|(a, b)| a >= b)
}

/// Drops the largest parts of an object, which no controller reads. Writes are patches, so nothing
/// is lost.
fn slim<K: Resource>(mut object: K) -> K {
    let metadata = object.meta_mut();
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(LAST_APPLIED);
    }
    object
}
