//! A machine's status. It is only a report: all of it can be rebuilt, and none of it is acted on.

use std::{collections::BTreeSet, net::IpAddr};

use capve_api::v1alpha2::{
    AddressType, DeviceAddresses, DeviceStatus, Initialization, MachineAddress, PowerState,
    ProxmoxMachine, ProxmoxMachineStatus,
};
use capve_proxmox::{NetDevice, Upid};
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

/// The status of a paused machine, in which only the `Paused` condition changes.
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

/// The status after a reconcile that ended waiting for `cause`, or with nothing left to do.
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
    let is_started = match input.record {
        Some(record) => is_provisioned(input, record),
        None => input.machine.is_provisioned(),
    };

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
    // Until a machine is taken over, only CAPMOX's status says how far the machine came.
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

fn is_provisioned(input: &PlanningInput<'_>, record: &Record) -> bool {
    record.stage == Stage::Started && !dynamic::blocks_provisioning(input, record)
}

fn report_record(input: &PlanningInput<'_>, record: &Record, status: &mut ProxmoxMachineStatus) {
    status.bootstrap_data_provided = (record.stage != Stage::Creating).then_some(true);
    if record.stage != Stage::Started || status.proxmox_node.is_none() {
        status.proxmox_node = Some(record.host.to_string());
    }
    status.failure_domain.clone_from(&record.domain);
    status.site.clone_from(&record.site);
    if !is_provisioned(input, record) {
        return;
    }
    status.initialization = Some(Initialization::PROVISIONED);

    let primaries = || record.addresses.iter().filter(|it| it.primary);
    let default = by_family("default", primaries());
    let address = |type_, address| MachineAddress { type_, address };
    let ips = default.ipv4.iter().chain(&default.ipv6);
    let internal = ips.map(|ip| address(AddressType::InternalIP, ip.clone()));
    let hostname = address(AddressType::Hostname, input.key().name);
    status.addresses = [hostname].into_iter().chain(internal).collect();

    let devices: BTreeSet<_> = record.addresses.iter().map(|it| &it.device).collect();
    let per_device = devices
        .into_iter()
        .map(|device| by_family(device, of_device(record, device)));
    let default = primaries().next().map(|_| default);
    status.ip_addresses = default.into_iter().chain(per_device).collect();
}

fn of_device<'a>(record: &'a Record, name: &'a str) -> impl Iterator<Item = &'a AssignedAddress> {
    record.addresses.iter().filter(move |it| it.device == name)
}

fn by_family<'a>(
    net: &str,
    addresses: impl Iterator<Item = &'a AssignedAddress>,
) -> DeviceAddresses {
    let (ipv4, ipv6): (Vec<_>, Vec<_>) = addresses.map(|it| it.address).partition(IpAddr::is_ipv4);
    DeviceAddresses {
        net: net.into(),
        ipv4: ipv4.iter().map(IpAddr::to_string).collect(),
        ipv6: ipv6.iter().map(IpAddr::to_string).collect(),
    }
}

/// `Ready` reports what was last known of the VM. Losing access to Proxmox does not change it, or a
/// health check would replace every machine when a token expires.
fn report_vm(
    input: &PlanningInput<'_>,
    record: &Record,
    cause: Option<&Cause>,
    status: &mut ProxmoxMachineStatus,
    conditions: &mut Conditions,
) {
    let inventory = input.inventory.ok();
    let host_is_down = inventory.and_then(|it| it.reachable(&it.vm(record.vmid)?.node).err());
    let (truth, cause, power) = match (host_is_down, input.state.vm_state()) {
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
    let device = |(number, net): &(u8, NetDevice)| {
        let name = format!("net{number}");
        let addresses = of_device(record, &name).map(|it| it.address.to_string());
        Some(DeviceStatus {
            connected: Some(net.other.get("link_down") != Some("1")),
            ip_addrs: addresses.collect(),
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
    } else if let Some(VmState::Ours(view)) = input.state.vm_state() {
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
                let cause = Cause::new(Reason::Synced, message);
                conditions.set(SIZE_APPLIED, Truth::True, &cause);
            }
        }
    }
}

fn report_guest(input: &PlanningInput<'_>, conditions: &mut Conditions) {
    let stored = conditions.get(GUEST_BOOTSTRAPPED);
    let (truth, cause) = match &input.state.guest.report {
        Some(report @ GuestReport::Failed(_)) => (Truth::False, report.cause()),
        Some(report @ (GuestReport::Done | GuestReport::Degraded(_))) => {
            (Truth::True, report.cause())
        }
        _ if stored.is_some_and(|stored| stored.status != "Unknown") => return,
        _ if input.has_joined() => (Truth::True, Cause::new(Reason::Bootstrapped, "")),
        Some(report) => (Truth::Unknown, report.cause()),
        None if stored.is_some() => return,
        None => {
            let cause = Cause::new(Reason::WaitingForGuest, "the Node has not joined");
            (Truth::Unknown, cause)
        }
    };
    conditions.set(GUEST_BOOTSTRAPPED, truth, &cause);
}
