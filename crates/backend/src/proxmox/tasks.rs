//! Follows tasks with one list for each busy host, and none for an idle one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capve_plan::{Key, engine::CallOutcome};
use capve_proxmox::{Error, ErrorKind, NodeName, Reader, TaskFilter, TaskSource, TaskState, Upid};
use futures::{StreamExt, channel::mpsc};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Instruments, Signal, Signals, TaskInstrument, Waiter, schedule, schedule::PollSchedule,
};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How long a task may be out of sight before its machine goes on without knowing its end.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a task's outcome is kept if no reconcile collects it.
const KEEP_ENDS: Duration = Duration::from_mins(10);

/// Follows the tasks of one connection.
pub struct TaskTracker {
    client: Reader,
    signals: Signals,
    instruments: Option<Arc<dyn Instruments>>,
    busy_hosts: mpsc::UnboundedSender<NodeName>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A host is polled for as long as it is in this map.
    running: BTreeMap<NodeName, BTreeMap<Upid, Running>>,
    ended: BTreeMap<Upid, (CallOutcome, Instant)>,
    schedule: PollSchedule,
}

struct Running {
    waiter: Waiter,
    followed_since: Instant,
    last_seen: Instant,
    instrument: Option<Box<dyn TaskInstrument>>,
}

impl TaskTracker {
    /// The tracker, and the future that does its polling.
    pub(super) fn new(
        client: Reader,
        signals: Signals,
        instruments: Option<Arc<dyn Instruments>>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (busy_hosts, hosts) = mpsc::unbounded();
        let tracker = Arc::new(Self {
            client,
            signals,
            instruments,
            busy_hosts,
            state: Mutex::default(),
        });
        let polled = tracker.clone();
        (tracker, async move {
            hosts
                .for_each_concurrent(None, |host| polled.poll(host))
                .await;
        })
    }

    /// How the task ended. Until it ends, it is followed, and its end enqueues `waiter`.
    pub fn outcome(&self, upid: &Upid, waiter: Waiter) -> Option<CallOutcome> {
        let mut state = self.state.lock();
        if let Some((outcome, _)) = state.ended.remove(upid) {
            return Some(outcome);
        }
        let tasks = state.running.entry(upid.node().clone()).or_insert_with(|| {
            self.busy_hosts.unbounded_send(upid.node().clone()).ok();
            BTreeMap::new()
        });
        tasks.entry(upid.clone()).or_insert_with(|| Running {
            waiter,
            followed_since: Instant::now(),
            last_seen: Instant::now(),
            instrument: self.instruments.clone().map(|it| it.task_began(upid)),
        });
        None
    }

    /// The machine for which a running task is followed.
    pub(super) fn machine_of(&self, upid: &Upid) -> Option<Key> {
        let state = self.state.lock();
        match &state.running.get(upid.node())?.get(upid)?.waiter {
            Waiter::Machine(key) => Some(key.clone()),
            Waiter::Cluster(_) => None,
        }
    }

    async fn poll(&self, host: NodeName) {
        let mut last = Instant::now();
        while let Some(due) = self.next_list(&host, last) {
            let wait = due.duration_since(Instant::now());
            if wait.is_zero() {
                self.state.lock().schedule.listed(last.elapsed());
                last = Instant::now();
                self.list(&host).await;
            } else {
                // The sleep is cut into parts, because a task that is due sooner may begin
                // meanwhile.
                tokio::time::sleep(wait.min(schedule::AVERAGE)).await;
            }
        }
    }

    /// When to list a host that was `last` listed then. With no task, it is no longer polled.
    fn next_list(&self, host: &NodeName, last: Instant) -> Option<Instant> {
        let mut state = self.state.lock();
        let tasks = state.running.get(host).into_iter().flatten();
        let first = tasks
            .map(|(upid, task)| state.schedule.due(upid.kind(), task.followed_since, last))
            .min();
        if first.is_none() {
            state.running.remove(host);
            state.ended.retain(|_, (_, at)| at.elapsed() < KEEP_ENDS);
        }
        first
    }

    async fn list(&self, host: &NodeName) {
        let followed: Vec<_> = (self.state.lock().running.get(host).into_iter())
            .flat_map(BTreeMap::keys)
            .cloned()
            .collect();
        let filter = TaskFilter {
            source: TaskSource::All,
            since: followed.iter().map(Upid::start_time).min(),
            user: Some(self.client.user().into()),
            limit: Some(u32::from(u16::MAX)),
            ..TaskFilter::default()
        };
        let listed = self.client.tasks(host, &filter).await;
        let mut listed = listed.map(|tasks| {
            tasks
                .into_iter()
                .map(|task| (task.upid, task.state))
                .collect::<BTreeMap<_, _>>()
        });
        let mut has_failed = false;
        for upid in followed {
            let state = match listed.as_mut().map(|listed| listed.remove(&upid)) {
                Ok(Some(state)) => Ok(state),
                // The task was begun with other credentials, or has dropped out of the list.
                Ok(None) => self.client.task_status(&upid).await,
                Err(error) => Err(error.clone()),
            };
            has_failed |= state.is_err();
            let state = match state {
                Ok(TaskState::Failed(error)) => Ok(TaskState::Failed(
                    self.client.explain_failure(&upid, error).await,
                )),
                state => state,
            };
            self.update(upid, state);
        }
        if has_failed {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    fn update(&self, upid: Upid, seen: Result<TaskState, Error>) {
        let mut state = self.state.lock();
        let Some(tasks) = state.running.get_mut(upid.node()) else {
            return;
        };
        let Some(task) = tasks.get_mut(&upid) else {
            return;
        };
        let outcome = match seen {
            Ok(TaskState::Running) => {
                task.last_seen = Instant::now();
                return;
            }
            Ok(TaskState::Ok { .. }) => CallOutcome::Done,
            Ok(TaskState::Failed(error)) => CallOutcome::Failed(error),
            Err(error) if is_unknown_task(&error) || task.last_seen.elapsed() > TIMEOUT => {
                CallOutcome::Lost(error)
            }
            Err(_) => return,
        };
        if let Some(task) = tasks.remove(&upid) {
            if let Some(instrument) = &task.instrument {
                instrument.ended(&outcome);
            }
            if outcome == CallOutcome::Done {
                let took = task.followed_since.elapsed();
                state.schedule.learn(upid.kind(), took);
            }
            self.signals.send(Signal::TaskEnded(task.waiter)).ok();
        }
        state.ended.insert(upid, (outcome, Instant::now()));
    }
}

fn is_unknown_task(error: &Error) -> bool {
    error.parameter_errors().contains_key("upid") || error.kind() == ErrorKind::NotFound
}
