//! The events that tell a machine's story. Each is a write, so only milestones have one.

use capve_plan::{
    identity::OwnedVm,
    list,
    machine::VmChange,
    record::{Record, Stage},
};

use super::pass::Pass;

/// A milestone of a VM's removal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Removal {
    ShuttingDown,
    Stopping,
    Destroying,
}

impl Removal {
    pub(super) fn of(change: &VmChange) -> Option<Self> {
        match change {
            VmChange::Shutdown(_) => Some(Self::ShuttingDown),
            VmChange::Stop { .. } => Some(Self::Stopping),
            _ => None,
        }
    }
}

impl Pass<'_> {
    /// Tells what is new in a record that has just been stored.
    pub(super) fn tell_of_record(&self, record: &Record) {
        let place = format!("VM {} on {}", record.vmid, record.host);
        let (reason, note) = match &self.record {
            None if record.clone_call.is_none() => ("Adopted", format!("took over {place}")),
            Some(before) if before.stage != Stage::Started && record.stage == Stage::Started => {
                ("Started", self.started(&place, record))
            }
            Some(before) if before.stage == Stage::Started && record.seeds().next().is_none() => {
                let Some(seed) = before.seeds().next() else {
                    return;
                };
                let has_joined = self.owner.as_ref().and_then(|it| it.node_name()).is_some();
                let cause = if has_joined {
                    "the Node has joined"
                } else {
                    "no Node has joined within an hour"
                };
                let note = format!("{cause}; deleted the seed {}", seed.volume);
                ("SeedRemoved", note)
            }
            _ => return,
        };
        self.context.tell(&*self.machine, reason, &note);
    }

    fn started(&self, place: &str, record: &Record) -> String {
        let mut parts = vec![format!("started {place} with {}", record.sizes)];
        if !record.addresses.is_empty() {
            let addresses = record.addresses.iter().map(|lease| lease.address);
            parts.push(format!("at {}", list(addresses)));
        }
        let steps = self.state.timeline.as_ref().map(|it| it.summary());
        parts.extend(
            steps
                .filter(|it| !it.is_empty())
                .map(|it| format!("({it})")),
        );
        parts.join(" ")
    }

    /// Tells of a call that Proxmox has accepted, unless it only repeats the last.
    pub(super) fn tell_of_removal(&mut self, removal: Removal, vm: &OwnedVm) {
        if self.state.removal.replace(removal) == Some(removal) {
            return;
        }
        let (reason, verb) = match removal {
            Removal::ShuttingDown => ("ShuttingDown", "shutting down"),
            Removal::Stopping => ("Stopping", "powering off"),
            Removal::Destroying => ("Destroying", "destroying"),
        };
        let note = format!("{verb} VM {} on {}", vm.vmid(), vm.host());
        self.context.tell(&*self.machine, reason, &note);
    }
}
