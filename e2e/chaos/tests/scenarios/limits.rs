//! Input that is too large or makes no sense stops one object at most.

use capve_chaos::secrets::secret_data;

use crate::support::*;

#[test]
fn oversized_bootstrap_data_is_refused_before_anything_is_made() {
    play(async |world| {
        world.home.add_cluster_of("alpha", 1)?;
        let data = secret_data(&[("value", &format!("#cloud-config\n#{}", "x".repeat(1 << 20)))]);
        world.home.create(
            &Kind::Secret.key(NAMESPACE, "alpha-0"),
            json!({ "data": data }),
        )?;
        assert_mentions(
            machine_says(world, "alpha-0", "InvalidBootstrapData")
                .await?
                .message(),
            &["limit"],
        );
        assert_eq!(proxmox_writes(world), [""; 0]);
        Ok(())
    });
}

#[test]
fn an_unreadable_object_blocks_no_other_object() {
    let malformed = [
        (
            Kind::ProxmoxMachine,
            "beta-0",
            json!({ "spec": { "numCores": "many" } }),
        ),
        (
            Kind::ProxmoxMachine,
            "beta-0",
            json!({ "metadata": { "annotations": { "capve.cluster.x-k8s.io/record": "{" } } }),
        ),
        (
            Kind::ProxmoxCluster,
            "beta",
            json!({ "spec": { "dnsServers": 7 } }),
        ),
        (
            Kind::Machine,
            "beta-0",
            json!({ "spec": { "version": [] } }),
        ),
        (
            Kind::IpAddress,
            "beta-0-net0-00-inet",
            json!({ "spec": { "prefix": 4096 } }),
        ),
    ];
    for (kind, name, damage) in malformed {
        play(async |world| {
            world.home.add_cluster_of("beta", 1)?;
            world.settle().await?;
            assert!(world.home.find(kind, name).is_some());
            world.home.merge(kind, name, &damage);
            world.home.wire.crash();
            world.home.add_cluster_of("alpha", 1)?;
            machine_says(world, "alpha-0", "Ready").await?;
            world.home.delete(Kind::Cluster, "alpha");
            gone(world, Kind::Cluster, "alpha").await?;
            assert!(vm(world, "beta-0")?.running);
            Ok(())
        });
    }
}

#[test]
fn an_unreadable_machine_is_not_treated_as_deleted() {
    let mut layout = Layout::default();
    layout.settings.orphan_policy = capve_manager::controllers::OrphanPolicy::Delete;
    layout.settings.orphan_grace_period = Duration::ZERO;
    layout.settings.inventory_interval = Duration::from_secs(30);
    play_in(layout, async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::Stop { vmid })?;
        world.home.merge(
            Kind::ProxmoxMachine,
            "alpha-0",
            &json!({ "spec": { "numCores": "many" } }),
        );
        world.home.wire.crash();
        world.pass(Duration::from_mins(130)).await?;
        assert!(world.site.vm(vmid).is_some());
        assert_eq!(world.home.list(Kind::IpAddress).len(), 1);
        Ok(())
    });
}

#[test]
fn malformed_replies_about_one_vm_block_no_other_machine() {
    for body in [
        "",
        "<html>",
        r#"{"data":null}"#,
        r#"{"data":[1,2]}"#,
        r#"{"data":{}}"#,
    ] {
        play(async |world| {
            let vmid = one_machine(world).await?.vmid;
            let garble = on(
                ("GET", "/nodes/{node}/qemu/{vmid}/config"),
                Fault::Garble {
                    body: body.to_owned(),
                },
            );
            world.site.inject(Rule {
                vmid: Some(vmid),
                ..garble
            });
            world.home.delete(Kind::Machine, "alpha-0");
            world.home.add_machine("alpha-1", &json!({}))?;
            machine_says(world, "alpha-1", "Ready").await?;
            assert!(machine(world, "alpha-0")?.is_deleting());
            world.site.clear_rules();
            world.settle().await
        });
    }
}

#[test]
fn a_list_that_is_never_answered_is_asked_for_again() {
    for plural in ["/proxmoxmachines", "/inclusterippools", "/secrets"] {
        play(async |world| {
            let mut lists = 0..;
            world.home.wire.intercept(move |call| {
                (call.path.ends_with(plural) && lists.next() == Some(0)).then_some(Fate::Hangs)
            });
            one_machine(world).await.map(drop)
        });
    }
}
