//! The invariants that must hold at every moment, checked change by change.

use std::collections::{BTreeMap, BTreeSet};

use capve_sim::{
    Simulator,
    state::{self, Effect, Target},
};
use serde_json::Value;

use super::{Invariant, Violation, people::People};
use crate::{
    kubernetes::{ApiServer, Change, Kind, Object, items, text},
    recorder, secrets,
};

/// The history of one machine.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
struct Life {
    provider_id: String,
    /// The serials of its VMs that exist.
    vms: BTreeSet<u64>,
    has_started: bool,
    was_provisioned: bool,
    is_deleted: bool,
    /// Something other than the provider stopped or removed its latest VM.
    was_struck: bool,
    /// The operator has taken over responsibility for the machine's VM.
    is_written_off: bool,
}

impl Life {
    /// Whether a VM exists that has run, or has a seed to boot from. Until then the VM uses no
    /// address, and no provider can protect an address that it has not seen yet.
    fn may_use_address(&self, site: &Simulator) -> bool {
        let has_seed = |vm: &state::Vm| vm.config.values().any(|drive| drive.contains(":iso/"));
        let mut vms = site
            .vms()
            .into_iter()
            .filter(|vm| self.vms.contains(&vm.serial));
        vms.any(|vm| self.has_started || has_seed(&vm))
    }
}

/// Follows one management cluster and what its token does at the site. Machines are known by name.
pub(crate) struct Checker {
    token: &'static str,
    journal_read: usize,
    history_read: usize,
    machines: BTreeMap<String, Life>,
    machine_of_vm: BTreeMap<u64, String>,
    machine_of_claim: BTreeMap<String, String>,
    /// The endpoint of each living cluster.
    endpoints: BTreeMap<String, String>,
    /// The identities' pools that held another's VM when the provider came to remove them.
    occupied_pools: BTreeSet<String>,
    pub people: People,
    violation: Option<Violation>,
}

impl Checker {
    pub fn new(token: &'static str) -> Self {
        Self {
            token,
            journal_read: 0,
            history_read: 0,
            machines: BTreeMap::new(),
            machine_of_vm: BTreeMap::new(),
            machine_of_claim: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            occupied_pools: BTreeSet::new(),
            people: People::default(),
            violation: None,
        }
    }

    pub fn verdict(&self) -> Result<(), Violation> {
        self.violation.clone().map_or(Ok(()), Err)
    }

    /// Whether something other than the provider stopped or removed a machine's VM.
    pub fn was_struck(&self, machine: &str) -> bool {
        self.machines
            .get(machine)
            .is_some_and(|life| life.was_struck)
    }

    pub fn write_off(&mut self, machine: &str) {
        self.machines
            .entry(machine.to_owned())
            .or_default()
            .is_written_off = true;
    }

    pub fn is_written_off(&self, machine: &str) -> bool {
        self.machines
            .get(machine)
            .is_some_and(|life| life.is_written_off)
    }

    /// Whether someone else made a VM, or the operator has taken it over.
    pub fn is_anothers(&self, vm: &state::Vm) -> bool {
        let machine = vm.created_with.get("name");
        vm.created.caller != self.token || machine.is_some_and(|name| self.is_written_off(name))
    }

    pub fn was_occupied(&self, pool: &str) -> bool {
        self.occupied_pools.contains(pool)
    }

    pub fn has_written_off(&self) -> bool {
        self.machines.values().any(|life| life.is_written_off)
    }

    /// Whether a seed or a claim of this name was made for a machine that is written off.
    pub fn is_of_written_off(&self, name: &str) -> bool {
        let mut lives = self.machines.iter().filter(|(_, life)| life.is_written_off);
        lives.any(|(machine, life)| {
            let uuid = life.provider_id.strip_prefix("proxmox://");
            name.starts_with(&format!("{machine}-net"))
                || uuid.is_some_and(|uuid| name.contains(uuid))
        })
    }

    pub fn report_exit(&mut self) {
        self.record(Err(Invariant::Conduct.broken("the controllers stopped")));
    }

    pub fn check_secrecy(&mut self, place: &str, text: &str) {
        if let Some(line) = secrets::is_revealed_in(text)
            .then(|| text.lines().find(|it| secrets::is_revealed_in(it)))
        {
            let line = line.unwrap_or_default();
            self.record(Err(
                Invariant::Secrecy.broken(format!("{place} shows a secret: {line}"))
            ));
        }
    }

    fn record(&mut self, verdict: Result<(), Violation>) {
        if let (Err(violation), None) = (verdict, &self.violation) {
            recorder::note(|| format!("VIOLATION {violation}"));
            self.violation = Some(violation);
        }
    }

    pub fn catch_up(&mut self, server: &ApiServer, site: &Simulator) {
        for change in site.journal(self.journal_read) {
            self.journal_read += 1;
            let verdict = self.follow_site(&change, site);
            let verdict = verdict.and_then(|()| self.check_reservations(&change, server, site));
            let verdict = verdict.and_then(|()| self.check_quotas(&change, server, site));
            self.record(verdict);
        }
        for change in server.store().history().iter().skip(self.history_read) {
            self.history_read += 1;
            if change.after.key().kind != Kind::Secret {
                self.check_strings(&change.after, &change.after);
            }
            let verdict = self.follow_server(change, site);
            let verdict = verdict.and_then(|()| self.people.follow_server(change));
            self.record(verdict);
        }
        self.check_secrecy("the log", &recorder::take_logs());
        for mistake in server
            .take_mistakes()
            .into_iter()
            .chain(recorder::take_panics())
        {
            self.record(Err(Invariant::Conduct.broken(mistake)));
        }
    }

    fn check_strings(&mut self, object: &Object, value: &Value) {
        match value {
            Value::String(text) => self.check_secrecy(object.key().kind.name(), text),
            Value::Array(list) => list.iter().for_each(|it| self.check_strings(object, it)),
            Value::Object(fields) => fields
                .values()
                .for_each(|it| self.check_strings(object, it)),
            _ => {}
        }
    }

    fn follow_site(&mut self, change: &state::Change, site: &Simulator) -> Result<(), Violation> {
        let (Target::Vm { creator, .. }
        | Target::Volume { creator, .. }
        | Target::Pool { creator, .. }
        | Target::HaConfinement { creator, .. }
        | Target::Access { creator, .. }) = &change.target
        else {
            return Ok(());
        };
        if change.origin.caller == self.token {
            let (call, effect, target) = (&change.origin.call, change.effect, &change.target);
            let is_moved = matches!(target, Target::Volume { volid, .. } if self.people.moved_disks.contains(volid));
            if creator != self.token && !is_moved {
                return Err(Invariant::NoHarm.broken(format!("{call} {effect:?} {target:?}")));
            }
            self.people.check_change(change, site)?;
        }
        match change.target {
            Target::Vm { vmid, serial, .. } if creator == self.token => {
                self.follow_vm(change, vmid, serial, site)
            }
            // An identity's user is removed right before its pool.
            Target::Access { ref name, .. }
                if change.effect == Effect::Removed && name.starts_with("user ") =>
            {
                let is_users =
                    |pool: &String| pool.rsplit('/').next().is_some_and(|it| name.contains(it));
                let others = site.vms().into_iter().filter(|vm| self.is_anothers(vm));
                let pools: Vec<_> = others.filter_map(|vm| vm.pool).filter(is_users).collect();
                self.occupied_pools.extend(pools);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn follow_vm(
        &mut self,
        change: &state::Change,
        vmid: u32,
        serial: u64,
        site: &Simulator,
    ) -> Result<(), Violation> {
        let name = self.machine_of_vm.entry(serial).or_insert_with(|| {
            let vm = site.vm(vmid).filter(|vm| vm.serial == serial);
            let vm = vm.or_else(|| {
                site.state()
                    .ended
                    .into_iter()
                    .find(|vm| vm.serial == serial)
            });
            (vm.filter(|vm| !super::is_from_image(vm)))
                .and_then(|mut vm| vm.created_with.remove("name"))
                .unwrap_or_default()
        });
        if name.is_empty() {
            return Ok(());
        }
        let life = self.machines.entry(name.clone()).or_default();
        let is_by_us = change.origin.caller == self.token;
        let broken = |invariant: Invariant, what: &str| {
            Err(invariant.broken(format!("VM {vmid} of {name} {what}")))
        };
        if change.effect == Effect::Removed {
            life.vms.remove(&serial);
        }
        match change.effect {
            Effect::Created if life.has_started => {
                return broken(Invariant::OneVm, "replaces one that had started");
            }
            Effect::Created if !life.vms.is_empty() => {
                return broken(Invariant::OneVm, "is its second");
            }
            Effect::Created => {
                life.vms.insert(serial);
                life.was_struck = false;
            }
            Effect::Started if is_by_us && life.was_provisioned => {
                return broken(
                    Invariant::NoHarm,
                    "was started again after someone stopped it",
                );
            }
            Effect::Started => life.has_started = true,
            Effect::Stopped | Effect::Removed if !is_by_us => life.was_struck = true,
            Effect::Stopped | Effect::Removed if life.has_started && !life.is_deleted => {
                return broken(
                    Invariant::NoHarm,
                    "was stopped or destroyed while its machine lives",
                );
            }
            Effect::Booted if !life.is_written_off => return self.check_boot(vmid, site),
            _ => {}
        }
        Ok(())
    }

    fn check_quotas(
        &self,
        change: &state::Change,
        server: &ApiServer,
        site: &Simulator,
    ) -> Result<(), Violation> {
        let resources: &[&str] = match (change.effect, change.detail.as_str()) {
            _ if change.origin.caller != self.token => return Ok(()),
            (Effect::Created, _) => &["machines"],
            (Effect::Changed, detail) if detail.contains("cores") || detail.contains("sockets") => {
                &["vcpus"]
            }
            (Effect::Changed, detail) if detail.contains("memory") => &["memoryMiB"],
            _ => return Ok(()),
        };
        let Target::Vm { serial, .. } = &change.target else {
            return Ok(());
        };
        let vms = || {
            let mut vms = site.vms();
            vms.retain(|vm| {
                self.machine_of_vm
                    .get(&vm.serial)
                    .is_some_and(|name| !name.is_empty() && !self.is_written_off(name))
            });
            vms
        };
        let machine = self.machine_of_vm.get(serial);
        machine.map_or(Ok(()), |machine| {
            super::quota::check(&server.store(), vms, machine, resources)
        })
    }

    /// A guest may boot only with addresses that are reserved.
    fn check_reservations(
        &self,
        change: &state::Change,
        server: &ApiServer,
        site: &Simulator,
    ) -> Result<(), Violation> {
        let (Effect::Booted, Target::Vm { vmid, serial, .. }) = (change.effect, &change.target)
        else {
            return Ok(());
        };
        if self
            .machine_of_vm
            .get(serial)
            .is_none_or(|machine| self.is_written_off(machine))
        {
            return Ok(());
        }
        let reserved = server.store().list(Kind::IpAddress);
        let system = site.guest(*vmid).and_then(|guest| guest.system);
        let mut addresses = system
            .iter()
            .flat_map(|it| &it.interfaces)
            .flat_map(|it| {
                it.addresses
                    .iter()
                    .filter(|address| !it.leased.contains(address))
            })
            .map(|it| it.addr().to_string());
        match addresses.find(|address| reserved.iter().all(|it| it["spec"]["address"] != *address))
        {
            Some(address) => Err(Invariant::OneVm.broken(format!(
                "VM {vmid} booted with {address}, which is not reserved"
            ))),
            None => Ok(()),
        }
    }

    fn follow_server(&mut self, change: &Change, site: &Simulator) -> Result<(), Violation> {
        let object = &change.after;
        match object.key().kind {
            Kind::ProxmoxMachine => return self.follow_machine(change),
            Kind::IpAddressClaim => {
                if let Some(owner) = object
                    .owners()
                    .iter()
                    .find(|it| it["kind"] == "ProxmoxMachine")
                {
                    self.machine_of_claim
                        .insert(object.name().to_owned(), text(&owner["name"]).to_owned());
                }
            }
            Kind::ProxmoxCluster => {
                let host = text(&object["spec"]["controlPlaneEndpoint"]["host"]).to_owned();
                if change.remains && !object.is_deleting() {
                    self.endpoints.insert(object.name().to_owned(), host);
                } else {
                    self.endpoints.remove(object.name());
                }
            }
            Kind::IpAddress
                if !change.remains
                    && self.endpoints.iter().any(|(cluster, host)| {
                        object["spec"]["address"] == *host
                            && object.name().starts_with(&format!("{cluster}-"))
                    }) =>
            {
                return Err(Invariant::OneVm.broken(format!(
                    "the endpoint {} was released while its cluster lives",
                    object.name()
                )));
            }
            Kind::IpAddress if !change.remains => {
                let machine = self
                    .machine_of_claim
                    .get(text(&object["spec"]["claimRef"]["name"]));
                let life = machine.and_then(|machine| self.machines.get(machine));
                if life.is_some_and(|life| life.may_use_address(site) && !life.is_written_off)
                    || machine.is_some_and(|machine| self.people.has_running_copy(machine, site))
                {
                    let address = &object["spec"]["address"];
                    let detail = format!(
                        "{address} of {} was released while its VM may use it",
                        object.name()
                    );
                    return Err(Invariant::OneVm.broken(detail));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn follow_machine(&mut self, change: &Change) -> Result<(), Violation> {
        let machine = &change.after;
        let broken = |invariant: Invariant, what: &str| {
            Err(invariant.broken(format!("{} {what}", machine.key())))
        };
        let life = self.machines.entry(machine.name().to_owned()).or_default();
        life.is_deleted |= machine.is_deleting() || !change.remains;
        let provider_id = text(&machine["spec"]["providerID"]);
        if life.provider_id.is_empty() {
            provider_id.clone_into(&mut life.provider_id);
        } else if life.provider_id != provider_id {
            return broken(Invariant::OneVm, "changed its provider ID");
        }
        if machine.is_provisioned() {
            life.was_provisioned = true;
            let has_address = items(&machine["status"]["addresses"])
                .iter()
                .any(|it| it["type"] == "InternalIP");
            if !life.has_started || !machine.is_deleting() && !has_address {
                return broken(
                    Invariant::Progress,
                    "is provisioned without a started VM or an address",
                );
            }
        }
        if !change.remains && !life.vms.is_empty() && !life.is_written_off {
            return broken(Invariant::NoLeak, "is gone, but its VM is not");
        }
        Ok(())
    }

    /// A guest must find a whole seed, with addresses that no other guest on its network has.
    fn check_boot(&self, vmid: u32, site: &Simulator) -> Result<(), Violation> {
        let guests = site.guests();
        let Some(guest) = guests.iter().find(|guest| guest.vmid == vmid) else {
            return Ok(());
        };
        let Some(system) = &guest.system else {
            return Err(Invariant::Progress.broken(format!(
                "VM {vmid} booted without a seed: {:?}",
                guest.status
            )));
        };
        // Only a tag shows a written-off VM's address, and storms refuse tags and hide rows.
        let is_written_off = |vmid| {
            let machine = site
                .vm(vmid)
                .and_then(|vm| self.machine_of_vm.get(&vm.serial));
            machine.is_some_and(|machine| self.is_written_off(machine))
        };
        let network = |vmid| {
            let device = site
                .vm(vmid)
                .and_then(|mut vm| vm.config.remove("net0"))
                .unwrap_or_default();
            let parts = device
                .split(',')
                .filter(|part| part.starts_with("bridge=") || part.starts_with("tag="));
            parts.collect::<String>()
        };
        let others = guests
            .iter()
            .filter(|other| other.vmid != vmid && !is_written_off(other.vmid))
            .filter(|other| network(other.vmid) == network(vmid))
            .filter_map(|other| other.system.as_ref());
        match others
            .flat_map(|other| &other.addresses)
            .find(|address| system.addresses.contains(address))
        {
            Some(address) => {
                Err(Invariant::OneVm.broken(format!("VM {vmid} and another both have {address}")))
            }
            None => Ok(()),
        }
    }
}
