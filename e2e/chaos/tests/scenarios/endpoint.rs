//! An endpoint that is claimed from a pool, and clusters that share a pool.

use capve_chaos::kubernetes::Owners;

use crate::support::*;

fn endpoint(world: &World, cluster: &str) -> Result<Value> {
    let cluster = world
        .home
        .find(Kind::ProxmoxCluster, cluster)
        .context("no cluster")?;
    Ok(cluster["spec"]["controlPlaneEndpoint"].clone())
}

fn shared_pool(world: &World) -> Result<Value> {
    let spec = json!({ "addresses": ["10.7.0.10-10.7.0.19"], "prefix": 24, "gateway": "10.7.0.1" });
    world.home.create(
        &Kind::GlobalInClusterIpPool.key("", "lan"),
        json!({ "spec": spec }),
    )?;
    Ok(json!({ "kind": "GlobalInClusterIPPool", "name": "lan" }))
}

#[test]
fn a_claimed_endpoint_is_kept_for_the_clusters_life_and_then_freed() {
    play(async |world| {
        add_alpha(world, &json!({ "controlPlaneEndpoint": null }), &json!({}))?;
        world.settle().await?;
        let claimed = json!({ "host": "10.0.0.10", "port": 6443 });
        assert_eq!(endpoint(world, "alpha")?, claimed);
        world.home.restore(Owners::Lost);
        world.pass(A_WHILE).await?;
        world.home.add_machine("alpha-1", &json!({}))?;
        world.settle().await?;
        assert_eq!(
            (
                endpoint(world, "alpha")?,
                world.home.list(Kind::IpAddress).len()
            ),
            (claimed, 3)
        );
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        assert!(world.home.list(Kind::IpAddress).is_empty());
        Ok(())
    });
}

#[test]
fn clusters_share_a_pool_with_no_range_of_their_own() {
    play(async |world| {
        let pool = shared_pool(world)?;
        add_alpha(
            world,
            &json!({ "controlPlaneEndpoint": null, "ipv4Config": null, "ipv4PoolRef": pool }),
            &json!({}),
        )?;
        let bare = json!({ "controlPlaneEndpoint": { "host": null, "port": 443 }, "ipv4Config": null, "controlPlaneEndpointPoolRef": pool });
        world.home.add_cluster("beta", &bare)?;
        let device = json!({ "name": "net0", "bridge": "vmbr0", "ipPoolRef": [pool] });
        world.home.add_machine(
            "beta-0",
            &json!({ "network": { "networkDevices": [device] } }),
        )?;
        world.settle().await?;
        let mut addresses = Vec::new();
        for name in ["alpha", "beta"] {
            addresses.push(text(&endpoint(world, name)?["host"]).to_owned());
            addresses.extend(
                internal_ips(&machine(world, &format!("{name}-0"))?)
                    .into_iter()
                    .map(String::from),
            );
        }
        addresses.sort();
        assert_eq!(
            addresses,
            ["10.7.0.10", "10.7.0.11", "10.7.0.12", "10.7.0.13"]
        );
        assert_eq!(endpoint(world, "beta")?["port"], 443);
        assert!(world.home.list(Kind::InClusterIpPool).is_empty());
        Ok(())
    });
}

#[test]
fn a_mistyped_pool_is_named_and_can_be_corrected() {
    play(async |world| {
        let pool = shared_pool(world)?;
        let mistyped = patched(pool.clone(), &json!({ "name": "lab" }));
        add_alpha(
            world,
            &json!({ "controlPlaneEndpoint": null, "controlPlaneEndpointPoolRef": mistyped }),
            &json!({}),
        )?;
        let waiting = says(
            world,
            Kind::ProxmoxCluster,
            "alpha",
            "WaitingForStaticIPAllocation",
        )
        .await?;
        assert_mentions(waiting.message(), &["GlobalInClusterIPPool lab"]);
        edit(
            world,
            Kind::ProxmoxCluster,
            "alpha",
            &json!({ "controlPlaneEndpointPoolRef": pool }),
        );
        world.settle().await?;
        assert_eq!(endpoint(world, "alpha")?["host"], "10.7.0.10");
        Ok(())
    });
}

#[test]
fn a_release_of_the_endpoint_that_is_cut_short_is_finished() {
    play(async |world| {
        world
            .home
            .add_cluster("alpha", &json!({ "controlPlaneEndpoint": null }))?;
        world.settle().await?;
        let mut fates = [Fate::Fails].into_iter();
        world.home.wire.intercept(move |call| {
            (call.method == "DELETE" && call.path.contains("alpha-endpoint"))
                .then(|| fates.next())?
        });
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}
