//! Templates, and how the seed reaches a VM.

use crate::support::*;

#[test]
fn a_template_that_already_has_the_sizes_is_still_resized_seeded_and_started() {
    play(async |world| {
        add_alpha(
            world,
            &json!({}),
            &json!({ "numSockets": 1, "numCores": 2, "memoryMiB": 2048 }),
        )?;
        world.settle().await?;
        assert_mentions(
            vm(world, "alpha-0")?.get("scsi0").unwrap_or_default(),
            &["size=20G"],
        );
        Ok(())
    });
}

#[test]
fn a_failed_upload_is_shown_and_repeated_before_the_vm_starts() {
    for layout in [Layout::default(), Layout::default().with_local_isos()] {
        for fault in [
            Fault::Drop {
                takes_effect: false,
            },
            Fault::TaskFails,
            Fault::TaskKilled,
        ] {
            play_in(layout.clone(), async |world| {
                world.site.inject(on(UPLOAD, fault));
                world.home.add_cluster_of("alpha", 3)?;
                world.pass(Duration::from_mins(3)).await?;
                let shows_it = |it: &Object| it.message().contains("cannot store the seed");
                world
                    .until("the error", || {
                        machine(world, "alpha-1").ok().filter(shows_it)
                    })
                    .await?;
                assert!(world.home.vms().iter().all(|vm| vm.starts == 0));

                world.site.clear_rules();
                world.settle().await?;
                let mut hosts: Vec<_> = world.home.vms().into_iter().map(|vm| vm.node).collect();
                hosts.sort();
                assert_eq!(hosts, HOSTS);
                Ok(())
            });
        }
    }
}

#[test]
fn the_choice_among_iso_storages_does_not_depend_on_their_order() {
    let chosen = |seed, names: [&str; 3]| {
        let mut layout = Layout {
            seed,
            ..Layout::default()
        };
        let model = layout.site.storages[1].clone();
        layout.site.storages.extend(names.map(|name| Storage {
            name: name.to_owned(),
            ..model.clone()
        }));
        let mut storage = String::new();
        play_in(layout, async |world| {
            world.home.add_cluster_of("alpha", 1)?;
            let seed = world.until("the seed", || seeds(world).pop()).await?;
            storage.extend(seed.split(':').next());
            world.settle().await
        });
        storage
    };
    assert_eq!(chosen(1, ["a", "b", "c"]), chosen(2, ["c", "b", "a"]));
}

#[test]
fn without_an_iso_storage_the_machine_says_what_to_enable() {
    let mut layout = Layout::default();
    layout
        .site
        .storages
        .retain(|storage| storage.content.iter().all(|content| content != "iso"));
    play_in(layout, async |world| {
        world.home.add_cluster_of("alpha", 1)?;
        assert_mentions(
            machine_says(world, "alpha-0", "StorageNotFound")
                .await?
                .message(),
            &["iso", "enable"],
        );
        assert_eq!(proxmox_writes(world), [""; 0]);
        Ok(())
    });
}
