//! A VMID or a name never makes a VM ours.

use crate::support::*;

#[test]
fn a_deletion_that_runs_again_spares_the_vm_that_reused_its_vmid() {
    play_in(with_vmids(300..=300), async |world| {
        one_machine(world).await?;
        // Once the VM is gone, the manager can store nothing, so its deletion starts over.
        let site = world.site.clone();
        world.home.wire.intercept(move |call| {
            let is_gone = site
                .vm(300)
                .is_none_or(|vm| vm.created.caller != HOME_TOKEN);
            (is_gone && call.peer == Peer::Kubernetes && call.is_write()).then_some(Fate::Fails)
        });
        world.home.delete(Kind::Machine, "alpha-0");
        world.neighbour().add_cluster_of("alpha", 1)?;
        world
            .until("the new VM", || {
                world.neighbour().vm_of("alpha-0").filter(|vm| vm.running)
            })
            .await?;
        assert!(machine(world, "alpha-0")?.is_deleting());

        world.home.wire.heal();
        world.home.wire.crash();
        world.settle().await?;
        assert!(
            world
                .site
                .vm(300)
                .is_some_and(|vm| vm.running && vm.starts == 1)
        );
        Ok(())
    });
}

#[test]
fn a_late_deletion_spares_a_foreign_vm_of_the_same_vmid_and_name() {
    play(async |world| {
        let Vm { vmid, node, .. } = one_machine(world).await?;
        world.act(Action::Delete { vmid })?;
        world.act(stranger(vmid, &node, "alpha-0"))?;
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await?;
        assert!(world.site.vm(vmid).is_some_and(|vm| vm.running));
        Ok(())
    });
}

#[test]
fn a_machine_whose_clone_failed_spares_the_vm_and_seed_that_took_its_vmid() {
    play_in(with_vmids(300..=300), async |world| {
        world
            .site
            .inject(on(CLONE, Fault::TaskFails).by(HOME_TOKEN));
        world.home.add_cluster_of("alpha", 1)?;
        machine_says(world, "alpha-0", "CloningFailed").await?;
        set_paused(&world.home, "alpha", true);
        world.neighbour().add_cluster_of("alpha", 1)?;
        let theirs = world
            .until("their VM", || {
                world.neighbour().vm_of("alpha-0").filter(|vm| vm.running)
            })
            .await?;
        set_paused(world.neighbour(), "alpha", true);

        world.home.delete(Kind::Machine, "alpha-0");
        set_paused(&world.home, "alpha", false);
        gone(world, Kind::Machine, "alpha-0").await?;
        assert!(
            world
                .site
                .vm(300)
                .is_some_and(|vm| vm.running && vm.config == theirs.config)
        );
        let isos = world
            .site
            .volumes()
            .into_iter()
            .filter(|it| it.content == "iso");
        assert_eq!(
            isos.map(|it| it.created.caller).collect::<Vec<_>>(),
            [theirs.created.caller]
        );
        Ok(())
    });
}

#[test]
fn machines_that_want_the_same_vmid_each_get_their_own() {
    play_in(with_vmids(300..=305), async |world| {
        world.home.add_cluster_of("alpha", 2)?;
        world.home.add_cluster_of("beta", 1)?;
        world.neighbour().add_cluster_of("alpha", 3)?;
        world.settle().await?;
        assert_eq!(
            (world.home.vms().len(), world.neighbour().vms().len()),
            (3, 3)
        );
        Ok(())
    });
}

#[test]
fn a_machine_that_loses_its_vmid_to_a_foreign_vm_takes_another() {
    for fault in [Fault::VmidTaken, Fault::VmidTakenInTask] {
        play_in(with_vmids(300..=301), async |world| {
            world.site.inject(on(CLONE, fault).nth(1));
            let ours = one_machine(world).await?;
            let theirs = world
                .site
                .vm(601 - ours.vmid)
                .context("the stranger is gone")?;
            assert_eq!(theirs.name(), Some("alpha-0"));
            Ok(())
        });
    }
}

#[test]
fn copies_of_a_vm_outlive_its_cluster() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::Copy {
            vmid,
            new_vmid: 5000,
            keep_uuid: false,
        })?;
        world.act(Action::Copy {
            vmid,
            new_vmid: 5001,
            keep_uuid: true,
        })?;
        world.pass(Duration::from_mins(1)).await?;
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        assert!(world.site.vm(5000).and(world.site.vm(5001)).is_some());
        Ok(())
    });
}

#[test]
fn a_vm_that_matches_only_in_part_waits_for_the_operator_to_decide() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        let value = Some("uuid=11111111-1111-4111-8111-111111111111".to_owned());
        world.act(Action::Stop { vmid })?;
        world.act(Action::SetConfig {
            vmid,
            key: "smbios1".to_owned(),
            value,
        })?;
        world.home.delete(Kind::Machine, "alpha-0");
        let blocked = machine_says(world, "alpha-0", "OwnershipUnsure").await?;
        assert_mentions(
            blocked.message(),
            &["another UUID", "vm-is-ours", "give-up-vm"],
        );
        world.pass(A_WHILE).await?;
        assert!(world.site.vm(vmid).is_some());

        annotate(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            "vm-is-ours",
            &vmid.to_string(),
        );
        world.settle().await
    });
}

#[test]
fn giving_up_a_foreign_vm_that_the_token_cannot_read_leaves_no_seed() {
    let layout = Layout {
        reach: capve_chaos::world::Reach::Pool,
        ..Layout::default()
    };
    play_in(layout, async |world| {
        world.home.add_cluster_of("alpha", 1)?;
        machine_says(world, "alpha-0", "Ready").await?;
        let Vm { vmid, node, .. } = vm(world, "alpha-0")?;
        world.act(Action::Delete { vmid })?;
        world.act(stranger(vmid, &node, "theirs"))?;
        machine_says(world, "alpha-0", "OwnershipUnsure").await?;
        annotate(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            "give-up-vm",
            &vmid.to_string(),
        );
        machine_says(world, "alpha-0", "VMNotFound").await?;
        assert_eq!(seeds(world).len(), 1);
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await
    });
}
