//! How a guest's network is configured.

use capve_sim::guests::System;

use crate::support::*;

fn system(world: &World) -> Result<System> {
    world
        .site
        .guest(vm(world, "alpha-0")?.vmid)
        .and_then(|guest| guest.system)
        .context("no guest")
}

fn strings<T: ToString>(list: &[T]) -> Vec<String> {
    list.iter().map(ToString::to_string).collect()
}

#[test]
fn an_ipv6_only_cluster_gives_its_guests_nothing_of_ipv4() {
    play(async |world| {
        let cluster = json!({
            "controlPlaneEndpoint": { "host": "2001:db8::2" }, "dnsServers": ["2001:db8::1"], "ipv4Config": null,
            "ipv6Config": { "addresses": ["2001:db8::10-2001:db8::40"], "prefix": 64, "gateway": "2001:db8::1" },
        });
        add_alpha(world, &cluster, &json!({}))?;
        world.settle().await?;
        let system = system(world)?;
        assert_eq!(strings(&system.addresses), ["2001:db8::10/64"]);
        assert_eq!(strings(&system.gateways), ["2001:db8::1"]);
        assert!(system.interfaces.iter().all(|nic| !nic.dhcp));
        Ok(())
    });
}

/// Adds a machine with three NICs. The second's pool has a gateway of this metric; the third's has none.
fn add_three_nics(world: &World, metric: u32) -> Result<()> {
    world.home.add_cluster("alpha", &json!({}))?;
    let metadata = json!({ "annotations": { "ipam.capmox.cluster.x-k8s.io/gateway-metric": metric.to_string() } });
    let routed =
        json!({ "addresses": ["10.1.0.10-10.1.0.20"], "prefix": 24, "gateway": "10.1.0.1" });
    let isolated = json!({ "addresses": ["10.2.0.10-10.2.0.20"], "prefix": 24 });
    world.home.create(
        &Kind::GlobalInClusterIpPool.key("", "routed"),
        json!({ "metadata": metadata, "spec": routed }),
    )?;
    world.home.create(
        &Kind::GlobalInClusterIpPool.key("", "isolated"),
        json!({ "spec": isolated }),
    )?;
    let nic = |name: &str, pool: &str| {
        let pool = json!({ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "GlobalInClusterIPPool", "name": pool });
        json!({ "name": name, "bridge": "vmbr1", "ipPoolRef": [pool] })
    };
    let first = json!({ "name": "net0", "bridge": "vmbr0", "defaultIPv4": true });
    let devices = [first, nic("net1", "routed"), nic("net2", "isolated")];
    world.home.add_machine(
        "alpha-0",
        &json!({ "network": { "networkDevices": devices } }),
    )
}

#[test]
fn each_nic_gets_its_pools_address_and_only_a_gateway_adds_a_route() {
    play(async |world| {
        add_three_nics(world, 200)?;
        world.settle().await?;
        let system = system(world)?;
        assert_eq!(
            strings(&system.addresses),
            ["10.0.0.10/24", "10.1.0.10/24", "10.2.0.10/24"]
        );
        assert_eq!(strings(&system.gateways), ["10.0.0.1", "10.1.0.1"]);
        Ok(())
    });
}

#[test]
fn default_routes_that_tie_are_named() {
    play(async |world| {
        add_three_nics(world, 100)?;
        let blocked = machine_says(world, "alpha-0", "InvalidNetwork").await?;
        assert_mentions(
            blocked.message(),
            &["net0", "net1", "10.1.0.1", "metric 100"],
        );
        let metric = json!({ "metadata": { "annotations": { "ipam.capmox.cluster.x-k8s.io/gateway-metric": "200" } } });
        world
            .home
            .merge(Kind::GlobalInClusterIpPool, "routed", &metric);
        world.settle().await
    });
}

#[test]
fn an_exhausted_pool_is_named_and_a_freed_address_resumes_the_machine() {
    play(async |world| {
        add_alpha(
            world,
            &json!({ "ipv4Config": { "addresses": ["10.0.0.10"] } }),
            &json!({}),
        )?;
        world.settle().await?;
        world.home.add_machine("alpha-1", &json!({}))?;
        world.pass(A_WHILE).await?;
        let waiting = machine_says(world, "alpha-1", "WaitingForStaticIPAllocation").await?;
        assert_mentions(waiting.message(), &["alpha-v4-icip"]);
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await
    });
}

#[test]
fn a_hosted_control_plane_may_supply_the_endpoint_later() {
    play(async |world| {
        add_alpha(
            world,
            &json!({ "externalManagedControlPlane": true, "controlPlaneEndpoint": null }),
            &json!({}),
        )?;
        assert!(
            !says(
                world,
                Kind::ProxmoxCluster,
                "alpha",
                "MissingControlPlaneEndpoint"
            )
            .await?
            .is_provisioned()
        );
        let endpoint =
            json!({ "spec": { "controlPlaneEndpoint": { "host": "api.invalid", "port": 443 } } });
        world.home.merge(Kind::ProxmoxCluster, "alpha", &endpoint);
        world.settle().await
    });
}

fn set_pod_network(world: &World, block: &str) {
    let spec = json!({ "clusterNetwork": { "pods": { "cidrBlocks": [block] } } });
    edit(world, Kind::Cluster, "alpha", &spec);
}

/// The message of the cluster's `NetworksSeparate` condition, if it has that.
fn overlap(world: &World) -> Option<String> {
    let cluster = world.home.find(Kind::ProxmoxCluster, "alpha")?;
    let mut conditions = cluster["status"]["conditions"].as_array()?.iter();
    let found = conditions.find(|it| it["type"] == "NetworksSeparate")?;
    Some(text(&found["message"]).into())
}

#[test]
fn a_new_cluster_waits_until_its_pod_network_is_apart_from_its_nodes() {
    play(async |world| {
        add_alpha(world, &json!({}), &json!({}))?;
        set_pod_network(world, "10.0.0.0/16");
        let waiting = says(world, Kind::ProxmoxCluster, "alpha", "NetworksOverlap").await?;
        assert_mentions(waiting.message(), &["10.0.0.0/16", "10.0.0.0/24"]);
        world.pass(A_WHILE).await?;
        assert!(world.home.vms().is_empty());
        set_pod_network(world, "10.244.0.0/16");
        world.settle().await?;
        assert_eq!(overlap(world), None);
        Ok(())
    });
}

#[test]
fn a_cluster_that_exists_is_told_of_an_overlap_and_goes_on_even_after_a_restore() {
    play(async |world| {
        one_machine(world).await?;
        set_pod_network(world, "10.0.0.0/16");
        world.pass(A_WHILE).await?;
        world.home.restore(capve_chaos::kubernetes::Owners::Lost);
        world.pass(A_WHILE).await?;
        world.home.add_machine("alpha-1", &json!({}))?;
        world.settle().await?;
        assert_mentions(&overlap(world).unwrap_or_default(), &["10.0.0.0/24"]);
        assert!(
            events(world)
                .iter()
                .all(|it| !it.contains("NetworksOverlap"))
        );
        Ok(())
    });
}
