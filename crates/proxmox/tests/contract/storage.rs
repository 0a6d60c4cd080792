//! Cases about images and disks.

use bytes::Bytes;
use capve_proxmox::{ConfigUpdate, Drive, ErrorKind};

use crate::site::Site;

pub async fn an_image_is_uploaded_attached_ejected_and_deleted(site: &Site) {
    let (client, node, image) = (&site.client, &site.node, site.image());
    site.make_vm().await;
    let mut attach = ConfigUpdate::default();
    attach.set("sata5", Drive::cdrom(&image).unwrap());
    assert_eq!(
        site.update(&attach).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );

    // Every byte value, and lines that look like a multipart boundary.
    let content: Vec<u8> = (0..=255)
        .chain(*b"\r\n--\r\n")
        .cycle()
        .take(100 << 10)
        .collect();
    let name = image.iso_file_name().unwrap();
    let upload = client.upload_iso(node, &site.iso_storage, name, Bytes::from(content));
    site.succeed(upload.await).await;
    assert_eq!(site.image_size().await, Some(100 << 10));

    site.update(&attach).await.unwrap();
    let drive = site.config().await.drive("sata5").unwrap();
    assert_eq!((drive.is_cdrom, drive.volume), (true, Some(image.clone())));
    site.update(attach.set("sata5", Drive::EMPTY_CDROM))
        .await
        .unwrap();
    assert_eq!(site.config().await.drive("sata5").unwrap().volume, None);

    for _once_more_when_it_is_gone in 0..2 {
        site.succeed(client.delete_volume(node, &image).await).await;
        assert_eq!(site.image_size().await, None);
    }
}

pub async fn a_disk_grows_but_does_not_shrink(site: &Site) {
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    site.make_vm().await;
    let config = site.config().await;
    let disk = |key: String| Some((config.drive(&key).filter(|drive| !drive.is_cdrom)?, key));
    let (drive, key) = config.boot_order().into_iter().find_map(disk).unwrap();
    let resize =
        async |size, digest| match client.resize_disk(node, vmid, &key, size, digest).await? {
            Some(upid) => site.finish(Ok(upid)).await,
            None => Ok(()),
        };

    let old_size = drive.size_bytes.unwrap();
    let new_size = (old_size + 1).next_multiple_of(1 << 30);
    assert_eq!(resize(new_size, config.digest()).await, Ok(()));
    assert_eq!(resize(new_size, None).await, Ok(()));
    let stale = resize(new_size, config.digest()).await.unwrap_err();
    assert_eq!(stale.kind(), ErrorKind::StaleDigest, "{stale}");
    let shrunk = resize(old_size, None).await.unwrap_err();
    assert_eq!(shrunk.kind(), ErrorKind::InvalidParameter, "{shrunk}");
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

pub async fn a_disk_is_added_and_its_options_are_changed(site: &Site) {
    site.make_vm().await;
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
}
