//! Decides whether the VM at a machine's VMID belongs to that machine.
//!
//! A name, a tag or a VMID proves nothing. Only this module can make an [`OwnedVm`], and every
//! action that changes or destroys a VM takes one.

use capve_proxmox::{NodeName, VmConfig, Vmid};

use crate::{
    Cause, Reason, annotation,
    mark::{Mark, Marking},
};

/// What a fresh read found at a VMID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Occupant {
    /// Proxmox says that the id is free.
    Nobody,
    /// A container.
    Container,
    /// The id is taken, by something that the credentials may not read.
    Hidden,
    /// A VM on this host, with this configuration.
    Vm(NodeName, VmConfig),
}

/// A VM that a fresh read has shown to be ours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedVm {
    host: NodeName,
    vmid: Vmid,
    config: VmConfig,
}

impl OwnedVm {
    fn new(host: &NodeName, vmid: Vmid, config: &VmConfig) -> Self {
        let (host, config) = (host.clone(), config.clone());
        Self { host, vmid, config }
    }

    /// The host that the VM is on.
    pub fn host(&self) -> &NodeName {
        &self.host
    }

    /// The VM's id.
    pub fn vmid(&self) -> Vmid {
        self.vmid
    }

    /// The VM's configuration, as it was read.
    pub fn config(&self) -> &VmConfig {
        &self.config
    }

    /// Fails while the VM has a lock, since Proxmox then refuses changes to it.
    pub fn unlocked(&self) -> Result<(), Cause> {
        match self.config.lock() {
            Some(lock) => Err(locked(self.vmid, &self.host, lock)),
            None => Ok(()),
        }
    }
}

/// Who owns the guest at a VMID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The VM is ours.
    Ours(OwnedVm),
    /// Nothing is there.
    Free,
    /// The guest is someone else's, so our VM is not there.
    Foreign,
    /// The guest may be our VM, so it is neither touched nor treated as gone.
    Unsure(Cause),
}

/// What is enough to call a VM ours, besides our UUID in `smbios1` with no mark against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// Only the UUID is enough.
    Uuid,
    /// Our mark alone is enough, since a clone has another UUID until it is configured.
    Mark,
    /// The UUID or the mark is enough, since the operator has said that the VM is ours.
    Either,
}

/// Judges what is at `ours.vmid`.
pub fn judge(ours: &Mark, proof: Proof, occupant: &Occupant) -> Verdict {
    let vmid = ours.vmid;
    let (host, config) = match occupant {
        Occupant::Nobody => return Verdict::Free,
        Occupant::Container => return Verdict::Foreign,
        Occupant::Hidden => return Verdict::Unsure(hidden(vmid)),
        Occupant::Vm(host, config) => (host, config),
    };
    let has_uuid = config.smbios_uuid() == Some(ours.uuid);
    let marking = Marking::of(config.description());
    let named = match &marking {
        Marking::Mark(mark) if mark.uuid == ours.uuid && mark.vmid == vmid => Some(&mark.machine),
        _ => None,
    };
    let has_mark = named == Some(&ours.machine);
    let difference = match (has_uuid, has_mark) {
        (true, true) => None,
        (true, false) if marking == Marking::None => None,
        (true, false) => Some("has this machine's UUID, but a mark that is not this machine's"),
        (false, true) if proof == Proof::Mark => None,
        (false, true) => Some("has this machine's mark, but another UUID in smbios1"),
        (false, false) if named.is_some() => Some("has a mark with this UUID but another name"),
        (false, false) => return anonymous(vmid, host, config),
    };
    match difference {
        Some(difference) if proof != Proof::Either => {
            Verdict::Unsure(unsure(vmid, &format!("on {host} {difference}")))
        }
        _ if config.is_template() => {
            let message = format!("VM {vmid} has been made a template; {}", give_up(vmid));
            Verdict::Unsure(Cause::new(Reason::OwnershipUnsure, message))
        }
        _ => Verdict::Ours(OwnedVm::new(host, vmid, config)),
    }
}

/// Judges what is at the VMID of a template that capve builds. `has_mark` must check the UUID too.
pub(crate) fn judge_template(
    vmid: Vmid,
    has_mark: impl Fn(&VmConfig) -> bool,
    occupant: &Occupant,
) -> Verdict {
    match occupant {
        Occupant::Nobody => Verdict::Free,
        Occupant::Container => Verdict::Foreign,
        Occupant::Hidden => {
            let message = format!(
                "VMID {vmid}, which is meant for the image's template, is taken by something that \
                 the credentials may not read; grant VM.Audit on /vms/{vmid}, or annotate the \
                 ProxmoxCluster with {}={vmid} to leave it alone",
                annotation::GIVE_UP_VM
            );
            Verdict::Unsure(Cause::new(Reason::OwnershipUnsure, message))
        }
        Occupant::Vm(host, config) if has_mark(config) => {
            Verdict::Ours(OwnedVm::new(host, vmid, config))
        }
        Occupant::Vm(host, config) => anonymous(vmid, host, config),
    }
}

/// Judges a VM with neither our UUID nor our mark. While any VM is being created or destroyed, its
/// configuration is a stub with little more than a lock. Unlocking it leaves that stub.
fn anonymous(vmid: Vmid, host: &NodeName, config: &VmConfig) -> Verdict {
    let is_stub = config.name().is_none() && config.smbios_uuid().is_none();
    match config.lock() {
        Some(lock @ ("clone" | "create" | "destroyed")) if is_stub => {
            Verdict::Unsure(locked(vmid, host, lock))
        }
        None if is_stub && config.drives().is_empty() => Verdict::Unsure(Cause::new(
            Reason::OwnershipUnsure,
            format!(
                "VM {vmid} on {host} is the empty stub of an interrupted task; run `qm destroy \
                 {vmid}` there, or {}",
                give_up(vmid)
            ),
        )),
        _ => Verdict::Foreign,
    }
}

/// The cause for a VM that `differs` as described, and that the operator must decide about.
pub(crate) fn unsure(vmid: Vmid, differs: &str) -> Cause {
    let message = format!(
        "VM {vmid} {differs}; if it is this machine's, annotate the ProxmoxMachine with {}={vmid}; \
         otherwise {}",
        annotation::VM_IS_OURS,
        give_up(vmid)
    );
    Cause::new(Reason::OwnershipUnsure, message)
}

fn hidden(vmid: Vmid) -> Cause {
    let message = format!(
        "VMID {vmid} is taken by something that the credentials may not read; grant VM.Audit on \
         /vms/{vmid} or its pool, or {}",
        give_up(vmid)
    );
    Cause::new(Reason::OwnershipUnsure, message)
}

pub(crate) fn give_up(vmid: Vmid) -> String {
    let key = annotation::GIVE_UP_VM;
    format!("annotate the ProxmoxMachine with {key}={vmid} to leave it alone")
}

fn locked(vmid: Vmid, host: &NodeName, lock: &str) -> Cause {
    // What an interrupted clone or destroy leaves is of no use to anyone.
    let (then, disks) = match lock {
        "clone" | "create" | "destroyed" => (
            format!(" && qm destroy {vmid}"),
            ", and look on its storage for a half-copied disk",
        ),
        _ => (String::new(), ""),
    };
    let message = format!(
        "VM {vmid} is locked ({lock}); if no task on {host} is working on it, the lock was left \
         behind, and only root can clear it: run `qm unlock {vmid}{then}` there{disks}"
    );
    Cause::new(Reason::VMLocked, message)
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::{
        Key,
        fixtures::{host, mark, vmid},
    };

    fn verdicts(values: &[(&str, &str)]) -> [&'static str; 3] {
        let occupant = Occupant::Vm(host("pve1"), values.iter().copied().collect());
        [Proof::Uuid, Proof::Mark, Proof::Either].map(|proof| {
            match judge(&mark(), proof, &occupant) {
                Verdict::Ours(_) => "ours",
                Verdict::Free => "free",
                Verdict::Foreign => "foreign",
                Verdict::Unsure(_) => "unsure",
            }
        })
    }

    #[test]
    fn only_the_uuid_and_the_mark_count() {
        let (our_uuid, other_uuid) = (mark().uuid, Uuid::from_u128(9));
        let changed = |change: &dyn Fn(&mut Mark)| {
            let mut mark = mark();
            change(&mut mark);
            mark.to_string()
        };
        let ours = mark().to_string();
        let copy = changed(&|mark| mark.vmid = vmid(400));
        let theirs = changed(&|mark| mark.uuid = other_uuid);
        let renamed = changed(&|mark| mark.machine = Key::new("team", "web-2"));
        for (uuid, description, expected) in [
            (our_uuid, ours.as_str(), ["ours"; 3]),
            (our_uuid, "notes", ["ours"; 3]),
            (our_uuid, &copy, ["unsure", "unsure", "ours"]),
            (our_uuid, &theirs, ["unsure", "unsure", "ours"]),
            (our_uuid, &renamed, ["unsure", "unsure", "ours"]),
            (our_uuid, "capve-mark v2 x", ["unsure", "unsure", "ours"]),
            (other_uuid, &ours, ["unsure", "ours", "ours"]),
            (other_uuid, &renamed, ["unsure", "unsure", "ours"]),
            (other_uuid, &copy, ["foreign"; 3]),
            (other_uuid, &theirs, ["foreign"; 3]),
            (other_uuid, "notes", ["foreign"; 3]),
        ] {
            let smbios = format!("uuid={uuid}");
            let config = [
                ("name", "web-1"),
                ("tags", "capve"),
                ("smbios1", &smbios),
                ("description", description),
            ];
            assert_eq!(verdicts(&config), expected, "{uuid} {description}");
        }
    }

    #[test]
    fn no_proof_makes_a_stub_or_a_template_ours() {
        let smbios = format!("uuid={}", mark().uuid);
        for config in [
            &[
                ("lock", "clone"),
                ("description", " qmclone temporary file"),
            ][..],
            &[("description", " qmclone temporary file")],
            &[("lock", "destroyed")],
            &[("template", "1"), ("smbios1", &smbios)],
        ] {
            assert_eq!(verdicts(config), ["unsure"; 3], "{config:?}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_not_gone() {
        let verdict = judge(&mark(), Proof::Either, &Occupant::Hidden);
        assert!(matches!(verdict, Verdict::Unsure(cause) if cause.message.contains("VM.Audit")));
    }
}
