//! Templates that are built from images.

use capve_sim::config::{IMAGE_SHA256, IMAGE_STORAGE, IMAGE_URL, Image};

use crate::support::*;

const DOWNLOAD: &str = "download-url";
const IMPORT: (&str, &str) = ("POST", "/nodes/{node}/qemu");
const CONVERT: (&str, &str) = ("POST", "/nodes/{node}/qemu/{vmid}/template");

fn empty_site() -> Layout {
    let mut layout = Layout::default();
    layout.site = Config {
        timing: layout.site.timing,
        ..Config::local_only()
    };
    layout.equipped()
}

fn image_with(changes: &Value) -> Value {
    patched(from_image(), &json!({ "image": changes }))
}

async fn one_template(world: &World) -> Result<Vm> {
    add_alpha(world, &json!({}), &from_image())?;
    world.settle().await?;
    world
        .home
        .templates()
        .pop()
        .context("no template was built")
}

#[test]
fn many_machines_share_one_download_and_deletion_leaves_the_site_as_it_was() {
    play_in(empty_site(), async |world| {
        let found = world.site.state().holdings();
        let uefi =
            image_with(&json!({ "firmware": "ovmf", "machineType": "q35", "cpuType": "host" }));
        add_alpha(world, &json!({}), &uefi)?;
        (1..=6).try_for_each(|number| {
            world
                .home
                .add_machine(&format!("alpha-{number}"), &from_image())
        })?;
        world.settle().await?;
        assert_eq!(
            (count_writes(world, DOWNLOAD), world.home.templates().len()),
            (1, 2)
        );
        assert!(
            HOSTS
                .iter()
                .all(|host| hosts(world).contains(&(*host).to_owned()))
        );
        let first = vm(world, "alpha-0")?;
        assert_eq!(
            ["bios", "machine", "cpu"].map(|key| first.get(key)),
            ["ovmf", "q35", "host"].map(Some)
        );
        assert!(
            first.get("efidisk0").is_some()
                && !first.config["description"].contains("capve-template")
        );
        world.stay_quiet(A_WHILE).await?;

        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        assert_eq!(world.site.state().holdings(), found);
        Ok(())
    });
}

#[test]
fn a_template_stays_for_a_linked_clone_or_a_template_object_and_no_longer() {
    play_in(equipped(), async |world| {
        let linked = patched(
            image_with(&json!({ "storage": IMAGE_STORAGE })),
            &json!({ "full": false }),
        );
        add_alpha(world, &json!({}), &linked)?;
        world.settle().await?;
        world.stay_quiet(A_WHILE).await?;
        let spec = patched(
            machine(world, "alpha-0")?["spec"].clone(),
            &json!({ "providerID": null }),
        );
        add_template(world, "pool", &spec)?;
        world.home.delete(Kind::Machine, "alpha-0");
        world.pass(A_WHILE).await?;
        assert_eq!(
            (world.home.vms().len(), world.home.templates().len()),
            (0, 1)
        );
        world.home.delete(Kind::ProxmoxMachineTemplate, "pool");
        world.settle().await?;
        assert!(world.home.templates().is_empty());
        Ok(())
    });
}

#[test]
fn what_is_wrong_with_an_image_is_named_and_a_correction_resumes() {
    let cases = [
        (
            json!({ "checksum": "0".repeat(64) }),
            "ImageChecksumMismatch",
            IMAGE_SHA256,
        ),
        (
            json!({ "url": format!("{IMAGE_URL}.xz") }),
            "ImageUnsupported",
            "compressed (.xz)",
        ),
        (
            json!({ "url": "https://images.example/node.vhdx" }),
            "ImageUnsupported",
            "spec.image.format",
        ),
        (
            json!({ "url": "https://me:hunter2@images.example/gone.img?key=hunter2" }),
            "ImageBuildFailed",
            "download failed",
        ),
        (
            json!({ "downloadStorage": "isos" }),
            "StorageNotFound",
            "content type import; it has local",
        ),
    ];
    for (mistake, reason, cause) in cases {
        play_in(equipped(), async |world| {
            add_alpha(world, &json!({}), &image_with(&mistake))?;
            assert_mentions(
                machine_says(world, "alpha-0", reason).await?.message(),
                &[cause],
            );
            world.pass(A_WHILE).await?;
            assert!(reason == "ImageBuildFailed" || count_writes(world, DOWNLOAD) <= 1);
            let said = events(world).join("\n") + machine(world, "alpha-0")?.message();
            assert!(!said.contains("hunter2"), "{said}");
            edit(
                world,
                Kind::ProxmoxMachine,
                "alpha-0",
                &image_with(&json!({ "downloadStorage": null })),
            );
            world.settle().await
        });
    }
}

#[test]
fn each_privilege_that_a_build_lacks_is_named() {
    for privilege in [
        "Sys.AccessNetwork",
        "Datastore.AllocateTemplate",
        "VM.Allocate",
        "VM.Config.HWType",
    ] {
        play_in(equipped(), async |world| {
            world.act(lacking(privilege))?;
            add_alpha(world, &json!({}), &from_image())?;
            assert_mentions(
                machine_says(world, "alpha-0", "MissingPrivilege")
                    .await?
                    .message(),
                &[privilege],
            );
            world.act(Action::HealAll)?;
            world.settle().await
        });
    }
}

#[test]
fn an_existing_volume_is_found_on_its_host_and_is_left_there() {
    play_in(empty_site(), async |world| {
        let volume = json!({ "url": null, "checksum": null, "volume": "local:import/mine.qcow2" });
        add_alpha(world, &json!({}), &image_with(&volume))?;
        machine_says(world, "alpha-0", "TemplateNotFound").await?;
        let (node, storage, name) = ("pve2".into(), "local".into(), "mine.qcow2".into());
        world.act(Action::PutImage {
            node,
            storage,
            name,
            image: Image::default(),
        })?;
        let found = world.site.state().holdings();
        world.settle().await?;
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        assert_eq!(
            (world.site.state().holdings(), count_writes(world, DOWNLOAD)),
            (found, 0)
        );
        Ok(())
    });
}

#[test]
fn a_foreign_vm_at_the_templates_id_is_neither_cloned_nor_destroyed() {
    play_in(equipped(), async |world| {
        let template = one_template(world).await?;
        world.act(Action::Delete {
            vmid: template.vmid,
        })?;
        world.act(Action::Create {
            vm: VmSpec::template(template.vmid, &template.node, IMAGE_STORAGE),
        })?;
        world.home.add_machine("alpha-1", &from_image())?;
        world.settle().await?;
        assert_eq!(count_writes(world, &format!("/{}/clone", template.vmid)), 1);
        assert_eq!(count_writes(world, DOWNLOAD), 1);
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}

#[test]
fn the_loss_of_the_templates_host_does_not_keep_machines_from_being_made() {
    play_in(empty_site(), async |world| {
        // The first host is the endpoint.
        add_alpha(
            world,
            &json!({ "allowedNodes": ["pve2", "pve3"] }),
            &from_image(),
        )?;
        world.settle().await?;
        let node = world.home.templates().remove(0).node;
        world.act(Action::HostDown { node: node.clone() })?;
        world.home.add_machine("alpha-1", &from_image())?;
        machine_says(world, "alpha-1", "Ready").await?;
        world.act(Action::HostUp { node })?;
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}

#[test]
fn a_build_that_another_overtook_is_removed_without_waiting_for_a_resync() {
    play_in(empty_site(), async |world| {
        let hosts = json!({ "allowedNodes": ["pve2", "pve3"] });
        add_alpha(world, &hosts, &from_image())?;
        let download = || {
            world
                .site
                .state()
                .tasks
                .into_iter()
                .find(|it| it.kind == "download")
        };
        let node = world.until("the download", download).await?.node;
        world.act(Action::HostDown { node: node.clone() })?;
        machine_says(world, "alpha-0", "Ready").await?;
        let back = tokio::time::Instant::now();
        world.act(Action::HostUp { node })?;
        world.settle().await?;
        let took = back.elapsed();
        // A download whose end was not seen is waited out for two minutes. A resync takes ten.
        assert!(took.as_secs() < 120, "it took {took:?}");
        world.stay_quiet(A_WHILE).await
    });
}

#[test]
fn a_build_that_another_overtook_still_says_what_blocks_it() {
    let layout = Layout {
        reach: capve_chaos::world::Reach::Pool,
        ..equipped()
    };
    play_in(layout, async |world| {
        // A killed import leaves a stub outside the pool, where the token cannot read it.
        world.site.inject(on(IMPORT, Fault::TaskKilled).times(1));
        let hosts = json!({ "allowedNodes": ["pve2", "pve3"] });
        add_alpha(world, &hosts, &from_image())?;
        machine_says(world, "alpha-0", "OwnershipUnsure").await?;
        let Vm { vmid, node, .. } = world.home.templates().remove(0);
        world.act(Action::HostDown { node: node.clone() })?;
        machine_says(world, "alpha-0", "Ready").await?;
        world.act(Action::HostUp { node })?;
        world.pass(A_WHILE).await?;

        let cluster = says(world, Kind::ProxmoxCluster, "alpha", "Ready").await?;
        let image = &cluster["status"]["images"][0];
        assert_eq!(image["reason"], "OwnershipUnsure");
        assert_mentions(text(&image["message"]), &[&format!("VMID {vmid}")]);
        world.home.add_machine("alpha-1", &from_image())?;
        machine_says(world, "alpha-1", "Ready").await?;

        world.act(Action::Delete { vmid })?;
        world.settle().await
    });
}

#[test]
fn a_template_that_no_machine_waits_for_stays_if_unlisted_and_is_forgotten_if_deleted() {
    play_in(equipped(), async |world| {
        let vmid = one_template(world).await?.vmid;
        world.act(Action::HideRow { vmid, on: true })?;
        world.stay_quiet(A_WHILE).await?;
        world.act(Action::Delete { vmid })?;
        world.settle().await?;
        assert!(world.site.volumes().iter().all(|it| it.content != "import"));
        Ok(())
    });
}

#[test]
fn a_template_is_found_again_by_its_mark_if_the_annotation_is_lost() {
    play_in(equipped(), async |world| {
        let template = one_template(world).await?;
        let lost =
            json!({ "metadata": { "annotations": { "capve.cluster.x-k8s.io/images": null } } });
        world.home.merge(Kind::ProxmoxCluster, "alpha", &lost);
        world.home.add_machine("alpha-1", &from_image())?;
        world.settle().await?;
        assert_eq!(count_writes(world, &format!("/{}/clone", template.vmid)), 2);
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}

#[test]
fn a_failed_conversion_is_built_again_so_that_it_can_be_linked() {
    play_in(equipped(), async |world| {
        world.site.inject(on(CONVERT, Fault::TaskFails).times(1));
        add_alpha(
            world,
            &json!({}),
            &patched(from_image(), &json!({ "full": false })),
        )?;
        world.settle().await
    });
}

#[test]
fn a_disk_that_the_templates_destroy_failed_to_free_is_removed_afterwards() {
    play_in(equipped(), async |world| {
        world.site.inject(on(DESTROY, Fault::DisksLeak).times(2));
        one_template(world).await?;
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}
