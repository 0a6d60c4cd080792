//! Describes a machine from its ProxmoxMachine, whether capve or CAPMOX wrote the status.

use capve_api::v1alpha2::{AddressType, ProxmoxMachine};
use capve_plan::{
    Key, Reason,
    conditions::{
        self, GUEST_BOOTSTRAPPED, OLD_VM_PROVISIONED, PAUSED, READY, SIZE_APPLIED, VM_PROVISIONED,
        VM_SYNCED,
    },
    record::Record,
};
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::model::Machine;

/// The first of these that is not true is shown. CAPMOX's `Ready` only sums up the first two.
const BY_RELEVANCE: [&str; 6] = [
    VM_PROVISIONED,
    OLD_VM_PROVISIONED,
    READY,
    VM_SYNCED,
    GUEST_BOOTSTRAPPED,
    SIZE_APPLIED,
];

/// The host on which the manager last saw the machine.
pub(super) fn host(machine: &ProxmoxMachine, record: Option<&Record>) -> Option<String> {
    let reported = (machine.status.as_ref()).and_then(|status| status.proxmox_node.clone());
    reported.or_else(|| Some(record?.host.to_string()))
}

pub(super) fn describe(
    machine: &ProxmoxMachine,
    record: Option<&Record>,
    now: Timestamp,
) -> Machine {
    let status = machine.status.as_ref();
    let stored = status.map_or(&[][..], |status| &status.conditions);
    let find = |kind| conditions::find(stored, kind);
    let holds = |kind| find(kind).filter(|condition| condition.status == "True");
    let mut ordered = BY_RELEVANCE.into_iter().filter_map(find);
    let shown = holds(PAUSED).or_else(|| ordered.find(|condition| condition.status != "True"));

    let metadata = &machine.metadata;
    let second = |time: &Time| time.0.as_second();
    let created = metadata.creation_timestamp.as_ref().map(second);
    let since = match &metadata.deletion_timestamp {
        Some(deleted) => Some(second(deleted)),
        None if !machine.is_provisioned() => created,
        None => shown.map(|condition| second(&condition.last_transition_time)),
    };
    let provisioned = holds(VM_PROVISIONED).or(holds(OLD_VM_PROVISIONED));
    let provisioned = provisioned.map(|condition| second(&condition.last_transition_time));

    let (step, waits_for) = match shown {
        Some(condition) => (&*condition.reason, &*condition.message),
        None if machine.is_provisioned() => (Reason::Ready.as_str(), ""),
        None => ("Pending", "no manager has reported on it"),
    };
    let Key { namespace, name } = Key::of(metadata);
    let vmid = machine.spec.virtual_machine_id;
    Machine {
        namespace,
        name,
        vmid: vmid.and_then(|vmid| vmid.try_into().ok()),
        addresses: addresses(machine, record),
        power_state: status.and_then(|status| status.power_state),
        ready: find(READY).map_or(machine.is_provisioned(), |ready| ready.status == "True"),
        step: step.into(),
        waits_for: (!waits_for.is_empty()).then(|| waits_for.into()),
        elapsed_seconds: since.map(|since| (now.as_second() - since).max(0)),
        provisioned_in_seconds: (provisioned.zip(created))
            .map(|(provisioned, created)| provisioned - created)
            .filter(|seconds| *seconds >= 0),
        failed_task: None,
    }
}

/// The machine's addresses, with the Node's first.
fn addresses(machine: &ProxmoxMachine, record: Option<&Record>) -> Vec<String> {
    let mut addresses: Vec<_> = record.iter().flat_map(|it| &it.addresses).collect();
    addresses.sort_by_key(|assigned| (!assigned.primary, assigned.address.is_ipv6()));
    let recorded = addresses.iter().map(|it| it.address.to_string());
    let reported = machine.status.iter().flat_map(|status| {
        let of_node = (status.addresses.iter()).filter(|it| it.type_ == AddressType::InternalIP);
        let of_devices = (status.ip_addresses.iter()).flat_map(|it| it.ipv4.iter().chain(&it.ipv6));
        of_node.map(|it| &it.address).chain(of_devices)
    });
    // CAPMOX 0.7 wrote the prefix length too.
    let reported = reported.filter_map(|text| Some(text.split('/').next()?.to_owned()));
    recorded.chain(reported).unique().collect()
}

pub(super) fn record(machine: &ProxmoxMachine) -> Option<Record> {
    Record::of(&machine.metadata).ok().flatten()
}
