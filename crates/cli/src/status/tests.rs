use capve_api::v1alpha2::ProxmoxMachine;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    machine,
    model::{Gauge, Machine},
    text,
};

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({ "type": kind, "status": status, "reason": reason, "message": message,
            "lastTransitionTime": "1970-01-01T00:01:00Z" })
}

fn describe(status: &Value) -> Machine {
    let object: ProxmoxMachine = serde_json::from_value(json!({
        "metadata": { "name": "one", "creationTimestamp": "1970-01-01T00:00:10Z" },
        "spec": { "virtualMachineID": 500, "network": { "networkDevices": [] } },
        "status": status,
    }))
    .unwrap();
    machine::describe(&object, None, Timestamp::from_second(100).unwrap())
}

#[test]
fn a_machine_that_capmox_is_making_shows_its_own_step_and_address() {
    let machine = describe(&json!({
        "ipAddresses": [{ "net": "net0", "ipv4": ["192.0.2.7/24"] }],
        "conditions": [
            condition("Ready", "False", "IssuesReported", "a summary"),
            condition("VMProvisioned", "False", "PoweringOn", ""),
        ],
    }));
    assert_eq!((machine.vmid, &*machine.step), (Some(500), "PoweringOn"));
    assert_eq!(machine.addresses, ["192.0.2.7"]);
    assert_eq!((machine.ready, machine.elapsed_seconds), (false, Some(90)));
}

#[test]
fn trouble_after_the_start_is_timed_from_when_it_began() {
    let machine = describe(&json!({
        "initialization": { "provisioned": true },
        "conditions": [
            condition("Ready", "True", "Ready", ""),
            condition("VirtualMachineProvisioned", "True", "Provisioned", ""),
            condition("GuestBootstrapped", "False", "BootstrapFailed", "kubeadm failed"),
        ],
    }));
    assert_eq!(machine.waits_for.as_deref(), Some("kubeadm failed"));
    assert_eq!(
        (machine.elapsed_seconds, machine.provisioned_in_seconds),
        (Some(40), Some(50))
    );
}

#[test]
fn a_bar_is_empty_or_full_only_if_it_truly_is() {
    let filled = |used, total| text::bar(Gauge { used, total }).matches('█').count();
    let cases = [
        (0, 100),
        (1, 100),
        (50, 100),
        (99, 100),
        (100, 100),
        (300, 100),
        (0, 0),
    ];
    assert_eq!(
        cases.map(|(used, total)| filled(used, total)),
        [0, 1, 5, 9, 10, 10, 10]
    );
}

#[test]
fn a_duration_has_its_two_largest_units() {
    assert_eq!(
        [59, 61, 3_660, 90_000].map(text::duration),
        ["59s", "1m01s", "1h01m", "1d1h"]
    );
}
