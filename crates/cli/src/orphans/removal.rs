//! Removes the orphans that the operator has confirmed.
//!
//! Confirming may take hours, so each phase searches again, and removes only what was confirmed
//! and is still an orphan. VMs go first, because a seed stays for as long as its VM does.

use capve_backend::proxmox::Destroy;
use capve_plan::{engine::CallOutcome, list};
use capve_proxmox::{Upid, Vmid};

use super::{
    report::{Identity, Item, State, Thing},
    search::{Find, Search},
};

const NEEDED: &str = "its VM needs it in order to start";
const NO_LONGER: &str = "it is no longer found to be an orphan";

/// The task that removes an orphan, or the orphan's final state if no task was started.
type Begun<'a> = Result<(&'a Find, Upid), (State, String)>;

pub(super) async fn remove(search: &mut Search<'_>, items: &mut [Item]) {
    let is_vm = |item: &Item| matches!(item.identity.thing, Thing::Vm { .. });
    remove_each(
        search,
        items.iter_mut().filter(|item| is_vm(item)).collect(),
    )
    .await;

    let stays = |item: &&Item| is_vm(item) && item.state != State::Deleted;
    let staying: Vec<_> = items
        .iter()
        .filter(stays)
        .map(|vm| vm.identity.uuid)
        .collect();
    let seeds = items.iter_mut().filter(|item| !is_vm(item));
    let (needed, loose): (Vec<_>, _) = seeds.partition(|it| {
        matches!(it.identity.thing, Thing::Seed { .. }) && staying.contains(&it.identity.uuid)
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
    let finds = search.run().await;
    let progress = search.output.progress("Removing orphans");
    let mut tasks = Vec::new();
    for item in &items {
        tasks.push(match (&finds, &item.identity.thing) {
            (_, Thing::Copy { .. } | Thing::Disk { .. }) => Err(kept(&item.explanation)),
            (Err(failure), _) => Err((State::Failed, format!("{:#}", failure.error))),
            (Ok((finds, report)), _) if !finds.iter().any(|find| find.covers(&item.identity)) => {
                let cause = report
                    .not_searched
                    .iter()
                    .find_map(|gap| gap.hides(&item.identity));
                Err(kept(cause.unwrap_or("its cluster is gone")))
            }
            (Ok((finds, _)), Thing::Vm { .. }) => destroy(finds, &item.identity).await,
            (Ok((finds, _)), Thing::Seed { .. }) => delete(finds, &item.identity).await,
        });
    }
    let count = items.len();
    for (done, (item, task)) in items.into_iter().zip(tasks).enumerate() {
        progress.set(format_args!("Waiting for Proxmox: {done} of {count} done"));
        (item.state, item.message) = match task {
            Ok((find, task)) => end(find, &task).await,
            Err((state, message)) => (state, Some(message)),
        };
    }
}

async fn destroy<'a>(finds: &'a [Find], wanted: &Identity) -> Begun<'a> {
    let found = finds.iter().find_map(|find| {
        let mut vms = find.leftovers.vms.iter();
        Some((find, vms.find(|orphan| find.vm(orphan) == *wanted)?))
    });
    let (find, orphan) = found.ok_or_else(|| kept(NO_LONGER))?;
    match find.leftovers.destroy(orphan).await {
        Ok(Destroy::Begun(task)) => Ok((find, task)),
        Ok(Destroy::NotStopped) => Err(kept("it runs; stop it in Proxmox first")),
        Ok(Destroy::NoOrphan) => Err(kept(NO_LONGER)),
        Err(cause) => Err((State::Failed, cause.message)),
    }
}

async fn delete<'a>(finds: &'a [Find], wanted: &Identity) -> Begun<'a> {
    let found = finds.iter().find_map(|find| {
        let mut seeds = find.leftovers.seeds.iter();
        Some((find, seeds.find(|seed| find.seed(seed) == *wanted)?))
    });
    let (find, seed) = found.ok_or_else(|| kept(NO_LONGER))?;
    if find.leftovers.loose_seeds().all(|loose| loose != seed) {
        return Err(kept(NEEDED));
    }
    let task = find.leftovers.delete_seed(&seed.1).await;
    Ok((find, task.map_err(|cause| (State::Failed, cause.message))?))
}

fn kept(cause: &str) -> (State, String) {
    (State::Kept, cause.into())
}

async fn end(find: &Find, task: &Upid) -> (State, Option<String>) {
    match find.proxmox.outcome(task, &find.cluster).await {
        CallOutcome::Done => match task.vmid().filter(|_| task.kind() == "qmdestroy") {
            Some(vmid) => check_disks(find, task, vmid).await,
            None => (State::Deleted, None),
        },
        CallOutcome::Refused(error) | CallOutcome::Failed(error) => {
            (State::Failed, Some(error.to_string()))
        }
        CallOutcome::Lost(error) => (
            State::Failed,
            Some(format!("the end of {task} was not seen: {error}")),
        ),
    }
}

async fn check_disks(find: &Find, destroy: &Upid, vmid: Vmid) -> (State, Option<String>) {
    let problem = match find.proxmox.client().unfreed_disks(destroy).await {
        Ok(disks) if disks.is_empty() => return (State::Deleted, None),
        Ok(disks) => format!(
            "VM {vmid} is gone, but Proxmox could not free {}",
            list(disks)
        ),
        Err(error) => format!("VM {vmid} is gone, but may have left a disk: {error}"),
    };
    (State::Failed, Some(problem))
}
