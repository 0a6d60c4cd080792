//! Status is only a report: it can vanish, and is rebuilt without touching a VM.

use capve_chaos::kubernetes::Owners;

use crate::support::*;

fn addresses(world: &World) -> Vec<Value> {
    world
        .home
        .list(Kind::ProxmoxMachine)
        .iter()
        .map(|it| it["status"]["addresses"].clone())
        .collect()
}

#[test]
fn a_restore_that_lost_owners_and_a_claim_reports_the_same_addresses() {
    play(async |world| {
        world.home.add_cluster_of("alpha", 2)?;
        world.settle().await?;
        world.pass(Duration::from_mins(1)).await?;
        let (before, writes) = (addresses(world), proxmox_writes(world));
        let old_uid = machine(world, "alpha-0")?["metadata"]["uid"].clone();
        world.home.restore(Owners::Lost);
        world
            .until("the restore", || {
                machine(world, "alpha-0")
                    .ok()
                    .filter(|it| it["metadata"]["uid"] != old_uid)
            })
            .await?;
        let claim = world.home.list(Kind::IpAddressClaim).remove(0);
        world.home.merge(
            Kind::IpAddress,
            claim.name(),
            &json!({ "metadata": { "ownerReferences": null } }),
        );
        world.home.merge(
            Kind::IpAddressClaim,
            claim.name(),
            &json!({ "metadata": { "finalizers": null } }),
        );
        world.home.delete(Kind::IpAddressClaim, claim.name());
        world.settle().await?;
        world.pass(A_WHILE).await?;
        assert_eq!((addresses(world), proxmox_writes(world)), (before, writes));
        assert_eq!(world.home.list(Kind::IpAddress).len(), 2);

        for (new, old) in [("alpha-2", "alpha-0"), ("alpha-3", "alpha-1")] {
            world.home.add_machine(new, &json!({}))?;
            world.settle().await?;
            world.home.delete(Kind::Machine, old);
        }
        world.settle().await
    });
}

#[test]
fn a_running_machine_without_a_record_or_addresses_gets_them_back() {
    play(async |world| {
        let vm_before = one_machine(world).await?;
        let before = addresses(world);
        // A machine that an older provider left behind looks like this.
        set_paused(&world.home, "alpha", true);
        world.pass(Duration::from_secs(1)).await?;
        world.home.merge(Kind::ProxmoxMachine, "alpha-0", &json!({
            "metadata": { "annotations": null },
            "status": { "addresses": null, "ipAddresses": null, "conditions": null, "initialization": null },
        }));
        world.home.wire.crash();
        set_paused(&world.home, "alpha", false);
        world.settle().await?;
        assert_eq!(addresses(world), before);
        let after = vm(world, "alpha-0")?;
        assert_eq!((after.starts, after.config), (1, vm_before.config));
        Ok(())
    });
}

#[test]
fn nothing_is_done_while_a_cluster_is_paused() {
    play(async |world| {
        one_machine(world).await?;
        let writes = proxmox_writes(world);
        set_paused(&world.home, "alpha", true);
        world.pass(Duration::from_secs(1)).await?;
        world.home.delete(Kind::ProxmoxMachine, "alpha-0");
        world.home.delete(Kind::Machine, "alpha-0");
        world.pass(A_WHILE).await?;
        assert_eq!(
            machine(world, "alpha-0")?.condition("Paused")["status"],
            "True"
        );
        assert_eq!(proxmox_writes(world), writes);
        set_paused(&world.home, "alpha", false);
        world.settle().await
    });
}

/// The steps are those of docs/guides/operations.md: pause, wait until no machine holds up a move,
/// back up, restore, resume.
#[test]
fn a_machine_that_is_half_made_is_finished_after_a_restore() {
    let stages = std::cell::RefCell::new(std::collections::BTreeSet::new());
    for (writes, owners) in (1..=5).flat_map(|n| [(n, Owners::Kept), (n, Owners::Lost)]) {
        println!("paused after {writes} calls, owners {owners:?}");
        play(async |world| {
            world.home.add_cluster_of("alpha", 1)?;
            while proxmox_writes(world).len() < writes {
                world.pass(Duration::from_millis(10)).await?;
            }
            set_paused(&world.home, "alpha", true);
            let is_at_rest = |it: &Object| {
                it.condition("Paused")["status"] == "True"
                    && it["metadata"]["annotations"]["clusterctl.cluster.x-k8s.io/block-move"]
                        .is_null()
            };
            let find = || machine(world, "alpha-0").ok();
            let before = world.until("rest", || find().filter(is_at_rest)).await?;
            let record = &before["metadata"]["annotations"]["capve.cluster.x-k8s.io/record"];
            let record: Value = serde_json::from_str(text(record))?;
            stages
                .borrow_mut()
                .insert(text(&record["stage"]).to_owned());

            world.home.restore(owners);
            let is_new = |it: &Object| it["metadata"]["uid"] != before["metadata"]["uid"];
            world.until("the restore", || find().filter(is_new)).await?;
            set_paused(&world.home, "alpha", false);
            world.settle().await?;
            assert_eq!(machine(world, "alpha-0")?["spec"], before["spec"]);
            assert_eq!(vm(world, "alpha-0")?.starts, 1);
            assert!(world.site.state().ended.is_empty());
            Ok(())
        });
    }
    assert_eq!(Vec::from_iter(stages.take()), ["creating", "starting"]);
}
