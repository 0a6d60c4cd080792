//! A build's next step: download, import, convert; and destroy, delete, forget.

use std::collections::BTreeMap;

use capve_proxmox::{DownloadRequest, PoolId, Vmid};

use super::{Build, ImageSpec, InFlightState, Job, PlanningInput, placement, spec::Origin};
use crate::{
    Cause, Reason,
    engine::{
        Pending, Plan, SETTLING_TIME,
        Step::{Act, Done},
        done, query,
    },
    list, ownership,
    ownership::{Disposable, Owned, OwnedVm, Verdict, own_disks},
    record::File,
    scheduler,
    teardown::{Leftover, Thing},
};

/// Something to do for a build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Store it so.
    Persist(Build),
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

/// The next step for a build, which is done once its template is ready. `is_download_in_use` says that
/// Proxmox may be changing its download for another build.
pub fn decide(
    input: &PlanningInput<'_>,
    build: &Build,
    state: &InFlightState,
    is_download_in_use: bool,
) -> Plan<Action> {
    if let Some((job, _)) = &state.task {
        return Err(Pending::Wait(job.waiting(), None));
    }
    let asker = input.desired.asked.get(&build.image);
    let is_kept = build.is_ready && input.desired.kept.contains(&build.image);
    if is_kept && asker.is_none() && !seems_gone(input, build) {
        return Ok(Done(()));
    }
    input.inventory.reachable(build.place(input.inventory))?;
    done!(settle(input, build, state)?);
    let vm = done!(own_vm(input, build, state)?);
    let is_template = vm.as_ref().is_some_and(|vm| vm.config().is_template());
    let is_wanted = (asker.is_some() || (is_kept && is_template)) && !state.is_spoiled;
    let is_ready = is_wanted && is_template;
    if is_ready != build.is_ready {
        return Ok(Action::Persist(Build {
            is_ready,
            ..build.clone()
        })
        .into());
    }
    match (vm, asker) {
        _ if is_ready => Ok(Done(())),
        (Some(vm), _) => {
            vm.unlocked()?;
            let doomed_disks = own_disks(&vm);
            Ok(if is_wanted {
                Action::Convert(vm)
            } else if doomed_disks == build.doomed_disks {
                Action::Destroy(disposable(&vm)?)
            } else {
                Action::Persist(Build {
                    doomed_disks,
                    ..build.clone()
                })
            }
            .into())
        }
        _ if is_download_in_use => {
            let message = "waiting for the download, which another template shares";
            Err(Pending::wait_for(2, Reason::BuildingImage, message))
        }
        (None, Some(spec)) => {
            let image_spec = ImageSpec::of(spec).transpose()?;
            let image_spec =
                image_spec.ok_or_else(|| Cause::invalid("spec.image", "is required"))?;
            make(input, build, &image_spec, spec).map(Act)
        }
        (None, None) => remove_download(input, build).map(Act),
    }
}

/// Whether the template is missing from the list, while its host could confirm that.
fn seems_gone(input: &PlanningInput<'_>, build: &Build) -> bool {
    let inventory = input.inventory;
    let row = build.vmid.and_then(|vmid| inventory.vm(vmid));
    row.is_none_or(|row| !row.is_template) && inventory.reachable(build.place(inventory)).is_ok()
}

/// Waits out a call whose end was not seen.
fn settle(input: &PlanningInput<'_>, build: &Build, state: &InFlightState) -> Plan<Action> {
    let Some(settled_at) = state.in_doubt.map(|at| at + SETTLING_TIME) else {
        return Ok(Done(()));
    };
    let running = query::TaskRunning {
        host: build.host.clone(),
        kinds: &Job::TASK_KINDS,
        until: settled_at,
    };
    let delay = if input.now <= settled_at {
        settled_at + 1 - input.now
    } else if *input.observations.get(running)? {
        10
    } else {
        return Ok(Act(Action::Settle));
    };
    let message = format!(
        "the end of the last step was not seen; waiting {SETTLING_TIME} s, and for the tasks on {}",
        build.host
    );
    Err(Pending::wait_for(delay, Reason::BuildingImage, message))
}

/// The build's VM, if it has one. A VMID that has become someone else's is dropped first.
fn own_vm(
    input: &PlanningInput<'_>,
    build: &Build,
    state: &InFlightState,
) -> Plan<Action, Option<OwnedVm>> {
    let verdict = match build.vmid {
        None => Verdict::Free,
        Some(_) if build.vmid == input.given_up => Verdict::Foreign,
        Some(_) if state.is_vacated && build.doomed_disks.is_empty() => Verdict::Foreign,
        Some(vmid) => {
            let likely_host = Some(build.place(input.inventory).clone());
            let occupant = input
                .observations
                .get(query::Occupant { vmid, likely_host })?;
            ownership::judge_template(vmid, |config| build.is(input.id, config), occupant)
        }
    };
    let installation = &input.inventory.installation;
    match verdict {
        // Renewing its root CA gives an installation a new name; the VM shows that it is the same.
        Verdict::Ours(_) if build.installation != *installation => {
            let installation = installation.clone();
            Ok(Act(Action::Persist(Build {
                installation,
                ..build.clone()
            })))
        }
        Verdict::Ours(vm) => Ok(Done(Some(vm))),
        _ if build.installation != *installation => {
            let message = format!(
                "the image's template is in the Proxmox installation whose root CA is {}, but the \
                 credentials lead to {installation}",
                build.installation
            );
            Err(Cause::new(Reason::WrongInstallation, message).into())
        }
        Verdict::Free if build.doomed_disks.is_empty() => Ok(Done(None)),
        Verdict::Unsure(cause) if !state.is_vacated => Err(cause.into()),
        _ => vacate(input, build).map(Act),
    }
}

/// The step that drops the build's VMID, and hands the cluster any disk that its VM has left.
fn vacate(input: &PlanningInput<'_>, build: &Build) -> Result<Action, Pending> {
    let mut left = Vec::new();
    if let Some(vmid) = build.vmid.filter(|_| !build.doomed_disks.is_empty()) {
        let (host, task) = (build.host.clone(), None);
        let unfreed = input
            .observations
            .get(query::Unfreed { vmid, host, task })?;
        left.extend(
            unfreed
                .among(vmid, &build.doomed_disks)
                .map(|volume| Leftover {
                    thing: Thing::disk(volume.clone(), &build.installation),
                    site: input.tenancy.site_name().map(Into::into),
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
        Action::Persist(vacated)
    } else {
        Action::LeaveDisks(left, vacated)
    })
}

fn disposable(vm: &OwnedVm) -> Result<Disposable, Cause> {
    Disposable::check(vm, |slot| ["scsi0", "efidisk0"].contains(&slot)).map_err(|foreign| {
        let message = format!(
            "destroying the image's template {} would destroy {}, which capve did not make; give \
             that to another VM, or remove it",
            vm.vmid(),
            list(foreign)
        );
        Cause::new(Reason::ForeignDisks, message)
    })
}

fn make(
    input: &PlanningInput<'_>,
    build: &Build,
    image_spec: &ImageSpec,
    spec: &capve_api::v1alpha2::ProxmoxMachineSpec,
) -> Result<Action, Pending> {
    let source = match (&image_spec.origin, &build.download) {
        (Origin::Volume(volume), _) => volume,
        // Proxmox gives the file its name only once it is whole and its checksum is right.
        (Origin::Download(_), Some(file)) if input.has(&build.host, file)? => file,
        (Origin::Download(download), Some(file)) => {
            return Ok(Action::Download(download.request(file)));
        }
        (Origin::Download(_), None) => return Ok(Action::Forget),
    };
    let storage = placement::disk_storage(input, image_spec, &build.host)?;
    let Some(vmid) = build.vmid else {
        let vmid = Some(
            *input.observations.get(query::FreeVmid {
                host: build.host.clone(),
                range: scheduler::vmid_range(spec),
                taken: input
                    .builds
                    .0
                    .iter()
                    .filter_map(|build| build.vmid)
                    .collect(),
            })?,
        );
        return Ok(Action::Persist(Build {
            vmid,
            ..build.clone()
        }));
    };
    let mut config = image_spec.settings.clone();
    let is_uefi = config.get("bios").is_some_and(|bios| bios == "ovmf");
    let variables = is_uefi.then(|| {
        (
            "efidisk0",
            format!("{storage}:1,efitype=4m,pre-enrolled-keys=0"),
        )
    });
    let own = [
        ("name", build.vm_name(input.id)),
        ("description", build.mark(input.id, vmid)),
        ("smbios1", format!("uuid={}", build.uuid)),
        ("scsi0", format!("{storage}:0,import-from={source}")),
    ];
    config.extend(
        own.into_iter()
            .chain(variables)
            .map(|(key, value)| (key.into(), value)),
    );
    let pool = match input.tenancy.pool(spec)? {
        Some(pool) => Some(pool),
        None => input.observations.get(query::HomePool {})?.0.clone(),
    };
    Ok(Action::Import(vmid, pool, config))
}

fn remove_download(input: &PlanningInput<'_>, build: &Build) -> Result<Action, Pending> {
    let mut others = input.builds.0.iter();
    let is_needed = others.any(|other| build.shares_download(other, input.inventory));
    let has_host = input.inventory.host(build.host.as_str()).is_some();
    let download = build.download.clone().filter(|_| has_host && !is_needed);
    let file = download.and_then(|volume| {
        let (host, shared) = (build.host.clone(), false);
        Owned::download(
            input.id,
            File {
                host,
                volume,
                shared,
            },
        )
    });
    Ok(match file {
        Some(file) if input.has(&file.host, &file.volume)? => Action::Delete(file),
        _ => Action::Forget,
    })
}
