//! VMs that carry a cluster's mark but have no machine.

use capve_manager::controllers::OrphanPolicy;

use crate::support::*;

const AN_HOUR: Duration = Duration::from_mins(65);

fn with_policy(policy: OrphanPolicy) -> Layout {
    let mut layout = Layout::default();
    layout.settings.orphan_policy = policy;
    layout.settings.orphan_grace_period = Duration::from_mins(90);
    layout.settings.inventory_interval = Duration::from_secs(30);
    layout
}

/// Makes a stopped orphan and a running one, and returns their VMIDs.
async fn orphans(world: &World) -> Result<[u32; 2]> {
    world.home.add_cluster_of("alpha", 2)?;
    world.settle().await?;
    let vmids = [vm(world, "alpha-0")?.vmid, vm(world, "alpha-1")?.vmid];
    abandon(world, "alpha-0");
    abandon(world, "alpha-1");
    world.act(Action::Stop { vmid: vmids[0] })?;
    Ok(vmids)
}

fn exist<const N: usize>(world: &World, vmids: [u32; N]) -> [bool; N] {
    vmids.map(|vmid| world.site.vm(vmid).is_some())
}

#[test]
fn by_default_orphans_are_only_reported_by_event_and_metric() {
    play_in(with_policy(OrphanPolicy::Report), async |world| {
        let vmids = orphans(world).await?;
        world.pass(AN_HOUR * 3).await?;
        assert_eq!(exist(world, vmids), [true; 2]);
        for vmid in vmids {
            assert!(
                events(world)
                    .iter()
                    .any(|it| it.starts_with("Orphan") && it.contains(&vmid.to_string()))
            );
        }
        let metrics = world.home.metrics();
        assert!(
            metrics
                .lines()
                .any(|line| line.starts_with("capve_orphan") && line.ends_with(" 2")),
            "{metrics}"
        );
        Ok(())
    });
}

#[test]
fn on_request_stopped_orphans_are_removed_after_the_grace_period() {
    play_in(with_policy(OrphanPolicy::Delete), async |world| {
        let vmids = orphans(world).await?;
        world.home.wire.crash();
        world.pass(AN_HOUR).await?;
        assert_eq!(exist(world, vmids), [true; 2]);
        world.pass(AN_HOUR).await?;
        assert_eq!(exist(world, vmids), [false, true]);
        Ok(())
    });
}

#[test]
fn the_orphans_of_a_paused_cluster_are_left_alone() {
    play_in(with_policy(OrphanPolicy::Delete), async |world| {
        let vmids = orphans(world).await?;
        set_paused(&world.home, "alpha", true);
        world.pass(AN_HOUR * 3).await?;
        assert_eq!(exist(world, vmids), [true; 2]);
        Ok(())
    });
}

#[test]
fn copies_stopped_machines_and_the_vms_of_unknown_clusters_are_not_orphans() {
    play_in(with_policy(OrphanPolicy::Delete), async |world| {
        world.neighbour().add_cluster_of("alpha", 2)?;
        let ours = one_machine(world).await?.vmid;
        let theirs = world.neighbour().vm_of("alpha-1").context("no VM")?.vmid;
        world.act(Action::Copy {
            vmid: ours,
            new_vmid: 5000,
            keep_uuid: true,
        })?;
        world.act(Action::Stop { vmid: ours })?;
        world.act(Action::Stop { vmid: theirs })?;
        world.pass(AN_HOUR * 3).await?;
        assert_eq!(exist(world, [ours, theirs, 5000, 101]), [true; 4]);
        assert!(events(world).iter().all(|it| !it.starts_with("Orphan")));
        Ok(())
    });
}
