use capve_sim::{
    config::{ADMIN_TOKEN, Arch, Version},
    faults::Action,
};

use crate::site::{CLONE, Site, VM, config};

async fn site(arch: Arch) -> Site {
    let mut config = config()
        .with_pci("pve1", "gpu", 1)
        .with_pci("pve2", "nic", 1);
    config.nodes[0].arch = arch;
    let site = Site::with(config);
    site.ok("POST", CLONE, "newid=100").await;
    site
}

#[tokio::test(start_paused = true)]
async fn a_start_fails_if_the_hardware_is_unavailable() {
    for (arch, form, cause) in [
        (Arch::X86_64, "cores=33&sockets=2&vcpus=2", "MAX 64 vcpus"),
        (Arch::X86_64, "vcpus=3", "QEMU exited"),
        (
            Arch::X86_64,
            "hostpci0=mapping=nic",
            "mapping not found for 'nic'",
        ),
        (
            Arch::X86_64,
            "hostpci0=mapping=gpu,pcie=1",
            "q35 machine model",
        ),
        (
            Arch::X86_64,
            "hostpci0=mapping=gpu,pcie=1&machine=q35&cpu=host",
            "OK",
        ),
        (Arch::X86_64, "hotplug=memory", "NUMA needs to be enabled"),
        (
            Arch::X86_64,
            "hotplug=memory&numa=1&memory=512",
            "minimum memory",
        ),
        (
            Arch::X86_64,
            "hotplug=memory&numa=1&memory=2000",
            "aligned to 512",
        ),
        (
            Arch::X86_64,
            "hotplug=memory&numa=1&memory=17920",
            "aligned to 1024",
        ),
        (
            Arch::X86_64,
            "numa=1&numa0=cpus=0-1,memory=1024",
            "total memory for NUMA nodes",
        ),
        (Arch::Aarch64, "ide2=none,media=cdrom", "cannot use IDE"),
        (Arch::Aarch64, "scsi1=none,media=cdrom", "OK"),
    ] {
        let site = site(arch).await;
        site.set(form).await.data();
        let end = site.power("start", "").await;
        assert!(end.contains(cause), "{form}: {end}");
    }
}

#[tokio::test(start_paused = true)]
async fn wrong_settings_are_refused() {
    let site = site(Arch::X86_64).await;
    for (form, status, text) in [
        (
            "sata0=ceph:1,iothread=1",
            400,
            "iothread: property is not defined",
        ),
        ("virtio0=ceph:1,ssd=1", 400, "ssd: property is not defined"),
        ("scsi1=ceph:1,serial=a/b", 400, "urlencoded"),
        (
            "scsi1=local-lvm:1,format=qcow2",
            500,
            "unsupported format 'qcow2'",
        ),
        ("hostpci0=mapping=gpu,fast=1", 400, "fast"),
        (
            "cpu=skylake",
            400,
            "Built-in cputype 'skylake' is not defined",
        ),
        ("cpu=custom-x", 400, "Custom cputype 'x' not found"),
        ("machine=i440fx", 400, "regex"),
        ("hotplug=disk,gpu", 400, "invalid hotplug feature 'gpu'"),
        ("balloon=4096", 500, "balloon value too large"),
        ("serial0=/dev/ttyS0", 500, "only root"),
    ] {
        site.set(form).await.fails(status, text);
    }
    site.act(Action::Restrict {
        who: ADMIN_TOKEN.into(),
        privileges: vec!["Mapping.Use".into()],
    });
    site.set("hostpci0=mapping=gpu")
        .await
        .fails(403, "(/mapping/pci/gpu, Mapping.Use)");
}

#[tokio::test(start_paused = true)]
async fn only_a_running_vm_holds_its_device() {
    let site = site(Arch::X86_64).await;
    site.set("hostpci0=mapping=gpu").await.data();
    site.ok("POST", "/nodes/pve1/qemu/100/clone", "newid=101")
        .await;
    site.act(Action::Start { vmid: 101 });
    assert_eq!(
        site.power("start", "").await,
        "could not find a free device for 'hostpci0'"
    );
    site.act(Action::Stop { vmid: 101 });
    assert_eq!(site.power("start", "").await, "OK");
}

#[tokio::test(start_paused = true)]
async fn a_local_disk_that_waits_for_a_restart_moves_with_its_vm() {
    let site = site(Arch::X86_64).await;
    site.power("start", "").await;
    site.set("sata0=local-lvm:1").await.data();
    site.act(Action::Migrate {
        vmid: 100,
        target: "pve2".into(),
    });
    site.act(Action::Delete { vmid: 100 });
    assert!(site.sim.volumes().iter().all(|it| it.owner != Some(100)));
}

#[tokio::test(start_paused = true)]
async fn a_running_vm_hot_plugs_only_what_was_enabled_at_its_start() {
    let site = site(Arch::X86_64).await;
    let pending = || {
        site.sim
            .vm(100)
            .unwrap()
            .pending
            .into_keys()
            .collect::<Vec<_>>()
    };
    site.power("start", "").await;
    site.set("hotplug=disk,cpu,memory&numa=1&memory=3072&cores=4&vcpus=2&balloon=0")
        .await
        .data();
    site.set("scsi1=ceph:1&sata0=ceph:1&onboot=1").await.data();
    assert_eq!(
        pending(),
        [
            "balloon", "cores", "hotplug", "memory", "numa", "sata0", "vcpus"
        ]
    );
    site.power("stop", "").await;
    assert_eq!(site.power("start", "").await, "OK");

    site.set("memory=4000&vcpus=4&scsi1=ceph:vm-100-disk-1,backup=0")
        .await
        .data();
    assert_eq!(pending(), [""; 0]);
    assert_eq!(site.sim.vm(100).unwrap().memory_mib(), 4096);
    site.set("cores=8&vcpus=8")
        .await
        .fails(400, "hotplug problem - you can't add more vcpus");
    site.set("scsi1=ceph:vm-100-disk-1,discard=on").await.data();
    assert_eq!(pending(), ["cores", "scsi1", "vcpus"]);
}

#[tokio::test(start_paused = true)]
async fn a_nic_needs_its_bridge_and_no_more_than_its_mtu() {
    for (version, nic, end) in [
        (Version::V9, "bridge=vmbr0,mtu=9000", "TASK OK"),
        (
            Version::V9,
            "bridge=vmbr1,mtu=9000",
            "bigger than the bridge MTU '1400'",
        ),
        (Version::V9, "bridge=sourced", "TASK OK"),
        (
            Version::V9,
            "bridge=gone",
            "TASK ERROR: bridge 'gone' does not exist",
        ),
        (
            Version::V8,
            "bridge=gone",
            "TASK ERROR: start failed: QEMU exited with code 1",
        ),
        (Version::V8, "bridge=gone", "bridge 'gone' does not exist"),
    ] {
        let mut config = config();
        config.version = version;
        config.nodes[0].mtu = [("eno1".into(), 9000), ("vmbr1".into(), 1400)].into();
        config.nodes[0].unlisted_bridges.push("sourced".into());
        let site = Site::with_vm_in(config).await;
        let listed = site.get("/nodes/pve1/network?type=any_bridge").await.data();
        assert!(listed[1]["mtu"] == "1400" && listed[2].is_null());
        site.set(&format!("net0=virtio,{nic}")).await.data();
        let log = site.log("POST", &format!("{VM}/status/start"), "").await;
        assert!(log.contains(end), "{nic}: {log}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_custom_cpu_model_is_shown_and_given_only_with_its_mapping() {
    let mut config = config();
    config.cpu_models.push("x".into());
    let site = Site::with_vm_in(config).await;
    let models = async || {
        site.get("/nodes/pve1/capabilities/qemu/cpu")
            .await
            .data()
            .to_string()
    };
    assert!(models().await.contains("custom-x"));
    site.restrict(&[
        "Sys.Audit",
        "Mapping.Audit",
        "Mapping.Use",
        "Mapping.Modify",
    ]);
    assert!(models().await.contains("x86-64-v3") && !models().await.contains("custom-x"));
    site.set("cpu=custom-x")
        .await
        .fails(403, "(/mapping/cpu/x, Mapping.Use)");
}

#[tokio::test(start_paused = true)]
async fn a_mediated_card_serves_several_vms() {
    let site = Site::with_vm_in(
        config()
            .with_pci("pve1", "gpu", 1)
            .with_mdev("gpu", "half", 2),
    )
    .await;
    assert_eq!(site.get("/cluster/mapping/pci").await.data()[0]["mdev"], 1);
    site.set("hostpci0=mapping=gpu,mdev=half").await.data();
    for (vmid, left) in [(101, 1), (102, 0)] {
        site.ok("POST", &format!("{VM}/clone"), &format!("newid={vmid}"))
            .await;
        site.act(Action::Start { vmid });
        let kinds = site.get("/nodes/pve1/hardware/pci/gpu/mdev").await.data();
        assert_eq!(kinds[0]["available"], left);
    }
    let card = site.get("/nodes/pve1/hardware/pci/0000:01:00.0/mdev").await;
    assert_eq!(card.data()[0]["available"], 0);
    assert_eq!(
        site.power("start", "").await,
        "could not create mediated device"
    );
}
