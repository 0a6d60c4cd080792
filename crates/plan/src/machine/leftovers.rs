//! Lists what a machine cannot remove on its ProxmoxCluster.

use capve_proxmox::NodeName;

use super::{Action, PlanningInput};
use crate::{
    engine::{
        Plan, Step,
        Step::{Act, Done},
        query,
    },
    record::Record,
    teardown::{Leftover, Thing},
};

pub(crate) fn entry(record: &Record, thing: Thing, host: &NodeName) -> Leftover {
    Leftover {
        thing,
        site: record.site.clone(),
        host: host.clone(),
        uuid: record.uuid,
    }
}

/// Succeeds once these entries are on the ProxmoxCluster's list.
pub(super) fn list_on_cluster(
    input: &PlanningInput<'_>,
    entries: impl Iterator<Item = Leftover>,
) -> Step<Action> {
    let new: Vec<_> = entries
        .filter(|entry| !input.state.listed.contains(entry))
        .collect();
    if new.is_empty() {
        return Done(());
    }
    Act(Action::ListLeftovers(new))
}

/// Lists the disks that our destroy failed to free, so that the cluster removes them.
pub(super) fn unfreed_disks(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    if record.doomed_disks.is_empty() {
        return Ok(Done(()));
    }
    let vm = &input.state.vm;
    let unfreed = match &vm.unfreed {
        Some(known) => known,
        None => input.get(query::Unfreed {
            vmid: record.vmid,
            host: record.host.clone(),
            task: vm.destroy_task.clone().filter(|_| vm.is_destroyed),
        })?,
    };
    let volumes = unfreed.among(record.vmid, &record.doomed_disks);
    let entries = volumes.map(|volume| {
        let disk = Thing::disk(volume.clone(), &record.installation);
        entry(record, disk, &record.host)
    });
    Ok(list_on_cluster(input, entries))
}
