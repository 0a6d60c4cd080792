//! Machines as resources of Proxmox's HA manager.

use crate::support::*;

/// The hosts of each group or rule that holds this machine's VM.
fn confined_to(world: &World, machine: &str) -> Option<Vec<String>> {
    let (vm, state) = (vm(world, machine).ok()?, world.site.state());
    let mut all = state.ha_confinements.into_iter();
    let (_, own) = all
        .find(|(name, it)| it.resources.contains(&vm.vmid) || vm.ha_group.as_ref() == Some(name))?;
    (vm.ha.is_some() && own.strict).then(|| own.nodes.into_keys().collect())
}

#[test]
fn machines_are_kept_in_their_domain_and_deletion_undoes_it() {
    for version in [Version::V8, Version::V9] {
        let mut layout = equipped();
        layout.site.version = version;
        play_in(layout, async |world| {
            let found = world.site.state().holdings();
            let domains = |nodes: &[&str]| json!({ "highAvailability": true, "failureDomains": [{ "name": "a", "nodes": nodes }] });
            add_alpha(world, &domains(&HOSTS[..2]), &json!({}))?;
            // More machines than hosts, as in a rollout.
            (1..=3).try_for_each(|number| {
                world
                    .home
                    .add_machine(&format!("alpha-{number}"), &json!({}))
            })?;
            for hosts in [&HOSTS[..2], &HOSTS[..]] {
                edit(world, Kind::ProxmoxCluster, "alpha", &domains(hosts));
                let is_kept = |number| {
                    confined_to(world, &format!("alpha-{number}")).is_some_and(|kept| kept == hosts)
                };
                world
                    .until("the confinement", || (0..=3).all(is_kept).then_some(()))
                    .await?;
            }
            edit(
                world,
                Kind::ProxmoxMachine,
                "alpha-1",
                &json!({ "highAvailability": false }),
            );
            world
                .until("the opt-out", || {
                    (world.site.state().ha_confinements.len() == 3).then_some(())
                })
                .await?;
            assert!(vm(world, "alpha-1").is_ok_and(|vm| vm.ha.is_none() && vm.running));
            world.settle().await?;
            world.stay_quiet(A_WHILE).await?;
            world.home.delete(Kind::Cluster, "alpha");
            world.settle().await?;
            assert_eq!(world.site.state().holdings(), found);
            Ok(())
        });
    }
}

#[test]
fn a_missing_privilege_is_named_and_holds_up_neither_the_machine_nor_its_deletion() {
    play(async |world| {
        add_alpha(world, &json!({ "highAvailability": true }), &json!({}))?;
        let message =
            condition_says(world, "alpha-0", "VirtualMachineSynced", "MissingPrivilege").await?;
        assert_mentions(&message, &["Sys.Console on /"]);
        assert!(machine(world, "alpha-0")?.is_ready());
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}

#[test]
fn a_vm_that_someone_has_stopped_is_not_started_by_way_of_ha() {
    play_in(equipped(), async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::Stop { vmid })?;
        edit(
            world,
            Kind::ProxmoxCluster,
            "alpha",
            &json!({ "highAvailability": true }),
        );
        world.pass(A_WHILE).await?;
        assert!(vm(world, "alpha-0").is_ok_and(|vm| vm.ha.is_none() && !vm.running));
        Ok(())
    });
}

#[test]
fn the_group_of_a_vm_that_is_given_up_goes_if_nothing_is_in_it() {
    let mut layout = equipped();
    layout.site.version = Version::V8;
    play_in(layout, async |world| {
        add_alpha(
            world,
            &json!({ "highAvailability": true, "failureDomainPerNode": true }),
            &json!({}),
        )?;
        world
            .until("the confinement", || confined_to(world, "alpha-0"))
            .await?;
        let vmid = vm(world, "alpha-0")?.vmid;
        world.act(Action::Delete { vmid })?;
        annotate(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            "give-up-vm",
            &vmid.to_string(),
        );
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await
    });
}

#[test]
fn an_upgrade_that_turns_groups_into_rules_loses_none_of_them() {
    let mut layout = equipped();
    layout.site.version = Version::V8;
    play_in(layout, async |world| {
        let domain = |nodes: &[&str]| json!({ "highAvailability": true, "failureDomains": [{ "name": "a", "nodes": nodes }] });
        add_alpha(world, &domain(&HOSTS[..1]), &json!({}))?;
        for (upgrade, hosts) in [
            (None, &HOSTS[..1]),
            (Some(Action::UpgradeKeepingHaGroups), &HOSTS[..2]),
            (Some(Action::Upgrade), &HOSTS[..]),
        ] {
            upgrade.map(|action| world.act(action)).transpose()?;
            edit(world, Kind::ProxmoxCluster, "alpha", &domain(hosts));
            let is_kept = || confined_to(world, "alpha-0").filter(|kept| kept == hosts);
            world.until("the confinement", is_kept).await?;
            world.pass(A_WHILE).await?;
        }
        edit(
            world,
            Kind::ProxmoxCluster,
            "alpha",
            &json!({ "highAvailability": false }),
        );
        let is_undone = || world.site.state().ha_confinements.is_empty().then_some(());
        world.until("the rule's removal", is_undone).await
    });
}
