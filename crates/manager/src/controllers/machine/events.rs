//! A machine's Kubernetes events. Each event costs a write, so only milestones have one.

use capve_plan::{
    list,
    ownership::OwnedVm,
    record::{Record, Stage},
};

use super::{scope::MachineScope, timeline::Timeline};

/// A milestone of a VM's removal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Removal {
    ShuttingDown,
    Stopping,
    Destroying,
}

impl Removal {
    /// The event's reason and note.
    pub(super) fn event(self, vm: &OwnedVm) -> (&'static str, String) {
        let (reason, verb) = match self {
            Self::ShuttingDown => ("ShuttingDown", "shutting down"),
            Self::Stopping => ("Stopping", "powering off"),
            Self::Destroying => ("Destroying", "destroying"),
        };
        (reason, format!("{verb} VM {} on {}", vm.vmid(), vm.host()))
    }
}

/// The reason and the note of the event for a new record, if the record marks a milestone.
pub(super) fn of_record(
    scope: &MachineScope<'_>,
    timeline: Option<&Timeline>,
    record: &Record,
) -> Option<(&'static str, String)> {
    let place = format!("VM {} on {}", record.vmid, record.host);
    match &scope.record {
        None if record.clone_call.is_none() => Some(("Adopted", format!("took over {place}"))),
        Some(before) if before.stage != Stage::Started && record.stage == Stage::Started => {
            Some(("Started", started(&place, timeline, record)))
        }
        Some(before) if before.stage == Stage::Started && record.seeds().next().is_none() => {
            let seed = &before.seeds().next()?.volume;
            let trigger = if scope.has_joined() {
                "the Node has joined"
            } else {
                "no Node has joined within an hour"
            };
            Some(("SeedRemoved", format!("{trigger}; deleted the seed {seed}")))
        }
        _ => None,
    }
}

fn started(place: &str, timeline: Option<&Timeline>, record: &Record) -> String {
    let mut parts = vec![format!("started {place} with {}", record.sizes)];
    if !record.addresses.is_empty() {
        let addresses = record.addresses.iter().map(|it| it.address);
        parts.push(format!("at {}", list(addresses)));
    }
    let steps = timeline.map(Timeline::summary).filter(|it| !it.is_empty());
    parts.extend(steps.map(|steps| format!("({steps})")));
    parts.join(" ")
}
