//! Hands what a machine cannot remove over to its ProxmoxCluster.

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

/// Is done once these entries are on the ProxmoxCluster's list.
pub(super) fn hand_over(
    input: &PlanningInput<'_>,
    entries: impl Iterator<Item = Leftover>,
) -> Step<Action> {
    let new: Vec<_> = entries
        .filter(|entry| !input.state.listed.contains(entry))
        .collect();
    if new.is_empty() {
        Done(())
    } else {
        Act(Action::ListLeftovers(new))
    }
}

/// Hands over the disks that our destroy failed to free, so that the cluster removes them.
pub(super) fn unfreed_disks(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    if record.doomed_disks.is_empty() {
        return Ok(Done(()));
    }
    let removal = &input.state.removal;
    let unfreed = match &removal.unfreed {
        Some(known) => known,
        None => input.observations.get(query::Unfreed {
            vmid: record.vmid,
            host: record.host.clone(),
            task: removal.successful_task(),
        })?,
    };
    let entries = unfreed
        .among(record.vmid, &record.doomed_disks)
        .map(|volume| {
            let disk = Thing::disk(volume.clone(), &record.installation);
            entry(record, disk, &record.host)
        });
    Ok(hand_over(input, entries))
}
