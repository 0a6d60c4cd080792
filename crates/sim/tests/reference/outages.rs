use std::time::Duration;

use capve_sim::{config::Storage, faults::Action};

use crate::site::{CLONE, Site, VM, config};

fn take_down(site: &Site, storage: &str) {
    site.act(Action::StorageDown {
        storage: storage.into(),
        node: None,
        on: true,
    });
}

#[tokio::test(start_paused = true)]
async fn dead_shares_stall_every_status_call_that_does_not_leave_out_their_content() {
    let names = ["nas1", "nas2", "nas3"];
    let mut config = config();
    config
        .storages
        .extend(names.map(|name| Storage::new(name, "nfs", &["backup"], 9).shared()));
    let site = Site::with(config);
    for name in names {
        take_down(&site, name);
    }
    for (path, status, seconds) in [
        ("/storage", 200, 0),
        ("/nodes/localhost/storage?content=images,iso", 200, 0),
        ("/nodes/pve1/storage/isos/content", 200, 0),
        ("/nodes/pve1/storage/nas1/content", 500, 10),
        ("/nodes/pve1/storage", 596, 30),
        ("/nodes/pve2/storage?storage=isos", 596, 30),
        ("/nodes/pve3/storage/isos/status", 596, 30),
    ] {
        let began = site.sim.now();
        let got = site.get(path).await.status();
        let took = site.sim.now().saturating_sub(began).as_secs();
        assert_eq!((got, took), (status, seconds), "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_storage_answers_late() {
    let site = Site::new();
    let duration = Duration::from_secs(7);
    site.act(Action::SlowStorage {
        storage: "isos".into(),
        duration,
    });
    assert_eq!(
        site.get("/nodes/pve1/storage/ceph/status").await.data()["active"],
        1
    );
    assert_eq!(site.sim.now().as_secs(), 7);
}

#[tokio::test(start_paused = true)]
async fn an_outage_can_read_like_an_absence_and_leaks_a_destroyed_vms_disk() {
    let site = Site::new();
    site.ok("POST", CLONE, "newid=100&full=1&storage=local-lvm")
        .await;
    for (storage, text) in [
        ("local", "does not exist or is unreachable"),
        ("local-lvm", "no such logical volume"),
    ] {
        take_down(&site, storage);
        let path = format!("/nodes/pve1/storage/{storage}");
        site.get(&format!("{path}/content")).await.fails(500, text);
        assert_eq!(
            site.get(&format!("{path}/status")).await.data()["active"],
            0
        );
    }
    assert!(
        site.power("start", "")
            .await
            .starts_with("no such logical volume")
    );
    assert_eq!(site.task("DELETE", VM, "").await, "WARNINGS: 1");
    assert!(site.volids().contains(&"local-lvm:vm-100-disk-0".into()));
}

#[tokio::test(start_paused = true)]
async fn an_isolated_host_answers_from_its_old_view_and_refuses_writes() {
    let site = Site::with_vm().await;
    site.act(Action::HostIsolated {
        node: "pve1".into(),
    });
    site.act(Action::Create {
        vm: capve_sim::config::VmSpec::new(101, "pve2", "later"),
    });
    assert_eq!(site.get("/cluster/nextid?vmid=101").await.data(), "101");
    assert!(site.row(101).await.is_null());
    assert_eq!(site.get("/cluster/status").await.data()[0]["quorate"], 0);
    site.get("/nodes/pve2/qemu").await.fails(595, "");
    site.call("POST", CLONE, "newid=102")
        .await
        .fails(500, "no quorum");
    let write = async || site.task("POST", &format!("{VM}/config"), "name=two").await;
    let (first, second) = (write().await, write().await);
    assert!(
        first.ends_with("Permission denied") && first != second,
        "{first}"
    );

    let request = site.request("GET", "/cluster/nextid?vmid=101");
    let majority = site
        .sim
        .handle_at("pve2", request.body([].as_slice().into()).unwrap());
    assert_eq!(majority.await.status(), 400);
    site.act(Action::HostUp {
        node: "pve1".into(),
    });
    assert_eq!(write().await, "OK");
}
