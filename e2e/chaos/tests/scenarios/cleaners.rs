//! A cluster is removed only after everything that it left in Proxmox.

use capve_chaos::world::CREDENTIALS;

use crate::support::*;

const UNTIL_ROWS_ARE_CURRENT: Duration = Duration::from_mins(1);

#[test]
fn a_half_made_vm_and_a_seed_without_a_machine_go_with_the_cluster() {
    play(async |world| {
        world.site.inject(on(
            ("PUT", "/nodes/{node}/qemu/{vmid}/config"),
            Fault::FailBefore { status: 500 },
        ));
        world.home.add_cluster_of("alpha", 1)?;
        world.pass(Duration::from_mins(2)).await?;
        abandon(world, "alpha-0");
        assert_eq!((world.home.vms().len(), seeds(world).len()), (1, 1));
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        assert_eq!((world.home.vms().len(), seeds(world).len()), (0, 0));
        Ok(())
    });
}

#[test]
fn a_half_made_vm_of_any_name_is_found_and_reads_of_foreign_vms_stop_once_it_is_gone() {
    play(async |world| {
        let stranger = VmSpec::new(5000, HOSTS[0], "archive");
        world.act(Action::Create { vm: stranger })?;
        world.pass(UNTIL_ROWS_ARE_CURRENT).await?;
        let reads = || {
            world
                .home
                .wire
                .calls(|call| call.path.contains("/qemu/5000/"))
                .len()
        };
        world.site.inject(on(
            ("PUT", "/nodes/{node}/qemu/{vmid}/config"),
            Fault::FailBefore { status: 500 },
        ));
        world.home.add_cluster_of("alpha", 1)?;
        world.pass(Duration::from_mins(2)).await?;
        let vmid = vm(world, "alpha-0")?.vmid;
        assert_eq!(reads(), 0);
        abandon(world, "alpha-0");
        world.act(Action::Rename {
            vmid,
            name: "worker".into(),
        })?;
        world.pass(UNTIL_ROWS_ARE_CURRENT).await?;
        assert_eq!(reads(), 1, "the machine's loss starts one search");

        // The last cleaner fails, so all of them run again and again.
        world.home.wire.intercept(|call| {
            (call.method == "DELETE" && call.path.contains("/inclusterippools/"))
                .then_some(Fate::Fails)
        });
        world.home.delete(Kind::Cluster, "alpha");
        world.pass(A_WHILE).await?;
        assert_eq!((world.home.vms().len(), seeds(world).len()), (0, 0));
        let so_far = reads();
        world.pass(A_WHILE).await?;
        assert!(world.home.find(Kind::ProxmoxCluster, "alpha").is_some());
        assert!(
            so_far > 0 && reads() == so_far,
            "{so_far}, then {}",
            reads()
        );
        world.home.wire.heal();
        world.settle().await
    });
}

#[test]
fn a_deleted_namespace_keeps_its_credentials_until_proxmox_is_clean() {
    play(async |world| {
        world.home.add_cluster_of("alpha", 2)?;
        world.home.add_cluster_of("beta", 1)?;
        world.settle().await?;
        world.act(Action::HostUnreachable {
            node: HOSTS[0].to_owned(),
        })?;
        world.home.delete(Kind::Namespace, NAMESPACE);
        world.pass(A_WHILE).await?;
        world.home.wire.crash();
        assert!(world.home.find(Kind::Secret, CREDENTIALS).is_some());
        assert_eq!(world.home.list(Kind::ProxmoxCluster).len(), 2);
        world.act(Action::HealAll)?;
        world.settle().await?;
        assert_eq!(world.home.server.store().all().len(), 0);
        Ok(())
    });
}

#[test]
fn a_secret_stays_for_a_cluster_that_names_it_but_has_added_no_finalizer_yet() {
    play(async |world| {
        one_machine(world).await?;
        world.home.add_cluster_of("beta", 1)?;
        set_paused(&world.home, "beta", true);
        world.home.delete(Kind::Cluster, "alpha");
        gone(world, Kind::Cluster, "alpha").await?;
        assert!(world.home.find(Kind::Secret, CREDENTIALS).is_some());
        set_paused(&world.home, "beta", false);
        world.settle().await
    });
}

#[test]
fn a_secret_that_two_clusters_share_outlives_the_first() {
    play(async |world| {
        world.home.add_cluster_of("alpha", 1)?;
        world.home.add_cluster_of("beta", 1)?;
        world.settle().await?;
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        assert!(
            world
                .home
                .find(Kind::Secret, CREDENTIALS)
                .is_some_and(|it| !it.is_deleting() && it.finalizers().count() == 1)
        );
        Ok(())
    });
}

#[test]
fn the_operator_can_finish_deleting_a_cluster_whose_site_is_gone() {
    play(async |world| {
        one_machine(world).await?;
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await?;
        world.act(Action::HostDown {
            node: HOSTS[0].to_owned(),
        })?;
        world.home.delete(Kind::Cluster, "alpha");
        world.pass(A_WHILE).await?;
        says(world, Kind::ProxmoxCluster, "alpha", "ProxmoxUnreachable").await?;
        annotate(world, Kind::ProxmoxCluster, "alpha", "give-up-vm", "true");
        world.settle().await
    });
}

#[test]
fn a_pool_that_lost_its_owner_goes_even_if_pools_cannot_be_listed() {
    play(async |world| {
        world.home.add_cluster_of("alpha", 0)?;
        world.settle().await?;
        world.home.wire.intercept(|call| {
            call.path
                .ends_with("/inclusterippools")
                .then_some(Fate::Fails)
        });
        world.home.wire.crash();
        let unowned = json!({ "metadata": { "ownerReferences": null } });
        world
            .home
            .merge(Kind::InClusterIpPool, "alpha-v4-icip", &unowned);
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}
