//! Removes the orphans that the operator has confirmed.
//!
//! Confirming may take hours, so each phase searches again, and removes only what was confirmed
//! and is still an orphan. VMs go first, because a seed stays for as long as its VM does.

use capve_backend::proxmox::Destroy;
use capve_plan::{engine::CallOutcome, list};
use capve_proxmox::Upid;

use super::{
    report::{Item, ItemKey, State, Thing},
    search::{Search, SiteLeftovers},
};
use crate::output::progress;

const NEEDED: &str = "its VM needs it in order to start";
const NO_LONGER: &str = "it is no longer found to be an orphan";

/// The task that removes an orphan, or the orphan's final state if no task was started.
type Removal<'a> = Result<(&'a SiteLeftovers, Upid), (State, String)>;

pub(super) async fn remove(search: &mut Search<'_>, items: &mut [Item]) {
    let is_vm = |item: &Item| matches!(item.key.thing, Thing::Vm { .. });
    let vms = items.iter_mut().filter(|item| is_vm(item));
    remove_each(search, vms.collect()).await;

    let stays = |item: &&Item| is_vm(item) && item.state != State::Deleted;
    let staying = items.iter().filter(stays);
    let staying: Vec<_> = staying.map(|vm| vm.key.uuid).collect();
    let seeds = items.iter_mut().filter(|item| !is_vm(item));
    let (needed, loose): (Vec<_>, _) = seeds.partition(|it| {
        matches!(it.key.thing, Thing::Seed { .. }) && staying.contains(&it.key.uuid)
    });
    for seed in needed {
        (seed.state, seed.message) = (State::Kept, Some(NEEDED.into()));
    }
    remove_each(search, loose).await;
}

async fn remove_each(search: &mut Search<'_>, items: Vec<&mut Item>) {
    if items.is_empty() {
        return;
    }
    let sites = search.run().await;
    let progress = progress("Removing orphans");
    let mut tasks = Vec::new();
    for item in &items {
        tasks.push(match (&sites, &item.key.thing) {
            (_, Thing::Copy { .. } | Thing::Disk { .. }) => Err(kept(&item.explanation)),
            (Err(failure), _) => Err(failed(format!("{:#}", failure.error))),
            (Ok((sites, report)), _) if !sites.iter().any(|site| site.covers(&item.key)) => {
                let mut gaps = report.not_searched.iter();
                let cause = gaps.find_map(|gap| gap.message_for(&item.key));
                Err(kept(cause.unwrap_or("its cluster is gone")))
            }
            (Ok((sites, _)), Thing::Vm { .. }) => destroy(sites, &item.key).await,
            (Ok((sites, _)), Thing::Seed { .. }) => delete(sites, &item.key).await,
        });
    }

    let count = items.len();
    for (done, (item, task)) in items.into_iter().zip(tasks).enumerate() {
        progress.set(format_args!("Waiting for Proxmox: {done} of {count} done"));
        let outcome = match task {
            Ok((site, task)) => wait_for(site, &task).await.map_err(failed),
            Err(stopped) => Err(stopped),
        };
        (item.state, item.message) = match outcome {
            Ok(()) => (State::Deleted, None),
            Err((state, message)) => (state, Some(message)),
        };
    }
}

async fn destroy<'a>(sites: &'a [SiteLeftovers], wanted: &ItemKey) -> Removal<'a> {
    let found = sites.iter().find_map(|site| {
        let mut vms = site.leftovers.vms.iter();
        Some((site, vms.find(|orphan| site.vm(orphan) == *wanted)?))
    });
    let (site, orphan) = found.ok_or_else(|| kept(NO_LONGER))?;
    match site.leftovers.destroy(orphan).await {
        Ok(Destroy::Begun(task)) => Ok((site, task)),
        Ok(Destroy::NotStopped) => Err(kept("it runs; stop it in Proxmox first")),
        Ok(Destroy::NoOrphan) => Err(kept(NO_LONGER)),
        Err(cause) => Err(failed(cause.message)),
    }
}

async fn delete<'a>(sites: &'a [SiteLeftovers], wanted: &ItemKey) -> Removal<'a> {
    let found = sites.iter().find_map(|site| {
        let mut seeds = site.leftovers.seeds.iter();
        Some((site, seeds.find(|seed| site.seed(seed) == *wanted)?))
    });
    let (site, seed) = found.ok_or_else(|| kept(NO_LONGER))?;
    if site.leftovers.loose_seeds().all(|loose| loose != seed) {
        return Err(kept(NEEDED));
    }
    let task = site.leftovers.delete_seed(&seed.1).await;
    Ok((site, task.map_err(|cause| failed(cause.message))?))
}

fn kept(cause: &str) -> (State, String) {
    (State::Kept, cause.into())
}

fn failed(message: String) -> (State, String) {
    (State::Failed, message)
}

/// Waits for a removal task. Destroying a VM can succeed and still leave disks behind.
async fn wait_for(site: &SiteLeftovers, task: &Upid) -> Result<(), String> {
    match site.session.outcome(task, &site.cluster).await {
        CallOutcome::Done => {}
        CallOutcome::Refused(error) | CallOutcome::Failed(error) => return Err(error.to_string()),
        CallOutcome::Lost(error) => return Err(format!("the end of {task} was not seen: {error}")),
    }
    let Some(vmid) = task.vmid().filter(|_| task.kind() == "qmdestroy") else {
        return Ok(());
    };
    let problem = match site.session.client().unfreed_disks(task).await {
        Ok(disks) if disks.is_empty() => return Ok(()),
        Ok(disks) => format!("Proxmox could not free {}", list(disks)),
        Err(error) => format!("may have left a disk: {error}"),
    };
    Err(format!("VM {vmid} is gone, but {problem}"))
}
