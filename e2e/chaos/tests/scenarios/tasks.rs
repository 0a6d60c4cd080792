//! Slow, failing and unrecorded work never makes a second VM.

use crate::support::*;

fn clones(world: &World) -> usize {
    proxmox_writes(world)
        .iter()
        .filter(|call| call.ends_with("/clone"))
        .count()
}

#[test]
fn a_clone_that_times_out_on_the_storage_lock_is_shown_and_made_again() {
    let mut layout = Layout::default();
    "lvm".clone_into(&mut layout.site.storages[0].kind);
    play_in(layout, async |world| {
        world.site.inject(on(CLONE, Fault::LockTimeout).nth(2));
        world.home.add_cluster_of("alpha", 4)?;
        let failing = || {
            world
                .home
                .list(Kind::ProxmoxMachine)
                .into_iter()
                .find(|it| it.reason() == "CloningFailed")
        };
        assert_mentions(
            world.until("the failure", failing).await?.message(),
            &["lock", "timeout"],
        );
        world.settle().await?;
        assert_eq!(clones(world), 5);
        Ok(())
    });
}

#[test]
fn a_very_slow_clone_is_waited_for_across_restarts() {
    play(async |world| {
        world.site.inject(on(
            CLONE,
            Fault::TaskSlow {
                duration: Duration::from_mins(40),
            },
        ));
        world.home.add_cluster_of("alpha", 1)?;
        for _ in 0..3 {
            world.pass(A_WHILE).await?;
            assert_eq!(machine(world, "alpha-0")?.reason(), "Cloning");
            world.home.wire.crash();
        }
        world.settle().await?;
        assert_eq!(clones(world), 1);
        Ok(())
    });
}

#[test]
fn a_machine_deleted_while_its_clone_call_is_on_the_way_leaves_nothing() {
    play(async |world| {
        let late = Fate::Delayed(Duration::from_secs(25));
        world
            .home
            .wire
            .intercept(move |call| call.path.ends_with("/clone").then_some(late));
        world.home.add_cluster_of("alpha", 1)?;
        world
            .until("the clone call", || (clones(world) == 1).then_some(()))
            .await?;
        world.home.wire.crash();
        world.home.delete(Kind::Machine, "alpha-0");
        world.pass(A_WHILE).await?;
        world.settle().await?;
        assert_eq!(world.site.state().ended.len(), 1);
        Ok(())
    });
}

#[test]
fn a_killed_clone_names_the_command_that_clears_it_and_then_resumes() {
    play(async |world| {
        world.site.inject(on(CLONE, Fault::TaskKilled).nth(1));
        world.home.add_cluster_of("alpha", 1)?;
        let blocked = machine_says(world, "alpha-0", "VMLocked").await?;
        let vmid = vm(world, "alpha-0")?.vmid;
        assert_mentions(
            blocked.message(),
            &[&format!("qm unlock {vmid}"), &format!("qm destroy {vmid}")],
        );
        world.act(Action::Delete { vmid })?;
        for disk in world
            .site
            .volumes()
            .into_iter()
            .filter(|it| it.owner == Some(vmid))
        {
            world.act(Action::DeleteVolume { volid: disk.volid })?;
        }
        world.settle().await
    });
}

#[test]
fn refused_writes_to_a_machine_make_no_second_vm() {
    for allowed in 0..6 {
        play(async |world| {
            let mut writes = 0..;
            world.home.wire.intercept(move |call| {
                let is_ours = call.is_write() && call.path.contains("/proxmoxmachines/");
                (is_ours && writes.next() >= Some(allowed)).then_some(Fate::Fails)
            });
            world.home.add_cluster_of("alpha", 1)?;
            world.pass(Duration::from_mins(4)).await?;
            world.home.wire.crash();
            world.pass(Duration::from_mins(4)).await?;
            world.home.wire.heal();
            world.settle().await?;
            assert_eq!(clones(world), 1);
            Ok(())
        });
    }
}

#[test]
fn a_stored_condition_without_a_reason_does_not_block_status() {
    play(async |world| {
        world.home.add_cluster_of("alpha", 1)?;
        let condition = json!({
            "type": "Foreign", "status": "True", "reason": "", "message": "",
            "lastTransitionTime": "2027-01-01T00:00:00Z",
        });
        let status = json!({ "status": { "conditions": [condition] } });
        world.home.merge(Kind::ProxmoxMachine, "alpha-0", &status);
        world.home.merge(Kind::ProxmoxCluster, "alpha", &status);
        world.settle().await?;
        assert_eq!(clones(world), 1);
        Ok(())
    });
}
