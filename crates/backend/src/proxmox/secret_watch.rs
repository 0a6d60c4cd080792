//! Watches one Secret by name, so that no other is ever held in memory.

use std::{pin::pin, sync::Arc};

use capve_plan::{Cause, Key, Reason};
use capve_runtime::watch_events;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    runtime::{watcher, watcher::Event},
};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{Signal, Signals};

type State = Result<Arc<Secret>, Cause>;

/// The latest version of one Secret. Dropping this ends the watch.
pub(super) struct SecretWatch {
    state: Arc<Mutex<State>>,
    _task: JoinSet<()>,
}

impl SecretWatch {
    pub(super) fn start(client: Client, key: Key, signals: Signals) -> Self {
        let reading = Cause::new(Reason::WaitingForProxmox, format!("reading Secret {key}"));
        let state = Arc::new(Mutex::new(Err(reading)));
        let mut task = JoinSet::new();
        task.spawn(watch(client, key, state.clone(), signals));
        Self { state, _task: task }
    }

    pub(super) fn get(&self) -> State {
        self.state.lock().clone()
    }
}

async fn watch(client: Client, key: Key, state: Arc<Mutex<State>>, signals: Signals) {
    let api = Api::<Secret>::namespaced(client, &key.namespace);
    let config = watcher::Config::default().fields(&format!("metadata.name={}", key.name));
    let missing = || {
        Cause::new(
            Reason::CredentialsNotFound,
            format!("spec.credentialsRef: Secret {key} does not exist"),
        )
    };
    let mut events = pin!(watch_events(api, config));
    let (mut listed, mut has_read) = (None, false);
    while let Some(event) = events.next().await {
        let found = match event {
            Ok(Event::Init) => {
                listed = None;
                continue;
            }
            Ok(Event::InitApply(secret)) => {
                listed = Some(secret);
                continue;
            }
            Ok(Event::InitDone) => listed.take().ok_or_else(missing),
            Ok(Event::Apply(secret)) => Ok(secret),
            Ok(Event::Delete(_)) => Err(missing()),
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if !has_read => {
                let message = format!(
                    "spec.credentialsRef: cannot read Secret {key}: {}",
                    status.message
                );
                Err(Cause::new(Reason::CredentialsNotFound, message))
            }
            // Other errors may quote the Secret, and what was last read still stands.
            Err(_) => continue,
        };
        has_read |= found.is_ok();
        *state.lock() = found.map(Arc::new);
        signals.send(Signal::Secret(key.clone())).ok();
    }
}
