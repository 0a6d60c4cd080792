use capve_sim::{
    faults::{Action, Fault, Rule},
    guests::Behaviour,
};

use crate::site::{CLONE, Site, VM, pass};

#[tokio::test(start_paused = true)]
async fn an_impossible_start_fails_in_its_task_and_not_in_the_call() {
    let site = Site::new();
    assert!(
        site.power("start", "")
            .await
            .ends_with("100.conf' does not exist")
    );
    let template = site
        .task("POST", "/nodes/pve1/qemu/9000/status/start", "")
        .await;
    assert_eq!(template, "you can't start a vm if it's a template");

    let site = Site::with_vm().await;
    site.put_iso("isos", vec![0]);
    site.set("ide2=isos:iso/seed.iso,media=cdrom").await.data();
    site.act(Action::DeleteVolume {
        volid: "isos:iso/seed.iso".into(),
    });
    assert_eq!(
        site.power("start", "").await,
        "volume 'isos:iso/seed.iso' does not exist"
    );
    site.set("delete=ide2").await.data();
    assert_eq!(site.power("stop", "").await, "OK");
    assert_eq!(site.power("start", "").await, "OK");
    assert_eq!(site.power("start", "").await, "VM 100 already running");
    assert_eq!(site.sim.vm(100).unwrap().starts, 1);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_holds_the_lock_until_it_is_overruled() {
    let site = Site::with_vm().await;
    site.act(Action::SetGuest {
        vmid: Some(100),
        behaviour: Behaviour::IgnoresShutdown,
    });
    site.power("start", "").await;
    assert_eq!(
        site.power("shutdown", "timeout=5").await,
        "VM quit/powerdown failed - got timeout"
    );
    site.call("POST", &format!("{VM}/status/shutdown"), "")
        .await
        .data();
    assert!(site.power("stop", "").await.starts_with("can't lock file"));
    assert_eq!(site.power("stop", "overrule-shutdown=1").await, "OK");
    site.power("start", "").await;
    assert_eq!(site.power("shutdown", "timeout=5&forceStop=1").await, "OK");
    assert!(!site.sim.vm(100).unwrap().running);
}

#[tokio::test(start_paused = true)]
async fn ha_tasks_only_file_a_request() {
    let site = Site::with_vm().await;
    site.call("POST", "/cluster/ha/resources", "sid=vm:100")
        .await
        .data();
    site.call("POST", "/cluster/ha/resources", "sid=vm:100")
        .await
        .fails(500, "already defined");
    pass(11).await;
    site.call("POST", &format!("{VM}/status/stop"), "overrule-shutdown=1")
        .await
        .fails(400, "Not applicable");
    assert_eq!(site.power("stop", "").await, "OK");
    assert!(site.sim.vm(100).unwrap().running);
    pass(11).await;
    site.call("DELETE", VM, "")
        .await
        .fails(500, "used in HA resources and purge parameter not set.");
    site.ok("DELETE", &format!("{VM}?purge=1"), "").await;
}

#[tokio::test(start_paused = true)]
async fn destroy_frees_only_what_the_vmid_owns() {
    let site = Site::with_vm().await;
    site.act(Action::AttachCsiVolume {
        vmid: 100,
        storage: "ceph".into(),
        name: "pvc-1".into(),
    });
    site.call(
        "POST",
        "/nodes/pve1/storage/ceph/content",
        "vmid=100&filename=vm-100-stray&size=1G",
    )
    .await
    .data();
    site.act(Action::Protect {
        vmid: 100,
        on: true,
    });
    site.call("DELETE", VM, "")
        .await
        .fails(500, "can't remove VM 100 - protection mode enabled");
    site.act(Action::Protect {
        vmid: 100,
        on: false,
    });
    site.power("start", "").await;
    site.call("DELETE", VM, "")
        .await
        .fails(500, "VM 100 is running - destroy failed");
    site.power("shutdown", "").await;
    site.ok("DELETE", VM, "").await;
    assert_eq!(
        site.volids(),
        [
            "ceph:vm-100-stray",
            "ceph:base-9000-disk-0",
            "ceph:vm-9999-pvc-1"
        ]
    );

    site.ok("POST", CLONE, "newid=100").await;
    site.ok("DELETE", &format!("{VM}?destroy-unreferenced-disks=1"), "")
        .await;
    assert_eq!(site.volids().len(), 2);
    let ended = site.sim.state().ended;
    assert_ne!(ended[0].serial, ended[1].serial);
    assert_eq!(
        ended[0].ended.as_ref().unwrap().call,
        "DELETE /nodes/{node}/qemu/{vmid}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_local_iso_blocks_migration_and_only_the_log_says_so() {
    let site = Site::with_vm().await;
    site.put_iso("local", vec![0]);
    site.set("ide2=local:iso/seed.iso,media=cdrom&scsi1=local-lvm:1")
        .await
        .data();
    let migrate = site
        .call("POST", &format!("{VM}/migrate"), "target=pve2")
        .await;
    assert_eq!(site.end(&migrate).await, "migration aborted");
    let log = site
        .get(&format!(
            "/nodes/pve1/tasks/{}/log",
            migrate.data().as_str().unwrap()
        ))
        .await
        .data();
    assert!(log[0]["t"].as_str().unwrap().ends_with("local cdrom image"));

    site.set("delete=ide2").await.data();
    site.ok("POST", &format!("{VM}/migrate"), "target=pve2")
        .await;
    site.ok("POST", "/nodes/pve2/qemu/100/status/start", "")
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_late_cleanup_keeps_a_started_vm_locked() {
    let site = Site::with_vm().await;
    site.sim.inject(Rule::new(Fault::LateCleanup));
    assert_eq!(site.power("start", "").await, "OK");
    assert!(site.power("stop", "").await.ends_with("got timeout"));
    pass(20).await;
    assert_eq!(site.power("stop", "").await, "OK");
}

#[tokio::test(start_paused = true)]
async fn only_the_log_says_why_qemu_exited() {
    let site = Site::with_vm().await;
    site.sim.inject(Rule::new(Fault::QemuExits));
    let status = site.power("start", "").await;
    assert_eq!(status, "start failed: QEMU exited with code 1");
    let log = site.log("POST", &format!("{VM}/status/start"), "").await;
    assert!(log.contains("Cannot allocate memory"), "{log}");
}
