//! Runs scripts: the forked workers behind tasks, and the handlers that block on a lock.

use std::{sync::Arc, time::Duration};

use super::{Lock, Script, World, script::Step};
use crate::{
    api::Responder,
    faults::Fault,
    state::Origin,
    wire::{Failure, data},
};

type Undo = Box<dyn FnOnce(&mut World, Failure) -> Failure + Send>;

pub struct Worker {
    id: u64,
    node: String,
    cause: Arc<Origin>,
    script: Script,
    /// Counts the worker's suspensions, so that an event meant for an earlier one is ignored.
    turn: u64,
    locks: Vec<Lock>,
    undo: Option<Undo>,
    pub(super) task: Option<usize>,
    pub fault: Option<Fault>,
    pub log: Vec<String>,
    pub warnings: u32,
    /// The caller that waits for the worker to end, and the data to reply with.
    pub responder: Option<Responder>,
    pub reply: Option<String>,
    pub(super) error_prefix: String,
}

pub enum Ending {
    Done,
    Failed(Failure),
    /// The worker had no chance to clean up.
    Killed,
}

impl Worker {
    /// Puts steps before those that remain.
    pub fn next(&mut self, script: Script) {
        self.script = script.then(std::mem::take(&mut self.script));
    }

    /// Sets what runs if a later step fails. It may reword the failure.
    pub fn on_failure(
        &mut self,
        undo: impl FnOnce(&mut World, Failure) -> Failure + Send + 'static,
    ) {
        self.undo = Some(Box::new(undo));
    }

    pub fn warn(&mut self, text: &str) {
        self.warnings += 1;
        self.log.push(format!("WARN: {text}"));
    }
}

impl World {
    /// Runs a script on behalf of a call, and answers the call when it ends.
    pub fn run_blocking(&mut self, node: &str, script: Script, responder: Option<Responder>) {
        let mut worker = self.new_worker(node, script);
        worker.responder = responder;
        self.suspend(worker, Duration::ZERO);
    }

    pub(super) fn new_worker(&mut self, node: &str, script: Script) -> Worker {
        Worker {
            id: self.next_id(),
            node: node.into(),
            cause: self.cause.clone(),
            script,
            turn: 0,
            locks: Vec::new(),
            undo: None,
            task: None,
            fault: None,
            log: Vec::new(),
            warnings: 0,
            responder: None,
            reply: None,
            error_prefix: String::new(),
        }
    }

    /// Suspends a worker until `delay` has passed, and returns its id.
    pub(super) fn suspend(&mut self, worker: Worker, delay: Duration) -> u64 {
        let id = worker.id;
        self.park(worker, delay, Self::resume);
        id
    }

    fn park(
        &mut self,
        mut worker: Worker,
        delay: Duration,
        then: impl FnOnce(&mut Self, Worker) + Send + 'static,
    ) {
        worker.turn += 1;
        let (id, turn) = (worker.id, worker.turn);
        self.workers.insert(id, worker);
        self.after(delay, move |world| {
            if world
                .workers
                .get(&id)
                .is_some_and(|worker| worker.turn == turn)
                && let Some(worker) = world.workers.remove(&id)
            {
                then(world, worker);
            }
        });
    }

    fn resume(&mut self, worker: Worker) {
        let host = self.host_index(&worker.node).unwrap_or_default();
        self.on_host(host, |world| world.run_steps(worker));
    }

    fn run_steps(&mut self, mut worker: Worker) {
        self.cause = worker.cause.clone();
        while let Some(step) = worker.script.0.pop_front() {
            match step {
                Step::Sleep(delay) => return self.park(worker, delay, Self::resume),
                Step::Lock { lock, shared, wait } => {
                    let doomed = worker
                        .fault
                        .take_if(|fault| matches!(fault, Fault::LockTimeout));
                    worker.locks.push(lock.clone());
                    if doomed.is_some() || !self.locks.claim(lock.clone(), worker.id, shared) {
                        return self.park(worker, wait, move |world, worker| {
                            world.end(worker, Ending::Failed(lock.timeout()));
                        });
                    }
                }
                Step::Unlock(lock) => {
                    worker.locks.retain(|held| *held != lock);
                    self.release(&lock, worker.id);
                }
                Step::Run(work) => {
                    if let Err(failure) = work(self, &mut worker) {
                        return self.end(worker, Ending::Failed(failure));
                    }
                }
                Step::Hazard => match worker.fault {
                    Some(Fault::TaskKilled) => return self.end(worker, Ending::Killed),
                    Some(Fault::TaskFails) => {
                        return self.end(
                            worker,
                            Ending::Failed(Failure::new(500, "Input/output error")),
                        );
                    }
                    Some(Fault::TaskSlow { duration }) => {
                        worker.fault = None;
                        return self.park(worker, duration, Self::resume);
                    }
                    _ => {}
                },
            }
        }
        self.end(worker, Ending::Done);
    }

    fn release(&mut self, lock: &Lock, holder: u64) {
        for heir in self.locks.release(lock, holder) {
            if let Some(heir) = self.workers.remove(&heir) {
                self.suspend(heir, Duration::ZERO);
            }
        }
    }

    fn end(&mut self, mut worker: Worker, mut ending: Ending) {
        let outer = std::mem::replace(&mut self.cause, worker.cause.clone());
        if let Ending::Failed(failure) = &mut ending {
            worker.log.append(&mut failure.log);
        }
        if let (Ending::Failed(failure), Some(undo)) = (&ending, worker.undo.take()) {
            ending = Ending::Failed(undo(self, failure.clone()));
        }
        for lock in &worker.locks {
            self.release(lock, worker.id);
        }
        self.close_task(&mut worker, &ending);
        if let Some(responder) = worker.responder {
            let result = match ending {
                Ending::Done => data(worker.reply),
                // A call that waited for its task has only the exit status to go by.
                Ending::Failed(failure) if worker.task.is_some() => {
                    Err(format!("{}{}", worker.error_prefix, failure.line()).into())
                }
                Ending::Failed(failure) => Err(failure),
                Ending::Killed => Err(Failure::bare(596, "Broken pipe")),
            };
            self.respond(responder, result);
        }
        self.cause = outer;
    }

    /// Sends a worker SIGTERM: it fails, and cleans up.
    pub fn interrupt(&mut self, id: u64) {
        if let Some(worker) = self.workers.remove(&id) {
            self.end(
                worker,
                Ending::Failed(Failure::new(500, "received interrupt")),
            );
        }
    }

    pub(super) fn kill_workers_on(&mut self, node: &str) {
        let doomed: Vec<_> = self
            .workers
            .extract_if(.., |_, worker| worker.node == node)
            .collect();
        for (_, worker) in doomed {
            self.end(worker, Ending::Killed);
        }
    }
}
