//! Addresses from DHCP and SLAAC.

use crate::support::*;

fn add_without_pools(world: &World, device: &Value) -> Result<()> {
    let device = patched(json!({ "name": "net0", "bridge": DYNAMIC_BRIDGE }), device);
    let cluster = json!({ "ipv4Config": null, "dnsServers": null });
    add_alpha(
        world,
        &cluster,
        &json!({ "network": { "networkDevices": [device] } }),
    )
}

fn leased(world: &World) -> Result<Vec<String>> {
    let addresses = system(world, "alpha-0")?.addresses;
    Ok(addresses
        .iter()
        .map(|address| address.addr().to_string())
        .collect())
}

#[test]
fn a_guests_own_addresses_are_reported_and_stay_current() {
    play_in(equipped(), async |world| {
        add_without_pools(world, &json!({ "dhcp4": true, "slaac": true }))?;
        world.settle().await?;
        let first = leased(world)?;
        assert_eq!(
            (internal_ips(&machine(world, "alpha-0")?), first.len()),
            (first.iter().map(String::as_str).collect(), 2)
        );
        assert!(world.home.list(Kind::IpAddressClaim).is_empty());
        world.stay_quiet(A_WHILE).await?;

        world.act(Action::Renumber {
            vmid: vm(world, "alpha-0")?.vmid,
        })?;
        world.pass(Duration::from_mins(3)).await?;
        assert_ne!(leased(world)?, first);
        assert_eq!(internal_ips(&machine(world, "alpha-0")?), leased(world)?);
        Ok(())
    });
}

#[test]
fn a_device_on_dhcp_takes_nothing_from_the_clusters_pool() {
    play_in(equipped(), async |world| {
        let device =
            json!({ "name": "net0", "bridge": DYNAMIC_BRIDGE, "dhcp4": true, "defaultIPv4": true });
        add_alpha(
            world,
            &json!({}),
            &json!({ "network": { "networkDevices": [device] } }),
        )?;
        world.settle().await?;
        assert!(world.home.list(Kind::IpAddressClaim).is_empty());
        assert!(internal_ips(&machine(world, "alpha-0")?)[0].starts_with("172.16."));
        Ok(())
    });
}

#[test]
fn an_agent_that_may_not_be_asked_names_the_privilege() {
    play_in(equipped(), async |world| {
        world.act(lacking("VM.GuestAgent.Audit"))?;
        add_without_pools(world, &json!({ "dhcp4": true }))?;
        let named = || {
            machine(world, "alpha-0")
                .ok()
                .filter(|it| it.message().contains("VM.GuestAgent.Audit"))
        };
        assert_eq!(
            world.until("the privilege", named).await?.reason(),
            "WaitingForGuestAddress"
        );
        world.act(Action::HealAll)?;
        world.settle().await
    });
}
