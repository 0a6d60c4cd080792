//! What a clone inherits from realistic, untidy templates.

use capve_sim::{Config, config::Version, faults::Action};

use crate::site::{CLONE, Site, VM, config, pass};

fn template_with(keys: &[(&str, &str)]) -> Config {
    let mut config = config();
    let keys = keys.iter().map(|&(key, value)| (key.into(), value.into()));
    config.vms[0].config.extend(keys);
    config
}

#[tokio::test(start_paused = true)]
async fn protection_keeps_a_drive_even_in_the_call_that_clears_it() {
    let site = Site::with_vm_in(template_with(&[
        ("protection", "1"),
        ("ide2", "ceph:cloudinit"),
    ]))
    .await;
    for form in ["delete=ide2&protection=0", "delete=protection,ide2"] {
        site.set(form)
            .await
            .fails(500, "can't remove drive 'ide2' - protection mode enabled");
    }
    site.set("protection=0").await.data();
    site.set("delete=ide2").await.data();
    assert!(!site.volids().contains(&"ceph:vm-100-cloudinit".into()));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_iso_is_inherited_and_fails_the_start() {
    let site = Site::with_vm_in(template_with(&[("ide0", "isos:iso/build.iso,media=cdrom")])).await;
    assert_eq!(
        site.power("start", "").await,
        "volume 'isos:iso/build.iso' does not exist"
    );
}

#[tokio::test(start_paused = true)]
async fn inherited_vcpus_decide_what_the_guest_gets() {
    let site = Site::with_vm_in(template_with(&[("vcpus", "4")])).await;
    let log = site.log("POST", &format!("{VM}/status/start"), "").await;
    assert!(log.contains("maxcpus (2) < smp_cpus (4)") && log.contains("QEMU exited with code 1"));
    site.set("cores=16").await.data();
    assert_eq!(site.power("start", "").await, "OK");
    assert_eq!(
        site.get(&format!("{VM}/status/current")).await.data()["cpus"],
        4
    );
    assert_eq!(site.sim.vm(100).unwrap().cpus(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_inherited_balloon_refuses_less_memory_even_as_it_is_deleted() {
    let site = Site::with_vm_in(template_with(&[("balloon", "2048")])).await;
    site.set("memory=1024&delete=balloon")
        .await
        .fails(500, "balloon value too large");
    site.set("memory=1024&balloon=0").await.data();
}

#[tokio::test(start_paused = true)]
async fn a_frozen_vm_boots_once_it_is_resumed() {
    let site = Site::with_vm_in(template_with(&[("freeze", "1"), ("reboot", "0")])).await;
    assert_eq!(site.power("start", "").await, "OK");
    pass(60).await;
    assert!(site.sim.guest(100).is_none());
    assert_eq!(site.power("resume", "").await, "OK");
    pass(60).await;
    assert!(site.sim.guest(100).is_some());
    site.act(Action::Reboot { vmid: 100 });
    assert!(!site.sim.vm(100).unwrap().running);
}

#[tokio::test(start_paused = true)]
async fn a_clone_needs_the_rights_for_the_templates_devices() {
    for (version, key, value, status, text) in [
        (
            Version::V9,
            "cpu",
            "custom-x",
            403,
            "(/mapping/cpu/x, Mapping.Use)",
        ),
        (Version::V8, "cpu", "custom-x", 403, "(/nodes, Sys.Audit)"),
        (
            Version::V9,
            "usb0",
            "host=1-2",
            500,
            "only root can set 'usb0'",
        ),
        (
            Version::V9,
            "hostpci0",
            "01:00.0",
            500,
            "only root can set 'hostpci0'",
        ),
        (
            Version::V9,
            "virtiofs0",
            "data",
            403,
            "(/mapping/dir/data, Mapping.Use)",
        ),
        (
            Version::V9,
            "ide2",
            "cdrom,media=cdrom",
            403,
            "(/, Sys.Console)",
        ),
    ] {
        let site = Site::with(Config {
            version,
            ..template_with(&[(key, value)])
        });
        site.restrict(&["Mapping.Use", "Sys.Audit", "Sys.Console"]);
        site.call("POST", CLONE, "newid=100")
            .await
            .fails(status, text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leftover_cloud_init_disk_fails_every_clone_to_its_vmid() {
    let site = Site::with(template_with(&[("ide2", "ceph:cloudinit")]));
    let (node, volid) = ("pve1".into(), "ceph:vm-100-cloudinit".into());
    site.act(Action::PutDisk { node, volid });
    let before = site.volids();
    let end = site.task("POST", CLONE, "newid=100").await;
    assert!(
        end.starts_with("clone failed: rbd create 'vm-100-cloudinit'"),
        "{end}"
    );
    let end = site
        .task("POST", "/nodes/pve1/qemu", "vmid=100&ide2=ceph:cloudinit")
        .await;
    assert!(end.ends_with("File exists"), "{end}");
    assert_eq!(site.volids(), before);
    site.ok("POST", CLONE, "newid=101").await;
}
