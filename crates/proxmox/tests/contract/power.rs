//! Cases about starting and stopping, and about changes to a running VM.

use std::time::Duration;

use capve_proxmox::{ConfigUpdate, Drive, ErrorKind, PowerState};

use crate::site::{Site, eventually, fails, refused, says, skip};

async fn power(site: &Site) -> PowerState {
    let status = site.client.vm_status(&site.node, site.vmid).await;
    status.unwrap().power
}

pub async fn a_vm_is_started_stopped_and_destroyed(site: &Site) {
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    site.make_vm().await;
    site.start().await.unwrap();
    let status = client.vm_status(node, vmid).await.unwrap();
    assert_eq!(
        (status.power, status.qemu_state.as_deref()),
        (PowerState::Running, Some("running"))
    );
    fails(ErrorKind::Running, site.start().await);
    refused(ErrorKind::Running, site.destroy().await);
    refused(ErrorKind::Running, client.make_template(node, vmid).await);

    let shutdown = client.shutdown_vm(node, vmid, Duration::from_secs(1), true);
    site.succeed(shutdown.await).await;
    assert_eq!(power(site).await, PowerState::Stopped);
    assert_eq!(site.stop().await, Ok(()));

    site.set("protection", "1").await.unwrap();
    assert!(site.config().await.is_protected());
    refused(ErrorKind::Protected, site.destroy().await);
    site.update(ConfigUpdate::default().delete("protection"))
        .await
        .unwrap();
    let destroy = client.destroy_vm(node, vmid, true).await;
    site.succeed(destroy.clone()).await;
    assert_eq!(
        client.unfreed_disks(&destroy.unwrap()).await,
        Ok(Vec::new())
    );
    assert_eq!(client.is_id_free(vmid).await, Ok(true));
    let pool = client.pool(&site.pool).await.unwrap();
    assert!(!pool.guests.contains(&vmid));
}

pub async fn a_cold_change_is_pending_until_the_vm_stops(site: &Site) {
    let current = async || {
        let config = site.client.current_vm_config(&site.node, site.vmid);
        config.await.unwrap()
    };
    site.create(&[("cores", "1")]).await;
    site.start().await.unwrap();
    let mut update = ConfigUpdate::default();
    update.set("cores", 2).set("memory", 256);
    site.update(update.set("description", "live"))
        .await
        .unwrap();

    let (now, next) = (current().await, site.config().await);
    assert_eq!((now.cores(), now.memory_mib()), (1, 128));
    assert_eq!((next.cores(), next.memory_mib()), (2, 256));
    assert_eq!((now.description(), now.digest()), ("live", next.digest()));

    site.stop().await.unwrap();
    assert_eq!(power(site).await, PowerState::Stopped);
    let applied = async || Some(current().await).filter(|config| config.cores() == 2);
    assert_eq!(eventually("the change", applied).await.memory_mib(), 256);
}

pub async fn a_running_vm_gives_up_its_cd_and_grows_its_disk(site: &Site) {
    let (client, node, vmid, image) = (&site.client, &site.node, site.vmid, site.image());
    let current = async || client.current_vm_config(node, vmid).await.unwrap();
    site.upload(node, &image, 2048).await;
    let (cd, disk) = (
        Drive::cdrom(&image).unwrap(),
        format!("{}:1", site.disk_storage),
    );
    site.create(&[("sata5", &cd.to_string()), ("scsi0", &disk)])
        .await;
    site.start().await.unwrap();

    site.set("sata5", Drive::EMPTY_CDROM).await.unwrap();
    assert_eq!(current().await.drive("sata5").unwrap().volume, None);
    site.succeed(client.delete_volume(node, &image).await).await;

    let resize = client.resize_disk(node, vmid, "scsi0", 2 << 30, None);
    site.finish_any(resize.await).await.unwrap();
    let disk = current().await.drive("scsi0").unwrap();
    assert_eq!(disk.size_bytes, Some(2 << 30));

    // A SATA drive cannot be unplugged, so it stays until the VM stops.
    let removal = site.update(ConfigUpdate::default().delete("sata5")).await;
    assert_eq!(removal, Ok(()));
    assert!(current().await.drive("sata5").is_some());
    assert!(site.config().await.drive("sata5").is_none());
}

pub async fn a_start_fails_when_the_cd_is_gone(site: &Site) {
    let (client, node, image) = (&site.client, &site.node, site.image());
    site.upload(node, &image, 2048).await;
    site.create(&[("sata5", &Drive::cdrom(&image).unwrap().to_string())])
        .await;
    site.succeed(client.delete_volume(node, &image).await).await;
    let error = fails(ErrorKind::NotFound, site.start().await);
    assert_eq!(error.iso(), Some(image), "{error}");
    assert_eq!(power(site).await, PowerState::Stopped);
}

pub async fn a_failed_start_names_the_missing_bridge(site: &Site) {
    const BRIDGE: &str = "capvenone0";
    let path = format!("/sdn/zones/localnetwork/{BRIDGE}");
    if !site.holds(&path, "SDN.Use").await {
        skip(&format!("needs SDN.Use on {path}"));
    }
    site.create(&[("net0", &format!("virtio,bridge={BRIDGE}"))])
        .await;
    let error = site.start().await.unwrap_err();
    says(&error, &format!("bridge '{BRIDGE}' does not exist"));
}

pub async fn a_stop_overrules_a_shutdown_that_hangs(site: &Site) {
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    let shut_down = async |seconds| {
        let timeout = Duration::from_secs(seconds);
        client.shutdown_vm(node, vmid, timeout, false).await
    };
    // Without a guest, nothing answers the power button.
    site.create(&[]).await;
    site.start().await.unwrap();
    let error = site
        .when_unlocked(async || shut_down(1).await)
        .await
        .unwrap_err();
    says(&error, "powerdown failed - got timeout");

    let hanging = shut_down(120).await;
    // The shutdown takes the VM's lock a moment after it has answered.
    let is_held = async || site.set("description", "waiting").await.err();
    let blocked = eventually("the shutdown to hold the lock", is_held).await;
    refused(ErrorKind::LockTimeout, Err::<(), _>(blocked));
    let stop = client.stop_vm(node, vmid, false).await;
    fails(ErrorKind::LockTimeout, site.finish(stop).await);
    assert_eq!(power(site).await, PowerState::Running);

    site.succeed(client.stop_vm(node, vmid, true).await).await;
    assert_eq!(power(site).await, PowerState::Stopped);
    fails(ErrorKind::Interrupted, site.finish(hanging).await);
}
