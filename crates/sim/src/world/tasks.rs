//! Tasks: the workers that have a UPID.

use std::time::Duration;

use tokio::sync::oneshot;

use super::{Script, Worker, World, workers::Ending};
use crate::{
    api::Responder,
    faults::Fault,
    state::{Task, TaskEnd},
    wire::{Result, data},
};

/// About as many tasks as a host's two index files hold.
const ARCHIVED_TASKS: usize = 1000;

pub struct TaskEntry {
    pub record: Task,
    pub pid: u64,
    pub pstart: u128,
    pub worker: u64,
    pub log: Vec<String>,
    host: usize,
    watchers: Vec<oneshot::Sender<String>>,
}

impl World {
    /// The workers of the tasks of one kind that a host runs for a VM.
    pub fn workers_on(&self, node: &str, kind: &str, vmid: u32) -> Result<Vec<u64>> {
        let running = self.host(node)?.running_tasks.iter();
        Ok(running
            .map(|&index| &self.tasks[index])
            .filter(|task| task.record.kind == kind && task.record.id == vmid.to_string())
            .map(|task| task.worker)
            .collect())
    }

    /// Forks a task for the current call, and returns its UPID.
    pub fn spawn(
        &mut self,
        node: &str,
        kind: &str,
        id: impl std::fmt::Display,
        script: Script,
    ) -> Result<String> {
        let (host, index, id) = (self.host_index(node)?, self.tasks.len(), id.to_string());
        let (pid, pstart) = (self.next_id() + 1000, self.now.as_millis() / 10 + 1000);
        let (start, caller) = (self.unix(self.cause.at), &self.cause.caller);
        let upid = format!("UPID:{node}:{pid:08X}:{pstart:08X}:{start:08X}:{kind}:{id}:{caller}:");

        let mut worker = self.new_worker(node, script);
        worker.task = Some(index);
        worker.fault = self.faults.for_task(kind);
        let worker = self.suspend(worker, self.timing.step);

        let origin = self.origin();
        let record = Task {
            upid: upid.clone(),
            node: node.into(),
            kind: kind.into(),
            id,
            origin,
            end: None,
        };
        let (log, watchers) = (Vec::new(), Vec::new());
        self.tasks.push(TaskEntry {
            record,
            pid,
            pstart,
            worker,
            log,
            host,
            watchers,
        });
        self.task_by_upid.insert(upid.clone(), index);
        self.hosts[host].running_tasks.insert(index);
        Ok(upid)
    }

    pub fn task(&self, upid: &str) -> Option<&TaskEntry> {
        self.tasks.get(*self.task_by_upid.get(upid)?)
    }

    /// Answers with the task's outcome if it ends within `timeout`, and else with its UPID.
    pub fn answer_within(
        &mut self,
        upid: String,
        timeout: Duration,
        responder: Option<Responder>,
        error_prefix: String,
    ) {
        let Some(id) = self.task(&upid).map(|task| task.worker) else {
            return;
        };
        if let Some(worker) = self.workers.get_mut(&id) {
            (worker.responder, worker.error_prefix) = (responder, error_prefix);
        }
        self.after(timeout, move |world| {
            if let Some(responder) = world
                .workers
                .get_mut(&id)
                .and_then(|worker| worker.responder.take())
            {
                world.respond(responder, data(upid));
            }
        });
    }

    pub fn watch_task(&mut self, upid: &str) -> Option<oneshot::Receiver<String>> {
        let task = self.tasks.get_mut(*self.task_by_upid.get(upid)?)?;
        let (sender, receiver) = oneshot::channel();
        match &task.record.end {
            Some(end) => drop(sender.send(end.status.clone())),
            None => task.watchers.push(sender),
        }
        Some(receiver)
    }

    pub(super) fn close_task(&mut self, worker: &mut Worker, ending: &Ending) {
        let Some(index) = worker.task else { return };
        if matches!(
            (ending, &worker.fault),
            (Ending::Done, Some(Fault::TaskWarns))
        ) {
            worker.warn("something is amiss, but the work is done");
        }
        let (status, last_line) = match (ending, worker.warnings) {
            (Ending::Done, 0) => ("OK".into(), Some("TASK OK".into())),
            (Ending::Done, count) => (
                format!("WARNINGS: {count}"),
                Some(format!("TASK WARNINGS: {count}")),
            ),
            (Ending::Failed(failure), _) => (
                failure.line(),
                Some(format!("TASK ERROR: {}", failure.line())),
            ),
            (Ending::Killed, _) => ("unexpected status".into(), None),
        };
        let task = &mut self.tasks[index];
        task.log = std::mem::take(&mut worker.log);
        task.log.extend(last_line);
        for watcher in task.watchers.drain(..) {
            watcher.send(status.clone()).ok();
        }
        task.record.end = Some(TaskEnd {
            at: self.now,
            status,
        });
        let host = &mut self.hosts[task.host];
        host.running_tasks.remove(&index);
        host.finished_tasks.push_front(index);
        host.finished_tasks.truncate(ARCHIVED_TASKS);
    }
}
