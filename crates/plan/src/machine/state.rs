//! A machine's in-flight state: the tasks that run, and how earlier ones ended.
//!
//! A restart loses this state. The planner then takes a slower path from the record and Proxmox.

use std::collections::{BTreeMap, BTreeSet};

use capve_proxmox::{Error, ErrorKind, NodeName, Upid, Vmid};

use super::{
    Job, ObservedVm, SeedSpec,
    guest::GuestWatch,
    observed_vm::VmState,
    rejections::{Rejections, may_be_about_seed},
};
use crate::{
    Cause, Reason,
    engine::{
        CallOutcome::{self, Failed, Lost, Refused},
        Observation,
    },
    record::{CloneCall, File, Record, Stage},
    teardown::{Leftover, Thing, Unfreed},
};

/// After this many failed moves, a VM is made again, for another host if there is one.
const MAX_FAILED_MOVES: u8 = 3;

/// What a finished clone call has left at the VMID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CloneEnd {
    /// Nothing: the call was not made, was refused, or lost the VMID to someone else.
    Nothing,
    /// Possibly an unusable VM.
    Debris,
    /// Possibly a complete VM.
    Vm,
}

impl CloneEnd {
    /// Returns `None` if the clone may still create its VM.
    fn of(outcome: &CallOutcome) -> Option<Self> {
        let is_clash = |kind| matches!(kind, ErrorKind::AlreadyExists | ErrorKind::LockTimeout);
        let lost_the_race = |error: &Error| is_clash(error.kind()) && !error.is_from_begun_clone();
        match outcome {
            CallOutcome::Done => Some(Self::Vm),
            Refused(_) => Some(Self::Nothing),
            Failed(error) if lost_the_race(error) => Some(Self::Nothing),
            Failed(_) => Some(Self::Debris),
            Lost(_) => None,
        }
    }
}

/// What is known of the seed's file.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Upload {
    #[default]
    Unknown,
    /// This process saw the upload succeed, with its checksum verified.
    Stored(Box<SeedSpec>),
    /// The file may be partial or missing.
    Spoiled,
}

/// The progress of the VM at the recorded VMID. Each new clone call starts it afresh.
#[derive(Debug, Default)]
pub(super) struct VmProgress {
    /// The host and the VMID that the clone is for.
    target: Option<(NodeName, Vmid)>,
    pub(super) has_moved: bool,
    failed_moves: u8,
    /// The bytes that each disk has been grown to.
    pub(super) resized: BTreeMap<String, u64>,
    /// When the VM was first and last asked to power off.
    pub(super) power_off: Option<(i64, i64)>,
    pub(super) destroy_task: Option<Upid>,
    pub(super) is_destroyed: bool,
    /// The disks that the destroy may have left, once they have been queried.
    pub(super) unfreed: Option<Unfreed>,
    pub(super) deleted_files: BTreeSet<File>,
}

impl VmProgress {
    pub(super) fn has_given_up_moving(&self) -> bool {
        self.failed_moves >= MAX_FAILED_MOVES
    }

    fn asked_to_power_off(&mut self, now: i64) {
        self.power_off.get_or_insert((now, now)).1 = now;
    }
}

/// What the manager knows of one machine beyond its record.
#[derive(Debug, Default)]
pub struct InFlightState {
    tasks: Vec<(Job, Upid)>,
    /// How the recorded clone call and its replacement ended, by the time of each call.
    pub(super) clone_ends: BTreeMap<i64, CloneEnd>,
    pub(super) vm: VmProgress,
    pub(super) rejected: Rejections,
    pub(super) upload: Upload,
    pub(super) has_started: bool,
    pub(super) has_inherited_task_ended: bool,

    /// The latest time at which an upload with an unknown outcome may have been sent.
    pub(super) upload_in_doubt: Option<i64>,
    /// The latest time at which an HA change with an unknown outcome may have been sent.
    pub(super) ha_in_doubt: Option<i64>,

    /// The leftovers that have been put on the ProxmoxCluster's list.
    pub(super) listed: BTreeSet<Leftover>,
    /// When each claim was last created or released, which the watch takes a moment to show.
    pub(super) claims_touched: BTreeMap<String, i64>,

    pub(super) observed_vm: Option<ObservedVm>,
    pub(super) guest: GuestWatch,
    /// When the guest was last asked for its addresses, and why it did not answer.
    pub(super) addresses_asked: Option<(i64, Option<String>)>,
}

impl InFlightState {
    /// The state of a machine that this process sees for the first time.
    pub fn new(record: Option<&Record>, now: i64) -> Self {
        // The process that wrote the record may have died during an upload or an HA change.
        let may_be_uploading = record.is_some_and(|record| record.stage != Stage::Started);
        let ha = record.and_then(|record| record.ha.as_ref());
        Self {
            upload_in_doubt: may_be_uploading.then_some(now),
            ha_in_doubt: ha.is_some_and(|ha| !ha.is_complete).then_some(now),
            ..Self::default()
        }
    }

    /// The tasks that have not been seen to end.
    pub fn running(&self) -> impl Iterator<Item = &(Job, Upid)> {
        self.tasks.iter()
    }

    /// Whether a clone task runs.
    pub fn is_cloning(&self) -> bool {
        self.running().any(|(job, _)| matches!(job, Job::Clone(_)))
    }

    /// The tags that the datacenter does not allow the credentials to add or remove.
    pub fn refused_tags(&self) -> &BTreeSet<String> {
        &self.rejected.tags
    }

    /// What was last observed of the started VM.
    pub(super) fn vm_state(&self) -> Option<&VmState> {
        self.observed_vm.as_ref().map(|observed| &observed.state)
    }

    /// Notes that a clone call is about to be written to the record. Even if the outcome of that
    /// write is lost, this process then knows that the call has not been made.
    pub fn announcing_clone(&mut self, at: i64, record: &Record, replaces: Option<&CloneCall>) {
        self.vm = VmProgress {
            target: Some((record.host.clone(), record.vmid)),
            ..VmProgress::default()
        };
        let previous = replaces.map(|call| call.at);
        self.clone_ends.retain(|&known, _| Some(known) == previous);
        self.clone_ends.insert(at, CloneEnd::Nothing);
    }

    /// Notes that Proxmox has begun the job as this task.
    pub fn began(&mut self, job: Job, upid: Upid, now: i64) {
        match job {
            Job::PowerOff => self.vm.asked_to_power_off(now),
            Job::Destroy => self.vm.destroy_task = Some(upid.clone()),
            _ => {}
        }
        self.tasks.push((job, upid));
    }

    /// Notes the end of a task. Returns the cause to back off for, if there is one.
    pub fn task_ended(&mut self, upid: &Upid, outcome: &CallOutcome, now: i64) -> Option<Cause> {
        let position = self.tasks.iter().position(|(_, running)| running == upid)?;
        let (job, _) = self.tasks.remove(position);
        if upid.kind() == "hastart" && *outcome == CallOutcome::Done {
            let message = "the VM is an HA resource; waiting for the HA manager to start it";
            return Some(Cause::new(Reason::WaitingForVMPowerUp, message));
        }
        let cause = self.ended(job, outcome, now)?;
        let task = matches!(outcome, Failed(_)).then(|| upid.clone().into());
        Some(Cause { task, ..cause })
    }

    /// Notes the end of a job, with or without a task. Returns the cause to back off for, if any.
    pub fn ended(&mut self, job: Job, outcome: &CallOutcome, now: i64) -> Option<Cause> {
        let (Refused(error) | Failed(error) | Lost(error)) = outcome else {
            self.succeeded(job);
            return None;
        };
        // A file is gone with its storage or host, and CAPMOX's task only has to be over.
        let is_gone = matches!(outcome, Refused(_)) && error.kind() == ErrorKind::NotFound;
        if job == Job::Inherited || (matches!(job, Job::Delete(_)) && is_gone) {
            self.succeeded(job);
            return None;
        }
        if self.rejected.can_work_around(&job, error) {
            return None;
        }

        let cause = job.failure(error);
        match (job, outcome) {
            (Job::Clone(at), _) => return Some(self.clone_failed(at, outcome, cause)),
            (Job::Migrate, Refused(_) | Failed(_)) => {
                self.vm.failed_moves = self.vm.failed_moves.saturating_add(1);
                let host = self.vm.target.clone().map(|(host, _)| host);
                self.rejected.hosts.extend(host);
            }
            (Job::Upload(_), Lost(_)) => {
                self.upload = Upload::Spoiled;
                self.upload_in_doubt = Some(now);
            }
            (Job::Upload(_), _) => self.upload = Upload::Spoiled,
            (Job::Configure | Job::Start, _) if may_be_about_seed(error) => {
                self.upload = Upload::Spoiled;
            }
            (Job::Ha, Lost(_)) => self.ha_in_doubt = Some(now),
            (Job::PowerOff, Lost(_)) => self.vm.asked_to_power_off(now),
            _ => {}
        }
        Some(cause)
    }

    /// Notes that these leftovers are on the ProxmoxCluster's list. The next clone avoids a VMID
    /// that still has a disk.
    pub fn mark_listed(&mut self, leftovers: Vec<Leftover>) {
        for leftover in &leftovers {
            if let Thing::Disk { volume, .. } = &leftover.thing {
                self.rejected.vmids.extend(volume.owner());
            }
        }
        self.listed.extend(leftovers);
    }

    /// Notes that these claims have just been created or released.
    pub fn touched_claims(&mut self, names: impl IntoIterator<Item = String>, now: i64) {
        self.claims_touched
            .extend(names.into_iter().map(|name| (name, now)));
    }

    /// Keeps an observation of a started VM, and drops the upload, which only its creation needed.
    pub fn note(&mut self, observed_vm: ObservedVm) {
        self.guest.begin(observed_vm.at);
        self.observed_vm = Some(observed_vm);
        self.upload = Upload::Unknown;
    }

    /// Marks the observed VM as stale, because an input that it depended on has changed.
    pub fn forget_observed_vm(&mut self) {
        if let Some(observed_vm) = &mut self.observed_vm {
            observed_vm.at = ObservedVm::STALE;
        }
    }

    /// Keeps an observation if it must outlive the reconcile.
    pub fn observed(&mut self, observation: &Observation, has_joined: bool, now: i64) {
        match observation {
            Observation::Unfreed(_, unfreed) => self.vm.unfreed = Some(unfreed.clone()),
            Observation::Guest(_, report) => self.guest.observed(report.clone(), has_joined, now),
            Observation::Interfaces(_, answer) => {
                self.addresses_asked = Some((now, answer.clone().err()));
            }
            _ => {}
        }
    }

    /// Notes what a failed clone has left, and the choice that the next clone must not repeat.
    fn clone_failed(&mut self, at: i64, outcome: &CallOutcome, cause: Cause) -> Cause {
        match CloneEnd::of(outcome) {
            Some(end) => self.clone_ends.insert(at, end),
            None => self.clone_ends.remove(&at),
        };
        match (outcome, self.vm.target.clone()) {
            (Refused(error), Some((host, _))) if error.kind() == ErrorKind::InvalidParameter => {
                self.rejected.hosts.insert(host);
            }
            (Failed(error), Some((_, vmid))) if error.is_from_begun_clone() => {
                self.rejected.vmids.insert(vmid);
                if error.kind() == ErrorKind::AlreadyExists {
                    let message = format!(
                        "{}; that volume is left over from an earlier VM {vmid}, and capve leaves \
                         it alone and takes another VMID",
                        cause.message
                    );
                    return Cause::new(cause.reason, message);
                }
            }
            _ => {}
        }
        cause
    }

    fn succeeded(&mut self, job: Job) {
        match job {
            Job::Clone(at) => drop(self.clone_ends.insert(at, CloneEnd::Vm)),
            Job::Upload(seed_spec) => self.upload = Upload::Stored(seed_spec),
            Job::Resize(disk, bytes) => drop(self.vm.resized.insert(disk, bytes)),
            Job::Migrate => self.vm.has_moved = true,
            Job::Start => self.has_started = true,
            Job::Destroy => self.vm.is_destroyed = true,
            Job::Delete(file) => drop(self.vm.deleted_files.insert(file)),
            Job::Inherited => self.has_inherited_task_ended = true,
            _ => {}
        }
    }
}
