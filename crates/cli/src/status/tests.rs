use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::record::Record;
use capve_proxmox::{Task, TaskState};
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
fn the_failed_task_is_the_machines_own_and_not_a_neighbours() {
    let record: Record = serde_json::from_value(json!({
        "stage": "creating", "uuid": uuid::Uuid::nil(), "vmid": 500, "cluster": "00000000000000c1",
        "installation": "a", "host": "pve1", "diskGiB": 1, "asked": {},
        "sizes": { "sockets": 1, "cores": 1, "memoryMiB": 1 },
        "cloneCall": { "at": 50, "host": "pve1", "template": 9000 },
    }))
    .unwrap();
    let task = |(start, kind, vmid, exit): (u32, &str, u32, &str)| Task {
        upid: format!("UPID:pve1:00000001:00000001:{start:08X}:{kind}:{vmid}:u@pve:")
            .parse()
            .unwrap(),
        state: TaskState::from_exit_text(exit),
        end_time: None,
    };
    let all = [
        (40, "qmclone", 9000, "no space"),
        (50, "qmclone", 9001, "no space"),
        (50, "qmclone", 9000, "something else"),
        (52, "qmclone", 9000, "no space"),
        (58, "qmclone", 9000, "no space"),
        (60, "qmstart", 500, "no memory"),
        (61, "qmstart", 501, "no memory"),
    ]
    .map(task);
    let picked = |message| {
        let machine = describe(
            &json!({ "conditions": [condition("Ready", "False", "TaskFailed", message)] }),
        );
        let upid = tasks::pick(&all.each_ref(), Some(&record), &machine);
        upid.map(capve_proxmox::Upid::start_time)
    };
    assert_eq!(picked("cannot clone the template: no space"), Some(52));
    assert_eq!(picked("cannot start the VM: no memory"), Some(60));
    assert_eq!(picked("cannot start the VM: refused"), None);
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
