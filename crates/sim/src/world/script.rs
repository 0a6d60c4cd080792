//! What a worker process does, as a list of steps that time, locks and faults can come between.

use std::{collections::VecDeque, time::Duration};

use super::{Lock, Worker, World};
use crate::wire::Result;

pub(super) type Work = Box<dyn FnOnce(&mut World, &mut Worker) -> Result<()> + Send>;

pub(super) enum Step {
    Sleep(Duration),
    Lock {
        lock: Lock,
        shared: bool,
        wait: Duration,
    },
    Unlock(Lock),
    Run(Work),
    /// Where an injected failure, kill or delay strikes.
    Hazard,
}

#[derive(Default)]
#[must_use]
pub struct Script(pub(super) VecDeque<Step>);

impl Script {
    fn step(mut self, step: Step) -> Self {
        self.0.push_back(step);
        self
    }

    pub fn sleep(self, duration: Duration) -> Self {
        self.step(Step::Sleep(duration))
    }

    /// Takes time, and can go wrong halfway.
    pub fn work(self, duration: Duration) -> Self {
        self.sleep(duration / 2)
            .step(Step::Hazard)
            .sleep(duration / 2)
    }

    /// Takes a lock until the worker ends.
    pub fn lock(self, lock: Lock, wait: Duration) -> Self {
        self.step(Step::Lock {
            lock,
            shared: false,
            wait,
        })
    }

    pub fn lock_shared(self, lock: Lock, wait: Duration) -> Self {
        self.step(Step::Lock {
            lock,
            shared: true,
            wait,
        })
    }

    pub fn unlock(self, lock: Lock) -> Self {
        self.step(Step::Unlock(lock))
    }

    pub fn run(
        self,
        work: impl FnOnce(&mut World, &mut Worker) -> Result<()> + Send + 'static,
    ) -> Self {
        self.step(Step::Run(Box::new(work)))
    }

    pub fn then(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }
}

impl World {
    /// A script that begins by taking a VM's file lock.
    pub fn locking(&self, node: &str, vmid: u32) -> Script {
        Script::default().lock(Lock::vm(node, vmid), self.timing.lock_wait)
    }

    /// A script that does `work` under a storage's lock.
    pub fn on_storage(
        &self,
        lock: Lock,
        work: impl FnOnce(&mut World, &mut Worker) -> Result<()> + Send + 'static,
    ) -> Script {
        let locked = Script::default().lock(lock.clone(), self.timing.lock_wait);
        locked
            .sleep(self.timing.storage_lock)
            .run(work)
            .unlock(lock)
    }
}
