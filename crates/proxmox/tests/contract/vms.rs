//! Cases about a VM's life.

use std::time::Duration;

use capve_proxmox::{
    CloneRequest, ConfigUpdate, ErrorKind, MacAddr, PowerState, Tags, TaskFilter, TaskSource,
};
use uuid::Uuid;

use crate::site::{Site, end_of, eventually};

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

    let again = site.start_clone(&request).await.unwrap_err();
    assert_eq!(
        (again.kind(), again.may_have_run()),
        (ErrorKind::AlreadyExists, false)
    );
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
    site.make_vm().await;
    let mut update = ConfigUpdate::of(&site.config().await);
    site.update(update.set("description", "first"))
        .await
        .unwrap();
    let stale = site
        .update(update.set("description", "second"))
        .await
        .unwrap_err();
    assert_eq!(
        (stale.kind(), stale.may_have_run()),
        (ErrorKind::StaleDigest, false)
    );

    let wrong = site
        .update(ConfigUpdate::default().set("tags", "a=b"))
        .await
        .unwrap_err();
    assert_eq!(wrong.kind(), ErrorKind::InvalidParameter);
    assert_eq!(
        wrong.parameter_errors().keys().collect::<Vec<_>>(),
        ["tags"]
    );
    assert_eq!(site.config().await.description(), "first");
}

pub async fn a_vm_is_started_stopped_and_destroyed(site: &Site) {
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    let power = async || client.vm_status(node, vmid).await.unwrap().power;
    let start = async || site.finish(client.start_vm(node, vmid).await).await;
    let destroy = async || site.finish(client.destroy_vm(node, vmid, true).await).await;
    site.make_vm().await;

    assert_eq!(
        (start().await, power().await),
        (Ok(()), PowerState::Running)
    );
    assert_eq!(start().await.unwrap_err().kind(), ErrorKind::Running);
    assert_eq!(destroy().await.unwrap_err().kind(), ErrorKind::Running);
    let shutdown = client.shutdown_vm(node, vmid, Duration::from_secs(1), true);
    site.succeed(shutdown.await).await;
    assert_eq!(power().await, PowerState::Stopped);

    start().await.unwrap();
    for _once_more_when_it_is_stopped in 0..2 {
        site.succeed(client.stop_vm(node, vmid, false).await).await;
        assert_eq!(power().await, PowerState::Stopped);
    }

    site.update(ConfigUpdate::default().set("protection", 1))
        .await
        .unwrap();
    assert!(site.config().await.is_protected());
    assert_eq!(destroy().await.unwrap_err().kind(), ErrorKind::Protected);
    site.update(ConfigUpdate::default().delete("protection"))
        .await
        .unwrap();
    assert_eq!(destroy().await, Ok(()));
    assert_eq!(client.is_id_free(vmid).await, Ok(true));
}

pub async fn a_new_vm_becomes_a_template(site: &Site) {
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    let settings = [
        ("name", site.name.clone()),
        ("scsi0", format!("{}:1", site.disk_storage)),
    ];
    let settings = settings.map(|(key, value)| (key.to_owned(), value)).into();
    let create = async || {
        client
            .create_vm(node, vmid, Some(&site.pool), &settings)
            .await
    };
    site.succeed(create().await).await;
    assert_eq!(create().await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert!(!site.config().await.is_template());

    if let Some(upid) = client.make_template(node, vmid).await.unwrap() {
        site.succeed(Ok(upid)).await;
    }
    assert!(site.config().await.is_template());
    let again = client.make_template(node, vmid).await.unwrap_err();
    assert_eq!(again.kind(), ErrorKind::InvalidParameter, "{again}");
}

pub async fn a_running_vm_keeps_a_cold_change_pending(site: &Site) {
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    site.make_vm().await;
    site.succeed(client.start_vm(node, vmid).await).await;
    let cores = site.config().await.cores();
    site.update(ConfigUpdate::default().set("cores", cores + 1))
        .await
        .unwrap();
    let current = client.current_vm_config(node, vmid).await.unwrap();
    assert_eq!(
        (current.cores(), site.config().await.cores()),
        (cores, cores + 1)
    );
    let refused = client.make_template(node, vmid).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Running, "{refused}");
}
