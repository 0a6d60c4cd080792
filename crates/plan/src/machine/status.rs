//! A machine's status. It is only a report: all of it can be rebuilt, and none of it is acted on.

use capve_api::v1alpha2::{
    AddressType, DeviceAddresses, DeviceStatus, Initialization, MachineAddress, PowerState,
    ProxmoxMachine, ProxmoxMachineStatus,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    Facts, GuestReport, copies, dynamic,
    facts::vanished,
    memory::{Finding, VmView},
    takeover,
};
use crate::{
    Reason, Why,
    conditions::{
        Conditions, GUEST_BOOTSTRAPPED, OLD_VM_PROVISIONED, READY, SIZE_APPLIED, Truth,
        VM_PROVISIONED, VM_SYNCED,
    },
    list,
    record::{Asked, Lease, Record, Stage},
};

/// The status of a paused machine: as it was, but for saying so.
pub fn paused_status(
    machine: &ProxmoxMachine,
    has_cluster: bool,
    now: Timestamp,
) -> ProxmoxMachineStatus {
    let mut status = machine.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&status.conditions, machine.metadata.generation, now);
    conditions.pause(has_cluster);
    status.conditions = conditions.finish();
    status
}

/// The status after a pass that ended waiting for `why`, or with nothing left to do.
pub fn status(
    facts: &Facts<'_>,
    why: Option<&Why>,
    retry_at: Option<Timestamp>,
    now: Timestamp,
) -> ProxmoxMachineStatus {
    let facts = &Facts {
        record: facts.record.filter(|_| !copies::is_suspected(facts)),
        ..*facts
    };
    let mut status = facts.machine.status.clone().unwrap_or_default();
    let mut conditions =
        Conditions::new(&status.conditions, facts.machine.metadata.generation, now);
    conditions.resume();
    let is_started = facts
        .record
        .map_or(facts.machine.is_provisioned(), |record| {
            record.stage == Stage::Started && !dynamic::holds_up(facts, record)
        });

    if is_started {
        match why {
            Some(why) => conditions.set(VM_SYNCED, Truth::False, why),
            None => conditions.set_true(VM_SYNCED, Reason::Synced),
        }
    }
    match (facts.record, why) {
        (Some(record), _) if is_started && !facts.is_deleting() => {
            conditions.set_true(VM_PROVISIONED, Reason::Provisioned);
            report_vm(facts, record, why, &mut status, &mut conditions);
            report_guest(facts, &mut conditions);
            report_sizes(facts, record, why, &mut conditions);
        }
        (_, Some(why)) if !is_started || facts.is_deleting() => {
            conditions.set(READY, Truth::False, why);
            if !takeover::is_pending(facts) {
                conditions.set(VM_PROVISIONED, Truth::False, why);
            }
        }
        _ => {}
    }
    // Until a machine is taken over, what CAPMOX wrote is all that says how far it came.
    if !takeover::is_pending(facts) {
        conditions.remove(OLD_VM_PROVISIONED);
        let task = facts.memory.running().find(|(job, _)| job.concerns_vm());
        status.task_ref = task.map(|(_, upid)| upid.to_string());
        status.retry_after = retry_at
            .and_then(|at| Timestamp::from_second(at.as_second()).ok())
            .map(Time);
        status.vm_status = Some(if is_started { "ready" } else { "pending" }.into());
    }
    if let Some(record) = facts.record {
        report_record(facts, record, &mut status);
    }
    status.conditions = conditions.finish();
    status
}

fn report_record(facts: &Facts<'_>, record: &Record, status: &mut ProxmoxMachineStatus) {
    status.bootstrap_data_provided = (record.stage != Stage::Creating).then_some(true);
    if record.stage != Stage::Started || status.proxmox_node.is_none() {
        status.proxmox_node = Some(record.host.to_string());
    }
    status.failure_domain.clone_from(&record.domain);
    status.site.clone_from(&record.site);
    if record.stage != Stage::Started || dynamic::holds_up(facts, record) {
        return;
    }
    status.initialization = Some(Initialization::PROVISIONED);
    let mut primaries: Vec<_> = record
        .addresses
        .iter()
        .filter(|lease| lease.primary)
        .collect();
    primaries.sort_by_key(|lease| lease.address.is_ipv6());
    let address = |type_, address| MachineAddress { type_, address };
    let internal = primaries
        .iter()
        .map(|lease| address(AddressType::InternalIP, lease.address.to_string()));
    status.addresses = [address(AddressType::Hostname, facts.key().name)]
        .into_iter()
        .chain(internal)
        .collect();

    let mut devices: Vec<_> = record
        .addresses
        .iter()
        .map(|lease| lease.device.as_str())
        .collect();
    devices.sort_unstable();
    devices.dedup();
    let per_device = devices
        .into_iter()
        .map(|device| by_family(device, &of_device(record, device)));
    let default = (!primaries.is_empty()).then(|| by_family("default", &primaries));
    status.ip_addresses = default.into_iter().chain(per_device).collect();
}

fn of_device<'a>(record: &'a Record, device: &str) -> Vec<&'a Lease> {
    record
        .addresses
        .iter()
        .filter(|lease| lease.device == device)
        .collect()
}

fn by_family(net: &str, leases: &[&Lease]) -> DeviceAddresses {
    let family = |is_ipv6| {
        let leases = leases
            .iter()
            .filter(|lease| lease.address.is_ipv6() == is_ipv6);
        leases.map(|lease| lease.address.to_string()).collect()
    };
    DeviceAddresses {
        net: net.into(),
        ipv4: family(false),
        ipv6: family(true),
    }
}

/// `Ready` says what was last known of the VM. Losing sight of Proxmox does not change it, or a
/// health check would replace every machine when a token expires.
fn report_vm(
    facts: &Facts<'_>,
    record: &Record,
    why: Option<&Why>,
    status: &mut ProxmoxMachineStatus,
    conditions: &mut Conditions,
) {
    let host_is_down = facts
        .inventory
        .ok()
        .and_then(|inventory| inventory.reachable(&inventory.vm(record.vmid)?.node).err());
    let finding = facts
        .memory
        .sighting
        .as_ref()
        .map(|sighting| &sighting.finding);
    let (truth, why, power) = match (host_is_down, finding) {
        (Some(why), _) => (Truth::Unknown, why, PowerState::Unknown),
        (_, Some(Finding::Ours(view))) => {
            status.proxmox_node = Some(view.host.to_string());
            status.network = devices(record, view);
            let (truth, why) = readiness(record, view);
            (truth, why, view.power)
        }
        (_, Some(Finding::Gone(_))) => (Truth::False, vanished(record.vmid), PowerState::Unknown),
        (_, Some(Finding::Unsure(why))) => (Truth::Unknown, why.clone(), PowerState::Unknown),
        (_, None) => {
            if let (None, Some(why)) = (conditions.get(READY), why) {
                conditions.set(READY, Truth::Unknown, why);
            }
            return;
        }
    };
    conditions.set(READY, truth, &why);
    status.power_state = Some(power);
}

fn readiness(record: &Record, view: &VmView) -> (Truth, Why) {
    let state = match view.power {
        PowerState::Running => return (Truth::True, Why::new(Reason::Ready, "")),
        PowerState::Paused => "paused",
        PowerState::Stopped | PowerState::Unknown => "stopped",
    };
    let message = format!(
        "VM {} on {} is {state}; start it in Proxmox, or delete the Machine to have it replaced",
        record.vmid, view.host
    );
    (Truth::False, Why::new(Reason::VMStopped, message))
}

fn devices(record: &Record, view: &VmView) -> Vec<DeviceStatus> {
    let device = |(number, net): &(u8, capve_proxmox::NetDevice)| {
        let name = format!("net{number}");
        Some(DeviceStatus {
            connected: Some(net.other.get("link_down") != Some("1")),
            ip_addrs: of_device(record, &name)
                .iter()
                .map(|lease| lease.address.to_string())
                .collect(),
            mac_addr: net.mac?.to_string(),
            network_name: Some(name),
        })
    };
    view.nets.iter().filter_map(device).collect()
}

fn report_sizes(
    facts: &Facts<'_>,
    record: &Record,
    why: Option<&Why>,
    conditions: &mut Conditions,
) {
    if record.asked != Asked::of(facts.spec) {
        let why = match why {
            Some(why) if why.reason == Reason::RestartPending => why.clone(),
            Some(why) => Why::new(Reason::Resizing, &why.message),
            None => Why::new(Reason::Resizing, "the edit has not been applied yet"),
        };
        conditions.set(SIZE_APPLIED, Truth::False, &why);
    } else if let Some(Finding::Ours(view)) =
        facts.memory.sighting.as_ref().map(|seen| &seen.finding)
    {
        match &view.shortfall {
            Some(why) => conditions.set(SIZE_APPLIED, Truth::False, why),
            None if view.unlisted_disks.is_empty() => {
                conditions.set_true(SIZE_APPLIED, Reason::Synced);
            }
            None => {
                let message = format!(
                    "the VM keeps {}, which the spec no longer lists, until you remove that in \
                     Proxmox or delete the machine",
                    list(&view.unlisted_disks)
                );
                conditions.set(
                    SIZE_APPLIED,
                    Truth::True,
                    &Why::new(Reason::Synced, message),
                );
            }
        }
    }
}

fn report_guest(facts: &Facts<'_>, conditions: &mut Conditions) {
    let is_decided = conditions
        .get(GUEST_BOOTSTRAPPED)
        .is_some_and(|stored| stored.status != "Unknown");
    match &facts.memory.guest.report {
        Some(report @ GuestReport::Failed(_)) => {
            conditions.set(GUEST_BOOTSTRAPPED, Truth::False, &report.why());
        }
        Some(report @ (GuestReport::Done | GuestReport::Degraded(_))) => {
            conditions.set(GUEST_BOOTSTRAPPED, Truth::True, &report.why());
        }
        _ if is_decided => {}
        _ if facts.has_joined() => conditions.set_true(GUEST_BOOTSTRAPPED, Reason::Bootstrapped),
        Some(report) => conditions.set(GUEST_BOOTSTRAPPED, Truth::Unknown, &report.why()),
        None if conditions.get(GUEST_BOOTSTRAPPED).is_some() => {}
        None => {
            let why = Why::new(Reason::WaitingForGuest, "the Node has not joined");
            conditions.set(GUEST_BOOTSTRAPPED, Truth::Unknown, &why);
        }
    }
}
