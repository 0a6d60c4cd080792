//! What capve cannot remove is listed as a leftover while its cluster exists, and is retried.

use capve_chaos::world::Reach;
use capve_sim::config::{Acl, IMAGE_STORAGE};

use crate::support::*;

const CONFIGURE: (&str, &str) = ("PUT", "/nodes/{node}/qemu/{vmid}/config");

fn on_each_version(layout: &Layout, script: impl AsyncFn(&Arc<World>) -> Result<()> + Copy) {
    for version in [Version::V8, Version::V9] {
        let mut layout = layout.clone();
        layout.site.version = version;
        play_in(layout, script);
    }
}

fn has_disk(world: &World, vmid: u32) -> bool {
    let volumes = world.site.volumes();
    volumes.iter().any(|volume| volume.owner == Some(vmid))
}

/// Waits until the cluster's condition mentions `what`.
async fn is_named(world: &World, what: &str) -> Result<()> {
    let probe = || left(world).contains(what).then_some(());
    world.until(what, probe).await
}

fn left(world: &World) -> String {
    let cluster = world.home.find(Kind::ProxmoxCluster, "alpha");
    cluster.map_or_else(String::new, |it| {
        text(&it.condition("NoLeftovers")["message"]).into()
    })
}

async fn leak_a_disk(world: &World) -> Result<u32> {
    let vmid = one_machine(world).await?.vmid;
    world.site.inject(on(DESTROY, Fault::DisksLeak));
    world.home.delete(Kind::Machine, "alpha-0");
    gone(world, Kind::Machine, "alpha-0").await?;
    Ok(vmid)
}

#[test]
fn a_disk_that_a_destroy_failed_to_free_is_removed_whether_or_not_the_task_warns() {
    on_each_version(&Layout::default(), async |world| {
        let vmid = leak_a_disk(world).await?;
        world.pass(A_WHILE).await?;
        assert_eq!((has_disk(world, vmid), left(world)), (false, String::new()));
        assert_eq!(world.site.fired()["disks_leak"], 1);
        Ok(())
    });
}

#[test]
fn leaked_disks_of_a_vm_and_its_template_are_removed_after_a_crash_during_the_destroy() {
    on_each_version(&equipped(), async |world| {
        add_alpha(world, &json!({}), &from_image())?;
        world.settle().await?;
        let vmids = [vm(world, "alpha-0")?.vmid, world.home.templates()[0].vmid];
        world.site.inject(on(DESTROY, Fault::DisksLeak));
        world.home.delete(Kind::Cluster, "alpha");
        machine_says(world, "alpha-0", "Deleting").await?;
        world.home.wire.crash();
        gone(world, Kind::Cluster, "alpha").await?;
        assert_eq!(vmids.map(|vmid| has_disk(world, vmid)), [false; 2]);
        Ok(())
    });
}

#[test]
fn a_disk_that_a_pools_token_cannot_see_is_named_until_it_may_be_removed() {
    let layout = Layout {
        reach: Reach::Pool,
        ..Layout::default()
    };
    on_each_version(&layout, async |world| {
        let vmid = leak_a_disk(world).await?;
        is_named(world, &format!("disk ceph:vm-{vmid}-disk-0")).await?;
        world.home.restore(capve_chaos::kubernetes::Owners::Lost);
        world.pass(A_WHILE).await?;
        assert_mentions(&left(world), &["disk ceph:vm-"]);
        assert_mentions(
            &world.home.metrics(),
            &[r#"cluster="alpha",kind="disk"} 1"#],
        );
        world.home.wire.crash();
        world.stay_quiet(A_WHILE).await?;

        for who in ["capve@pve", HOME_TOKEN] {
            let acl = Acl::new(
                &format!("/storage/{IMAGE_STORAGE}"),
                who,
                "PVEDatastoreAdmin",
            );
            world.act(Action::Grant { acl, on: true })?;
        }
        world.pass(A_WHILE).await?;
        assert_eq!((has_disk(world, vmid), left(world)), (false, String::new()));
        Ok(())
    });
}

#[test]
fn a_storage_outage_does_not_end_a_clean_up() {
    on_each_version(&Layout::default(), async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(storage_down(IMAGE_STORAGE, None))?;
        world.home.delete(Kind::Cluster, "alpha");
        world.pass(A_WHILE).await?;
        assert!(has_disk(world, vmid));
        assert_mentions(&left(world), &[&format!("vm-{vmid}-disk-0")]);
        world.act(Action::HealAll)?;
        gone(world, Kind::Cluster, "alpha").await?;
        assert!(!has_disk(world, vmid));
        Ok(())
    });
}

#[test]
fn a_disk_whose_vmid_has_been_in_use_since_is_only_named() {
    play(async |world| {
        world.site.inject(on(
            ("GET", "/nodes/{node}/storage/{storage}/content"),
            Fault::FailBefore { status: 500 },
        ));
        let vmid = leak_a_disk(world).await?;
        world.act(stranger(vmid, HOSTS[0], "db"))?;
        world.act(Action::HealAll)?;
        world.pass(A_WHILE).await?;
        assert!(has_disk(world, vmid));
        assert_mentions(&left(world), &[&format!("vm-{vmid}-disk-0")]);
        Ok(())
    });
}

#[test]
fn a_clone_whose_finalizer_was_stripped_while_it_ran_goes_with_the_cluster() {
    play_in(with_template(&[("protection", "1")]), async |world| {
        let duration = Duration::from_mins(3);
        world.site.inject(on(CLONE, Fault::TaskSlow { duration }));
        world.home.add_cluster_of("alpha", 1)?;
        machine_says(world, "alpha-0", "Cloning").await?;
        abandon(world, "alpha-0");
        world.home.delete(Kind::Cluster, "alpha");
        gone(world, Kind::Cluster, "alpha").await?;
        world.pass(A_WHILE).await?;
        assert_eq!((world.home.vms().len(), seeds(world).len()), (0, 0));
        Ok(())
    });
}

#[test]
fn an_abandoned_clone_of_a_live_cluster_is_listed_at_once_and_removed_after_the_grace_period() {
    let mut layout = Layout::default();
    layout.settings.orphan_grace_period = Duration::from_mins(20);
    play_in(layout, async |world| {
        world
            .site
            .inject(on(CONFIGURE, Fault::FailBefore { status: 500 }));
        world.home.add_cluster_of("alpha", 1)?;
        world.pass(Duration::from_mins(2)).await?;
        let vmid = vm(world, "alpha-0")?.vmid;
        abandon(world, "alpha-0");
        world.pass(Duration::from_mins(1)).await?;
        assert_mentions(&left(world), &[&format!("VM {vmid}"), "seed "]);
        world.pass(A_WHILE * 5).await?;
        assert_eq!(
            (world.home.vms().len(), seeds(world).len(), left(world)),
            (0, 0, String::new())
        );
        Ok(())
    });
}

#[test]
fn a_vm_that_is_given_up_on_a_dead_host_is_named() {
    play(async |world| {
        add_alpha(world, &json!({ "allowedNodes": ["pve2"] }), &json!({}))?;
        world.settle().await?;
        let vmid = vm(world, "alpha-0")?.vmid;
        world.act(Action::HostDown {
            node: "pve2".into(),
        })?;
        world.home.delete(Kind::Machine, "alpha-0");
        machine_says(world, "alpha-0", "HostOffline").await?;
        world.home.write_off("alpha-0");
        annotate(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            "give-up-vm",
            &vmid.to_string(),
        );
        world.pass(A_WHILE).await?;
        assert_mentions(&left(world), &[&format!("VM {vmid} on pve2")]);
        Ok(())
    });
}

#[test]
fn a_seed_goes_after_an_hour_though_no_node_has_joined() {
    play(async |world| {
        let behaviour = capve_sim::guests::Behaviour::Failed;
        world.act(Action::SetGuest {
            vmid: None,
            behaviour,
        })?;
        world.home.add_cluster_of("alpha", 1)?;
        world.pass(Duration::from_mins(55)).await?;
        assert_eq!(seeds(world).len(), 1);
        world.home.wire.crash();
        world.pass(A_WHILE * 2).await?;
        assert_eq!(seeds(world), [""; 0]);
        assert_mentions(&events(world).concat(), &["no Node has joined"]);
        Ok(())
    });
}

#[test]
fn a_data_volume_that_is_taken_off_the_list_is_kept_and_named_until_its_machine_goes() {
    play(async |world| {
        let volumes = json!({ "disks": { "dataVolumes": [{ "disk": "scsi3", "sizeGb": 1 }] } });
        add_alpha(world, &json!({}), &volumes)?;
        world.settle().await?;
        edit(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            &json!({ "disks": { "dataVolumes": null } }),
        );
        world.pass(A_WHILE).await?;
        let message = condition_says(world, "alpha-0", "SizeApplied", "Synced").await?;
        let vm = vm(world, "alpha-0")?;
        assert_mentions(&message, &[vm.config["scsi3"].split(',').next().unwrap()]);
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await
    });
}

#[test]
fn giving_up_a_cluster_ends_its_token_or_says_that_it_is_still_valid() {
    for is_reachable in [true, false] {
        play_in(Layout::default().with_identities(), async |world| {
            world
                .home
                .add_cluster("alpha", &json!({ "identity": {} }))?;
            world.settle().await?;
            if !is_reachable {
                world.act(Action::HostDown {
                    node: HOSTS[0].into(),
                })?;
                world.pass(A_WHILE).await?;
            }
            annotate(world, Kind::ProxmoxCluster, "alpha", "give-up-vm", "true");
            world.home.delete(Kind::Cluster, "alpha");
            gone(world, Kind::Cluster, "alpha").await?;
            let has_token = world
                .site
                .state()
                .tokens
                .keys()
                .any(|id| id.starts_with("capve-"));
            let is_told = events(world)
                .concat()
                .contains("stays valid until you run `pveum user delete capve-");
            assert_eq!((has_token, is_told), (!is_reachable, !is_reachable));
            Ok(())
        });
    }
}
