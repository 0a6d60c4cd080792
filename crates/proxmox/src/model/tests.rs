use crate::{
    ConfigUpdate, Drive, MacAddr, NetDevice, NodeName, PoolId, PropertyString, StorageId, Tags,
    Upid, VmConfig, Vmid, VolumeId, testing::UPID,
};

#[test]
fn ids_refuse_what_proxmox_refuses() {
    for text in ["", ".", "..", "a/b", "a b", "pve1.lan", "-a", "a?x"] {
        assert!(text.parse::<NodeName>().is_err(), "{text}");
    }
    for text in ["", "..", "1a", "a:b", "a-", "a/b"] {
        assert!(text.parse::<StorageId>().is_err(), "{text}");
    }
    for text in ["", "/a", "a/", "a/b/c/d", "a b"] {
        assert!(text.parse::<PoolId>().is_err(), "{text}");
    }
    for text in ["99", "1000000000", "-100", "x"] {
        assert!(text.parse::<Vmid>().is_err(), "{text}");
    }
    for text in [
        "BC:24:11:00:00",
        "BC24110000FF",
        "BC:24:11:00:00:GG",
        "B:C24:11:00:00:00",
    ] {
        assert!(text.parse::<MacAddr>().is_err(), "{text}");
    }
}

#[test]
fn stored_ids_are_checked_when_read() {
    type Stored = (Vmid, NodeName, MacAddr);
    let json = r#"[100,"pve1","BC:24:11:00:00:FF"]"#;
    let stored: Stored = serde_json::from_str(json).unwrap();
    assert_eq!(serde_json::to_string(&stored).unwrap(), json);
    assert!(serde_json::from_str::<Stored>(&json.replace("100", "99")).is_err());
    assert!(serde_json::from_str::<Stored>(&json.replace("pve1", "a/b")).is_err());
}

#[test]
fn a_volume_belongs_to_the_vm_in_its_name() {
    for (text, owner) in [
        ("ceph:vm-100-disk-0", Some(100)),
        ("ceph:base-9000-disk-0/vm-100-disk-0", Some(100)),
        ("local:100/vm-100-disk-0.qcow2", Some(100)),
        (
            "local:9000/base-9000-disk-0.qcow2/100/vm-100-disk-0.qcow2",
            Some(100),
        ),
        ("ceph:vm-9999-pvc-1234", Some(9999)),
        ("local:iso/vm-100-cloudinit.iso", None),
    ] {
        let volume: VolumeId = text.parse().unwrap();
        assert_eq!(volume.owner().map(Vmid::get), owner, "{text}");
    }
}

#[test]
fn a_task_id_has_its_parts() {
    let upid: Upid = UPID.parse().unwrap();
    let parts = (upid.node().as_str(), upid.kind(), upid.id(), upid.user());
    assert_eq!(parts, ("pve1", "qmclone", "9000", "capve@pve!ci"));
    assert_eq!(upid.start_time(), 1_700_000_000);
    for broken in [
        &UPID[..UPID.len() - 1],
        &format!("{UPID}x:"),
        &UPID.replace("6553", "+553"),
    ] {
        assert!(broken.parse::<Upid>().is_err(), "{broken}");
    }
}

#[test]
fn property_strings_refuse_what_is_ambiguous() {
    for text in ["a,b", "k=1,k=2", "k=", "=v", "k=a\nb"] {
        assert!(text.parse::<PropertyString>().is_err(), "{text}");
    }
    let error = PropertyString::default()
        .set("bridge", "vmbr0,tag=5")
        .unwrap_err();
    let text = r#""vmbr0,tag=5" is not a valid property value: it contains a comma"#;
    assert_eq!(error.to_string(), text);
}

#[test]
fn every_spelling_of_a_network_device_is_equal() {
    let spellings = [
        "virtio=bc:24:11:00:00:01,bridge=vmbr0,firewall=1,tag=5",
        "tag=5,firewall=1,model=virtio,macaddr=BC:24:11:00:00:01,bridge=vmbr0",
        "virtio,macaddr=BC:24:11:00:00:01,tag=5,bridge=vmbr0,firewall=1",
    ];
    for text in spellings {
        let written = text.parse::<NetDevice>().unwrap().to_property().unwrap();
        let expected = "bridge=vmbr0,firewall=1,tag=5,virtio=BC:24:11:00:00:01";
        assert_eq!(written.to_string(), expected);
    }
}

#[test]
fn drive_sizes_are_read_in_bytes() {
    for (size, bytes) in [
        ("10G", Some(10 << 30)),
        ("2252M", Some(2252 << 20)),
        ("2.5T", Some(5 << 39)),
        ("512", Some(512)),
        ("99999999999T", None),
        ("G", None),
    ] {
        let drive: Drive = format!("ceph:vm-100-disk-0,size={size}").parse().unwrap();
        assert_eq!(drive.size_bytes, bytes, "{size}");
    }
}

#[test]
fn a_config_is_read_with_proxmoxs_defaults() {
    let empty = VmConfig::default();
    assert_eq!(
        (empty.sockets(), empty.cores(), empty.memory_mib()),
        (1, 1, 512)
    );
    assert!(!empty.agent_enabled() && !empty.is_protected() && empty.boot_order().is_empty());

    let config = VmConfig::from_iter([
        ("agent", "fstrim_cloned_disks=1,enabled=on"),
        ("boot", "order=scsi0;net0"),
        ("ide0", "ceph:vm-100-cloudinit,media=cdrom"),
        ("ide1", "local:iso/vm-100-cloudinit.iso,media=cdrom"),
        ("ide2", Drive::EMPTY_CDROM),
        ("net10", "e1000,bridge=vmbr1"),
        ("net2", "virtio,bridge=vmbr0"),
        ("scsi0", "file=ceph:vm-100-disk-0"),
        ("scsihw", "virtio-scsi-pci"),
        (
            "smbios1",
            "base64=1,serial=YQ==,uuid=0A000000-0000-4000-8000-000000000001",
        ),
        ("virtiofs0", "share"),
    ]);
    assert!(config.agent_enabled());
    assert_eq!(config.boot_order(), ["scsi0", "net0"]);
    assert_eq!(config.nets().into_keys().collect::<Vec<_>>(), [2, 10]);
    let drives = config.drives();
    assert_eq!(
        drives.keys().collect::<Vec<_>>(),
        ["ide0", "ide1", "ide2", "scsi0"]
    );
    assert!(drives["ide0"].is_cloud_init() && !drives["ide1"].is_cloud_init());
    assert!(drives["ide2"].is_cdrom && drives["ide2"].volume.is_none());
    let smbios = "base64=1,serial=YQ==,uuid=0a000000-0000-4000-8000-000000000001";
    assert_eq!(config.smbios().to_property().unwrap().to_string(), smbios);
}

#[test]
fn the_last_change_to_a_key_wins() {
    let mut update = ConfigUpdate::default();
    update.set("a", 1).delete("a").delete("b").set("b", 2);
    assert_eq!(update.set.keys().collect::<Vec<_>>(), ["b"]);
    assert_eq!(update.delete.iter().collect::<Vec<_>>(), ["a"]);
}

#[test]
fn tags_ignore_case_and_order_but_keep_their_spelling() {
    let mut tags = Tags::from_list("Prod, k8s;;db");
    assert_eq!(tags, Tags::from_list("db;k8s;prod"));
    tags.insert("PROD").unwrap();
    assert!(tags.remove("DB"));
    assert_eq!(tags.to_string(), "k8s;Prod");
    for tag in ["", "a;b", "a b", "a=b", "-a", "é"] {
        assert!(tags.insert(tag).is_err(), "{tag}");
    }
}
