//! When each ProxmoxMachine was first seen in each state.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use capve_bed::{Kind, Kube, wait};
use futures::{Stream, StreamExt as _};
use kube::{
    api::{Api, ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt as _, watcher, watcher::Event},
};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Longer than the largest run takes.
const TIMEOUT: Duration = Duration::from_mins(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// The machine has a status.
    Noticed,
    Provisioned,
    /// The machine's `Ready` condition says that its VM is stopped.
    Stopped,
    Gone,
}

/// The times, by state and then by machine name, which is unique within a run.
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<BTreeMap<State, BTreeMap<String, Instant>>>>);

impl Progress {
    pub async fn follow(self, kube: Kube) {
        let note = |event| {
            match event {
                Event::Apply(machine) | Event::InitApply(machine) => {
                    for state in states(&machine) {
                        self.note(state, &machine);
                    }
                }
                Event::Delete(machine) => self.note(State::Gone, &machine),
                Event::Init | Event::InitDone => {}
            }
            std::future::ready(())
        };
        watch(&kube, Kind::PROXMOX_MACHINE).for_each(note).await;
    }

    fn note(&self, state: State, machine: &DynamicObject) {
        let name = machine.metadata.name.clone().unwrap_or_default();
        let mut seen = self.0.lock();
        let machines = seen.entry(state).or_default();
        machines.entry(name).or_insert_with(Instant::now);
    }

    /// The times at which these machines reached the state, for those that have so far.
    pub fn so_far(&self, state: State, names: &[String]) -> Vec<Instant> {
        let mut seen = self.0.lock();
        let machines = seen.entry(state).or_default();
        let times = names.iter().filter_map(|name| machines.get(name));
        times.copied().collect()
    }

    /// Waits until all these machines have reached the state, and returns when each did.
    pub async fn each(&self, state: State, names: &[String]) -> Result<Vec<Instant>> {
        wait::within(TIMEOUT, &format!("machines to be {state:?}"), || async {
            let times = self.so_far(state, names);
            let (some, all) = (times.len(), names.len());
            ensure!(some == all, "{some} of {all} are");
            Ok(times)
        })
        .await
    }

    /// The time from `began` until the last machine reached the state.
    pub async fn all(&self, state: State, names: &[String], began: Instant) -> Result<Duration> {
        let last = self.each(state, names).await?.into_iter().max();
        Ok(last.unwrap_or(began) - began)
    }
}

fn states(machine: &DynamicObject) -> impl Iterator<Item = State> {
    let status = &machine.data["status"];
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let is_stopped = conditions.any(|it| it["type"] == "Ready" && it["reason"] == "VMStopped");
    let is_provisioned = status["initialization"]["provisioned"] == true;
    [
        status.is_object().then_some(State::Noticed),
        is_provisioned.then_some(State::Provisioned),
        is_stopped.then_some(State::Stopped),
    ]
    .into_iter()
    .flatten()
}

/// The changes to a kind in all namespaces. A watch that fails is begun again.
pub fn watch(
    kube: &Kube,
    Kind(api_version, kind): Kind<'_>,
) -> impl Stream<Item = Event<DynamicObject>> + use<> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let api = Api::all_with(kube.client(), &resource);
    let events = watcher(api, watcher::Config::default()).default_backoff();
    events.filter_map(|event| std::future::ready(event.ok()))
}
