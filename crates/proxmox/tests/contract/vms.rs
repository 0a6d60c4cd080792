//! Cases about making and configuring a VM.

use capve_proxmox::{
    CloneRequest, ConfigUpdate, ErrorKind, MacAddr, Tags, TaskFilter, TaskSource, Vmid,
};
use uuid::Uuid;

use crate::site::{Site, end_of, eventually, fails, refused, skip};

const NOTES: &str = "a=b; c&d + 100% \"é\" ☃\n\n# second: line";

pub async fn a_clone_is_a_task_that_takes_its_id(site: &Site) {
    let (client, node) = (&site.client, &site.node);
    let request = CloneRequest {
        description: Some(NOTES.to_owned()),
        ..site.clone_request()
    };
    let before = client.server_time().unwrap();
    let upid = site.start_clone(&request).await.unwrap();
    let filter = TaskFilter {
        source: TaskSource::All,
        kind: Some("qmclone".to_owned()),
        vmid: Some(site.template),
        user: Some(client.user().to_owned()),
        // Nodes' clocks differ a little.
        since: Some(before - 60),
        limit: Some(500),
    };
    let listed = async || {
        let tasks = client.tasks(node, &filter).await.unwrap();
        tasks.into_iter().find(|task| task.upid == upid)
    };
    let at_once = listed().await;
    let end = end_of(client, &upid).await;
    assert!(at_once.is_some(), "a task is listed from its start");
    site.succeed(Ok(upid.clone())).await;
    let parts = (upid.node(), upid.kind(), upid.vmid(), upid.user());
    assert_eq!(parts, (node, "qmclone", Some(site.template), client.user()));

    let ended = async || listed().await.filter(|task| !task.state.is_running());
    let task = eventually("the task's end in the list", ended).await;
    assert_eq!(task.state, end);
    assert!(task.end_time >= Some(upid.start_time()));
    let log = client.task_log(&upid, 100_000).await.unwrap();
    assert!(log.last().unwrap().starts_with("TASK "), "{log:?}");

    let config = site.config().await;
    assert_eq!((config.lock(), config.description()), (None, NOTES));
    assert!(!config.is_template() && config.smbios_uuid().is_some());
    assert_eq!(client.snapshots(node, site.vmid).await, Ok(vec![]));
    assert_eq!(client.is_id_free(site.vmid).await, Ok(false));
    assert!(
        client
            .pool(&site.pool)
            .await
            .unwrap()
            .guests
            .contains(&site.vmid)
    );
    let rows = client.cluster_resources().await.unwrap().vms;
    let row = rows.iter().find(|row| row.vmid == site.vmid).unwrap();
    assert_eq!((&row.node, row.pool.as_ref()), (node, Some(&site.pool)));

    refused(ErrorKind::AlreadyExists, site.start_clone(&request).await);
}

pub async fn settings_read_back_as_written(site: &Site) {
    site.make_vm().await;
    let before = site.config().await;
    let mut net = before.nets()[&0].clone();
    (net.mac, net.queues) = (Some(MacAddr([2, 0xca, 0xfe, 0, 0, 1])), Some(2));
    let mut smbios = before.smbios();
    smbios.uuid = Some(Uuid::new_v4());
    let tags = Tags::from_list("contract;Capve;a+b");

    let mut update = ConfigUpdate::of(&before);
    update.set("sockets", 1).set("cores", 3).set("memory", 768);
    update.set("description", NOTES).set("tags", &tags);
    update.set("net0", net.to_property().unwrap());
    update.set("smbios1", smbios.to_property().unwrap());
    site.update(&update).await.unwrap();

    let after = site.config().await;
    assert_eq!(
        (after.sockets(), after.cores(), after.memory_mib()),
        (1, 3, 768)
    );
    assert_eq!((after.description(), after.tags()), (NOTES, tags));
    assert_eq!((&after.nets()[&0], after.smbios()), (&net, smbios));

    site.update(ConfigUpdate::of(&after).delete("tags").delete("cores"))
        .await
        .unwrap();
    let after = site.config().await;
    assert_eq!((after.get("tags"), after.get("cores")), (None, None));
}

pub async fn a_stale_or_wrong_update_is_refused(site: &Site) {
    site.create(&[]).await;
    let mut update = ConfigUpdate::of(&site.config().await);
    site.update(update.set("description", "first"))
        .await
        .unwrap();
    let before = site.config().await;
    let stale = site.update(update.set("description", "second")).await;
    refused(ErrorKind::StaleDigest, stale);

    for (key, value) in [
        ("tags", "a=b"),
        ("name", "a_b"),
        ("cpu", "no-such-type"),
        ("net0", "virtio,tag=5000"),
    ] {
        let wrong = refused(ErrorKind::InvalidParameter, site.set(key, value).await);
        let keys: Vec<_> = wrong.parameter_errors().keys().collect();
        assert_eq!(keys, [key], "{wrong}");
    }
    refused(
        ErrorKind::InvalidParameter,
        site.set("balloon", "4096").await,
    );
    if site.client.user() != "root@pam" {
        refused(ErrorKind::Forbidden, site.set("args", "-S").await);
    }
    assert_eq!(site.config().await, before);
}

pub async fn a_snapshot_is_cloned(site: &Site) {
    let (client, node) = (&site.client, &site.node);
    let source: Vmid = site.settings.or_skip("SNAPSHOT_VM");
    let snapshot = client.snapshots(node, source).await.unwrap().remove(0);
    assert!(snapshot.time > Some(0));
    let clone = async |name: &str| {
        let request = CloneRequest {
            snapshot: Some(name.to_owned()),
            format: Some("raw".to_owned()),
            ..site.clone_request()
        };
        site.finish(client.clone_vm(node, source, &request).await)
            .await
    };
    refused(ErrorKind::NotFound, clone("none").await);
    assert_eq!(clone(&snapshot.name).await, Ok(()));
    assert_eq!(client.snapshots(node, site.vmid).await, Ok(vec![]));
}

pub async fn a_new_vm_becomes_a_template(site: &Site) {
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    site.create(&[("scsi0", &format!("{}:1", site.disk_storage))])
        .await;
    refused(
        ErrorKind::AlreadyExists,
        site.create_on(node, vmid, &[]).await,
    );
    let config = site.config().await;
    assert!(!config.is_template() && config.smbios_uuid().is_some());
    assert_eq!(config.boot_order(), ["scsi0"]);

    let convert = async || {
        site.finish_any(client.make_template(node, vmid).await)
            .await
    };
    assert_eq!(convert().await, Ok(()));
    assert!(site.config().await.is_template());
    refused(ErrorKind::InvalidParameter, convert().await);
    fails(ErrorKind::InvalidParameter, site.start().await);
}

pub async fn a_linked_clone_inherits_protection_and_takes_no_storage(site: &Site) {
    let (client, node, template, vmid) = (&site.client, &site.node, site.vmid, site.second_vmid());
    let storages = client.storage_settings().await.unwrap();
    if (storages.iter()).any(|it| it.id == site.disk_storage && it.kind == "lvm") {
        skip("needs a CAPVE_CONTRACT_STORAGE that has linked clones");
    }
    site.create(&[("scsi0", &format!("{}:1", site.disk_storage))])
        .await;
    let convert = client.make_template(node, template).await;
    site.finish_any(convert).await.unwrap();
    site.set("protection", "1").await.unwrap();

    let mut request = CloneRequest {
        new_id: vmid,
        full: Some(false),
        ..site.clone_request()
    };
    let with_storage = client.clone_vm(node, template, &request).await;
    refused(ErrorKind::InvalidParameter, with_storage);
    request.storage = None;
    site.succeed(client.clone_vm(node, template, &request).await)
        .await;
    let config = client.vm_config(node, vmid).await.unwrap();
    assert!(config.is_protected() && !config.is_template());
    assert_ne!(config.smbios_uuid(), site.config().await.smbios_uuid());
    let disk = config.drive("scsi0").unwrap().volume.unwrap();
    assert_eq!(disk.owner(), Some(vmid));

    let mut update = ConfigUpdate::default();
    let removal = client.update_vm_config(node, vmid, update.delete("scsi0"));
    fails(ErrorKind::Protected, removal.await);
}
