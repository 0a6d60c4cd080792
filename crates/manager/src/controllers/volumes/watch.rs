//! Watches a workload cluster in a task of its own, so that no reconcile ever waits for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    fmt::Debug,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use capve_backend::proxmox::{Signal, Signals};
use capve_plan::{
    Cause, Key, Reason,
    teardown::volumes::{Mention, Workload, region_of},
};
use capve_runtime::watch_events;
use futures::{FutureExt, StreamExt, future::Either};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Secret};
use kube::{
    Api, Client, Resource,
    core::PartialObjectMeta,
    runtime::{watcher, watcher::Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::kubeconfig;

const PAGE_SIZE: u32 = 100;
/// This limit for each kind bounds the memory that a workload cluster can make the manager use.
const MAX_OBJECTS: usize = 50_000;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(30);

/// What is known of a workload cluster.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    /// The last complete view of the workload cluster.
    pub(super) workload: Option<Arc<Workload>>,
    /// Why `workload` may be stale.
    pub(super) problem: Option<Cause>,
}

/// A running watch, which ends when it is dropped.
pub(super) struct Watch {
    pub(super) secret: Key,
    snapshot: Arc<Mutex<Snapshot>>,
    _task: JoinSet<()>,
}

impl Watch {
    /// Starts a watch that enqueues the ProxmoxCluster `infra` on each change.
    pub(super) fn start(management: Client, secret: Key, infra: Key, signals: Signals) -> Self {
        let follower = Follower {
            secret: secret.clone(),
            infra,
            signals,
            snapshot: Arc::default(),
        };
        let (snapshot, mut task) = (follower.snapshot.clone(), JoinSet::new());
        task.spawn(follower.run(management));
        Self {
            secret,
            snapshot,
            _task: task,
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.snapshot.lock().clone()
    }
}

struct Follower {
    secret: Key,
    infra: Key,
    signals: Signals,
    snapshot: Arc<Mutex<Snapshot>>,
}

/// The lists that one connection has read so far.
#[derive(Default)]
struct Lists {
    volumes: Option<BTreeMap<String, Mention>>,
    claims: Option<BTreeSet<String>>,
    nodes: Option<BTreeMap<String, (String, String)>>,
}

impl Lists {
    fn complete(&self) -> Option<Workload> {
        Some(Workload {
            volumes: self.volumes.clone()?,
            claims: self.claims.clone()?,
            regions: self.nodes.as_ref()?.values().cloned().collect(),
        })
    }
}

impl Follower {
    /// Follows the kubeconfig Secret. The last kubeconfig stays in use if the Secret is deleted,
    /// which happens early in the deletion of a namespace.
    async fn run(self, management: Client) {
        let api = Api::<Secret>::namespaced(management, &self.secret.namespace);
        let config =
            watcher::Config::default().fields(&format!("metadata.name={}", self.secret.name));
        let mut events = pin!(watch_events(api, config));
        let mut following = pin!(Either::Left(std::future::pending::<Infallible>()));
        let mut in_use = None;
        loop {
            let event = tokio::select! {
                biased;
                event = events.next() => event,
                never = &mut following => match never {},
            };
            match event {
                Some(Ok(Event::InitApply(secret) | Event::Apply(secret))) => {
                    let text = secret.data.and_then(|mut data| data.remove("value"));
                    let text = text.unwrap_or_default().0;
                    if in_use.replace(text.clone()).as_ref() != Some(&text) {
                        following.set(Either::Right(self.follow(text).boxed()));
                    }
                }
                Some(Ok(Event::InitDone)) if in_use.is_none() => {
                    let message = format!("Secret {} does not exist", self.secret);
                    self.fail(Cause::new(Reason::WorkloadClusterUnreachable, message));
                }
                Some(_) => {}
                None => return,
            }
        }
    }

    async fn follow(&self, kubeconfig: Vec<u8>) -> Infallible {
        let client = match kubeconfig::client(&kubeconfig) {
            Ok(client) => client,
            Err(detail) => {
                let message = format!("Secret {}, key value: {detail}", self.secret);
                self.fail(Cause::new(Reason::InvalidKubeconfig, message));
                return std::future::pending().await;
            }
        };
        let mut pause = FIRST_RETRY;
        loop {
            let lists = Mutex::default();
            let Err(cause) = self.read(&client, &lists).await;
            // A watch that ends is normal. Only a list that fails is a problem.
            if lists.lock().complete().is_some() && cause.reason != Reason::TooManyVolumes {
                pause = FIRST_RETRY;
            } else {
                self.fail(cause);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(MAX_RETRY);
        }
    }

    async fn read(&self, client: &Client, lists: &Mutex<Lists>) -> Result<Infallible, Cause> {
        let volumes = mirror::<PersistentVolume, _>(client, Mention::of, |all| {
            self.update(lists, |lists| lists.volumes = Some(all));
        });
        let uid = |claim: &PartialObjectMeta<PersistentVolumeClaim>| claim.metadata.uid.clone();
        let claims = mirror(client, uid, |all| {
            let uids = all.into_values().collect();
            self.update(lists, |lists| lists.claims = Some(uids));
        });
        let region = |node: &PartialObjectMeta<Node>| {
            node.metadata.name.clone().zip(region_of(&node.metadata))
        };
        let nodes = mirror(client, region, |all| {
            self.update(lists, |lists| lists.nodes = Some(all));
        });
        tokio::select! {
            biased;
            end = volumes.boxed() => end,
            end = claims.boxed() => end,
            end = nodes.boxed() => end,
        }
    }

    fn update(&self, lists: &Mutex<Lists>, change: impl FnOnce(&mut Lists)) {
        let mut lists = lists.lock();
        change(&mut lists);
        if let Some(workload) = lists.complete() {
            *self.snapshot.lock() = Snapshot {
                workload: Some(Arc::new(workload)),
                problem: None,
            };
            self.enqueue();
        }
    }

    fn fail(&self, cause: Cause) {
        let mut snapshot = self.snapshot.lock();
        if cause.reason != Reason::WorkloadClusterUnreachable {
            // The cluster runs on unobserved, and any of its volumes may be set to be retained.
            snapshot.workload = Some(Arc::default());
        }
        if snapshot.problem.replace(cause.clone()) != Some(cause) {
            self.enqueue();
        }
    }

    fn enqueue(&self) {
        self.signals.send(Signal::Workload(self.infra.clone())).ok();
    }
}

/// Calls `publish` with a summary of every object, by UID, whenever one changes. Ends at the first
/// failure.
async fn mirror<K, T: Clone + PartialEq>(
    client: &Client,
    summarize: fn(&K) -> Option<T>,
    publish: impl Fn(BTreeMap<String, T>),
) -> Result<Infallible, Cause>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config::default().page_size(PAGE_SIZE);
    let mut events = pin!(watcher::watcher(Api::<K>::all(client.clone()), config));
    let (mut all, mut is_listed) = (BTreeMap::new(), false);
    loop {
        let event = events.next().await;
        let event = event.unwrap_or(Err(watcher::Error::NoResourceVersion));
        let (object, now) = match event.map_err(|error| unreachable(&K::plural(&()), &error))? {
            Event::Init => {
                (all, is_listed) = (BTreeMap::new(), false);
                continue;
            }
            Event::InitDone => {
                is_listed = true;
                publish(all.clone());
                continue;
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let now = summarize(&object);
                (object, now)
            }
            Event::Delete(object) => (object, None),
        };
        let uid = object.meta().uid.clone().unwrap_or_default();
        let before = match now.clone() {
            Some(now) => all.insert(uid, now),
            None => all.remove(&uid),
        };
        if all.len() > MAX_OBJECTS {
            let plural = K::plural(&());
            let message = format!("the workload cluster has more than {MAX_OBJECTS} {plural}");
            return Err(Cause::new(Reason::TooManyVolumes, message));
        }
        if is_listed && before != now {
            publish(all.clone());
        }
    }
}

/// The message quotes nothing from the workload cluster, and names no kind that just failed first.
fn unreachable(plural: &str, error: &watcher::Error) -> Cause {
    let message = match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.is_forbidden() => {
            format!("the workload cluster's kubeconfig may not list {plural}")
        }
        watcher::Error::InitialListFailed(kube::Error::Api(status)) => {
            format!("the workload cluster answers with status {}", status.code)
        }
        _ => "the workload cluster does not answer, or its certificate is not trusted".into(),
    };
    Cause::new(Reason::WorkloadClusterUnreachable, message)
}
