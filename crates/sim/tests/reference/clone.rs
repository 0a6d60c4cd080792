use capve_sim::{
    config::{ADMIN_TOKEN, VmSpec},
    state::{Effect, Target},
};
use serde_json::json;

use crate::site::{CLONE, Site, VM, config, pass};

#[tokio::test(start_paused = true)]
async fn a_clone_is_first_absent_and_then_anonymous() {
    let site = Site::new();
    let clone = site
        .call("POST", CLONE, "newid=100&full=1&name=one&description=mine")
        .await;
    assert!(
        clone
            .data()
            .as_str()
            .unwrap()
            .ends_with(&format!(":qmclone:9000:{ADMIN_TOKEN}:"))
    );
    assert_eq!(site.get("/cluster/nextid?vmid=100").await.data(), "100");
    pass(15).await;
    let placeholder = json!({
        "lock": "clone",
        "description": " qmclone temporary file",
        "digest": "eb54fb9d9f120ba0c3bdf694f73b10002c375c38",
    });
    assert_eq!(site.get(&format!("{VM}/config")).await.data(), placeholder);
    assert_eq!(site.row(100).await["name"], "VM 100");
    assert_eq!(site.end(&clone).await, "OK");
    assert!((16..25).contains(&site.sim.now().as_secs()));

    let (vm, template) = (site.sim.vm(100).unwrap(), site.sim.vm(9000).unwrap());
    let keys = ["description", "tags", "scsi0", "template", "lock"].map(|key| vm.get(key));
    assert_eq!(
        keys,
        [
            Some("mine"),
            Some("capi;ubuntu"),
            Some("ceph:vm-100-disk-0,size=10G"),
            None,
            None
        ]
    );
    for key in ["net0", "smbios1", "vmgenid"] {
        assert_ne!(vm.get(key), template.get(key));
    }
}

#[tokio::test(start_paused = true)]
async fn the_lock_goes_before_the_move_and_the_pool_comes_last() {
    let site = Site::new();
    site.ok("POST", CLONE, "newid=100&target=pve2&pool=capi")
        .await;
    let changes = site
        .sim
        .journal(0)
        .into_iter()
        .filter(|change| matches!(change.target, Target::Vm { vmid: 100, .. }));
    let changes: Vec<_> = changes.collect();
    assert!(
        changes
            .iter()
            .map(|change| &change.detail)
            .eq(["pve1", "config", "lock", "pve2", "pool"])
    );
    assert!(changes.is_sorted_by(|earlier, later| earlier.at < later.at));
    assert!(
        changes
            .iter()
            .all(|change| change.origin.caller == ADMIN_TOKEN)
    );
    assert_eq!(changes[3].effect, Effect::Moved);
    let vm = site.sim.vm(100).unwrap();
    assert_eq!(
        vm.get("scsi0"),
        Some("ceph:base-9000-disk-0/vm-100-disk-0,size=10G")
    );
    assert_eq!(vm.name(), Some("Copy-of-VM-template-9000"));
}

#[tokio::test(start_paused = true)]
async fn impossible_clones_are_refused_at_once() {
    let mut config = config();
    config.vms.push(VmSpec::template(9001, "pve1", "local-lvm"));
    let site = Site::with(config);
    for (form, status, text) in [
        (
            "newid=9001",
            500,
            "unable to create VM 9001: config file already exists",
        ),
        (
            "newid=100&storage=ceph",
            500,
            "parameter 'storage' not allowed for linked clones",
        ),
        (
            "newid=100&full=1&storage=local-lvm&target=pve2",
            500,
            "can't clone to non-shared storage",
        ),
        ("newid=100&target=x", 500, "no such cluster node 'x'"),
        ("newid=100&snapname=x", 500, "snapshot 'x' does not exist"),
        ("newid=100&pool=p", 403, "pool 'p' does not exist"),
        ("newid=100&name=a_b", 400, "valid DNS name"),
    ] {
        site.call("POST", CLONE, form).await.fails(status, text);
    }
    let local = site
        .call(
            "POST",
            "/nodes/pve1/qemu/9001/clone",
            "newid=100&target=pve2",
        )
        .await;
    local.fails(500, "can't clone VM to node 'pve2' (VM uses local storage)");
}

#[tokio::test(start_paused = true)]
async fn the_loser_of_a_race_for_an_id_removes_nothing() {
    let mut config = config();
    config.vms.push(VmSpec::new(101, "pve2", "elsewhere"));
    let site = Site::with(config);
    let clone = || site.task("POST", CLONE, "newid=100&full=1");
    let (winner, loser) = tokio::join!(biased; clone(), clone());
    assert_eq!(
        [winner, loser],
        [
            "OK",
            "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout"
        ]
    );
    assert!(
        site.task("POST", CLONE, "newid=101")
            .await
            .ends_with("failed: File exists")
    );
    assert_eq!((site.sim.vms().len(), site.volids().len()), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn clones_run_in_parallel_until_the_storage_lock_is_swamped() {
    for (count, all_succeed) in [(100, true), (400, false)] {
        let site = Site::new();
        let forms: Vec<_> = (100..100 + count)
            .map(|vmid| format!("newid={vmid}&full=1"))
            .collect();
        let ends =
            futures::future::join_all(forms.iter().map(|form| site.task("POST", CLONE, form)))
                .await;
        let timeout = "clone failed: cfs-lock 'storage-ceph' error: got lock request timeout";
        assert!(ends.iter().all(|end| end == "OK" || end == timeout));
        assert_eq!(ends.iter().all(|end| end == "OK"), all_succeed);
        assert!(site.sim.now().as_secs() < 40);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_clone_cleans_up() {
    let site = Site::new();
    let clone = site.call("POST", CLONE, "newid=100&full=1").await;
    pass(5).await;
    site.call(
        "DELETE",
        &format!("/nodes/pve1/tasks/{}", clone.data().as_str().unwrap()),
        "",
    )
    .await
    .data();
    assert_eq!(site.end(&clone).await, "clone failed: received interrupt");
    assert!(site.sim.vm(100).is_none());
    assert_eq!(site.volids(), ["ceph:base-9000-disk-0"]);
}

#[tokio::test(start_paused = true)]
async fn create_reserves_its_id_before_it_answers() {
    let site = Site::new();
    let create = site
        .call(
            "POST",
            "/nodes/pve1/qemu",
            "vmid=100&scsi0=ceph:32&tags=B,a&pool=capi",
        )
        .await;
    assert_eq!(
        json!(site.sim.vm(100).unwrap().config),
        json!({ "lock": "create" })
    );
    site.call("POST", "/nodes/pve2/qemu", "vmid=100")
        .await
        .fails(500, "VM 100 already exists on node 'pve1'");
    assert_eq!(site.end(&create).await, "OK");
    let vm = site.sim.vm(100).unwrap();
    assert_eq!(
        [vm.get("scsi0"), vm.get("tags")],
        [Some("ceph:vm-100-disk-0,size=32G"), Some("a;b")]
    );
    site.call("DELETE", "/pools?poolid=capi", "")
        .await
        .fails(500, "pool 'capi' is not empty (contains VM 100)");
}

#[tokio::test(start_paused = true)]
async fn a_new_vm_gets_a_boot_order_and_its_full_clone_keeps_qcow2() {
    let files = capve_sim::config::Storage::new("files", "dir", &["images"], 100);
    let site = Site::with(crate::site::config().with_storage(files));
    let form = "vmid=100&scsi0=files:1,format=qcow2&net0=virtio";
    site.ok("POST", "/nodes/pve1/qemu", form).await;
    let form = format!("newid=101&description={}", "x".repeat(9000));
    site.ok("POST", "/nodes/pve1/qemu/100/clone", &form).await;
    let copy = site.sim.vm(101).unwrap().config;
    assert_eq!(
        [&copy["boot"], &copy["scsi0"]],
        ["order=scsi0;net0", "files:101/vm-101-disk-0.qcow2,size=1G"]
    );
}
