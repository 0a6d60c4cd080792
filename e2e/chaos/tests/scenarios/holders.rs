//! No address has two holders. The checker fails a run in which two guests boot with one.

use crate::support::*;

const ENDPOINT: &str = "10.0.0.2";

fn same_range(endpoint: &str) -> Value {
    json!({
        "controlPlaneEndpoint": { "host": endpoint, "port": 6443 },
        "ipv4Config": { "addresses": ["10.0.0.10-10.0.0.99"], "prefix": 24, "gateway": "10.0.0.1" },
    })
}

/// Waits until the machine is refused an address, and checks that it stays so.
async fn waits(world: &World, name: &str, parts: &[&str]) -> Result<()> {
    assert_mentions(
        machine_says(world, name, "AddressInUse").await?.message(),
        parts,
    );
    world.home.wire.crash();
    world.pass(A_WHILE).await?;
    assert!(!vm(world, name)?.running);
    Ok(())
}

#[test]
fn of_two_clusters_with_one_range_the_later_waits_and_names_the_other() {
    play(async |world| {
        one_machine(world).await?;
        world
            .home
            .add_cluster_in("other", "beta", &same_range("10.0.0.3"))?;
        world.home.add_machine("beta-0", &json!({}))?;
        waits(world, "beta-0", &["10.0.0.10 on vmbr0", "team/alpha-0"]).await?;
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}

#[test]
fn of_two_machines_that_get_one_address_at_once_only_one_starts() {
    play(async |world| {
        for name in ["alpha", "beta"] {
            world.home.add_cluster(name, &same_range(ENDPOINT))?;
            world.home.add_machine(&format!("{name}-0"), &json!({}))?;
        }
        world.pass(A_WHILE).await?;
        assert_eq!(world.home.vms().iter().filter(|vm| vm.running).count(), 1);
        Ok(())
    });
}

#[test]
fn an_endpoint_is_shared_with_no_other_cluster_and_no_machine() {
    let range = |text: &str| json!({ "ipv4Config": { "addresses": [text] } });
    for (endpoint, addresses, cause) in [
        (
            ENDPOINT,
            "10.0.0.100",
            "is that of ProxmoxCluster team/alpha too",
        ),
        (
            "10.0.0.10",
            "10.0.0.100",
            "is in use by ProxmoxMachine team/alpha-0",
        ),
        (
            "10.0.0.3",
            ENDPOINT,
            "is the endpoint of ProxmoxCluster team/alpha",
        ),
    ] {
        play(async |world| {
            one_machine(world).await?;
            world
                .home
                .add_cluster("beta", &patched(same_range(endpoint), &range(addresses)))?;
            world.home.add_machine("beta-0", &json!({}))?;
            waits(world, "beta-0", &[cause]).await
        });
    }
}

#[test]
fn equal_ranges_on_different_vlans_are_fine() {
    play(async |world| {
        one_machine(world).await?;
        world.home.add_cluster("beta", &same_range(ENDPOINT))?;
        world
            .home
            .add_machine("beta-0", &with_device(&json!({ "vlan": 7 })))?;
        machine_says(world, "beta-0", "Ready").await?;
        assert_eq!(internal_ips(&machine(world, "beta-0")?), ["10.0.0.10"]);
        Ok(())
    });
}

#[test]
fn an_endpoint_that_is_set_on_the_cluster_is_kept_out_of_its_pool() {
    play(async |world| {
        world
            .home
            .add_cluster("alpha", &json!({ "controlPlaneEndpoint": null }))?;
        let endpoint = json!({ "controlPlaneEndpoint": { "host": "10.0.0.10", "port": 6443 } });
        edit(world, Kind::Cluster, "alpha", &endpoint);
        world.home.add_machine("alpha-1", &json!({}))?;
        world.settle().await?;
        assert_eq!(internal_ips(&machine(world, "alpha-1")?), ["10.0.0.11"]);
        Ok(())
    });
}

fn add_global_pool(world: &World) -> Result<Value> {
    let spec = json!({ "addresses": ["10.0.0.10-10.0.0.99"], "prefix": 24, "gateway": "10.0.0.1" });
    world.home.create(
        &Kind::GlobalInClusterIpPool.key("", "lab"),
        json!({ "spec": spec }),
    )?;
    let pool = json!({ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "GlobalInClusterIPPool", "name": "lab" });
    Ok(json!({ "ipv4Config": null, "ipv4PoolRef": pool }))
}

#[test]
fn a_machine_that_a_users_pool_gives_the_endpoint_does_not_start() {
    play(async |world| {
        let endpoint = json!({ "controlPlaneEndpoint": { "host": "10.0.0.10" } });
        add_alpha(
            world,
            &patched(add_global_pool(world)?, &endpoint),
            &json!({}),
        )?;
        waits(
            world,
            "alpha-0",
            &["10.0.0.10 is the cluster's endpoint", "lab"],
        )
        .await
    });
}

#[test]
fn a_global_pool_serves_a_second_namespace_only_once_its_owner_says_so() {
    for claims_endpoint in [false, true] {
        play(async |world| {
            let mut spec = add_global_pool(world)?;
            add_alpha(world, &spec, &json!({}))?;
            world.settle().await?;
            if claims_endpoint {
                spec["controlPlaneEndpoint"] = Value::Null;
            }
            world.home.add_cluster_in("other", "beta", &spec)?;
            world.home.add_machine("beta-0", &json!({}))?;
            let (kind, name) = if claims_endpoint {
                (Kind::ProxmoxCluster, "beta")
            } else {
                (Kind::ProxmoxMachine, "beta-0")
            };
            assert_mentions(
                says(world, kind, name, "NotAllowed").await?.message(),
                &["allowed-namespaces=other"],
            );
            assert_eq!(world.home.list(Kind::IpAddress).len(), 1);
            annotate(
                world,
                Kind::GlobalInClusterIpPool,
                "lab",
                "allowed-namespaces",
                "other",
            );
            world.home.add_machine("alpha-1", &json!({}))?;
            world.settle().await
        });
    }
}

/// Replaces the VM with a running backup at VMID 5000, then deletes its machine.
async fn restore_elsewhere_and_delete_machine(world: &World, vmid: u32) -> Result<()> {
    world.act(Action::Copy {
        vmid,
        new_vmid: 5000,
        keep_uuid: true,
    })?;
    world.act(Action::Delete { vmid })?;
    world.act(Action::Start { vmid: 5000 })?;
    world.pass(Duration::from_mins(1)).await?;
    world.home.delete(Kind::Machine, "alpha-0");
    world.pass(A_WHILE).await
}

#[test]
fn a_backup_that_runs_at_another_vmid_is_named_before_its_address_is_free() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        restore_elsewhere_and_delete_machine(world, vmid).await?;
        assert_eq!(world.home.list(Kind::IpAddress).len(), 1);
        assert_mentions(
            machine(world, "alpha-0")?.message(),
            &["VM 5000", "is a copy"],
        );
        world.act(Action::Stop { vmid: 5000 })?;
        world.settle().await?;
        let cluster = says(world, Kind::ProxmoxCluster, "alpha", "Ready").await?;
        assert_mentions(
            text(&cluster.condition("NoLeftovers")["message"]),
            &["the copy VM 5000"],
        );
        Ok(())
    });
}

#[test]
fn a_running_backup_of_a_renamed_untagged_vm_is_reported_as_a_copy() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        for (key, value) in [("name", "db"), ("tags", "mine")] {
            let (key, value) = (key.into(), Some(value.into()));
            world.act(Action::SetConfig { vmid, key, value })?;
        }
        restore_elsewhere_and_delete_machine(world, vmid).await?;
        assert_mentions(
            machine(world, "alpha-0")?.message(),
            &["VM 5000", "is a copy"],
        );
        Ok(())
    });
}

#[test]
fn the_address_of_a_vm_that_was_given_up_is_not_used_while_that_runs() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.home.write_off("alpha-0");
        annotate(world, Kind::ProxmoxMachine, "alpha-0", "give-up-vm", "true");
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await?;
        world.home.add_machine("alpha-1", &json!({}))?;
        waits(world, "alpha-1", &[&format!("in use by VM {vmid}")]).await?;
        world.act(Action::Stop { vmid })?;
        world.settle().await
    });
}

#[test]
fn zones_that_would_share_a_pool_are_refused() {
    play(async |world| {
        let zone = |name: &str, range: &str| json!({ "zone": name, "dnsServers": ["10.9.0.1"], "ipv4Config": { "addresses": [range], "prefix": 24 } });
        let zones = [zone("rack_1", "10.9.0.10"), zone("rack-1", "10.9.1.10")];
        world
            .home
            .add_cluster("alpha", &json!({ "zoneConfig": zones }))?;
        let refused = says(world, Kind::ProxmoxCluster, "alpha", "InvalidSpec").await?;
        assert_mentions(refused.message(), &["zoneConfig[1].zone", "rack_1"]);
        Ok(())
    });
}

#[test]
fn a_users_pool_that_has_the_name_of_ours_is_neither_changed_nor_deleted() {
    play(async |world| {
        let key = Kind::InClusterIpPool.key(NAMESPACE, "alpha-v4-icip");
        let spec = json!({ "addresses": ["10.9.0.10"], "prefix": 24 });
        world.home.add_cluster("alpha", &json!({}))?;
        world.home.create(&key, json!({ "spec": spec }))?;
        world.pass(A_WHILE).await?;
        world.home.delete(Kind::Cluster, "alpha");
        world.pass(A_WHILE).await?;
        let pool = world.home.find(Kind::InClusterIpPool, "alpha-v4-icip");
        assert_eq!(pool.context("the pool is gone")?["spec"], spec);
        Ok(())
    });
}
