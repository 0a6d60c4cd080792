//! Makes a VM a resource of Proxmox's HA manager, kept within its failure domain, and undoes that.
//!
//! Each machine has its own group or rule, named for its UUID. A shared one could limit how many
//! machines a rollout may have.

use std::collections::BTreeSet;

use capve_api::v1alpha2::PowerState;
use capve_proxmox::{HaStyle, NodeName};

use crate::{
    Cause, Reason, domain,
    engine::{
        HaEntries, Pending, Plan, SETTLING_TIME, Step,
        Step::{Act, Done},
        done, query, settled,
    },
    machine::{
        Action, HaChange, PlanningInput, VmChange,
        action::persist,
        observed_vm::{VmView, live_power},
        owned_vm,
    },
    ownership::{Owned, OwnedVm},
    privileges,
    record::{Ha, Record},
};

/// The hosts to keep the VM on, where an empty set allows any. `None` if HA is not desired.
fn desired_hosts(
    input: &PlanningInput<'_>,
    record: &Record,
) -> Result<Option<BTreeSet<NodeName>>, Pending> {
    let (cluster, inventory) = (&input.infra()?.spec, input.inventory()?);
    let is_wanted = input.spec.high_availability.or(cluster.high_availability) == Some(true);
    Ok(is_wanted.then(|| {
        let domain = record.domain.as_deref();
        let hosts = domain.and_then(|name| domain::hosts(cluster, name));
        let names = hosts.into_iter().flatten();
        let rows = names.filter_map(|name| inventory.host(name));
        rows.map(|row| row.name.clone()).collect()
    }))
}

fn read<'a>(input: &PlanningInput<'a>, record: &Record) -> Result<&'a HaEntries, Pending> {
    let (vmid, name) = (record.vmid, format!("capve-{}", record.uuid));
    input.get(query::Ha { vmid, name })
}

/// Succeeds once a started machine's HA entries are as its specs say.
pub(crate) fn reconcile(input: &PlanningInput<'_>, record: &Record, view: &VmView) -> Plan<Action> {
    let hosts = match (desired_hosts(input, record)?, &record.ha) {
        (None, None) => return Ok(Done(())),
        (None, Some(_)) => {
            let vm = done!(owned_vm::started(input, record)?);
            return undo(input, record, Some(&vm));
        }
        (Some(hosts), Some(ha)) if ha.is_complete && ha.hosts == hosts => return Ok(Done(())),
        (Some(hosts), _) => hosts,
    };
    // A seed on local storage would fail a start on another host, and HA starts a stopped VM.
    if record.seeds().next().is_some() || view.power != PowerState::Running {
        return Ok(Done(()));
    }
    let mut ha = Ha {
        hosts,
        is_complete: false,
    };
    if record.ha.as_ref() != Some(&ha) {
        // The privileges come first, since undoing what the record announces needs them too.
        for privilege in privileges::FOR_HA {
            if !input.may("/", privilege)? {
                let message = format!("highAvailability needs {privilege} on /");
                return Err(Pending::block(Reason::MissingPrivilege, message));
            }
        }
        return Ok(persist(record, |it| it.ha = Some(ha)));
    }
    done!(register(input, record, &ha.hosts)?);
    wait_for_lost_change(input)?;
    ha.is_complete = true;
    Ok(persist(record, |it| it.ha = Some(ha)))
}

fn register(
    input: &PlanningInput<'_>,
    record: &Record,
    hosts: &BTreeSet<NodeName>,
) -> Plan<Action> {
    let entries = read(input, record)?;
    let (style, name) = (entries.style, &entries.name);
    let group = (style == HaStyle::Groups && !hosts.is_empty()).then(|| name.clone());
    let confine = match &entries.confinement {
        _ if hosts.is_empty() => None,
        None => Some(HaChange::Confine(style, name.clone(), hosts.clone())),
        Some(now) => {
            (now != hosts).then(|| HaChange::Reconfine(style, name.clone(), hosts.clone()))
        }
    };
    let join = match &entries.resource {
        None => Some(HaChange::Register(group)),
        Some(resource) => {
            // Without a domain, a group that the operator has chosen stays.
            let is_ours_to_set = group.is_some() || resource.group.as_ref() == Some(name);
            (is_ours_to_set && resource.group != group).then_some(HaChange::Regroup(group))
        }
    };
    let next = match style {
        HaStyle::Groups => confine.or(join),
        HaStyle::Rules => join.or(confine),
    };
    let Some(change) = next else {
        if hosts.is_empty() {
            done!(remove_confinement(record, entries));
        }
        return Ok(Done(()));
    };
    let vm = done!(owned_vm::started(input, record)?);
    if live_power(input.power(&vm)?) != PowerState::Running {
        let message = "the VM is made an HA resource once it runs";
        return Err(Pending::wait(Reason::VMStopped, message));
    }
    Ok(Act(Action::Change(vm, VmChange::Ha(change))))
}

/// Removes what the record announces. Without `vm`, the resource at its VMID is not ours to remove.
pub(crate) fn undo(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: Option<&OwnedVm>,
) -> Plan<Action> {
    let Some(mut ha) = record.ha.clone() else {
        return Ok(Done(()));
    };
    // After a crash, the next manager must know that a change may be under way.
    if ha.is_complete {
        ha.is_complete = false;
        return Ok(persist(record, |it| it.ha = Some(ha)));
    }
    wait_for_lost_change(input)?;
    let entries = read(input, record)?;
    if let Some(vm) = vm.filter(|_| entries.resource.is_some()) {
        let change = VmChange::Ha(HaChange::Unregister);
        return Ok(Act(Action::Change(vm.clone(), change)));
    }
    done!(remove_confinement(record, entries));
    Ok(persist(record, |it| it.ha = None))
}

/// Removes a group or rule that no resource can be using. A given-up VM keeps its other entries.
pub(crate) fn drop_unused(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    if record.ha.is_none() {
        return Ok(Done(()));
    }
    wait_for_lost_change(input)?;
    let entries = read(input, record)?;
    let is_used = (entries.resource.as_ref()).is_some_and(|resource| {
        entries.style == HaStyle::Rules || resource.group.as_ref() == Some(&entries.name)
    });
    if is_used {
        return Ok(Done(()));
    }
    Ok(remove_confinement(record, entries))
}

fn remove_confinement(record: &Record, entries: &HaEntries) -> Step<Action> {
    match Owned::ha_name(record, &entries.name) {
        Some(name) if entries.confinement.is_some() => {
            Act(Action::RemoveConfinement(entries.style, name))
        }
        _ => Done(()),
    }
}

/// Waits out a change whose reply was lost, which could otherwise hit the next VM with this id.
fn wait_for_lost_change(input: &PlanningInput<'_>) -> Result<(), Pending> {
    let Some(sent_at) = input.state.ha_in_doubt else {
        return Ok(());
    };
    let message = format!(
        "the end of a change to the VM's HA entries was not seen; waiting up to {SETTLING_TIME} s"
    );
    let cause = Cause::new(Reason::WaitingForTask, message);
    settled(sent_at, input.now, cause)
}
