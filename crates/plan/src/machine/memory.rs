//! What a process remembers of a machine between passes: its tasks and how they ended.
//!
//! All of it may be lost at any moment. Without it a machine takes a slower way that rests on the
//! record and on Proxmox alone.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::PowerState;
use capve_proxmox::{
    Error, ErrorKind, NetDevice, NodeName, StorageId, Upid, VmRow, Vmid, VolumeId,
};

use super::{GuestReport, Recipe, guest::GuestWatch};
use crate::{
    Reason, Why,
    cluster::{Leftover, Thing, Unfreed},
    record::{CloneCall, File, Record, Stage},
};

/// Seconds after which a call whose reply was lost has taken effect or never will. It covers the
/// record's write (20 s), the client's wait for its turn (35 s), and two hops in Proxmox (30 s each).
pub(crate) const SETTLING_TIME: i64 = 120;

/// Moves of one VM that may fail before it is made again, for another host if there is one.
const MAX_FAILED_MOVES: u8 = 3;

/// Work that was asked of Proxmox.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// The clone that the record names by this time.
    Clone(i64),
    /// An upload of the seed.
    Upload(Box<Recipe>),
    /// A change to the configuration.
    Configure,
    /// Growing this disk to this many bytes.
    Resize(String, u64),
    /// The move of a new VM to its host.
    Migrate,
    /// A change to the HA entries.
    Ha,
    /// A start.
    Start,
    /// A shutdown or a stop.
    PowerOff,
    /// Destroying the VM.
    Destroy,
    /// Deleting a file.
    Delete(File),
    /// Whatever CAPMOX was waiting for.
    Inherited,
}

/// How a call or its task ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It succeeded.
    Done,
    /// Proxmox refused the call, or never got it.
    Refused(Error),
    /// The task failed.
    Failed(Error),
    /// The reply or the task was lost, so it may have run, or may yet.
    Lost(Error),
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        if error.may_have_run() {
            Self::Lost(error)
        } else {
            Self::Refused(error)
        }
    }
}

impl Job {
    pub(super) fn concerns_vm(&self) -> bool {
        !matches!(self, Self::Upload(_) | Self::Delete(_))
    }

    /// The reason while it runs, the reason if it fails, and what it does.
    fn wording(&self) -> (Reason, Reason, String) {
        let (running, failed, what) = match self {
            Self::Clone(_) => (Reason::Cloning, Reason::CloningFailed, "clone the template"),
            Self::Upload(_) => (Reason::UploadingSeed, Reason::TaskFailed, "store the seed"),
            Self::Configure => (
                Reason::WaitingForTask,
                Reason::ProxmoxCallFailed,
                "configure the VM",
            ),
            Self::Resize(disk, _) => {
                let what = format!("grow the disk {disk}");
                return (
                    Reason::WaitingForDiskReconciliation,
                    Reason::TaskFailed,
                    what,
                );
            }
            Self::Migrate => (
                Reason::Migrating,
                Reason::TaskFailed,
                "move the new VM to its host",
            ),
            Self::Ha => (
                Reason::WaitingForTask,
                Reason::ProxmoxCallFailed,
                "change the VM's HA entries",
            ),
            Self::Start => (
                Reason::WaitingForVMPowerUp,
                Reason::PoweringOnFailed,
                "start the VM",
            ),
            Self::PowerOff => (
                Reason::ShuttingDown,
                Reason::DeletionFailed,
                "shut the VM down",
            ),
            Self::Destroy => (Reason::Deleting, Reason::DeletionFailed, "destroy the VM"),
            Self::Inherited => (
                Reason::WaitingForTask,
                Reason::TaskFailed,
                "finish CAPMOX's task",
            ),
            Self::Delete(file) => {
                let is_seed = file.volume.iso_file_name().is_some();
                let running = if is_seed {
                    Reason::RemovingSeed
                } else {
                    Reason::Deleting
                };
                return (
                    running,
                    Reason::TaskFailed,
                    format!("delete {}", file.volume),
                );
            }
        };
        (running, failed, what.into())
    }

    pub(super) fn waiting(&self) -> Why {
        let (reason, _, what) = self.wording();
        Why::new(reason, format!("waiting for Proxmox to {what}"))
    }

    fn failure(&self, error: &Error) -> Why {
        let (_, reason, what) = self.wording();
        Why::failed(reason, what, error)
    }
}

impl std::fmt::Display for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.wording().2)
    }
}

/// What a clone call that is over has left at the VMID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CloneEnd {
    /// Nothing: it was not made, was refused, or lost the id to someone else.
    Nothing,
    /// Perhaps a VM that is of no use.
    Debris,
    /// Perhaps a whole VM.
    Vm,
}

/// What is known of the seed's file.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Upload {
    #[default]
    Unknown,
    /// This process saw it stored whole, its checksum verified.
    Stored(Box<Recipe>),
    /// It may be partial or missing.
    Spoiled,
}

/// How far the VM's destroy has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Removal {
    /// The latest destroy's task.
    task: Option<Upid>,
    is_done: bool,
    /// The disks that it may have left, once that has been asked.
    pub(super) unfreed: Option<Unfreed>,
}

impl Removal {
    /// The task, if it was seen to succeed.
    pub(super) fn successful_task(&self) -> Option<Upid> {
        self.task.clone().filter(|_| self.is_done)
    }
}

/// What was seen of a started VM, and when.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub(super) at: i64,
    pub(super) finding: Finding,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Finding {
    Ours(Box<VmView>),
    /// Ours is not there. The inventory showed this row at its id.
    Gone(Option<Box<VmRow>>),
    Unsure(Why),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct VmView {
    pub(super) host: NodeName,
    pub(super) name: Option<String>,
    pub(super) power: PowerState,
    pub(super) nets: Vec<(u8, NetDevice)>,
    pub(super) is_marked: bool,
    pub(super) has_tag: bool,
    pub(super) has_agent: bool,
    /// The CPUs and the bytes of memory in its configuration, and in its row at that time.
    pub(super) configured: (Option<u32>, Option<u64>),
    pub(super) shown: (Option<u32>, Option<u64>),
    /// Why it did not run with the spec's sizes.
    pub(super) shortfall: Option<Why>,
    /// Its disks that were data volumes, and that the spec no longer lists.
    pub(super) unlisted_disks: Vec<VolumeId>,
    /// What the record then said of its sizes, on which that rests.
    pub(super) basis: (crate::record::Asked, bool),
}

/// What a process remembers of one machine.
#[derive(Debug, Default)]
pub struct Memory {
    tasks: Vec<(Job, Upid)>,
    /// By the time of the call: the one in the record, and one that may be about to replace it.
    pub(super) clone_ends: BTreeMap<i64, CloneEnd>,
    pub(super) upload: Upload,
    /// The last moment at which an upload may have been sent whose end nobody saw.
    pub(super) upload_in_doubt: Option<i64>,
    pub(super) resized: BTreeMap<String, u64>,
    pub(super) has_moved: bool,
    failed_moves: u8,
    /// The host and the VMID that the latest clone was for.
    target: Option<(NodeName, Vmid)>,
    /// The choices that have failed, and that the next try avoids.
    pub(super) failed_hosts: BTreeSet<NodeName>,
    pub(super) failed_ids: BTreeSet<Vmid>,
    /// The ISO images, and the storages, for want of which a start has failed.
    missing_media: BTreeSet<VolumeId>,
    missing_storages: BTreeSet<StorageId>,
    refused_tags: BTreeSet<String>,
    /// A tag was refused though it was left as it read. A failed call has then left it pending, and
    /// Proxmox judges each new list of tags against the one before that.
    pub(super) has_stuck_tags: bool,
    /// The last moment at which a change to the HA entries may have been sent whose end nobody saw.
    pub(super) ha_in_doubt: Option<i64>,
    /// When the guest was last asked for its addresses, and why it did not answer.
    pub(super) addresses_asked: Option<(i64, Option<String>)>,
    pub(super) has_started: bool,
    /// When the VM was first and last asked to power off.
    pub(super) power_off: Option<(i64, i64)>,
    pub(super) removal: Removal,
    /// What has been put on the ProxmoxCluster's list.
    pub(super) listed: BTreeSet<Leftover>,
    pub(super) deleted: BTreeSet<File>,
    pub(super) has_followed: bool,
    /// When each claim was last created or released, which the watch takes a moment to show.
    pub(super) claims_touched: BTreeMap<String, i64>,
    pub(super) sighting: Option<Sighting>,
    pub(super) guest: GuestWatch,
}

impl Memory {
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

    pub(super) fn has_destroyed(&self) -> bool {
        self.removal.is_done
    }

    /// The tags that the datacenter has not let the credentials add or remove.
    pub fn refused_tags(&self) -> &BTreeSet<String> {
        &self.refused_tags
    }

    pub(super) fn is_missing(&self, medium: &VolumeId) -> bool {
        self.missing_media.contains(medium) || self.missing_storages.contains(&medium.storage())
    }

    pub(super) fn has_given_up_moving(&self) -> bool {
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
    pub fn task_ended(&mut self, upid: &Upid, outcome: &Outcome, now: i64) -> Option<Why> {
        let position = self.tasks.iter().position(|(_, running)| running == upid)?;
        let (job, _) = self.tasks.remove(position);
        if upid.kind() == "hastart" && *outcome == Outcome::Done {
            let message = "the VM is an HA resource; waiting for the HA manager to start it";
            return Some(Why::new(Reason::WaitingForVMPowerUp, message));
        }
        self.ended(job, outcome, now)
    }

    /// A job has ended, with or without a task. Says why to back off, if it failed.
    pub fn ended(&mut self, job: Job, outcome: &Outcome, now: i64) -> Option<Why> {
        let error = match outcome {
            Outcome::Done => {
                self.succeeded(job);
                return None;
            }
            Outcome::Refused(error) | Outcome::Failed(error) | Outcome::Lost(error) => error,
        };
        let (mut why, is_missing) = (job.failure(error), error.kind() == ErrorKind::NotFound);
        if self.can_do_without(&job, error) {
            return None;
        }
        match (job, outcome) {
            (Job::Migrate, Outcome::Refused(_) | Outcome::Failed(_)) => {
                self.failed_moves = self.failed_moves.saturating_add(1);
                let host = self.target.iter().map(|(host, _)| host.clone());
                self.failed_hosts.extend(host);
            }
            (Job::Clone(at), _) => {
                self.avoid_target(outcome, &mut why);
                self.clone_ends.remove(&at);
                self.clone_ends
                    .extend(clone_end(outcome).map(|end| (at, end)));
            }
            (Job::Upload(_), _) => {
                self.upload = Upload::Spoiled;
                if matches!(outcome, Outcome::Lost(_)) {
                    self.upload_in_doubt = Some(now);
                }
            }
            (Job::Configure | Job::Start, _) if may_be_about_seed(error) => {
                self.upload = Upload::Spoiled;
            }
            (Job::Ha, Outcome::Lost(_)) => self.ha_in_doubt = Some(now),
            (job @ Job::PowerOff, Outcome::Lost(_)) => self.asked(&job, now),
            // The storage or the host is no more, and the file with it.
            (job @ Job::Delete(_), Outcome::Refused(_)) if is_missing => {
                self.succeeded(job);
                return None;
            }
            (job @ Job::Inherited, _) => {
                self.succeeded(job);
                return None;
            }
            _ => {}
        }
        Some(why)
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
    fn avoid_target(&mut self, outcome: &Outcome, why: &mut Why) {
        let Some((host, vmid)) = self.target.clone() else {
            return;
        };
        match outcome {
            Outcome::Refused(error) if error.kind() == ErrorKind::InvalidParameter => {
                self.failed_hosts.insert(host);
            }
            Outcome::Failed(error) if error.is_from_begun_clone() => {
                self.failed_ids.insert(vmid);
                if error.kind() == ErrorKind::AlreadyExists {
                    let message = format!(
                        "{}; that volume is left over from an earlier VM {vmid}, and capve leaves \
                         it alone and takes another VMID",
                        why.message
                    );
                    *why = Why::new(why.reason, message);
                }
            }
            _ => {}
        }
    }

    /// Keeps the answer to [`Question::Unfreed`](super::Question::Unfreed).
    pub fn heard_of_disks(&mut self, unfreed: Unfreed) {
        self.removal.unfreed = Some(unfreed);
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
    pub fn note(&mut self, sighting: Sighting) {
        self.guest.begin(sighting.at);
        self.sighting = Some(sighting);
        self.upload = Upload::Unknown;
    }

    /// Something that the last sighting rested on has changed.
    pub fn look_again(&mut self) {
        if let Some(sighting) = &mut self.sighting {
            sighting.at = Sighting::LONG_AGO;
        }
    }

    /// Keeps the answer to [`Question::Guest`](super::Question::Guest).
    pub fn heard_from_guest(&mut self, report: GuestReport, has_joined: bool, now: i64) {
        self.guest.heard(report, has_joined, now);
    }

    /// The guest has been asked for its addresses, and did not answer if there is `trouble`.
    pub fn asked_for_addresses(&mut self, trouble: Option<String>, now: i64) {
        self.addresses_asked = Some((now, trouble));
    }

    fn asked(&mut self, job: &Job, now: i64) {
        if *job == Job::PowerOff {
            self.power_off = Some((self.power_off.map_or(now, |(first, _)| first), now));
        }
    }

    fn succeeded(&mut self, job: Job) {
        match job {
            Job::Clone(at) => drop(self.clone_ends.insert(at, CloneEnd::Vm)),
            Job::Upload(recipe) => self.upload = Upload::Stored(recipe),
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

impl Sighting {
    pub(super) const LONG_AGO: i64 = 0;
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
fn clone_end(outcome: &Outcome) -> Option<CloneEnd> {
    match outcome {
        Outcome::Done => Some(CloneEnd::Vm),
        Outcome::Refused(_) => Some(CloneEnd::Nothing),
        Outcome::Failed(error) => {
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
        Outcome::Lost(_) => None,
    }
}
