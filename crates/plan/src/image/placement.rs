//! Where a template is built.

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{NodeName, StorageId, VolumeId};
use uuid::Uuid;

use super::{Build, ImageSpec, PlanningInput, spec::Origin};
use crate::{
    Cause, Reason,
    engine::{Pending, query, unless_blocked},
    partition, scheduler,
};

/// A new build for a machine with this spec, on the best host for it.
pub fn new_build(
    input: &PlanningInput<'_>,
    spec: &ProxmoxMachineSpec,
    image_spec: &ImageSpec,
    uuid: Uuid,
) -> Result<Build, Pending> {
    let mut verdicts = Vec::new();
    for name in scheduler::hosts_for_image(spec, input.cluster, input.inventory) {
        let host =
            scheduler::open_host(&"allowedNodes".into(), name, input.cluster, input.inventory);
        let judged = host.map_err(Pending::from).and_then(|host| {
            input.tenancy.check_host(host)?;
            disk_storage(input, image_spec, host)?;
            Ok(Build {
                uuid,
                image: image_spec.name.clone(),
                installation: input.inventory.installation.clone(),
                site: input.tenancy.site_name().map(Into::into),
                host: host.clone(),
                download: download(input, image_spec, host)?,
                vmid: None,
                doomed_disks: Vec::new(),
                is_ready: false,
            })
        });
        verdicts.push(unless_blocked(judged)?);
    }
    let (fit, unfit) = partition(verdicts);
    let is_downloaded = |build: &Build| {
        (input.builds.0.iter()).any(|other| build.shares_download(other, input.inventory))
    };
    let best = fit
        .into_iter()
        .min_by_key(|build| (!is_downloaded(build), build.host.clone()));
    Ok(best.ok_or_else(|| scheduler::no_host(&unfit))?)
}

/// The file to download on this host, unless the image is a volume that it has.
fn download(
    input: &PlanningInput<'_>,
    image_spec: &ImageSpec,
    host: &NodeName,
) -> Result<Option<VolumeId>, Pending> {
    let volume = match &image_spec.origin {
        Origin::Download(download) => {
            let named = ("spec.image.downloadStorage", download.storage.as_ref());
            let storage = storage(input, host, "import", named)?;
            return Ok(Some(download.volume(input.id, &storage)?));
        }
        Origin::Volume(volume) => volume,
    };
    // Proxmox copies a VM's disk only on that VM's host.
    let owner = volume.owner().and_then(|vmid| input.inventory.vm(vmid));
    if owner.is_some_and(|owner| owner.node != *host) || !input.has(host, volume)? {
        let problem = format!("{host} has no {volume} that the credentials may use");
        return Err(Cause::about(Reason::TemplateNotFound, "spec.image.volume", problem).into());
    }
    Ok(None)
}

pub(super) fn disk_storage(
    input: &PlanningInput<'_>,
    image_spec: &ImageSpec,
    host: &NodeName,
) -> Result<StorageId, Pending> {
    let named = ("spec.image.storage", image_spec.storage.as_ref());
    storage(input, host, "images", named)
}

fn storage(
    input: &PlanningInput<'_>,
    host: &NodeName,
    content: &'static str,
    (field, named): (&str, Option<&StorageId>),
) -> Result<StorageId, Pending> {
    let read = input.get(query::Host { host: host.clone() })?;
    let has = scheduler::host_info(host, read)?;
    // The tenant's limits apply only to disks, since a download is capve's own file.
    let has = if content == "images" {
        &has.permitted(input.tenancy)
    } else {
        has
    };
    Ok(has.storage_for(host, content, field, named)?.id.clone())
}
