use capve_sim::{
    config::{Storage, VmSpec},
    faults::Action,
};

use crate::site::{Site, VM, config};

fn site() -> Site {
    let mut config = config();
    for (name, kind) in [("thin", "lvmthin"), ("zfs", "zfspool")] {
        let like = config.storages[3].clone();
        config.storages.push(Storage {
            name: name.into(),
            kind: kind.into(),
            ..like
        });
    }
    config.vms.extend([
        VmSpec::new(100, "pve1", "one")
            .with("scsi0", "local-lvm:1,ssd=1")
            .with("scsi1", "ceph:1"),
        VmSpec::template(101, "pve1", "zfs"),
    ]);
    Site::with(config.with_pci("pve1", "gpu", 1))
}

/// The cause of a refused migration, which only the task's log has.
async fn refusal(site: &Site, vm: &str, form: &str) -> String {
    let started = site.call("POST", &format!("{vm}/migrate"), form).await;
    assert_eq!(site.end(&started).await, "migration aborted");
    let log = format!("/nodes/pve1/tasks/{}/log", started.data().as_str().unwrap());
    site.get(&log).await.data().to_string()
}

#[tokio::test(start_paused = true)]
async fn only_local_disks_go_to_the_target_storage() {
    let site = site();
    site.ok(
        "POST",
        &format!("{VM}/migrate"),
        "target=pve2&targetstorage=thin",
    )
    .await;
    let vm = site.sim.vm(100).unwrap();
    assert_eq!(
        [&vm.node, &vm.config["scsi0"], &vm.config["scsi1"]],
        [
            "pve2",
            "thin:vm-100-disk-0,size=1G,ssd=1",
            "ceph:vm-100-disk-0,size=1G"
        ]
    );
    let holdings = site.sim.state().holdings();
    assert!(holdings.contains("volume thin:vm-100-disk-0 on pve2"));
    assert!(!holdings.iter().any(|line| line.contains("local-lvm")));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_move_says_why_in_the_log() {
    let site = site();
    site.call(
        "POST",
        &format!("{VM}/migrate"),
        "target=pve2&targetstorage=local",
    )
    .await
    .fails(500, "does not support vm images");
    assert!(
        refusal(&site, VM, "target=pve2&targetstorage=zfs")
            .await
            .contains("from storage type 'lvmthin' to 'zfspool'")
    );
    site.act(Action::FillStorage {
        storage: "thin".into(),
        on: true,
    });
    assert!(
        refusal(&site, VM, "target=pve2&targetstorage=local-lvm:thin")
            .await
            .contains("No space left")
    );
    site.set("hostpci0=mapping=gpu").await.data();
    assert!(
        refusal(&site, VM, "target=pve2")
            .await
            .contains("missing mapped devices")
    );
    site.put_iso("local", vec![0]);
    site.set("ide2=local:iso/seed.iso,media=cdrom").await.data();
    assert!(
        refusal(&site, VM, "target=pve2")
            .await
            .contains("local cdrom image")
    );

    site.ok("POST", "/nodes/pve1/qemu/101/clone", "newid=102")
        .await;
    assert!(
        refusal(&site, "/nodes/pve1/qemu/101", "target=pve2")
            .await
            .contains("referenced by linked clone")
    );
    assert!(
        refusal(&site, "/nodes/pve1/qemu/102", "target=pve2")
            .await
            .contains("it's a clone of")
    );
}
