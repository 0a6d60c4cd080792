//! Cases about images and disks.

use capve_proxmox::{ConfigUpdate, Drive, ErrorKind, NodeName};

use crate::site::{Site, fails, refused};

pub async fn an_image_is_uploaded_attached_ejected_and_deleted(site: &Site) {
    let (client, node, image) = (&site.client, &site.node, site.image());
    site.make_vm().await;
    let mut attach = ConfigUpdate::default();
    attach.set("sata5", Drive::cdrom(&image).unwrap());
    let missing = refused(ErrorKind::NotFound, site.update(&attach).await);
    assert_eq!(missing.iso().as_ref(), Some(&image), "{missing}");

    site.upload(node, &image, 100 << 10).await;
    assert_eq!(site.file_size(node, &image).await, Some(100 << 10));
    site.update(&attach).await.unwrap();
    let config = site.config().await;
    let drive = config.drive("sata5").unwrap();
    assert_eq!((drive.is_cdrom, drive.volume), (true, Some(image.clone())));
    assert_eq!(config.boot_order().last().unwrap(), "sata5");
    site.set("sata5", Drive::EMPTY_CDROM).await.unwrap();
    assert_eq!(site.config().await.drive("sata5").unwrap().volume, None);

    // An image has no owner, so it outlives a VM that has it attached.
    site.update(&attach).await.unwrap();
    site.destroy().await.unwrap();
    assert!(site.file_size(node, &image).await.is_some());
    for _once_more_when_it_is_gone in 0..2 {
        site.succeed(client.delete_volume(node, &image).await).await;
        assert_eq!(site.file_size(node, &image).await, None);
    }
}

pub async fn an_upload_replaces_a_file_but_a_probe_does_not(site: &Site) {
    let (image, storage) = (site.image(), &site.iso_storage);
    // Only a shared storage is sure to be the same from the host that takes the calls.
    let node = if site.is_shared(storage).await {
        &NodeName::localhost()
    } else {
        &site.node
    };
    let probe = async || {
        let name = image.iso_file_name().unwrap();
        let upid = site.client.probe_upload(node, storage, name).await.unwrap();
        fails(ErrorKind::ChecksumMismatch, site.finish(Ok(upid)).await);
    };
    probe().await;
    assert_eq!(site.file_size(&site.node, &image).await, None);
    for size in [4096, 2048] {
        site.upload(node, &image, size).await;
    }
    probe().await;
    assert_eq!(site.file_size(&site.node, &image).await, Some(2048));
}

pub async fn a_disk_grows_but_does_not_shrink(site: &Site) {
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    site.make_vm().await;
    let config = site.config().await;
    let disk = |key: String| Some((config.drive(&key).filter(|drive| !drive.is_cdrom)?, key));
    let (drive, key) = config.boot_order().into_iter().find_map(disk).unwrap();
    let resize = async |size, digest| {
        site.finish_any(client.resize_disk(node, vmid, &key, size, digest).await)
            .await
    };

    let old_size = drive.size_bytes.unwrap();
    let new_size = (old_size + 1).next_multiple_of(1 << 30);
    assert_eq!(resize(new_size, config.digest()).await, Ok(()));
    assert_eq!(resize(new_size, None).await, Ok(()));
    fails(
        ErrorKind::StaleDigest,
        resize(new_size, config.digest()).await,
    );
    fails(ErrorKind::InvalidParameter, resize(old_size, None).await);
    let missing = client.resize_disk(node, vmid, "scsi29", new_size, None);
    fails(ErrorKind::NotFound, site.finish_any(missing.await).await);
    assert_eq!(
        site.config().await.drive(&key).unwrap().size_bytes,
        Some(new_size)
    );

    let id = drive.volume.unwrap();
    assert_eq!(
        (id.owner(), id.storage()),
        (Some(vmid), site.disk_storage.clone())
    );
    let listed = client.storage_content(node, &site.disk_storage, "images", Some(vmid));
    let listed = listed.await.unwrap();
    assert!(listed.iter().all(|volume| volume.vmid == Some(vmid)));
    assert!(
        listed
            .iter()
            .any(|v| v.id == id && v.size_bytes == new_size),
        "{listed:?}"
    );
}

pub async fn a_disk_is_added_changed_and_freed(site: &Site) {
    site.create(&[]).await;
    let new = format!("{}:1,discard=on,serial=data,backup=0", site.disk_storage);
    site.update(ConfigUpdate::default().set("scsi29", new))
        .await
        .unwrap();
    let drive = site.config().await.drive("scsi29").unwrap();
    let volume = drive.volume.unwrap();
    assert_eq!(
        (volume.owner(), drive.size_bytes),
        (Some(site.vmid), Some(1 << 30))
    );

    site.update(ConfigUpdate::default().set("scsi29", format!("{volume},ssd=1")))
        .await
        .unwrap();
    assert_eq!(
        site.config().await.get("scsi29"),
        Some(&*format!("{volume},size=1G,ssd=1"))
    );

    let is_listed = async || {
        let (node, storage) = (&site.node, &site.disk_storage);
        let listed = site
            .client
            .storage_content(node, storage, "images", Some(site.vmid));
        listed.await.unwrap().into_iter().any(|it| it.id == volume)
    };
    site.update(ConfigUpdate::default().delete("scsi29"))
        .await
        .unwrap();
    assert_eq!(site.config().await.get("unused0"), Some(volume.as_str()));
    assert!(is_listed().await);
    site.update(ConfigUpdate::default().delete("unused0"))
        .await
        .unwrap();
    assert!(!is_listed().await);
}
