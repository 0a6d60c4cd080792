//! A machine's status. It is only a report: all of it can be rebuilt, and none of it is acted on.

use capve_api::v1alpha2::{
    AddressType, DeviceAddresses, DeviceStatus, Initialization, MachineAddress, PowerState,
    ProxmoxMachine, ProxmoxMachineStatus,
};
use capve_proxmox::Upid;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    PlanningInput,
    addresses::dynamic,
    input::vanished,
    lifecycle::adopt,
    observed_vm::{VmState, VmView},
    owned_vm,
};
use crate::{
    Cause, Reason,
    conditions::{
        Conditions, GUEST_BOOTSTRAPPED, OLD_VM_PROVISIONED, READY, SIZE_APPLIED, Truth,
        VM_PROVISIONED, VM_SYNCED,
    },
    guest::GuestReport,
    list,
    record::{AssignedAddress, Record, RequestedSizes, Stage},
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

/// The status after a pass that ended waiting for `cause`, or with nothing left to do.
pub fn status(
    input: &PlanningInput<'_>,
    cause: Option<&Cause>,
    retry_at: Option<Timestamp>,
    now: Timestamp,
) -> ProxmoxMachineStatus {
    let input = &PlanningInput {
        record: input.record.filter(|_| !owned_vm::may_be_copy(input)),
        ..*input
    };
    let mut status = input.machine.status.clone().unwrap_or_default();
    let mut conditions =
        Conditions::new(&status.conditions, input.machine.metadata.generation, now);
    conditions.resume();
    let is_started = input
        .record
        .map_or(input.machine.is_provisioned(), |record| {
            record.stage == Stage::Started && !dynamic::holds_up(input, record)
        });

    if is_started {
        match cause {
            Some(cause) => conditions.set(VM_SYNCED, Truth::False, cause),
            None => conditions.set_true(VM_SYNCED, Reason::Synced),
        }
    }
    match (input.record, cause) {
        (Some(record), _) if is_started && !input.is_deleting() => {
            conditions.set_true(VM_PROVISIONED, Reason::Provisioned);
            report_vm(input, record, cause, &mut status, &mut conditions);
            report_guest(input, &mut conditions);
            report_sizes(input, record, cause, &mut conditions);
        }
        (_, Some(cause)) if !is_started || input.is_deleting() => {
            conditions.set(READY, Truth::False, cause);
            if !adopt::is_pending(input) {
                conditions.set(VM_PROVISIONED, Truth::False, cause);
            }
        }
        _ => {}
    }
    // Until a machine is taken over, what CAPMOX wrote is all that says how far it came.
    if !adopt::is_pending(input) {
        conditions.remove(OLD_VM_PROVISIONED);
        let task = input.state.running().find(|(job, _)| job.concerns_vm());
        // A failed task stays until the next try, so that `capve status` can show its log.
        let failed = cause.and_then(|cause| cause.task.as_deref());
        status.task_ref = failed.or(task.map(|(_, upid)| upid)).map(Upid::to_string);
        status.retry_after = retry_at
            .and_then(|at| Timestamp::from_second(at.as_second()).ok())
            .map(Time);
        status.vm_status = Some(if is_started { "ready" } else { "pending" }.into());
    }
    if let Some(record) = input.record {
        report_record(input, record, &mut status);
    }
    status.conditions = conditions.finish();
    status
}

fn report_record(input: &PlanningInput<'_>, record: &Record, status: &mut ProxmoxMachineStatus) {
    status.bootstrap_data_provided = (record.stage != Stage::Creating).then_some(true);
    if record.stage != Stage::Started || status.proxmox_node.is_none() {
        status.proxmox_node = Some(record.host.to_string());
    }
    status.failure_domain.clone_from(&record.domain);
    status.site.clone_from(&record.site);
    if record.stage != Stage::Started || dynamic::holds_up(input, record) {
        return;
    }
    status.initialization = Some(Initialization::PROVISIONED);
    let mut primaries: Vec<_> = record
        .addresses
        .iter()
        .filter(|assigned| assigned.primary)
        .collect();
    primaries.sort_by_key(|assigned| assigned.address.is_ipv6());
    let address = |type_, address| MachineAddress { type_, address };
    let internal = primaries
        .iter()
        .map(|assigned| address(AddressType::InternalIP, assigned.address.to_string()));
    status.addresses = [address(AddressType::Hostname, input.key().name)]
        .into_iter()
        .chain(internal)
        .collect();

    let mut devices: Vec<_> = record
        .addresses
        .iter()
        .map(|assigned| assigned.device.as_str())
        .collect();
    devices.sort_unstable();
    devices.dedup();
    let per_device = devices
        .into_iter()
        .map(|device| by_family(device, &of_device(record, device)));
    let default = (!primaries.is_empty()).then(|| by_family("default", &primaries));
    status.ip_addresses = default.into_iter().chain(per_device).collect();
}

fn of_device<'a>(record: &'a Record, device: &str) -> Vec<&'a AssignedAddress> {
    record
        .addresses
        .iter()
        .filter(|assigned| assigned.device == device)
        .collect()
}

fn by_family(net: &str, addresses: &[&AssignedAddress]) -> DeviceAddresses {
    let family = |is_ipv6| {
        let addresses = addresses
            .iter()
            .filter(|assigned| assigned.address.is_ipv6() == is_ipv6);
        addresses
            .map(|assigned| assigned.address.to_string())
            .collect()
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
    input: &PlanningInput<'_>,
    record: &Record,
    cause: Option<&Cause>,
    status: &mut ProxmoxMachineStatus,
    conditions: &mut Conditions,
) {
    let host_is_down = input
        .inventory
        .ok()
        .and_then(|inventory| inventory.reachable(&inventory.vm(record.vmid)?.node).err());
    let state = input
        .state
        .observed_vm
        .as_ref()
        .map(|observed_vm| &observed_vm.state);
    let (truth, cause, power) = match (host_is_down, state) {
        (Some(cause), _) => (Truth::Unknown, cause, PowerState::Unknown),
        (_, Some(VmState::Ours(view))) => {
            status.proxmox_node = Some(view.host.to_string());
            status.network = devices(record, view);
            let (truth, cause) = readiness(record, view);
            (truth, cause, view.power)
        }
        (_, Some(VmState::Gone(_))) => (Truth::False, vanished(record.vmid), PowerState::Unknown),
        (_, Some(VmState::Unsure(cause))) => (Truth::Unknown, cause.clone(), PowerState::Unknown),
        (_, None) => {
            if let (None, Some(cause)) = (conditions.get(READY), cause) {
                conditions.set(READY, Truth::Unknown, cause);
            }
            return;
        }
    };
    conditions.set(READY, truth, &cause);
    status.power_state = Some(power);
}

fn readiness(record: &Record, view: &VmView) -> (Truth, Cause) {
    let state = match view.power {
        PowerState::Running => return (Truth::True, Cause::new(Reason::Ready, "")),
        PowerState::Paused => "paused",
        PowerState::Stopped | PowerState::Unknown => "stopped",
    };
    let message = format!(
        "VM {} on {} is {state}; start it in Proxmox, or delete the Machine to have it replaced",
        record.vmid, view.host
    );
    (Truth::False, Cause::new(Reason::VMStopped, message))
}

fn devices(record: &Record, view: &VmView) -> Vec<DeviceStatus> {
    let device = |(number, net): &(u8, capve_proxmox::NetDevice)| {
        let name = format!("net{number}");
        Some(DeviceStatus {
            connected: Some(net.other.get("link_down") != Some("1")),
            ip_addrs: of_device(record, &name)
                .iter()
                .map(|assigned| assigned.address.to_string())
                .collect(),
            mac_addr: net.mac?.to_string(),
            network_name: Some(name),
        })
    };
    view.nets.iter().filter_map(device).collect()
}

fn report_sizes(
    input: &PlanningInput<'_>,
    record: &Record,
    cause: Option<&Cause>,
    conditions: &mut Conditions,
) {
    if record.asked != RequestedSizes::of(input.spec) {
        let cause = match cause {
            Some(cause) if cause.reason == Reason::RestartPending => cause.clone(),
            Some(cause) => Cause::new(Reason::Resizing, &cause.message),
            None => Cause::new(Reason::Resizing, "the edit has not been applied yet"),
        };
        conditions.set(SIZE_APPLIED, Truth::False, &cause);
    } else if let Some(VmState::Ours(view)) =
        input.state.observed_vm.as_ref().map(|seen| &seen.state)
    {
        match &view.shortfall {
            Some(cause) => conditions.set(SIZE_APPLIED, Truth::False, cause),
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
                    &Cause::new(Reason::Synced, message),
                );
            }
        }
    }
}

fn report_guest(input: &PlanningInput<'_>, conditions: &mut Conditions) {
    let is_decided = conditions
        .get(GUEST_BOOTSTRAPPED)
        .is_some_and(|stored| stored.status != "Unknown");
    match &input.state.guest.report {
        Some(report @ GuestReport::Failed(_)) => {
            conditions.set(GUEST_BOOTSTRAPPED, Truth::False, &report.cause());
        }
        Some(report @ (GuestReport::Done | GuestReport::Degraded(_))) => {
            conditions.set(GUEST_BOOTSTRAPPED, Truth::True, &report.cause());
        }
        _ if is_decided => {}
        _ if input.has_joined() => conditions.set_true(GUEST_BOOTSTRAPPED, Reason::Bootstrapped),
        Some(report) => conditions.set(GUEST_BOOTSTRAPPED, Truth::Unknown, &report.cause()),
        None if conditions.get(GUEST_BOOTSTRAPPED).is_some() => {}
        None => {
            let cause = Cause::new(Reason::WaitingForGuest, "the Node has not joined");
            conditions.set(GUEST_BOOTSTRAPPED, Truth::Unknown, &cause);
        }
    }
}
