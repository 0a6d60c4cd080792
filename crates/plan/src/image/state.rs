//! A build's in-flight state: the task that runs, and how earlier ones ended.

use capve_proxmox::{ErrorKind, Upid};

use super::Build;
use crate::{Cause, Reason, cause::redact, engine::CallOutcome};

/// Work that was asked of Proxmox for a build.
#[derive(Clone, PartialEq, Eq)]
pub enum Job {
    /// The download of this URL.
    Download(String),
    /// Making the VM, with a copy of the image as its disk.
    Import,
    /// Turning the VM into a template.
    Convert,
    /// Destroying the VM or the template.
    Destroy,
    /// Deleting the download.
    Delete,
}

impl Job {
    /// The kinds of task that these jobs run as.
    pub const TASK_KINDS: [&str; 5] = ["download", "qmcreate", "qmtemplate", "qmdestroy", "imgdel"];

    fn what(&self) -> &'static str {
        match self {
            Self::Download(_) => "download the image",
            Self::Import => "import the image",
            Self::Convert => "make a template of the image",
            Self::Destroy => "destroy the image's template",
            Self::Delete => "delete the image's download",
        }
    }

    pub(super) fn waiting(&self) -> Cause {
        let reason = match self {
            Self::Destroy | Self::Delete => Reason::Deleting,
            _ => Reason::BuildingImage,
        };
        Cause::new(reason, format!("waiting for Proxmox to {}", self.what()))
    }
}

/// What the manager knows of one build beyond what is stored.
#[derive(Default)]
pub struct InFlightState {
    /// The task that has not been seen to end.
    pub task: Option<(Job, Upid)>,
    /// The latest time at which a call with an unknown outcome may have been sent.
    pub in_doubt: Option<i64>,
    /// Whether the recorded VMID is known to hold nothing of ours, even if it cannot be read.
    pub is_vacated: bool,
    /// Whether the conversion failed, which leaves a template whose disk cannot be linked.
    pub(super) is_spoiled: bool,
}

impl InFlightState {
    /// The state of a stored build, which an earlier process may have died in the middle of.
    pub fn inherited(build: &Build, now: i64) -> Self {
        Self {
            in_doubt: (!build.is_ready).then_some(now),
            ..Self::default()
        }
    }

    /// Whether Proxmox may be writing or deleting the build's download.
    pub fn may_change_download(&self) -> bool {
        self.in_doubt.is_some() || matches!(self.task, Some((Job::Download(_) | Job::Delete, _)))
    }

    /// Notes the end of a job, with or without a task. Returns the cause to back off for, if any.
    pub fn ended(&mut self, job: &Job, outcome: &CallOutcome, now: i64) -> Option<Cause> {
        self.task = None;
        let error = match outcome {
            CallOutcome::Done => {
                if *job == Job::Destroy {
                    (self.is_vacated, self.is_spoiled) = (true, false);
                }
                return None;
            }
            CallOutcome::Lost(error) => {
                self.in_doubt = Some(now);
                error
            }
            CallOutcome::Refused(error) => {
                self.is_vacated |= *job == Job::Import && error.kind() == ErrorKind::AlreadyExists;
                error
            }
            CallOutcome::Failed(error) => {
                self.is_spoiled |= *job == Job::Convert;
                error
            }
        };
        let reason = match job {
            Job::Destroy | Job::Delete => Reason::DeletionFailed,
            Job::Download(_) if error.kind() == ErrorKind::ChecksumMismatch => {
                Reason::ImageChecksumMismatch
            }
            _ => Reason::ImageBuildFailed,
        };
        let mut cause = Cause::failed(reason, job.what(), error);
        // Proxmox does not name the privileges that these two calls may lack.
        let is_unnamed =
            error.kind() == ErrorKind::Forbidden && error.missing_privilege().is_none();
        if let Job::Download(url) = job {
            cause.message = redact(&cause.message, url);
        }
        cause.message.push_str(match job {
            Job::Download(_) if is_unnamed => "; it needs Sys.AccessNetwork on the host",
            Job::Import if is_unnamed => "; it needs VM.Allocate on /vms, or on spec.pool",
            _ => "",
        });
        Some(cause)
    }
}
