//! What a process remembers of a machine between passes: its tasks and how they ended.
//!
//! All of it may be lost at any moment. Without it a machine takes a slower way that rests on the
//! record and on Proxmox alone.

use std::collections::{BTreeMap, BTreeSet};

use capve_proxmox::{Error, ErrorKind, NodeName, StorageId, Upid, Vmid, VolumeId};

use super::{Job, ObservedVm, SeedSpec, guest::GuestWatch};
use crate::{
    Cause, Reason,
    engine::{CallOutcome, Observation},
    record::{CloneCall, File, Record, Stage},
    teardown::{Leftover, Thing, Unfreed},
};

/// Moves of one VM that may fail before it is made again, for another host if there is one.
const MAX_FAILED_MOVES: u8 = 3;

/// What a clone call that is over has left at the VMID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CloneEnd {
    /// Nothing: it was not made, was refused, or lost the id to someone else.
    Nothing,
    /// Perhaps a VM that is of no use.
    Debris,
    /// Perhaps a whole VM.
    Vm,
}

/// What is known of the seed's file.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Upload {
    #[default]
    Unknown,
    /// This process saw it stored whole, its checksum verified.
    Stored(Box<SeedSpec>),
    /// It may be partial or missing.
    Spoiled,
}

/// How far the VM's destroy has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Removal {
    /// The latest destroy's task.
    task: Option<Upid>,
    is_done: bool,
    /// The disks that it may have left, once that has been asked.
    pub(crate) unfreed: Option<Unfreed>,
}

impl Removal {
    /// The task, if it was seen to succeed.
    pub(crate) fn successful_task(&self) -> Option<Upid> {
        self.task.clone().filter(|_| self.is_done)
    }
}

/// What a process remembers of one machine.
#[derive(Debug, Default)]
pub struct InFlightState {
    tasks: Vec<(Job, Upid)>,
    /// By the time of the call: the one in the record, and one that may be about to replace it.
    pub(crate) clone_ends: BTreeMap<i64, CloneEnd>,
    pub(crate) upload: Upload,
    /// The last moment at which an upload may have been sent whose end nobody saw.
    pub(crate) upload_in_doubt: Option<i64>,
    pub(crate) resized: BTreeMap<String, u64>,
    pub(crate) has_moved: bool,
    failed_moves: u8,
    /// The host and the VMID that the latest clone was for.
    target: Option<(NodeName, Vmid)>,
    /// The choices that have failed, and that the next try avoids.
    pub(crate) failed_hosts: BTreeSet<NodeName>,
    pub(crate) failed_ids: BTreeSet<Vmid>,
    /// The ISO images, and the storages, for want of which a start has failed.
    missing_media: BTreeSet<VolumeId>,
    missing_storages: BTreeSet<StorageId>,
    refused_tags: BTreeSet<String>,
    /// A tag was refused though it was left as it read. A failed call has then left it pending, and
    /// Proxmox judges each new list of tags against the one before that.
    pub(crate) has_stuck_tags: bool,
    /// The last moment at which a change to the HA entries may have been sent whose end nobody saw.
    pub(crate) ha_in_doubt: Option<i64>,
    /// When the guest was last asked for its addresses, and why it did not answer.
    pub(crate) addresses_asked: Option<(i64, Option<String>)>,
    pub(crate) has_started: bool,
    /// When the VM was first and last asked to power off.
    pub(crate) power_off: Option<(i64, i64)>,
    pub(crate) removal: Removal,
    /// What has been put on the ProxmoxCluster's list.
    pub(crate) listed: BTreeSet<Leftover>,
    pub(crate) deleted: BTreeSet<File>,
    pub(crate) has_followed: bool,
    /// When each claim was last created or released, which the watch takes a moment to show.
    pub(crate) claims_touched: BTreeMap<String, i64>,
    pub(crate) observed_vm: Option<ObservedVm>,
    pub(crate) guest: GuestWatch,
}

impl InFlightState {
    /// The memory of a machine that is first seen now, with this record.
    pub fn new(record: Option<&Record>, now: i64) -> Self {
        // Whoever wrote that record may have been cut off in the middle of an upload.
        let unfinished = record.is_some_and(|record| record.stage != Stage::Started);
        Self {
            upload_in_doubt: unfinished.then_some(now),
            ha_in_doubt: record
                .and_then(|record| record.ha.as_ref())
                .filter(|ha| !ha.is_complete)
                .map(|_| now),
            ..Self::default()
        }
    }

    /// The tasks whose end has not been seen.
    pub fn running(&self) -> impl Iterator<Item = &(Job, Upid)> {
        self.tasks.iter()
    }

    /// Whether a clone task runs.
    pub fn is_cloning(&self) -> bool {
        self.running().any(|(job, _)| matches!(job, Job::Clone(_)))
    }

    pub(crate) fn has_destroyed(&self) -> bool {
        self.removal.is_done
    }

    /// The tags that the datacenter has not let the credentials add or remove.
    pub fn refused_tags(&self) -> &BTreeSet<String> {
        &self.refused_tags
    }

    pub(crate) fn is_missing(&self, medium: &VolumeId) -> bool {
        self.missing_media.contains(medium) || self.missing_storages.contains(&medium.storage())
    }

    pub(crate) fn has_given_up_moving(&self) -> bool {
        self.failed_moves >= MAX_FAILED_MOVES
    }

    /// A clone call is about to be announced in the record; whatever becomes of that write, the call
    /// has not been made.
    pub fn announcing_clone(&mut self, at: i64, record: &Record, replaces: Option<&CloneCall>) {
        (self.target, self.failed_moves) = (Some((record.host.clone(), record.vmid)), 0);
        self.clone_ends
            .retain(|&known, _| replaces.is_some_and(|call| call.at == known));
        self.clone_ends.insert(at, CloneEnd::Nothing);
        (self.has_moved, self.removal, self.power_off) = (false, Removal::default(), None);
        self.resized.clear();
        self.deleted.clear();
    }

    /// Proxmox has taken the job, as this task.
    pub fn began(&mut self, job: Job, upid: Upid, now: i64) {
        self.asked(&job, now);
        if job == Job::Destroy {
            self.removal.task = Some(upid.clone());
        }
        self.tasks.push((job, upid));
    }

    /// A task has ended. Says why to back off, if it failed.
    pub fn task_ended(&mut self, upid: &Upid, outcome: &CallOutcome, now: i64) -> Option<Cause> {
        let position = self.tasks.iter().position(|(_, running)| running == upid)?;
        let (job, _) = self.tasks.remove(position);
        if upid.kind() == "hastart" && *outcome == CallOutcome::Done {
            let message = "the VM is an HA resource; waiting for the HA manager to start it";
            return Some(Cause::new(Reason::WaitingForVMPowerUp, message));
        }
        let cause = self.ended(job, outcome, now)?;
        let task = matches!(outcome, CallOutcome::Failed(_)).then(|| upid.clone().into());
        Some(Cause { task, ..cause })
    }

    /// A job has ended, with or without a task. Says why to back off, if it failed.
    pub fn ended(&mut self, job: Job, outcome: &CallOutcome, now: i64) -> Option<Cause> {
        let error = match outcome {
            CallOutcome::Done => {
                self.succeeded(job);
                return None;
            }
            CallOutcome::Refused(error) | CallOutcome::Failed(error) | CallOutcome::Lost(error) => {
                error
            }
        };
        let (mut cause, is_missing) = (job.failure(error), error.kind() == ErrorKind::NotFound);
        if self.can_do_without(&job, error) {
            return None;
        }
        match (job, outcome) {
            (Job::Migrate, CallOutcome::Refused(_) | CallOutcome::Failed(_)) => {
                self.failed_moves = self.failed_moves.saturating_add(1);
                let host = self.target.iter().map(|(host, _)| host.clone());
                self.failed_hosts.extend(host);
            }
            (Job::Clone(at), _) => {
                self.avoid_target(outcome, &mut cause);
                self.clone_ends.remove(&at);
                self.clone_ends
                    .extend(clone_end(outcome).map(|end| (at, end)));
            }
            (Job::Upload(_), _) => {
                self.upload = Upload::Spoiled;
                if matches!(outcome, CallOutcome::Lost(_)) {
                    self.upload_in_doubt = Some(now);
                }
            }
            (Job::Configure | Job::Start, _) if may_be_about_seed(error) => {
                self.upload = Upload::Spoiled;
            }
            (Job::Ha, CallOutcome::Lost(_)) => self.ha_in_doubt = Some(now),
            (job @ Job::PowerOff, CallOutcome::Lost(_)) => self.asked(&job, now),
            // The storage or the host is no more, and the file with it.
            (job @ Job::Delete(_), CallOutcome::Refused(_)) if is_missing => {
                self.succeeded(job);
                return None;
            }
            (job @ Job::Inherited, _) => {
                self.succeeded(job);
                return None;
            }
            _ => {}
        }
        Some(cause)
    }

    /// Notes a tag or a medium that Proxmox has objected to. Says whether that is news, so that
    /// the next try, which leaves it out, can follow at once.
    fn can_do_without(&mut self, job: &Job, error: &Error) -> bool {
        match (job, error.refused_tag(), error.iso()) {
            (Job::Configure, Some(tag), _) => {
                self.refused_tags.insert(tag.into())
                    || !std::mem::replace(&mut self.has_stuck_tags, true)
            }
            (Job::Start, _, Some(iso)) if !is_seed(&iso) => self.missing_media.insert(iso),
            // The storage may be that of a disk, so this failure is still reported.
            (Job::Start, ..) => {
                self.missing_storages.extend(error.storage());
                false
            }
            _ => false,
        }
    }

    /// Keeps the next clone from repeating the choice that this one failed on.
    fn avoid_target(&mut self, outcome: &CallOutcome, cause: &mut Cause) {
        let Some((host, vmid)) = self.target.clone() else {
            return;
        };
        match outcome {
            CallOutcome::Refused(error) if error.kind() == ErrorKind::InvalidParameter => {
                self.failed_hosts.insert(host);
            }
            CallOutcome::Failed(error) if error.is_from_begun_clone() => {
                self.failed_ids.insert(vmid);
                if error.kind() == ErrorKind::AlreadyExists {
                    let message = format!(
                        "{}; that volume is left over from an earlier VM {vmid}, and capve leaves \
                         it alone and takes another VMID",
                        cause.message
                    );
                    *cause = Cause::new(cause.reason, message);
                }
            }
            _ => {}
        }
    }

    /// These have been put on the ProxmoxCluster's list. The next clone avoids a VMID that has a disk.
    pub fn has_listed(&mut self, leftovers: Vec<Leftover>) {
        for leftover in &leftovers {
            if let Thing::Disk { volume, .. } = &leftover.thing {
                self.failed_ids.extend(volume.owner());
            }
        }
        self.listed.extend(leftovers);
    }

    /// These claims have just been created or released.
    pub fn touched_claims(&mut self, names: impl IntoIterator<Item = String>, now: i64) {
        self.claims_touched
            .extend(names.into_iter().map(|name| (name, now)));
    }

    /// Keeps what was seen of a started VM, and drops what only its making needed.
    pub fn note(&mut self, observed_vm: ObservedVm) {
        self.guest.begin(observed_vm.at);
        self.observed_vm = Some(observed_vm);
        self.upload = Upload::Unknown;
    }

    /// Something that the last sighting rested on has changed.
    pub fn forget_observed_vm(&mut self) {
        if let Some(observed_vm) = &mut self.observed_vm {
            observed_vm.at = ObservedVm::LONG_AGO;
        }
    }

    /// Keeps the answers that must outlive the reconcile.
    pub fn observed(&mut self, observation: &Observation, has_joined: bool, now: i64) {
        match observation {
            Observation::Unfreed(_, unfreed) => self.removal.unfreed = Some(unfreed.clone()),
            Observation::Guest(_, report) => self.guest.heard(report.clone(), has_joined, now),
            Observation::Interfaces(_, answer) => {
                self.addresses_asked = Some((now, answer.clone().err()))
            }
            _ => {}
        }
    }

    fn asked(&mut self, job: &Job, now: i64) {
        if *job == Job::PowerOff {
            self.power_off = Some((self.power_off.map_or(now, |(first, _)| first), now));
        }
    }

    fn succeeded(&mut self, job: Job) {
        match job {
            Job::Clone(at) => drop(self.clone_ends.insert(at, CloneEnd::Vm)),
            Job::Upload(seed_spec) => self.upload = Upload::Stored(seed_spec),
            Job::Resize(disk, bytes) => drop(self.resized.insert(disk, bytes)),
            Job::Migrate => self.has_moved = true,
            Job::Start => self.has_started = true,
            Job::Destroy => self.removal.is_done = true,
            Job::Delete(file) => drop(self.deleted.insert(file)),
            Job::Inherited => self.has_followed = true,
            Job::Configure | Job::Ha | Job::PowerOff => {}
        }
    }
}

fn is_seed(iso: &VolumeId) -> bool {
    (iso.iso_file_name()).is_some_and(|name| name.starts_with("capve-"))
}

/// Whether a failure says that the seed, or a storage that it may be on, is gone.
fn may_be_about_seed(error: &Error) -> bool {
    let is_storage_gone = error.kind() == ErrorKind::NotFound && error.storage().is_some();
    error.iso().map_or(is_storage_gone, |iso| is_seed(&iso))
}

/// `None` if the clone may yet land.
fn clone_end(outcome: &CallOutcome) -> Option<CloneEnd> {
    match outcome {
        CallOutcome::Done => Some(CloneEnd::Vm),
        CallOutcome::Refused(_) => Some(CloneEnd::Nothing),
        CallOutcome::Failed(error) => {
            let lost_the_race = matches!(
                error.kind(),
                ErrorKind::AlreadyExists | ErrorKind::LockTimeout
            );
            Some(if lost_the_race && !error.is_from_begun_clone() {
                CloneEnd::Nothing
            } else {
                CloneEnd::Debris
            })
        }
        CallOutcome::Lost(_) => None,
    }
}
