//! Cases that need a second host.

use capve_proxmox::{CloneRequest, ConfigUpdate, Drive, ErrorKind, StorageId};

use crate::site::{Site, fails, refused, says, skip};

pub async fn a_vm_is_unknown_to_another_host_but_its_id_is_taken_there(site: &Site) {
    let (client, here, vmid) = (&site.client, &site.node, site.vmid);
    let there = site.other_node();
    site.create_on(&there, vmid, &[]).await.unwrap();

    refused(ErrorKind::NotFound, client.vm_config(here, vmid).await);
    refused(ErrorKind::NotFound, client.vm_status(here, vmid).await);
    refused(ErrorKind::NotFound, site.set("cores", "2").await);
    refused(ErrorKind::NotFound, site.destroy().await);
    fails(ErrorKind::NotFound, site.start().await);
    fails(ErrorKind::NotFound, site.stop().await);

    let create = site.create_on(here, vmid, &[]).await;
    refused(ErrorKind::AlreadyExists, create);
    // A clone looks only at its own host's VMs before it answers.
    let clone = site.start_clone(&site.clone_request()).await.unwrap();
    let error = fails(ErrorKind::AlreadyExists, site.finish(Ok(clone)).await);
    assert!(!error.is_from_begun_clone(), "{error}");
    assert!(client.vm_config(&there, vmid).await.is_ok());
}

pub async fn a_clone_reaches_another_host_only_on_shared_storage(site: &Site) {
    let (client, here, there) = (&site.client, &site.node, site.other_node());
    let local: StorageId = site.settings.or_skip("LOCAL_STORAGE");
    if !site.is_shared(&site.disk_storage).await {
        skip("needs a shared CAPVE_CONTRACT_STORAGE");
    }
    let (source, copy) = (site.vmid, site.second_vmid());
    let clone_to = async |storage: &StorageId| {
        let request = CloneRequest {
            new_id: copy,
            target: Some(there.clone()),
            storage: Some(storage.clone()),
            ..site.clone_request()
        };
        site.finish(client.clone_vm(here, source, &request).await)
            .await
    };
    site.create(&[("scsi0", &format!("{}:1", site.disk_storage))])
        .await;
    refused(ErrorKind::InvalidParameter, clone_to(&local).await);
    assert_eq!(clone_to(&site.disk_storage).await, Ok(()));
    assert!(client.vm_config(&there, copy).await.is_ok());
    refused(ErrorKind::NotFound, client.vm_config(here, copy).await);

    site.set("scsi1", &format!("{local}:1")).await.unwrap();
    let from_local = clone_to(&site.disk_storage).await;
    says(&refused(ErrorKind::InvalidParameter, from_local), "local");
}

pub async fn a_stopped_vm_migrates_with_its_disks_but_not_with_a_local_cd(site: &Site) {
    let (client, here, there, vmid) = (&site.client, &site.node, site.other_node(), site.vmid);
    let local: StorageId = site.settings.or_skip("LOCAL_STORAGE");
    let image = site.image_on(&site.settings.or_skip("LOCAL_FILES"));
    let migrate = async || {
        site.finish(client.migrate_vm(here, vmid, &there, Some(&local)).await)
            .await
    };
    site.upload(here, &image, 2048).await;
    let (cd, disk) = (Drive::cdrom(&image).unwrap(), format!("{local}:1"));
    site.create(&[("sata5", &cd.to_string()), ("scsi0", &disk)])
        .await;
    says(&migrate().await.unwrap_err(), "local cdrom image");
    site.update(ConfigUpdate::default().delete("sata5"))
        .await
        .unwrap();
    site.start().await.unwrap();
    refused(ErrorKind::Running, migrate().await);
    site.stop().await.unwrap();

    assert_eq!(migrate().await, Ok(()));
    let config = client.vm_config(&there, vmid).await.unwrap();
    assert_eq!(config.lock(), None);
    for (node, count) in [(here, 0), (&there, 1)] {
        let disks = client.storage_content(node, &local, "images", Some(vmid));
        assert_eq!(disks.await.unwrap().len(), count, "on {node}");
    }
}

pub async fn an_upload_for_another_host_is_a_task_of_this_one(site: &Site) {
    let (here, there) = (&site.node, site.other_node());
    let image = site.image_on(&site.settings.or_skip("LOCAL_FILES"));
    let relayed = site.upload(&there, &image, 2048).await;
    assert_eq!(site.file_size(&there, &image).await, Some(2048));
    assert_eq!(site.file_size(here, &image).await, None);
    let direct = site.upload(here, &image, 2048).await;
    assert_eq!(relayed.node(), direct.node());
}
