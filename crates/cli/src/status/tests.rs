use capve_api::v1alpha2::ProxmoxMachine;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    machine,
    model::{Gauge, Machine},
    tasks, text,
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

#[test]
fn a_builds_last_task_is_its_own_and_not_a_neighbours() {
    let build = serde_json::from_value(json!({
        "uuid": uuid::Uuid::nil(), "image": "a", "installation": "a", "host": "pve1",
        "download": "local:import/ours.qcow2", "vmid": 500, "ready": false,
    }))
    .unwrap();
    let all = [
        (40, "download", "ours.qcow2"),
        (41, "download", "theirs.qcow2"),
        (50, "qmcreate", "500"),
        (51, "qmcreate", "501"),
    ];
    let upid = |&(start, kind, id): &(u32, &str, &str)| {
        let text = format!("UPID:pve1:00000001:00000001:{start:08X}:{kind}:{id}:u@pve:");
        text.parse().unwrap()
    };
    let start_of_last =
        |listed: &[_]| Some(tasks::last_task_of(&build, listed.iter().map(upid))?.start_time());
    assert_eq!(start_of_last(&all), Some(50));
    assert_eq!(start_of_last(&all[..2]), Some(40));
    assert_eq!(start_of_last(&all[3..]), None);
}
