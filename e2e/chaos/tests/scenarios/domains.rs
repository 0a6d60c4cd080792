//! Failure domains.

use crate::support::*;

fn pinned(world: &World, name: &str, domain: &str, changes: &Value) -> Result<()> {
    world.home.add_machine(name, changes)?;
    edit(
        world,
        Kind::Machine,
        name,
        &json!({ "failureDomain": domain }),
    );
    Ok(())
}

fn two_rooms() -> Value {
    json!({
        "zoneConfig": [{
            "zone": "annex", "dnsServers": ["10.9.0.1"],
            "ipv4Config": { "addresses": ["10.9.0.10-10.9.0.20"], "prefix": 24, "gateway": "10.9.0.1" },
        }],
        "failureDomains": [
            { "name": "main", "nodes": ["pve1", "pve2"] },
            {
                "name": "annex", "nodes": ["pve3"], "controlPlane": false, "zone": "annex", "storage": LOCAL_DISKS,
                "bridge": "vmbr1", "template": { "sourceNode": "pve3", "templateID": 9003 },
            },
        ],
    })
}

fn with_annex_template() -> Layout {
    let mut layout = Layout::default();
    layout.site.vms.push(VmSpec::template(9003, "pve3", "ceph"));
    layout
}

fn listed(world: &World) -> Result<Value> {
    Ok(world
        .home
        .find(Kind::ProxmoxCluster, "alpha")
        .context("no cluster")?["status"]["failureDomains"]
        .clone())
}

#[test]
fn a_machine_obeys_its_domain_and_gets_what_the_domain_sets() {
    play_in(with_annex_template(), async |world| {
        world.home.add_cluster("alpha", &two_rooms())?;
        pinned(world, "alpha-1", "annex", &json!({}))?;
        world.settle().await?;
        let (machine, vm) = (machine(world, "alpha-1")?, vm(world, "alpha-1")?);
        assert_eq!(
            (vm.node.as_str(), text(&machine["status"]["failureDomain"])),
            ("pve3", "annex")
        );
        assert!(
            vm.config["scsi0"].starts_with(LOCAL_DISKS)
                && vm.config["net0"].contains("bridge=vmbr1")
        );
        assert_eq!(
            (internal_ips(&machine), count_writes(world, "/9003/clone")),
            (vec!["10.9.0.10"], 1)
        );
        let expected = json!([{ "name": "annex", "controlPlane": false }, { "name": "main", "controlPlane": true }]);
        assert_eq!(listed(world)?, expected);
        Ok(())
    });
}

#[test]
fn machines_that_name_no_domain_are_spread_over_them_and_report_theirs() {
    play_in(with_annex_template(), async |world| {
        add_alpha(world, &two_rooms(), &json!({}))?;
        (1..=4).try_for_each(|number| {
            world
                .home
                .add_machine(&format!("alpha-{number}"), &json!({}))
        })?;
        world.settle().await?;
        let machines = world.home.list(Kind::ProxmoxMachine);
        let in_annex: Vec<_> = machines
            .iter()
            .filter(|it| it["status"]["failureDomain"] == "annex")
            .collect();
        assert_eq!(in_annex.len(), 2);
        assert!(
            in_annex
                .iter()
                .all(|it| it.name() != "alpha-0" && internal_ips(it)[0].starts_with("10.9."))
        );
        Ok(())
    });
}

#[test]
fn each_host_can_be_a_domain_and_an_unknown_one_is_named() {
    play(async |world| {
        let cluster = json!({ "failureDomainPerNode": true, "allowedNodes": null, "maintenanceNodes": ["pve1"] });
        world.home.add_cluster("alpha", &cluster)?;
        pinned(world, "alpha-0", "pve9", &json!({}))?;
        let blocked = machine_says(world, "alpha-0", "FailureDomainNotFound").await?;
        assert_mentions(blocked.message(), &["pve9", "pve1, pve2, pve3"]);
        edit(
            world,
            Kind::Machine,
            "alpha-0",
            &json!({ "failureDomain": "pve3" }),
        );
        world.settle().await?;
        assert_eq!(hosts(world), ["pve3"]);
        assert_eq!(
            listed(world)?,
            json!(HOSTS.map(|name| json!({ "name": name, "controlPlane": name != "pve1" })))
        );
        Ok(())
    });
}

#[test]
fn a_cluster_without_domains_ignores_the_domain_that_a_machine_names() {
    play(async |world| {
        world.home.add_cluster("alpha", &json!({}))?;
        pinned(world, "alpha-0", "rack-1", &json!({}))?;
        world.settle().await?;
        assert!(machine(world, "alpha-0")?["status"]["failureDomain"].is_null());
        Ok(())
    });
}
