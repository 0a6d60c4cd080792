//! The invariants. They are judged from the simulator's record and the API server alone.

mod history;
mod people;
mod quota;
mod rest;

use std::{fmt, sync::Arc};

pub(crate) use self::{
    history::Checker,
    people::{INTRUDER, USERS_SECRET},
    rest::{Activity, describe, settled},
};
use crate::{
    recorder,
    world::{Management, World},
};

/// The annotation with which the operator gives up a machine's VM.
pub const GIVE_UP: &str = "capve.cluster.x-k8s.io/give-up-vm";

/// Whether a VM was made by an import, and so is no machine's.
pub(crate) fn is_from_image(vm: &capve_sim::state::Vm) -> bool {
    vm.created_with
        .values()
        .any(|value| value.contains("import-from="))
}

/// What the provider promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// No call changes what is not ours, or harms a machine that is meant to live.
    NoHarm,
    /// A machine has one VM, created once, with a unique address for as long as it may run.
    OneVm,
    /// Once faults stop, everything becomes ready and stays so.
    Progress,
    /// Deletion leaves nothing.
    NoLeak,
    /// Nothing that the provider does takes a tenant past its quota and its allowance.
    Quota,
    /// No secret is shown.
    Secrecy,
    /// The manager does not panic, and Kubernetes accepts what it writes.
    Conduct,
}

/// A broken invariant.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The invariant that was broken.
    pub invariant: Invariant,
    detail: String,
}

impl Invariant {
    fn broken(self, detail: impl Into<String>) -> Violation {
        Violation {
            invariant: self,
            detail: detail.into(),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.invariant, self.detail)
    }
}

impl std::error::Error for Violation {}

/// Checks after each change at the site, before time moves on.
pub(crate) async fn watch_site(world: Arc<World>) {
    let mut changes = world.site.changes();
    let mut noted = world.site.journal(0).len();
    while changes.changed().await.is_ok() {
        for change in world.site.journal(noted) {
            noted += 1;
            let (by, effect, target) = (&change.origin.caller, change.effect, &change.target);
            recorder::note(|| format!("site {effect:?} {target:?} by {by} {}", change.detail));
        }
        for management in world.managements() {
            management.check().ok();
        }
    }
}

/// Checks after each change in a management cluster, before time moves on.
pub(crate) async fn watch_server(management: Arc<Management>) {
    let mut noted = 0;
    loop {
        let changed = management.server.changed();
        for change in management.server.store().history().iter().skip(noted) {
            noted += 1;
            recorder::note(|| format!("{} {change}", management.label));
        }
        management.check().ok();
        changed.await;
    }
}
