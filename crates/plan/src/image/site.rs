//! Where a template is built.

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{NodeName, StorageId, VolumeId};
use uuid::Uuid;

use super::{
    Action, Blueprint, Build, Facts, Question, Step,
    blueprint::Origin,
    steps::{Flow, beside},
};
use crate::{Reason, Why, placement};

/// The step towards a new build for a machine with this spec.
pub fn begin(
    facts: &Facts<'_>,
    spec: &ProxmoxMachineSpec,
    blueprint: &Blueprint,
    uuid: Uuid,
) -> Step {
    choose(facts, spec, blueprint, uuid).unwrap_or_else(|step| step)
}

fn choose(
    facts: &Facts<'_>,
    spec: &ProxmoxMachineSpec,
    blueprint: &Blueprint,
    uuid: Uuid,
) -> Flow<Step> {
    let (mut fit, mut unfit) = (Vec::new(), Vec::new());
    for name in placement::hosts_for_image(spec, facts.cluster, facts.inventory) {
        let host = placement::open_host("allowedNodes", name, facts.cluster, facts.inventory);
        let judged = host.map_err(Step::from).and_then(|host| {
            facts.tenancy.check_host(host)?;
            disk_storage(facts, blueprint, host)?;
            Ok(Build {
                uuid,
                image: blueprint.name.clone(),
                installation: facts.inventory.installation.clone(),
                site: facts.tenancy.site_name().map(Into::into),
                host: host.clone(),
                download: download(facts, blueprint, host)?,
                vmid: None,
                doomed_disks: Vec::new(),
                is_ready: false,
            })
        });
        match beside(judged)? {
            Ok(build) => fit.push(build),
            Err(why) => unfit.push(why),
        }
    }
    let is_downloaded = |build: &Build| {
        (facts.builds.0.iter()).any(|other| build.shares_download(other, facts.inventory))
    };
    let best = fit
        .into_iter()
        .min_by_key(|build| (!is_downloaded(build), build.host.clone()));
    Ok(Action::Remember(best.ok_or_else(|| placement::no_host(&unfit))?).into())
}

/// The file to download on this host, unless the image is a volume that it has.
fn download(facts: &Facts<'_>, blueprint: &Blueprint, host: &NodeName) -> Flow<Option<VolumeId>> {
    let volume = match &blueprint.origin {
        Origin::Download(download) => {
            let named = ("spec.image.downloadStorage", download.storage.as_ref());
            let storage = storage(facts, host, "import", named)?;
            return Ok(Some(download.volume(facts.id, &storage)?));
        }
        Origin::Volume(volume) => volume,
    };
    // Proxmox copies a VM's disk only on that VM's host.
    let owner = volume.owner().and_then(|vmid| facts.inventory.vm(vmid));
    if owner.is_some_and(|owner| owner.node != *host) || !facts.has(host, volume)? {
        let message =
            format!("spec.image.volume: {host} has no {volume} that the credentials may use");
        return Err(Why::new(Reason::TemplateNotFound, message).into());
    }
    Ok(None)
}

pub(super) fn disk_storage(
    facts: &Facts<'_>,
    blueprint: &Blueprint,
    host: &NodeName,
) -> Flow<StorageId> {
    storage(
        facts,
        host,
        "images",
        ("spec.image.storage", blueprint.storage.as_ref()),
    )
}

fn storage(
    facts: &Facts<'_>,
    host: &NodeName,
    content: &'static str,
    (field, named): (&str, Option<&StorageId>),
) -> Flow<StorageId> {
    let read = facts.answers.hosts.get(host);
    let has = placement::looked_at(host, read.ok_or_else(|| Question::Host(host.clone()))?)?;
    // A download is capve's own file, and only the disks are the tenant's.
    let has = if content == "images" {
        &has.permitted(facts.tenancy)
    } else {
        has
    };
    Ok(has.storage_for(host, content, field, named)?.id.clone())
}
