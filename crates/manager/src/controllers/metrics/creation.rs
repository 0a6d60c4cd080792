//! Where the time goes between a machine's creation and its VM's start.

use std::time::Duration;

use capve_plan::{Reason, machine::Job};
use prometheus_client::metrics::{family::Family, histogram::Histogram};
use strum::{IntoStaticStr, VariantArray};

use super::catalogue::{Catalogue, Fixed, histograms, long_durations};

/// A step of a machine's creation: something that it waits for, or that Proxmox does for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum Activity {
    Cluster,
    BootstrapData,
    Image,
    CloneSlot,
    Clone,
    Migrate,
    Addresses,
    Seed,
    Configure,
    Resize,
    Start,
    GuestAddress,
    Blocked,
}

impl Activity {
    /// The step that a job belongs to, if it is part of a creation.
    pub(crate) fn of_job(job: &Job) -> Option<Self> {
        match job {
            Job::Clone(_) => Some(Self::Clone),
            Job::Upload(_) => Some(Self::Seed),
            Job::Configure => Some(Self::Configure),
            Job::Resize(..) => Some(Self::Resize),
            Job::Migrate => Some(Self::Migrate),
            Job::Start => Some(Self::Start),
            _ => None,
        }
    }

    /// The step that a wait belongs to. A wait for Proxmox has none, because its job is the step.
    pub(crate) fn of_wait(reason: Reason) -> Option<Self> {
        match reason {
            Reason::WaitingForOwner
            | Reason::WaitingForClusterInfrastructureReady
            | Reason::WaitingForAdmission => Some(Self::Cluster),
            Reason::WaitingForBootstrapData => Some(Self::BootstrapData),
            Reason::BuildingImage => Some(Self::Image),
            Reason::WaitingForCloneSlot => Some(Self::CloneSlot),
            Reason::WaitingForStaticIPAllocation => Some(Self::Addresses),
            Reason::WaitingForGuestAddress => Some(Self::GuestAddress),
            Reason::WaitingForProxmox
            | Reason::Cloning
            | Reason::Migrating
            | Reason::UploadingSeed
            | Reason::WaitingForDiskReconciliation
            | Reason::WaitingForVMPowerUp
            | Reason::WaitingForTask
            | Reason::RemovingSeed
            | Reason::ShuttingDown
            | Reason::Deleting => None,
            _ => Some(Self::Blocked),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Creation {
    whole: Histogram,
    steps: Family<Fixed<1>, Histogram>,
}

impl Creation {
    pub(super) fn new(catalogue: &mut Catalogue<'_>) -> Self {
        let whole = catalogue.add_with(
            "capve_machine_provisioning_duration_seconds",
            "The time from a machine's creation until it is provisioned",
            long_durations(),
        );
        let steps = catalogue.add_with(
            "capve_machine_step_duration_seconds",
            "How long each step of a machine's creation takes",
            histograms(long_durations),
        );
        // `rate` misses the first increase of a series that does not begin at 0.
        for activity in Activity::VARIANTS {
            steps.get_or_create_owned(&[("step", activity.into_str())]);
        }
        Self { whole, steps }
    }

    pub(crate) fn step_ended(&self, activity: Activity, took: Duration) {
        self.steps
            .get_or_create(&[("step", activity.into_str())])
            .observe(took.as_secs_f64());
    }

    pub(crate) fn provisioned(&self, took: Duration) {
        self.whole.observe(took.as_secs_f64());
    }
}
