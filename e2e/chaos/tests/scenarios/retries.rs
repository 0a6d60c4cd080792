//! A failure reports its cause, and the retry does not repeat the choice that failed.

use capve_chaos::world::Reach;
use capve_sim::config::{Acl, IMAGE_URL};

use crate::support::*;

#[test]
fn a_vmid_with_a_leftover_volume_is_reported_and_another_is_taken() {
    let mut layout = with_template(&[("ide2", "ceph:cloudinit")]);
    // A token for one pool cannot see these volumes beforehand.
    (layout.vmids, layout.reach) = (Some(300..=309), Reach::Pool);
    play_in(layout, async |world| {
        let leftovers: Vec<_> = (300..309)
            .map(|vmid| format!("ceph:vm-{vmid}-cloudinit"))
            .collect();
        for volid in leftovers.clone() {
            world.act(Action::PutDisk {
                node: HOSTS[0].into(),
                volid,
            })?;
        }
        assert_eq!(one_machine(world).await?.vmid, 309);
        assert!((2..=10).contains(&count_writes(world, "/clone")));
        assert_mentions(&events(world).join("\n"), &["-cloudinit", "left over"]);
        let volumes = world.site.volumes();
        assert!(
            leftovers
                .iter()
                .all(|volid| volumes.iter().any(|it| it.volid == *volid))
        );
        Ok(())
    });
}

#[test]
fn a_clone_that_is_refused_for_one_host_is_made_for_another() {
    // The credentials do not see the storage of the template's ISO, which ties its clones to its host.
    let mut layout = with_template(&[("ide2", "private:iso/build.iso,media=cdrom")]);
    layout
        .site
        .storages
        .push(Storage::new("private", "dir", &["iso"], 100));
    layout
        .site
        .acls
        .push(Acl::new("/storage/private", HOME_TOKEN, "NoAccess"));
    play_in(layout, async |world| {
        workers(world, 2, &json!({})).await?;
        assert_eq!(hosts(world), ["pve1"; 2]);
        Ok(())
    });
}

#[test]
fn a_vm_whose_move_keeps_failing_is_made_again_for_another_host() {
    play_in(with_local_template(LOCAL_DISKS, &[]), async |world| {
        world.site.inject(on(
            ("POST", "/nodes/{node}/qemu/{vmid}/migrate"),
            Fault::TaskFails,
        ));
        workers(world, 2, &json!({})).await?;
        assert_eq!(hosts(world), ["pve1"; 2]);
        Ok(())
    });
}

#[test]
fn an_image_in_the_wrong_format_is_not_downloaded_again_for_an_hour() {
    let mut layout = equipped();
    layout.site.images[0].format = "raw".into();
    play_in(layout, async |world| {
        add_alpha(world, &json!({}), &from_image())?;
        world.pass(Duration::from_mins(50)).await?;
        assert_eq!(count_writes(world, "download-url"), 1);
        let said = machine_says(world, "alpha-0", "ImageUnsupported").await?;
        assert_mentions(said.message(), &["not in qcow2 format"]);
        Ok(())
    });
}

#[test]
fn a_failed_download_says_what_the_server_said() {
    play_in(equipped(), async |world| {
        world.act(Action::WithdrawImage {
            url: IMAGE_URL.into(),
        })?;
        add_alpha(world, &json!({}), &from_image())?;
        let said = machine_says(world, "alpha-0", "ImageBuildFailed").await?;
        assert_mentions(said.message(), &["404"]);
        Ok(())
    });
}

#[test]
fn a_failed_start_says_what_its_log_says() {
    // No host lists the bridge, and none has it.
    let mut layout = with_template(&[("net0", "virtio,bridge=vmbr7")]);
    layout.site.version = Version::V8;
    play_in(layout, async |world| {
        add_alpha(world, &json!({}), &with_device(&json!({ "bridge": null })))?;
        let said = machine_says(world, "alpha-0", "PoweringOnFailed").await?;
        assert_mentions(
            said.message(),
            &["exited with code 1", "bridge 'vmbr7' does not exist"],
        );
        world.pass(A_WHILE).await?;
        assert_eq!(count_writes(world, "/upload"), 1);
        Ok(())
    });
}

#[test]
fn a_write_without_quorum_is_reported_with_a_stable_message() {
    play(async |world| {
        one_machine(world).await?;
        world.act(Action::Quorum { on: false })?;
        edit(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            &json!({ "numCores": 2 }),
        );
        let says =
            async || condition_says(world, "alpha-0", "VirtualMachineSynced", "NoQuorum").await;
        let first = says().await?;
        world.pass(A_WHILE).await?;
        assert_eq!(says().await?, first);
        assert_mentions(&first, &["no quorum"]);
        Ok(())
    });
}
