//! Makes a VM a resource of Proxmox's HA manager, kept within its failure domain, and undoes that.
//!
//! Each machine has a group or a rule of its own, named for its UUID. So none is shared, and none
//! limits how many machines a rollout may have.

use std::collections::BTreeSet;

use capve_api::v1alpha2::PowerState;
use capve_proxmox::{HaResource, HaStyle, NodeName};

use super::{
    Action, Facts, Flow, Question, SETTLING_TIME, Step, VmChange, facts::ask, living,
    memory::VmView, seconds,
};
use crate::{
    Reason, Why, domain,
    identity::OwnedVm,
    provenance::Owned,
    record::{Ha, Record},
};

/// What the HA manager has for a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HaFacts {
    /// Whether it has groups or rules.
    pub style: HaStyle,
    /// The entry of the machine's VMID.
    pub resource: Option<HaResource>,
    /// The hosts of the machine's group or rule.
    pub confinement: Option<BTreeSet<NodeName>>,
    /// The name of that group or rule. An upgrade to release 9 gives it another than capve did.
    pub name: String,
}

/// A change to a VM's HA entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HaChange {
    /// Make it a resource, in this group.
    Register(Option<String>),
    /// Move it into this group, or out of any.
    Regroup(Option<String>),
    /// Make the group or rule of this name, for these hosts.
    Confine(HaStyle, String, BTreeSet<NodeName>),
    /// Give that group or rule these hosts.
    Reconfine(HaStyle, String, BTreeSet<NodeName>),
    /// Take it out of HA.
    Unregister,
}

fn name(record: &Record) -> String {
    format!("capve-{}", record.uuid)
}

/// The hosts to keep the VM on, or none for any, if it is to be under HA.
fn wanted(facts: &Facts<'_>, record: &Record) -> Flow<Option<BTreeSet<NodeName>>> {
    let (cluster, inventory) = (&facts.infra()?.spec, facts.inventory()?);
    let is_wanted = facts.spec.high_availability.or(cluster.high_availability) == Some(true);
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

fn read<'a>(facts: &Facts<'a>, record: &Record) -> Flow<&'a HaFacts> {
    ask(facts.answers.ha.as_ref(), || {
        Question::Ha(record.vmid, name(record))
    })
}

fn remember(record: &Record, ha: Option<Ha>) -> Flow {
    Err(Action::Remember(Record {
        ha,
        ..record.clone()
    })
    .into())
}

/// Succeeds once a started machine's HA entries are as its specs say.
pub(super) fn keep(facts: &Facts<'_>, record: &Record, view: &VmView) -> Flow {
    let hosts = match (wanted(facts, record)?, &record.ha) {
        (None, None) => return Ok(()),
        (None, Some(_)) => return undo(facts, record, Some(&living::owned(facts, record)?)),
        (Some(hosts), Some(ha)) if ha.is_complete && ha.hosts == hosts => return Ok(()),
        (Some(hosts), _) => hosts,
    };
    // A seed on local storage would fail a start elsewhere, and a new resource is started.
    if record.seeds().next().is_some() || view.power != PowerState::Running {
        return Ok(());
    }
    let begun = Ha {
        hosts,
        is_complete: false,
    };
    if record.ha.as_ref() != Some(&begun) {
        // Checked first, since what the record announces must be undone with the same privileges.
        for privilege in crate::privileges::FOR_HA {
            if !facts.may("/", privilege)? {
                let message = format!("highAvailability needs {privilege} on /");
                return Err(Step::block(Reason::MissingPrivilege, message));
            }
        }
        return remember(record, Some(begun));
    }
    register(facts, record, &begun.hosts)?;
    settle(facts)?;
    remember(
        record,
        Some(Ha {
            is_complete: true,
            ..begun
        }),
    )
}

fn register(facts: &Facts<'_>, record: &Record, hosts: &BTreeSet<NodeName>) -> Flow {
    let has = read(facts, record)?;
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
            Some(_) if hosts.is_empty() => remove_confinement(record, has),
            _ => Ok(()),
        };
    };
    let vm = living::owned(facts, record)?;
    if living::live_power(facts.power(&vm)?) != PowerState::Running {
        return Err(Step::wait(
            Reason::VMStopped,
            "the VM is made an HA resource once it runs",
        ));
    }
    Err(VmChange::Ha(change).of(vm))
}

/// Removes what the record announces. Without `vm`, the resource at its VMID is not ours to remove.
pub(super) fn undo(facts: &Facts<'_>, record: &Record, vm: Option<&OwnedVm>) -> Flow {
    match &record.ha {
        None => return Ok(()),
        // So that whoever follows a crash knows that a change may be under way.
        Some(ha) if ha.is_complete => {
            return remember(
                record,
                Some(Ha {
                    is_complete: false,
                    ..ha.clone()
                }),
            );
        }
        Some(_) => {}
    }
    settle(facts)?;
    let has = read(facts, record)?;
    if let Some(vm) = vm.filter(|_| has.resource.is_some()) {
        return Err(VmChange::Ha(HaChange::Unregister).of(vm.clone()));
    }
    if has.confinement.is_some() {
        remove_confinement(record, has)?;
    }
    remember(record, None)
}

/// A given-up VM keeps its entries. This removes a group or rule that no resource can be using.
pub(super) fn drop_unused(facts: &Facts<'_>, record: &Record) -> Flow {
    if record.ha.is_none() {
        return Ok(());
    }
    settle(facts)?;
    let has = read(facts, record)?;
    let name = has.name.clone();
    let is_used = (has.resource.as_ref()).is_some_and(|resource| {
        has.style == HaStyle::Rules || resource.group.as_ref() == Some(&name)
    });
    if has.confinement.is_some() && !is_used {
        remove_confinement(record, has)?;
    }
    Ok(())
}

fn remove_confinement(record: &Record, has: &HaFacts) -> Flow {
    match Owned::ha_name(record, &has.name) {
        Some(name) => Err(Action::RemoveConfinement(has.style, name).into()),
        None => Ok(()),
    }
}

/// A change whose reply was lost could otherwise land on the next VM with this id.
fn settle(facts: &Facts<'_>) -> Flow {
    let left = facts
        .memory
        .ha_in_doubt
        .map(|at| at + SETTLING_TIME + 1 - facts.now);
    let Some(left) = left.filter(|&left| left > 0) else {
        return Ok(());
    };
    let message = format!(
        "the end of a change to the VM's HA entries was not seen; waiting up to {SETTLING_TIME} s"
    );
    Err(Step::Wait(
        Why::new(Reason::WaitingForTask, message),
        Some(seconds(left)),
    ))
}
