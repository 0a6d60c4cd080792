use std::time::Duration;

use capve_sim::{
    Config, ConnectionDropped,
    config::{ADMIN_TOKEN, Version},
    faults::{Action, Fault, Rule},
    state::OPERATOR,
};
use http::Request;
use serde_json::json;

use crate::site::{CLONE, Site, VM, config, pass};

fn struck(fault: Fault) -> Site {
    let site = Site::new();
    site.sim
        .inject(Rule::new(fault).on("POST", "/nodes/{node}/qemu/{vmid}/clone"));
    site
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_may_or_may_not_have_run() {
    let duration = Duration::from_secs(30);
    for (fault, status, ran) in [
        (Fault::FailBefore { status: 595 }, Some(595), false),
        (Fault::FailAfter { status: 597 }, Some(597), true),
        (
            Fault::Hang {
                duration,
                takes_effect: false,
            },
            Some(596),
            false,
        ),
        (
            Fault::Hang {
                duration,
                takes_effect: true,
            },
            Some(596),
            true,
        ),
        (
            Fault::Drop {
                takes_effect: false,
            },
            None,
            false,
        ),
        (Fault::Drop { takes_effect: true }, None, true),
        (Fault::Delay { duration }, Some(200), true),
    ] {
        let site = struck(fault.clone());
        let reply = site.call("POST", CLONE, "newid=100").await;
        pass(5).await;
        let answered = reply
            .0
            .extensions()
            .get::<ConnectionDropped>()
            .is_none()
            .then(|| reply.status());
        assert_eq!(
            (answered, site.sim.vm(100).is_some()),
            (status, ran),
            "{fault:?}"
        );
        assert_eq!(site.sim.fired()[&fault.name()], 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clone_hit_by_a_fault_leaves_what_a_real_one_would() {
    for (fault, end, left, disks) in [
        (Fault::TaskFails, "clone failed: ", None, 1),
        (
            Fault::TaskKilled,
            "unexpected status",
            Some((ADMIN_TOKEN, true)),
            2,
        ),
        (
            Fault::TaskWarns,
            "WARNINGS: 1",
            Some((ADMIN_TOKEN, false)),
            2,
        ),
        (Fault::LockTimeout, "can't lock file", None, 1),
        (Fault::VmidTakenInTask, "", Some((OPERATOR, false)), 1),
    ] {
        let site = struck(fault.clone());
        let status = site.task("POST", CLONE, "newid=100&full=1").await;
        assert!(
            status.starts_with(end) && status != "OK",
            "{fault:?}: {status}"
        );
        let vm = site.sim.vm(100);
        let found = vm
            .as_ref()
            .map(|vm| (vm.created.caller.as_str(), vm.get("lock").is_some()));
        assert_eq!((found, site.volids().len()), (left, disks), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_cannot_be_freed_warns_on_9_and_is_only_logged_on_8() {
    for (version, end) in [(Version::V8, "TASK OK"), (Version::V9, "TASK WARNINGS: 1")] {
        let site = Site::with_vm_in(Config {
            version,
            ..crate::site::config()
        })
        .await;
        site.sim.inject(Rule::new(Fault::DisksLeak));
        let log = site.log("DELETE", VM, "").await;
        assert!(
            log.contains("Could not remove disk") && log.contains(end),
            "{log}"
        );
        assert_eq!((site.sim.vms().len(), site.volids().len()), (1, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_strikes_the_nth_call_of_its_caller() {
    let site = Site::new();
    site.sim
        .inject(Rule::new(Fault::FailBefore { status: 595 }).by("other@pve"));
    site.sim.inject(
        Rule::new(Fault::FailBefore { status: 500 })
            .by(ADMIN_TOKEN)
            .nth(2),
    );
    for status in [200, 500, 200] {
        assert_eq!(site.get("/version").await.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn healing_ends_every_outage() {
    let (who, node) = (|| ADMIN_TOKEN.to_owned(), || "pve1".to_owned());
    for outage in [
        Action::Quorum { on: false },
        Action::FillStorage {
            storage: "ceph".into(),
            on: true,
        },
        Action::HostDown { node: node() },
        Action::HostUnreachable { node: node() },
        Action::Revoke { who: who() },
        Action::Expire { who: who() },
        Action::Restrict {
            who: who(),
            privileges: vec!["SDN.Use".into()],
        },
    ] {
        let site = Site::new();
        site.act(outage.clone());
        let reply = site.call("POST", CLONE, "newid=100").await;
        assert!(
            reply.status() != 200 || site.end(&reply).await != "OK",
            "{outage:?}"
        );
        site.act(Action::HealAll);
        site.ok("POST", CLONE, "newid=100").await;
    }
}

#[tokio::test(start_paused = true)]
async fn rows_can_be_stale_or_hidden() {
    let site = Site::with_vm().await;
    site.act(Action::StaleRows { on: true });
    site.act(Action::HideRow {
        vmid: 9000,
        on: true,
    });
    site.act(Action::Migrate {
        vmid: 100,
        target: "pve3".into(),
    });
    assert!(site.row(100).await["node"] == "pve1" && site.row(9000).await.is_null());
    site.act(Action::HealAll);
    assert!(site.row(100).await["node"] == "pve3" && site.row(9000).await.is_object());
}

#[tokio::test(start_paused = true)]
async fn a_copy_has_the_description_but_its_own_identity_and_disks() {
    let site = Site::with_vm().await;
    site.set("description=mark").await.data();
    site.act(Action::Copy {
        vmid: 100,
        new_vmid: 101,
        keep_uuid: false,
    });
    let (original, copy) = (site.sim.vm(100).unwrap(), site.sim.vm(101).unwrap());
    assert_eq!(
        [copy.get("description"), copy.get("scsi0")],
        [Some("mark"), Some("ceph:vm-101-disk-0,size=10G")]
    );
    assert_ne!(copy.uuid(), original.uuid());
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays_exactly() {
    let run = async |seed| {
        let site = Site::with(Config { seed, ..config() });
        site.sim.inject(Rule::new(Fault::TaskFails).chance(0.5));
        let forms: Vec<_> = (100..110)
            .map(|vmid| format!("newid={vmid}&full=1"))
            .collect();
        futures::future::join_all(forms.iter().map(|form| site.task("POST", CLONE, form))).await;
        json!([site.sim.journal(0), site.sim.vms()])
    };
    assert_eq!(run(1).await, run(1).await);
    assert_ne!(run(1).await, run(2).await);
}

#[tokio::test(start_paused = true)]
async fn the_control_api_sets_faults_and_acts() {
    let site = Site::with_vm().await;
    let post =
        |path: &str, body: serde_json::Value| site.send(Request::post(path), body.to_string());
    let fault = json!({ "kind": "fail_before", "status": 596 });
    post(
        "/sim/faults",
        json!({ "fault": fault, "route": "/nowhere" }),
    )
    .await
    .fails(400, "no route");
    post(
        "/sim/faults",
        json!({ "fault": fault, "route": "/version" }),
    )
    .await
    .fails(200, "");
    site.get("/version").await.fails(596, "");
    post("/sim/actions", json!({ "kind": "stop", "vmid": 7 }))
        .await
        .fails(409, "VM 7 does not exist");
    post(
        "/sim/actions",
        json!({ "kind": "rename", "vmid": 100, "name": "x" }),
    )
    .await
    .fails(200, "");
    post("/sim/heal", json!(null)).await.fails(200, "");
    site.get("/version").await.data();

    let state = site.send(Request::get("/sim/state"), "").await.json();
    let state: capve_sim::state::State = serde_json::from_value(state).unwrap();
    assert_eq!(state.vms[0].name(), Some("x"));
    assert_eq!(
        state
            .calls
            .iter()
            .find(|calls| calls.route == "/version")
            .unwrap()
            .count,
        2
    );
}
