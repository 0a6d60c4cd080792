//! A build's next step: download, import, convert; and destroy, delete, forget.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use capve_api::v1alpha2::ProxmoxClusterSpec;
use capve_proxmox::{DownloadRequest, Error, NodeName, PoolId, Vmid, VolumeId};

use super::{Blueprint, Build, Builds, Memory, Wishes, blueprint::Origin, site};
use crate::{
    Inventory, Reason, Why,
    cluster::{Leftover, Thing, Unfreed},
    identity::{self, Occupant, OwnedVm, Verdict},
    list,
    machine::{SETTLING_TIME, own_disks, seconds},
    mark::ClusterId,
    placement::{self, HostFacts},
    privileges::HomePool,
    provenance::{Disposable, Owned},
    record::File,
};

/// What is wanted of a cluster's images, and what is known.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    /// The cluster's spec.
    pub cluster: &'a ProxmoxClusterSpec,
    /// Its standing at this Proxmox.
    pub tenancy: &'a crate::tenancy::Tenancy,
    /// Its id.
    pub id: ClusterId,
    /// The VMID that a person has said to leave alone.
    pub given_up: Option<Vmid>,
    /// The images that it has use for.
    pub wishes: &'a Wishes,
    /// Its builds.
    pub builds: &'a Builds,
    /// Its Proxmox.
    pub inventory: &'a Inventory,
    /// Unix seconds on Proxmox's clock.
    pub now: i64,
    /// What has been found out since the last action.
    pub answers: &'a Answers,
}

/// The replies to [`Question`]s.
#[derive(Default)]
pub struct Answers {
    /// To [`Question::Host`].
    pub hosts: BTreeMap<NodeName, Result<HostFacts, Error>>,
    /// To [`Question::Volume`].
    pub volumes: BTreeMap<(NodeName, VolumeId), bool>,
    /// To [`Question::Occupant`].
    pub occupant: Option<Occupant>,
    /// To [`Question::Busy`].
    pub is_busy: Option<bool>,
    /// To [`Question::Unfreed`].
    pub unfreed: Option<Unfreed>,
    /// To [`Question::HomePool`].
    pub home_pool: Option<HomePool>,
    /// To [`Question::Vmid`].
    pub vmid: Option<Vmid>,
}

/// Something to find out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    /// What does this host have?
    Host(NodeName),
    /// Does this host have this volume?
    Volume(NodeName, VolumeId),
    /// What is at this VMID, probably on this host?
    Occupant(Vmid, NodeName),
    /// Does this host run a task of a build's kinds that began up to this time?
    Busy(NodeName, i64),
    /// Which VMID is free for a VM on this host, in this range if there is one?
    Vmid(NodeName, Option<RangeInclusive<u32>>),
    /// Which disks has our destroy of this VMID on this host left?
    Unfreed(NodeName, Vmid),
    /// To which pool are the credentials confined?
    HomePool,
}

/// Something to do for a build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Store it so.
    Remember(Build),
    /// Drop it: nothing is left of it.
    Forget,
    /// Take no call to be in doubt any more.
    Settle,
    /// Download its image.
    Download(DownloadRequest),
    /// Make its VM at this id, in this pool, with this configuration.
    Import(Vmid, Option<PoolId>, BTreeMap<String, String>),
    /// Turn its VM into a template.
    Convert(OwnedVm),
    /// Destroy its VM.
    Destroy(Disposable),
    /// Put the disks that its VM has left on the cluster's list, and then store it so.
    LeaveDisks(Vec<Leftover>, Build),
    /// Delete its download.
    Delete(Owned<File>),
}

/// A build's next step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Find something out, then decide again.
    Look(Question),
    /// Do something, then decide again.
    Act(Box<Action>),
    /// A task runs whose end wakes the cluster, or else the delay does.
    Wait(Why, Option<Duration>),
    /// Something is wrong. Look again after a while.
    Block(Why),
    /// The template is ready.
    Rest,
}

pub(super) type Flow<T = ()> = Result<T, Step>;

impl From<Why> for Step {
    fn from(why: Why) -> Self {
        Self::Block(why)
    }
}

impl From<Question> for Step {
    fn from(question: Question) -> Self {
        Self::Look(question)
    }
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self::Act(Box::new(action))
    }
}

/// Holds back what is wrong with one host, so that another can be tried.
pub(super) fn beside<T>(flow: Flow<T>) -> Flow<Result<T, Why>> {
    match flow {
        Ok(value) => Ok(Ok(value)),
        Err(Step::Block(why)) => Ok(Err(why)),
        Err(step) => Err(step),
    }
}

impl Facts<'_> {
    pub(super) fn has(&self, host: &NodeName, volume: &VolumeId) -> Flow<bool> {
        let answer = self.answers.volumes.get(&(host.clone(), volume.clone()));
        Ok(*answer.ok_or_else(|| Question::Volume(host.clone(), volume.clone()))?)
    }
}

/// The next step for a build. `is_download_in_use` says that Proxmox may be changing its download
/// for another build.
pub fn advance(
    facts: &Facts<'_>,
    build: &Build,
    memory: &Memory,
    is_download_in_use: bool,
) -> Step {
    next(facts, build, memory, is_download_in_use).unwrap_or_else(|step| step)
}

fn next(facts: &Facts<'_>, build: &Build, memory: &Memory, is_download_in_use: bool) -> Flow<Step> {
    if let Some((job, _)) = &memory.task {
        return Ok(Step::Wait(job.waiting(), None));
    }
    let asker = facts.wishes.asked.get(&build.image);
    let is_kept = build.is_ready && facts.wishes.kept.contains(&build.image);
    if is_kept && asker.is_none() && !seems_gone(facts, build) {
        return Ok(Step::Rest);
    }
    facts.inventory.reachable(build.place(facts.inventory))?;
    settle(facts, build, memory)?;
    let vm = own_vm(facts, build, memory)?;
    let is_template = vm.as_ref().is_some_and(|vm| vm.config().is_template());
    let is_wanted = (asker.is_some() || (is_kept && is_template)) && !memory.is_spoiled;
    let is_ready = is_wanted && is_template;
    if is_ready != build.is_ready {
        return Ok(Action::Remember(Build {
            is_ready,
            ..build.clone()
        })
        .into());
    }
    match (vm, asker) {
        _ if is_ready => Ok(Step::Rest),
        (Some(vm), _) => {
            vm.unlocked()?;
            let doomed_disks = own_disks(&vm);
            Ok(if is_wanted {
                Action::Convert(vm)
            } else if doomed_disks == build.doomed_disks {
                Action::Destroy(disposable(&vm)?)
            } else {
                Action::Remember(Build {
                    doomed_disks,
                    ..build.clone()
                })
            }
            .into())
        }
        _ if is_download_in_use => {
            let message = "waiting for the download, which another template shares";
            Ok(Step::Wait(
                Why::new(Reason::BuildingImage, message),
                Some(seconds(2)),
            ))
        }
        (None, Some(spec)) => {
            let blueprint = Blueprint::of(spec).transpose()?;
            let blueprint = blueprint.ok_or_else(|| Why::invalid("spec.image", "is required"))?;
            make(facts, build, &blueprint, spec)
        }
        (None, None) => remove_download(facts, build),
    }
}

/// Whether the template is missing from the list, while its host could confirm that.
fn seems_gone(facts: &Facts<'_>, build: &Build) -> bool {
    let inventory = facts.inventory;
    let row = build.vmid.and_then(|vmid| inventory.vm(vmid));
    row.is_none_or(|row| !row.is_template) && inventory.reachable(build.place(inventory)).is_ok()
}

/// Waits out a call whose end was not seen.
fn settle(facts: &Facts<'_>, build: &Build, memory: &Memory) -> Flow {
    let Some(settled_at) = memory.in_doubt.map(|at| at + SETTLING_TIME) else {
        return Ok(());
    };
    let question = || Question::Busy(build.host.clone(), settled_at);
    let delay = if facts.now <= settled_at {
        settled_at + 1 - facts.now
    } else if facts.answers.is_busy.ok_or_else(question)? {
        10
    } else {
        return Err(Action::Settle.into());
    };
    let message = format!(
        "the end of the last step was not seen; waiting {SETTLING_TIME} s, and for the tasks on {}",
        build.host
    );
    Err(Step::Wait(
        Why::new(Reason::BuildingImage, message),
        Some(seconds(delay)),
    ))
}

/// The build's VM, if it has one. A VMID that has become someone else's is dropped first.
fn own_vm(facts: &Facts<'_>, build: &Build, memory: &Memory) -> Flow<Option<OwnedVm>> {
    let verdict = match build.vmid {
        None => Verdict::Free,
        Some(_) if build.vmid == facts.given_up => Verdict::Foreign,
        Some(_) if memory.is_vacated && build.doomed_disks.is_empty() => Verdict::Foreign,
        Some(vmid) => {
            let question = || Question::Occupant(vmid, build.place(facts.inventory).clone());
            let occupant = facts.answers.occupant.as_ref().ok_or_else(question)?;
            identity::judge_template(vmid, |config| build.is(facts.id, config), occupant)
        }
    };
    let installation = &facts.inventory.installation;
    match verdict {
        // Renewing its root CA gives an installation a new name; the VM shows that it is the same.
        Verdict::Ours(_) if build.installation != *installation => {
            let installation = installation.clone();
            Err(Action::Remember(Build {
                installation,
                ..build.clone()
            })
            .into())
        }
        Verdict::Ours(vm) => Ok(Some(vm)),
        _ if build.installation != *installation => {
            let message = format!(
                "the image's template is in the Proxmox installation whose root CA is {}, but the \
                 credentials lead to {installation}",
                build.installation
            );
            Err(Why::new(Reason::WrongInstallation, message).into())
        }
        Verdict::Free if build.doomed_disks.is_empty() => Ok(None),
        Verdict::Unsure(why) if !memory.is_vacated => Err(why.into()),
        _ => Err(vacate(facts, build)?),
    }
}

/// The step that drops the build's VMID, and hands the cluster any disk that its VM has left.
fn vacate(facts: &Facts<'_>, build: &Build) -> Flow<Step> {
    let mut left = Vec::new();
    if let Some(vmid) = build.vmid.filter(|_| !build.doomed_disks.is_empty()) {
        let question = || Question::Unfreed(build.host.clone(), vmid);
        let unfreed = facts.answers.unfreed.as_ref().ok_or_else(question)?;
        left.extend(
            unfreed
                .among(vmid, &build.doomed_disks)
                .map(|volume| Leftover {
                    thing: Thing::disk(volume.clone(), &build.installation),
                    site: facts.tenancy.site_name().map(Into::into),
                    host: build.host.clone(),
                    uuid: build.uuid,
                }),
        );
    }
    let vacated = Build {
        vmid: None,
        doomed_disks: Vec::new(),
        is_ready: false,
        ..build.clone()
    };
    Ok(if left.is_empty() {
        Action::Remember(vacated)
    } else {
        Action::LeaveDisks(left, vacated)
    }
    .into())
}

fn disposable(vm: &OwnedVm) -> Result<Disposable, Why> {
    Disposable::check(vm, |slot| ["scsi0", "efidisk0"].contains(&slot)).map_err(|foreign| {
        let message = format!(
            "destroying the image's template {} would destroy {}, which capve did not make; give \
             that to another VM, or remove it",
            vm.vmid(),
            list(foreign)
        );
        Why::new(Reason::ForeignDisks, message)
    })
}

fn make(
    facts: &Facts<'_>,
    build: &Build,
    blueprint: &Blueprint,
    spec: &capve_api::v1alpha2::ProxmoxMachineSpec,
) -> Flow<Step> {
    let source = match (&blueprint.origin, &build.download) {
        (Origin::Volume(volume), _) => volume,
        // Proxmox gives the file its name only once it is whole and its checksum is right.
        (Origin::Download(_), Some(file)) if facts.has(&build.host, file)? => file,
        (Origin::Download(download), Some(file)) => {
            return Ok(Action::Download(download.request(file)).into());
        }
        (Origin::Download(_), None) => return Ok(Action::Forget.into()),
    };
    let storage = site::disk_storage(facts, blueprint, &build.host)?;
    let Some(vmid) = build.vmid else {
        let vmid = Some(facts.answers.vmid.ok_or(Question::Vmid(
            build.host.clone(),
            placement::vmid_range(spec),
        ))?);
        return Ok(Action::Remember(Build {
            vmid,
            ..build.clone()
        })
        .into());
    };
    let mut config = blueprint.settings.clone();
    let is_uefi = config.get("bios").is_some_and(|bios| bios == "ovmf");
    let variables = is_uefi.then(|| {
        (
            "efidisk0",
            format!("{storage}:1,efitype=4m,pre-enrolled-keys=0"),
        )
    });
    let own = [
        ("name", build.vm_name(facts.id)),
        ("description", build.mark(facts.id, vmid)),
        ("smbios1", format!("uuid={}", build.uuid)),
        ("scsi0", format!("{storage}:0,import-from={source}")),
    ];
    config.extend(
        own.into_iter()
            .chain(variables)
            .map(|(key, value)| (key.into(), value)),
    );
    let pool = match facts.tenancy.pool(spec)? {
        Some(pool) => Some(pool),
        None => facts.answers.home_pool.clone().ok_or(Question::HomePool)?.0,
    };
    Ok(Action::Import(vmid, pool, config).into())
}

fn remove_download(facts: &Facts<'_>, build: &Build) -> Flow<Step> {
    let mut others = facts.builds.0.iter();
    let is_needed = others.any(|other| build.shares_download(other, facts.inventory));
    let has_host = facts.inventory.host(build.host.as_str()).is_some();
    let download = build.download.clone().filter(|_| has_host && !is_needed);
    let file = download.and_then(|volume| {
        let (host, shared) = (build.host.clone(), false);
        Owned::download(
            facts.id,
            File {
                host,
                volume,
                shared,
            },
        )
    });
    Ok(match file {
        Some(file) if facts.has(&file.host, &file.volume)? => Action::Delete(file),
        _ => Action::Forget,
    }
    .into())
}
