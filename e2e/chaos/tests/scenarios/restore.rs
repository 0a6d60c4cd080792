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
        // Such is a machine that an older provider left behind.
        world.home.merge(
            Kind::Cluster,
            "alpha",
            &json!({ "spec": { "paused": true } }),
        );
        world.pass(Duration::from_secs(1)).await?;
        world.home.merge(Kind::ProxmoxMachine, "alpha-0", &json!({
            "metadata": { "annotations": null },
            "status": { "addresses": null, "ipAddresses": null, "conditions": null, "initialization": null },
        }));
        world.home.wire.crash();
        world.home.merge(
            Kind::Cluster,
            "alpha",
            &json!({ "spec": { "paused": false } }),
        );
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
        world.home.merge(
            Kind::Cluster,
            "alpha",
            &json!({ "spec": { "paused": true } }),
        );
        world.pass(Duration::from_secs(1)).await?;
        world.home.delete(Kind::ProxmoxMachine, "alpha-0");
        world.home.delete(Kind::Machine, "alpha-0");
        world.pass(A_WHILE).await?;
        assert_eq!(
            machine(world, "alpha-0")?.condition("Paused")["status"],
            "True"
        );
        assert_eq!(proxmox_writes(world), writes);
        world.home.merge(
            Kind::Cluster,
            "alpha",
            &json!({ "spec": { "paused": false } }),
        );
        world.settle().await
    });
}
