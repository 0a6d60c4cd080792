//! Cases about disk images that Proxmox fetches from a URL.

use capve_proxmox::{DownloadRequest, Error, ErrorKind, VolumeId};

use crate::site::{Site, fails, refused, says};

fn request(site: &Site, extension: &str) -> DownloadRequest {
    let name = format!("{}.{extension}", site.name);
    DownloadRequest {
        url: site.settings.or_skip("IMAGE_URL"),
        volume: VolumeId::import(&site.settings.or_skip("LOCAL_FILES"), &name).unwrap(),
        algorithm: "sha256".to_owned(),
        checksum: site.settings.or_skip("IMAGE_SHA256"),
    }
}

fn with_wrong_checksum(request: &DownloadRequest) -> DownloadRequest {
    DownloadRequest {
        checksum: "0".repeat(64),
        ..request.clone()
    }
}

async fn download(site: &Site, request: &DownloadRequest) -> Result<(), Error> {
    site.finish(site.client.download_image(&site.node, request).await)
        .await
}

pub async fn a_download_is_verified_and_imported(site: &Site) {
    let (request, node, disks) = (request(site, "qcow2"), &site.node, &site.disk_storage);
    let file = &request.volume;
    for _once_more_when_it_is_there in 0..2 {
        assert_eq!(download(site, &request).await, Ok(()));
    }
    let other = download(site, &with_wrong_checksum(&request)).await;
    fails(ErrorKind::ChecksumMismatch, other);
    assert!(site.file_size(node, file).await > Some(0));

    let sized = format!("{disks}:1,import-from={file}");
    let create = site.create_on(node, site.vmid, &[("scsi0", &sized)]).await;
    fails(ErrorKind::InvalidParameter, create);
    site.create(&[
        ("scsi0", &format!("{disks}:0,import-from={file}")),
        (
            "efidisk0",
            &format!("{disks}:1,efitype=4m,pre-enrolled-keys=0"),
        ),
        ("bios", "ovmf"),
        ("machine", "q35"),
        ("cpu", "x86-64-v2-AES"),
        ("scsihw", "virtio-scsi-single"),
        ("boot", "order=scsi0"),
        ("agent", "1"),
        ("serial0", "socket"),
        ("vga", "serial0"),
    ])
    .await;
    let drives = site.config().await.drives();
    for key in ["scsi0", "efidisk0"] {
        let owner = drives[key].volume.as_ref().and_then(VolumeId::owner);
        assert!(owner == Some(site.vmid) && drives[key].size_bytes > Some(0));
    }

    site.succeed(site.client.delete_volume(node, file).await)
        .await;
    assert_eq!(site.file_size(node, file).await, None);
}

pub async fn a_failed_download_says_why_and_leaves_nothing(site: &Site) {
    let (qcow2, mislabelled) = (request(site, "qcow2"), request(site, "vmdk"));
    let corrupt = download(site, &with_wrong_checksum(&qcow2)).await;
    fails(ErrorKind::ChecksumMismatch, corrupt);
    fails(ErrorKind::BadImage, download(site, &mislabelled).await);
    let missing = DownloadRequest {
        url: format!("{}.missing", qcow2.url),
        ..qcow2.clone()
    };
    says(&download(site, &missing).await.unwrap_err(), "ERROR 40");
    for file in [&qcow2.volume, &mislabelled.volume] {
        assert_eq!(site.file_size(&site.node, file).await, None);
    }

    let storages = site.client.storage_settings().await.unwrap();
    let isos = storages
        .iter()
        .find(|it| it.id == site.iso_storage)
        .unwrap();
    if !isos.content.contains("import") {
        let misplaced = DownloadRequest {
            volume: VolumeId::import(&isos.id, &format!("{}.qcow2", site.name)).unwrap(),
            ..qcow2
        };
        refused(
            ErrorKind::InvalidParameter,
            download(site, &misplaced).await,
        );
    }
}
