use capve_sim::{Config, config::Version};

use crate::site::{CLONE, Site, VM, config, pass};

fn value(site: &Site, key: &str) -> String {
    site.sim.vm(100).unwrap().get(key).unwrap_or("unset").into()
}

#[tokio::test(start_paused = true)]
async fn values_are_normalised() {
    let site = Site::with_vm().await;
    for (key, given, stored) in [
        ("tags", "B,a;b c", "a;b;c"),
        ("description", "é:\nx \n", "é:\nx"),
        (
            "net0",
            "tag=5,virtio=bc:24:11:00:00:01,bridge=vmbr0",
            "virtio=bc:24:11:00:00:01,bridge=vmbr0,tag=5",
        ),
        (
            "scsi1",
            "ceph:1,ssd=1,discard=on",
            "ceph:vm-100-disk-1,discard=on,size=1G,ssd=1",
        ),
    ] {
        site.set(&format!("{key}={given}")).await.data();
        assert_eq!(value(&site, key), stored);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_values_are_refused() {
    let site = Site::with_vm().await;
    for (form, status, text) in [
        ("tags=a=b", 400, "invalid characters in tag"),
        ("net32=virtio", 400, "not defined in schema"),
        ("net0=bridge=vmbr0", 400, "model"),
        (
            "net0=virtio,tag=4095",
            400,
            "net0.tag: value must have a maximum",
        ),
        ("net0=virtio,mtu=1,mtu=2", 400, "duplicate key"),
        ("net0=virtio=01:00:00:00:00:00", 400, "unicast"),
        ("memory=8", 400, "minimum value of 16"),
        ("sshkeys=a+b", 400, "invalid urlencoded string"),
        (
            "ide2=isos:iso/x.iso",
            400,
            "explicit 'media=cdrom' is required",
        ),
        (
            "ide2=isos:iso/x.iso,media=cdrom",
            500,
            "volume 'isos:iso/x.iso' does not exist",
        ),
        (
            "name=x&digest=00",
            500,
            "checksum mismatch (file change by other user?)",
        ),
        ("args=x", 500, "only root can set 'args' config"),
    ] {
        site.set(form).await.fails(status, text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_vm_keeps_cold_changes_pending_but_shows_them() {
    let site = Site::with_vm().await;
    site.put_iso("isos", vec![0; 2048]);
    site.set("ide2=isos:iso/seed.iso,media=cdrom").await.data();
    assert_eq!(
        [value(&site, "ide2"), value(&site, "boot")],
        ["isos:iso/seed.iso,media=cdrom,size=2K", "order=scsi0;ide2"]
    );
    assert_eq!(site.power("start", "").await, "OK");

    site.set("cores=8&name=two&delete=ide2").await.data();
    let shown = site.get(&format!("{VM}/config")).await.data();
    assert!(shown["cores"] == 8 && shown.get("ide2").is_none());
    let current = site.get(&format!("{VM}/config?current=1")).await.data();
    assert!(current["cores"] == 2 && current["name"] == "two" && current["ide2"].is_string());
    site.set("ide2=none,media=cdrom").await.data();
    assert_eq!(value(&site, "ide2"), "none,media=cdrom");

    site.power("stop", "").await;
    site.power("start", "").await;
    assert_eq!(value(&site, "cores"), "8");
}

#[tokio::test(start_paused = true)]
async fn a_removed_disk_is_kept_until_its_unused_key_goes() {
    let site = Site::with_vm().await;
    site.set("delete=scsi0").await.data();
    assert!(site.volids().contains(&value(&site, "unused0")));
    site.set("delete=unused0").await.data();
    assert_eq!(site.volids().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn resize_grows_and_never_shrinks() {
    let site = Site::with_vm().await;
    for (form, end) in [
        ("disk=scsi0&size=20G", "OK"),
        ("disk=scsi0&size=20G", "OK"),
        ("disk=scsi0&size=+0.5G", "OK"),
        ("disk=scsi0&size=30", "shrinking disks is not supported"),
        ("disk=scsi1&size=30G", "disk 'scsi1' does not exist"),
    ] {
        assert_eq!(site.task("PUT", &format!("{VM}/resize"), form).await, end);
    }
    assert!(value(&site, "scsi0").ends_with("size=20992M"));
}

#[tokio::test(start_paused = true)]
async fn a_busy_file_lock_fails_the_call_in_8_and_the_task_in_9() {
    for version in [Version::V8, Version::V9] {
        let site = Site::with(Config {
            version,
            ..config()
        });
        site.ok("POST", CLONE, "newid=100").await;
        let quick = site
            .call("POST", &format!("{VM}/config"), "name=x&background_delay=5")
            .await;
        assert!(quick.data().is_null());
        site.call("POST", &format!("{VM}/clone"), "newid=101")
            .await
            .data();
        pass(1).await;
        let reply = site.call("POST", &format!("{VM}/config"), "name=y").await;
        match version {
            Version::V8 => reply.fails(500, "got timeout"),
            Version::V9 => assert!(site.end(&reply).await.ends_with("got timeout")),
        }
    }
}
