//! From a URL to a template on another host. On the simulator only, since it needs a web server.

use capve_proxmox::{DownloadRequest, ErrorKind, TaskState, VolumeId};
use capve_sim::config::{IMAGE_SHA256, IMAGE_URL, LOCAL_DISKS, LOCAL_FILES};

use crate::{
    disturbed::{NEW, on_each_version, on_each_version_of, pve},
    site::end_of,
};

fn request() -> DownloadRequest {
    DownloadRequest {
        url: IMAGE_URL.to_owned(),
        volume: VolumeId::import(&LOCAL_FILES.parse().unwrap(), "node.qcow2").unwrap(),
        algorithm: "sha256".to_owned(),
        checksum: IMAGE_SHA256.to_owned(),
    }
}

#[tokio::test(start_paused = true)]
async fn an_image_becomes_a_template_on_another_host_and_all_is_removed() {
    on_each_version_of(
        |config| config.with_import(LOCAL_FILES),
        async |simulator, client| {
            let (here, there, file) = (pve(2), pve(3), request().volume);
            let before = simulator.state().holdings();
            let succeed =
                async |upid| assert_eq!(end_of(client, &upid).await, TaskState::Ok { warnings: 0 });

            let wrong = DownloadRequest {
                checksum: "0".repeat(64),
                ..request()
            };
            let upid = client.download_image(&here, &wrong).await.unwrap();
            let TaskState::Failed(error) = end_of(client, &upid).await else {
                panic!("a wrong checksum passed");
            };
            assert!(
                error.to_string().contains("checksum mismatch: got"),
                "{error}"
            );
            assert_ne!(error.kind(), ErrorKind::StaleDigest);

            succeed(client.download_image(&here, &request()).await.unwrap()).await;
            let listed = client
                .storage_content(&here, &file.storage(), "import", None)
                .await
                .unwrap();
            assert_eq!((&listed[0].id, listed[0].vmid), (&file, None));

            let settings = [
                ("scsi0", &*format!("{LOCAL_DISKS}:0,import-from={file}")),
                (
                    "efidisk0",
                    &format!("{LOCAL_DISKS}:1,efitype=4m,pre-enrolled-keys=0"),
                ),
                ("bios", "ovmf"),
                ("machine", "q35"),
                ("cpu", "x86-64-v2-AES"),
                ("scsihw", "virtio-scsi-single"),
                ("boot", "order=scsi0"),
                ("agent", "1"),
                ("serial0", "socket"),
                ("vga", "serial0"),
            ]
            .map(|(key, value)| (key.to_owned(), value.to_owned()));
            succeed(
                client
                    .create_vm(&here, NEW, None, &settings.into())
                    .await
                    .unwrap(),
            )
            .await;
            let storage = LOCAL_DISKS.parse().unwrap();
            succeed(
                client
                    .migrate_vm(&here, NEW, &there, Some(&storage))
                    .await
                    .unwrap(),
            )
            .await;
            succeed(client.make_template(&there, NEW).await.unwrap().unwrap()).await;
            let config = client.vm_config(&there, NEW).await.unwrap();
            assert!(config.is_template());
            assert_eq!(config.drive("scsi0").unwrap().size_bytes, Some(3584 << 20));

            succeed(client.destroy_vm(&there, NEW, true).await.unwrap()).await;
            assert_ne!(simulator.state().holdings(), before);
            succeed(client.delete_volume(&here, &file).await.unwrap()).await;
            assert_eq!(simulator.state().holdings(), before);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_storage_without_import_content_refuses_a_download() {
    on_each_version(async |_, client| {
        let error = client
            .download_image(&pve(1), &request())
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_run()),
            (ErrorKind::InvalidParameter, false)
        );
    })
    .await;
}
