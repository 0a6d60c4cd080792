//! An optional feature that fails does not keep a machine from starting.

use capve_sim::config::{TagPolicy, UserAllow};

use crate::support::*;

fn with_allowed_tags(tags: &[&str]) -> Layout {
    let mut layout = Layout::default();
    layout.site.tag_policy = TagPolicy {
        user_allow: UserAllow::List,
        user_allow_list: tags.iter().map(ToString::to_string).collect(),
        ..TagPolicy::default()
    };
    layout
}

#[test]
fn a_machine_boots_without_the_tags_that_are_refused_and_says_so_once() {
    play_in(with_allowed_tags(&["blue"]), async |world| {
        workers(world, 1, &json!({ "tags": ["blue", "green"] })).await?;
        assert_eq!(vm(world, "alpha-1")?.get("tags"), Some("blue;capi;ubuntu"));
        world.home.wire.crash();
        world.stay_quiet(A_WHILE).await?;
        let mut told = events(world);
        told.retain(|event| event.contains("tag"));
        assert_eq!(told.len(), 1, "{told:?}");
        assert_mentions(&told[0], &["TagsRefused", "capve, green"]);
        Ok(())
    });
}

#[test]
fn an_orphan_with_no_tag_is_found_and_one_with_another_uuid_is_left() {
    play_in(with_allowed_tags(&[]), async |world| {
        workers(world, 2, &json!({})).await?;
        let (renamed, reused) = (vm(world, "alpha-1")?.vmid, vm(world, "alpha-2")?.vmid);
        abandon(world, "alpha-1");
        abandon(world, "alpha-2");
        world.act(Action::Rename {
            vmid: renamed,
            name: "db".into(),
        })?;
        world.act(Action::Stop { vmid: reused })?;
        world.act(Action::SetConfig {
            vmid: reused,
            key: "smbios1".into(),
            value: Some("uuid=00000000-0000-4000-8000-000000000099".into()),
        })?;
        let names_it = |event: &String| event.starts_with(&format!("Orphan: VM {renamed} "));
        world.pass(Duration::from_mins(65)).await?;
        assert!(events(world).iter().any(names_it));
        world.home.delete(Kind::Cluster, "alpha");
        gone(world, Kind::ProxmoxCluster, "alpha").await?;
        assert!(world.site.vm(reused).is_some());
        Ok(())
    });
}

#[test]
fn dead_shares_that_no_machine_needs_block_no_machine() {
    for content in ["backup", "iso"] {
        let (mut layout, names) = (Layout::default(), ["nas-1", "nas-2", "nas-3", "nas-4"]);
        let share = |name| Storage::new(name, "nfs", &[content], 1024).shared();
        layout.site.storages.extend(names.map(share));
        play_in(layout, async |world| {
            (names.iter()).try_for_each(|name| world.act(storage_down(name, None)))?;
            workers(world, 3, &json!({})).await?;
            world.home.delete(Kind::Cluster, "alpha");
            world.settle().await
        });
    }
}

#[test]
fn a_bridge_that_proxmox_does_not_list_is_usable_if_a_vm_has_it() {
    let on_hidden = "virtio,bridge=vmbr7";
    let of_template = with_template(&[("net0", on_hidden)]);
    let mut of_stranger = Layout::default();
    of_stranger.site.vms[1]
        .config
        .insert("net0".into(), on_hidden.into());
    for mut layout in [of_template, of_stranger] {
        for host in &mut layout.site.nodes {
            host.unlisted_bridges = vec!["vmbr7".into()];
        }
        is_refused(
            layout.clone(),
            &with_device(&json!({ "bridge": "vmbr8" })),
            "BridgeNotFound",
            &["vmbr8"],
        );
        play_in(layout, async |world| {
            workers(world, 3, &with_device(&json!({ "bridge": "vmbr7" }))).await?;
            assert_eq!(hosts(world), HOSTS);
            Ok(())
        });
    }
}
