//! Makes a VM a resource of Proxmox's HA manager, kept within its failure domain, and undoes that.
//!
//! Each machine has a group or a rule of its own, named for its UUID. So none is shared, and none
//! limits how many machines a rollout may have.

use std::collections::BTreeSet;

use capve_api::v1alpha2::PowerState;
use capve_proxmox::{HaStyle, NodeName};

use crate::{
    Reason, domain,
    engine::{
        HaEntries, Pending, Plan, SETTLING_TIME, Step,
        Step::{Act, Done},
        done, query,
    },
    machine::{
        Action, HaChange, PlanningInput, VmChange,
        observed_vm::{VmView, live_power},
        owned_vm,
    },
    ownership::{Owned, OwnedVm},
    record::{Ha, Record},
};

fn name(record: &Record) -> String {
    format!("capve-{}", record.uuid)
}

/// The hosts to keep the VM on, or none for any, if it is to be under HA.
fn wanted(
    input: &PlanningInput<'_>,
    record: &Record,
) -> Result<Option<BTreeSet<NodeName>>, Pending> {
    let (cluster, inventory) = (&input.infra()?.spec, input.inventory()?);
    let is_wanted = input.spec.high_availability.or(cluster.high_availability) == Some(true);
    Ok(is_wanted.then(|| {
        let hosts = record
            .domain
            .as_deref()
            .and_then(|name| domain::hosts(cluster, name));
        let rows = hosts
            .into_iter()
            .flatten()
            .filter_map(|name| inventory.host(name));
        rows.map(|row| row.name.clone()).collect()
    }))
}

fn read<'a>(input: &PlanningInput<'a>, record: &Record) -> Result<&'a HaEntries, Pending> {
    let (vmid, name) = (record.vmid, name(record));
    input.observations.get(query::Ha { vmid, name })
}

fn persist(record: &Record, ha: Option<Ha>) -> Step<Action> {
    Act(Action::Persist(Record {
        ha,
        ..record.clone()
    }))
}

/// Succeeds once a started machine's HA entries are as its specs say.
pub(crate) fn reconcile(input: &PlanningInput<'_>, record: &Record, view: &VmView) -> Plan<Action> {
    let hosts = match (wanted(input, record)?, &record.ha) {
        (None, None) => return Ok(Done(())),
        (None, Some(_)) => {
            let vm = done!(owned_vm::started(input, record)?);
            return undo(input, record, Some(&vm));
        }
        (Some(hosts), Some(ha)) if ha.is_complete && ha.hosts == hosts => return Ok(Done(())),
        (Some(hosts), _) => hosts,
    };
    // A seed on local storage would fail a start elsewhere, and a new resource is started.
    if record.seeds().next().is_some() || view.power != PowerState::Running {
        return Ok(Done(()));
    }
    let begun = Ha {
        hosts,
        is_complete: false,
    };
    if record.ha.as_ref() != Some(&begun) {
        // Checked first, since what the record announces must be undone with the same privileges.
        for privilege in crate::privileges::FOR_HA {
            if !input.may("/", privilege)? {
                let message = format!("highAvailability needs {privilege} on /");
                return Err(Pending::block(Reason::MissingPrivilege, message));
            }
        }
        return Ok(persist(record, Some(begun)));
    }
    done!(register(input, record, &begun.hosts)?);
    settle(input)?;
    let complete = Ha {
        is_complete: true,
        ..begun
    };
    Ok(persist(record, Some(complete)))
}

fn register(
    input: &PlanningInput<'_>,
    record: &Record,
    hosts: &BTreeSet<NodeName>,
) -> Plan<Action> {
    let has = read(input, record)?;
    let name = has.name.clone();
    let group = (has.style == HaStyle::Groups && !hosts.is_empty()).then(|| name.clone());
    let confine = match &has.confinement {
        _ if hosts.is_empty() => None,
        None => Some(HaChange::Confine(has.style, name.clone(), hosts.clone())),
        Some(now) => {
            (now != hosts).then(|| HaChange::Reconfine(has.style, name.clone(), hosts.clone()))
        }
    };
    let join = match &has.resource {
        None => Some(HaChange::Register(group)),
        Some(resource) => {
            // Without a domain, a group that a person has chosen stays.
            let is_ours_to_set = group.is_some() || resource.group.as_ref() == Some(&name);
            (is_ours_to_set && resource.group != group).then_some(HaChange::Regroup(group))
        }
    };
    let next = match has.style {
        HaStyle::Groups => confine.or(join),
        HaStyle::Rules => join.or(confine),
    };
    let Some(change) = next else {
        return match has.confinement {
            Some(_) if hosts.is_empty() => Ok(remove_confinement(record, has)),
            _ => Ok(Done(())),
        };
    };
    let vm = done!(owned_vm::started(input, record)?);
    if live_power(input.power(&vm)?) != PowerState::Running {
        return Err(Pending::wait(
            Reason::VMStopped,
            "the VM is made an HA resource once it runs",
        ));
    }
    Ok(Act(Action::Change(vm, VmChange::Ha(change))))
}

/// Removes what the record announces. Without `vm`, the resource at its VMID is not ours to remove.
pub(crate) fn undo(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: Option<&OwnedVm>,
) -> Plan<Action> {
    match &record.ha {
        None => return Ok(Done(())),
        // So that whoever follows a crash knows that a change may be under way.
        Some(ha) if ha.is_complete => {
            let begun = Ha {
                is_complete: false,
                ..ha.clone()
            };
            return Ok(persist(record, Some(begun)));
        }
        Some(_) => {}
    }
    settle(input)?;
    let has = read(input, record)?;
    if let Some(vm) = vm.filter(|_| has.resource.is_some()) {
        return Ok(Act(Action::Change(
            vm.clone(),
            VmChange::Ha(HaChange::Unregister),
        )));
    }
    if has.confinement.is_some() {
        done!(remove_confinement(record, has));
    }
    Ok(persist(record, None))
}

/// A given-up VM keeps its entries. This removes a group or rule that no resource can be using.
pub(crate) fn drop_unused(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    if record.ha.is_none() {
        return Ok(Done(()));
    }
    settle(input)?;
    let has = read(input, record)?;
    let name = has.name.clone();
    let is_used = (has.resource.as_ref()).is_some_and(|resource| {
        has.style == HaStyle::Rules || resource.group.as_ref() == Some(&name)
    });
    if has.confinement.is_some() && !is_used {
        done!(remove_confinement(record, has));
    }
    Ok(Done(()))
}

fn remove_confinement(record: &Record, has: &HaEntries) -> Step<Action> {
    let name = Owned::ha_name(record, &has.name);
    name.map_or(Done(()), |name| {
        Act(Action::RemoveConfinement(has.style, name))
    })
}

/// A change whose reply was lost could otherwise land on the next VM with this id.
fn settle(input: &PlanningInput<'_>) -> Result<(), Pending> {
    let left = input
        .state
        .ha_in_doubt
        .map(|at| at + SETTLING_TIME + 1 - input.now);
    let Some(left) = left.filter(|&left| left > 0) else {
        return Ok(());
    };
    let message = format!(
        "the end of a change to the VM's HA entries was not seen; waiting up to {SETTLING_TIME} s"
    );
    Err(Pending::wait_for(left, Reason::WaitingForTask, message))
}
