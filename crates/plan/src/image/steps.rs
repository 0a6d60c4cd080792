//! A build's next step: download, import, convert; and destroy, delete, forget.

use std::collections::BTreeMap;

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{DownloadRequest, PoolId, Vmid};

use super::{Build, ImageSpec, InFlightState, Job, PlanningInput, placement, spec::Origin};
use crate::{
    Cause, Reason,
    engine::{
        Pending, Plan, SETTLING_TIME,
        Step::{Act, Done},
        done, query, seconds, settled,
    },
    list, ownership,
    ownership::{Disposable, Owned, OwnedVm, Verdict, own_disks},
    record::File,
    scheduler,
    teardown::{Leftover, Thing},
};

/// An action that the controller carries out for a build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Persist this build.
    Persist(Build),
    /// Drop the build, of which nothing is left in Proxmox.
    Forget,
    /// Clear the call in doubt, which can no longer take effect.
    Settle,
    /// Download the image.
    Download(DownloadRequest),
    /// Make the VM at this id, in this pool, with this configuration.
    Import(Vmid, Option<PoolId>, BTreeMap<String, String>),
    /// Turn the VM into a template.
    Convert(OwnedVm),
    /// Destroy the VM.
    Destroy(Disposable),
    /// Put the disks that the VM has left on the cluster's list, and then persist this build.
    LeaveDisks(Vec<Leftover>, Build),
    /// Delete the downloaded file.
    Delete(Owned<File>),
}

/// The action that stores an edited copy of the build.
fn persist(build: &Build, edit: impl FnOnce(&mut Build)) -> Action {
    let mut build = build.clone();
    edit(&mut build);
    Action::Persist(build)
}

/// The next step for a build, which is done once its template is ready. `is_download_in_use` says
/// that Proxmox may be changing its download for another build.
pub fn decide(
    input: &PlanningInput<'_>,
    build: &Build,
    state: &InFlightState,
    is_download_in_use: bool,
) -> Plan<Action> {
    if let Some((job, _)) = &state.task {
        return Err(Pending::Wait(job.waiting(), None));
    }
    let requested = input.desired.needed.get(&build.image);
    let is_kept = build.is_ready && input.desired.kept.contains(&build.image);
    if is_kept && requested.is_none() && !seems_gone(input, build) {
        return Ok(Done(()));
    }
    input
        .inventory
        .reachable(build.current_host(input.inventory))?;
    done!(wait_for_lost_call(input, build, state)?);
    let vm = done!(own_vm(input, build, state)?);
    let is_template = vm.as_ref().is_some_and(|vm| vm.config().is_template());
    let is_wanted = (requested.is_some() || (is_kept && is_template)) && !state.is_spoiled;
    let is_ready = is_wanted && is_template;
    if is_ready != build.is_ready {
        return Ok(Act(persist(build, |it| it.is_ready = is_ready)));
    }
    match (vm, requested) {
        _ if is_ready => Ok(Done(())),
        (Some(vm), _) => {
            vm.unlocked()?;
            let doomed_disks = own_disks(&vm);
            Ok(Act(if is_wanted {
                Action::Convert(vm)
            } else if doomed_disks == build.doomed_disks {
                Action::Destroy(disposable(&vm)?)
            } else {
                persist(build, |it| it.doomed_disks = doomed_disks)
            }))
        }
        _ if is_download_in_use => {
            let message = "waiting for the download, which another template shares";
            Err(Pending::wait_for(2, Reason::BuildingImage, message))
        }
        (None, Some(spec)) => make(input, build, spec).map(Act),
        (None, None) => remove_download(input, build).map(Act),
    }
}

/// Whether the template is missing from the inventory, while its host could confirm that.
fn seems_gone(input: &PlanningInput<'_>, build: &Build) -> bool {
    let inventory = input.inventory;
    let row = build.vmid.and_then(|vmid| inventory.vm(vmid));
    row.is_none_or(|row| !row.is_template)
        && inventory.reachable(build.current_host(inventory)).is_ok()
}

/// Waits out a call whose outcome is unknown.
fn wait_for_lost_call(
    input: &PlanningInput<'_>,
    build: &Build,
    state: &InFlightState,
) -> Plan<Action> {
    let Some(sent_at) = state.in_doubt else {
        return Ok(Done(()));
    };
    let (host, until) = (build.host.clone(), sent_at + SETTLING_TIME);
    let message = format!(
        "the end of the last step was not seen; waiting {SETTLING_TIME} s, and for the tasks on \
         {host}"
    );
    let cause = Cause::new(Reason::BuildingImage, message);
    settled(sent_at, input.now, cause.clone())?;
    let kinds = &Job::TASK_KINDS;
    if *input.get(query::TaskRunning { host, kinds, until })? {
        return Err(Pending::Wait(cause, Some(seconds(10))));
    }
    Ok(Act(Action::Settle))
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
            let likely_host = Some(build.current_host(input.inventory).clone());
            let occupant = input.get(query::Occupant { vmid, likely_host })?;
            ownership::judge_template(vmid, |config| build.is(input.id, config), occupant)
        }
    };
    let installation = &input.inventory.installation;
    match verdict {
        // Renewing its root CA renames an installation, and the VM shows that it is the same one.
        Verdict::Ours(_) if build.installation != *installation => {
            let installation = installation.clone();
            Ok(Act(persist(build, |it| it.installation = installation)))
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
        let unfreed = input.get(query::Unfreed { vmid, host, task })?;
        let volumes = unfreed.among(vmid, &build.doomed_disks);
        left.extend(volumes.map(|volume| Leftover {
            thing: Thing::disk(volume.clone(), &build.installation),
            site: input.tenancy.site_name().map(Into::into),
            host: build.host.clone(),
            uuid: build.uuid,
        }));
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
    spec: &ProxmoxMachineSpec,
) -> Result<Action, Pending> {
    let image_spec = &ImageSpec::required(spec)?;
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
        let vmid = *input.get(query::FreeVmid {
            host: build.host.clone(),
            range: scheduler::vmid_range(spec),
            taken: input.builds.0.iter().filter_map(|it| it.vmid).collect(),
        })?;
        return Ok(persist(build, |it| it.vmid = Some(vmid)));
    };

    let mut config = image_spec.settings.clone();
    if config.get("bios").is_some_and(|bios| bios == "ovmf") {
        let variables = format!("{storage}:1,efitype=4m,pre-enrolled-keys=0");
        config.insert("efidisk0".into(), variables);
    }
    let own = [
        ("name", build.vm_name(input.id)),
        ("description", build.mark(input.id, vmid)),
        ("smbios1", format!("uuid={}", build.uuid)),
        ("scsi0", format!("{storage}:0,import-from={source}")),
    ];
    config.extend(own.map(|(key, value)| (key.into(), value)));
    let pool = match input.tenancy.pool(spec)? {
        Some(pool) => Some(pool),
        None => input.get(query::HomePool {})?.0.clone(),
    };
    Ok(Action::Import(vmid, pool, config))
}

fn remove_download(input: &PlanningInput<'_>, build: &Build) -> Result<Action, Pending> {
    let mut others = input.builds.0.iter();
    let is_needed = others.any(|other| build.shares_download(other, input.inventory));
    let has_host = input.inventory.host(build.host.as_str()).is_some();
    let download = build.download.clone().filter(|_| has_host && !is_needed);
    let file = download.map(|volume| File {
        host: build.host.clone(),
        volume,
        shared: false,
    });
    let file = file.and_then(|file| Owned::download(input.id, file));
    Ok(match file {
        Some(file) if input.has(&file.host, &file.volume)? => Action::Delete(file),
        _ => Action::Forget,
    })
}
