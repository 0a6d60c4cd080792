//! No address outlives its claim, and no address that may be in use is removed.

use crate::support::*;

const PROTECT: &str = "ipam.cluster.x-k8s.io/ProtectAddress";
const HOLD: &str = "capve.cluster.x-k8s.io/address-in-use";

/// Makes an address of the cluster alpha's pool that has no claim. `changes` is a merge patch.
fn add_unclaimed(world: &World, name: &str, changes: &Value) -> Result<()> {
    let pool = json!({ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "alpha-v4-icip" });
    let address = json!({
        "metadata": { "finalizers": [PROTECT], "labels": { "cluster.x-k8s.io/cluster-name": "alpha" } },
        "spec": { "address": "10.0.0.99", "prefix": 24, "claimRef": { "name": name }, "poolRef": pool },
    });
    let key = Kind::IpAddress.key("team", name);
    world.home.create(&key, patched(address, changes))
}

fn has_address(world: &World, name: &str) -> bool {
    world.home.find(Kind::IpAddress, name).is_some()
}

/// Deletes an object as soon as its claim exists, which is before the IPAM provider has seen that.
fn delete_at_its_first_claim(world: &Arc<World>, kind: Kind, name: &'static str) {
    let world = world.clone();
    tokio::spawn(async move {
        while world.home.list(Kind::IpAddressClaim).is_empty() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        world.home.delete(kind, name);
    });
}

#[test]
fn an_endpoint_that_is_given_up_while_it_is_being_served_leaves_no_address() {
    play(async |world| {
        let spec = json!({ "addresses": ["10.7.0.10-10.7.0.19"], "prefix": 24 });
        let key = Kind::GlobalInClusterIpPool.key("", "lan");
        world.home.create(&key, json!({ "spec": spec }))?;
        let pool = json!({ "kind": "GlobalInClusterIPPool", "name": "lan" });
        let spec = json!({ "controlPlaneEndpoint": null, "controlPlaneEndpointPoolRef": pool });
        world.home.ipam.set_behind(true);
        world.home.add_cluster("alpha", &spec)?;
        delete_at_its_first_claim(world, Kind::Cluster, "alpha");
        world.pass(A_WHILE).await?;
        world.home.ipam.set_behind(false);
        world.pass(A_WHILE).await?;
        world.settle().await
    });
}

#[test]
fn a_machine_that_is_deleted_while_its_claim_is_being_served_leaves_no_address() {
    play(async |world| {
        world.home.ipam.set_behind(true);
        add_alpha(world, &json!({}), &json!({}))?;
        delete_at_its_first_claim(world, Kind::Machine, "alpha-0");
        gone(world, Kind::ProxmoxMachine, "alpha-0").await?;
        world.home.ipam.set_behind(false);
        world.pass(Duration::from_secs(5)).await?;
        assert!(world.home.list(Kind::IpAddress).is_empty());
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}

#[test]
fn a_finalizer_that_the_ipam_provider_puts_back_is_removed_again() {
    play(async |world| {
        one_machine(world).await?;
        world.home.ipam.set_behind(true);
        world.home.delete(Kind::Machine, "alpha-0");
        gone(world, Kind::ProxmoxMachine, "alpha-0").await?;
        world.home.ipam.set_behind(false);
        world.settle().await
    });
}

#[test]
fn addresses_without_claims_are_removed_and_block_no_deletion() {
    play(async |world| {
        one_machine(world).await?;
        add_unclaimed(world, "alpha-7-net0-00-inet", &json!({}))?;
        world.pass(Duration::from_mins(5)).await?;
        assert!(
            has_address(world, "alpha-7-net0-00-inet"),
            "a restore may yet bring its machine"
        );
        world.settle().await?;
        add_unclaimed(world, "alpha-8-net0-00-inet", &json!({}))?;
        let other = json!({ "spec": { "address": "10.0.0.98" } });
        add_unclaimed(world, "alpha-endpoint", &other)?;
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}

#[test]
fn an_address_without_a_claim_stays_unless_it_is_provably_unused_and_ours() {
    play(async |world| {
        one_machine(world).await?;
        let of_another_cluster = json!({ "labels": { "cluster.x-k8s.io/cluster-name": "beta" } });
        let cases = [
            ("a-load-balancer", json!({})),
            ("alpha-endpoint", json!({})),
            ("alpha-0-net1-00-inet", json!({})),
            (
                "alpha-1-net0-00-inet",
                json!({ "metadata": { "finalizers": [PROTECT, HOLD] } }),
            ),
            (
                "alpha-2-net0-00-inet",
                json!({ "spec": { "poolRef": { "kind": "NetboxPool" } } }),
            ),
            (
                "beta-0-net0-00-inet",
                json!({ "metadata": of_another_cluster }),
            ),
        ];
        for (name, changes) in &cases {
            add_unclaimed(world, name, changes)?;
        }
        world.pass(2 * A_WHILE).await?;
        set_paused(&world.home, "alpha", true);
        add_unclaimed(world, "alpha-3-net0-00-inet", &json!({}))?;
        world.pass(2 * A_WHILE).await?;
        let names = cases.iter().map(|(name, _)| *name);
        for name in names.chain(["alpha-3-net0-00-inet"]) {
            assert!(has_address(world, name), "{name} was removed");
        }
        Ok(())
    });
}
