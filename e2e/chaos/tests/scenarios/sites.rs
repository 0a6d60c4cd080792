//! ProxmoxSites.

use capve_chaos::{secrets::secret_data, world::PLATFORM};

use crate::support::*;

fn for_team() -> Value {
    json!([{ "namespaces": [NAMESPACE] }])
}

async fn site_says(world: &World, reason: &str) -> Result<Object> {
    says(world, Kind::ProxmoxSite, "east", reason).await
}

#[test]
fn a_site_admits_nobody_until_it_says_so_and_then_gives_its_defaults() {
    play(async |world| {
        add_alpha(
            world,
            &patched(at_site("east"), &json!({ "allowedNodes": null })),
            &json!({}),
        )?;
        says(world, Kind::ProxmoxCluster, "alpha", "SiteNotFound").await?;
        world.add_site("east", &json!([]))?;
        says(world, Kind::ProxmoxCluster, "alpha", "SiteNotAllowed").await?;
        in_phase(world, "alpha", "WaitingForSite").await?;
        assert_eq!(proxmox_writes(world), [""; 0]);

        let data = secret_data(&[("value", "#!/bin/sh\necho of the site\n")]);
        world
            .home
            .create(&Kind::Secret.key(PLATFORM, "motd"), json!({ "data": data }))?;
        let opened = json!({ "access": for_team(), "allowedNodes": ["pve3"], "vendorDataRef": { "name": "motd" } });
        edit(world, Kind::ProxmoxSite, "east", &opened);
        world.settle().await?;
        in_phase(world, "alpha", "Ready").await?;
        assert_eq!(
            (hosts(world), &machine(world, "alpha-0")?["status"]["site"]),
            (vec!["pve3".into()], &json!("east"))
        );
        assert_mentions(
            &system(world, "alpha-0")?.vendor_data.join("\n"),
            &["echo of the site"],
        );
        Ok(())
    });
}

#[test]
fn a_sites_status_shows_its_health_its_room_and_what_it_lacks() {
    play(async |world| {
        world.add_site("east", &for_team())?;
        let status = site_says(world, "Ready").await?["status"].clone();
        assert!(text(&status["version"]).starts_with("9.") && status["quorate"] == true);
        let host = &status["nodes"][0];
        let given = world.site.vm(100).context("no bystander")?.memory_mib();
        assert_eq!(
            (&host["health"], &host["freeMemoryMiB"]),
            (&json!("Online"), &json!(256 * 1024 - given))
        );
        world.stay_quiet(A_WHILE).await?;

        world.act(lacking("VM.Clone"))?;
        assert_eq!(
            site_says(world, "MissingPrivilege").await?["status"]["missingPrivileges"],
            json!(["VM.Clone"])
        );
        world.act(Action::Quorum { on: false })?;
        site_says(world, "NoQuorum").await?;
        edit(
            world,
            Kind::ProxmoxSite,
            "east",
            &json!({ "endpoints": [{ "url": "pve", "fingerprint": "ab" }] }),
        );
        assert_mentions(
            site_says(world, "InvalidCredentials").await?.message(),
            &["endpoints[0].fingerprint"],
        );
        Ok(())
    });
}

#[test]
fn work_goes_on_when_an_endpoint_dies() {
    let mut layout = Layout::default();
    layout.site.vms[0].node = "pve2".into();
    play_in(layout, async |world| {
        world.add_site("east", &for_team())?;
        let elsewhere = json!({ "sourceNode": "pve2", "allowedNodes": ["pve3"] });
        add_alpha(world, &at_site("east"), &elsewhere)?;
        machine_says(world, "alpha-0", "Cloning").await?;
        world.act(Action::HostDown {
            node: "pve1".into(),
        })?;
        world.home.add_machine("alpha-1", &elsewhere)?;
        world.settle().await?;
        let site = site_says(world, "Ready").await?;
        assert_eq!(site["status"]["nodes"][0]["health"], "Offline");
        Ok(())
    });
}

#[test]
fn a_site_and_its_secret_stay_while_they_are_in_use() {
    play(async |world| {
        world.add_site("east", &for_team())?;
        add_alpha(world, &at_site("east"), &json!({}))?;
        world.settle().await?;
        world.home.delete(Kind::Secret, "east");
        world.home.delete(Kind::ProxmoxSite, "east");
        edit(world, Kind::ProxmoxSite, "east", &json!({ "access": [] }));
        assert_mentions(
            site_says(world, "Deleting").await?.message(),
            &["team/alpha"],
        );
        world.home.add_machine("alpha-1", &json!({}))?;
        machine_says(world, "alpha-1", "SiteNotAllowed").await?;
        assert!(machine(world, "alpha-0")?.is_ready());

        world.home.delete(Kind::Cluster, "alpha");
        gone(world, Kind::ProxmoxSite, "east").await?;
        gone(world, Kind::Secret, "east").await?;
        world.settle().await
    });
}

#[test]
fn a_secret_outlives_its_site() {
    play(async |world| {
        world.add_site("east", &for_team())?;
        site_says(world, "Ready").await?;
        world.home.delete(Kind::ProxmoxSite, "east");
        gone(world, Kind::ProxmoxSite, "east").await?;
        world.pass(A_WHILE).await?;
        assert!(
            world
                .home
                .find(Kind::Secret, "east")
                .is_some_and(|it| it.finalizers().next().is_none())
        );
        Ok(())
    });
}

#[test]
fn a_domain_places_its_machines_at_another_site_and_they_keep_that_site() {
    play_in(equipped(), async |world| {
        world.add_site(
            "east",
            &json!([{ "namespaces": [NAMESPACE], "nodes": ["pve1", "pve2"] }]),
        )?;
        world.add_site(
            "west",
            &json!([{ "namespaces": [NAMESPACE], "nodes": ["pve3"] }]),
        )?;
        let domain = |name: &str| json!({ "name": name, "siteRef": { "name": name } });
        add_alpha(
            world,
            &patched(
                at_site("east"),
                &json!({ "failureDomains": [domain("west"), domain("east")] }),
            ),
            &from_image(),
        )?;
        world.home.add_machine("alpha-1", &from_image())?;
        edit(
            world,
            Kind::Machine,
            "alpha-1",
            &json!({ "failureDomain": "west" }),
        );
        world.settle().await?;
        let sites = || {
            ["alpha-0", "alpha-1"].map(|name| {
                machine(world, name)
                    .map(|it| it["status"]["site"].clone())
                    .ok()
            })
        };
        assert_eq!(
            (sites(), vm(world, "alpha-1")?.node),
            ([Some(json!("east")), Some(json!("west"))], "pve3".into())
        );
        assert_eq!(world.home.templates().len(), 2);

        edit(
            world,
            Kind::ProxmoxCluster,
            "alpha",
            &json!({ "failureDomains": null }),
        );
        world.home.delete(Kind::ProxmoxSite, "west");
        world.pass(A_WHILE).await?;
        assert_eq!(sites()[1], Some(json!("west")));
        world.home.delete(Kind::Machine, "alpha-1");
        gone(world, Kind::ProxmoxSite, "west").await?;
        assert_eq!(world.home.templates().len(), 1);
        world.settle().await
    });
}
