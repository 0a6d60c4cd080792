use capve_sim::{
    Config,
    config::Version,
    faults::Action,
    state::{Effect, Target},
};

use crate::site::{CLONE, Site, VM, config, pass};

const RESOURCES: &str = "/cluster/ha/resources";
const GROUPS: &str = "/cluster/ha/groups";
const RULES: &str = "/cluster/ha/rules";
const RULE: &str = "rule=zone&type=node-affinity&strict=1&nodes=pve2,pve3:1&resources=vm:100";

/// VM 100 is on `pve1`, and may run only on `pve3` or else `pve2`.
async fn confined(version: Version) -> Site {
    let site = Site::with(Config {
        version,
        ..config()
    });
    site.ok("POST", CLONE, "newid=100").await;
    if version == Version::V8 {
        site.call("POST", GROUPS, "group=zone&restricted=1&nodes=pve2,pve3:1")
            .await
            .data();
        site.call("POST", RESOURCES, "sid=vm:100&group=zone")
            .await
            .data();
    } else {
        site.call("POST", RULES, RULE)
            .await
            .fails(500, "cannot use unmanaged resource(s) vm:100");
        site.call("POST", RESOURCES, "sid=vm:100").await.data();
        site.call("POST", RULES, RULE).await.data();
    }
    site
}

#[tokio::test(start_paused = true)]
async fn the_manager_keeps_a_vm_on_the_best_of_its_hosts() {
    for version in [Version::V8, Version::V9] {
        let site = confined(version).await;
        let place = async |action: Action| {
            site.act(action);
            pass(200).await;
            site.sim.vm(100).map(|vm| (vm.node, vm.running)).unwrap()
        };
        assert_eq!(place(Action::HealAll).await, ("pve3".into(), true));
        assert_eq!(
            place(Action::Maintenance {
                node: "pve3".into(),
                on: true
            })
            .await,
            ("pve2".into(), true)
        );
        assert_eq!(
            place(Action::HostDown {
                node: "pve2".into()
            })
            .await,
            ("pve2".into(), false)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_removes_an_emptied_rule_but_no_group() {
    for (version, effects) in [
        (Version::V8, &[Effect::Created][..]),
        (Version::V9, &[Effect::Created, Effect::Removed]),
    ] {
        let site = confined(version).await;
        site.power("stop", "").await;
        site.ok("DELETE", &format!("{VM}?purge=1"), "").await;
        let changes = site.sim.journal(0).into_iter();
        let changes =
            changes.filter(|change| matches!(change.target, Target::HaConfinement { .. }));
        assert_eq!(
            changes.map(|change| change.effect).collect::<Vec<_>>(),
            effects
        );
        assert_eq!(site.sim.state().ha_confinements.len(), 2 - effects.len());
    }
}

#[tokio::test(start_paused = true)]
async fn version_8_validates_ha_groups_and_version_9_validates_ha_rules() {
    let eight = confined(Version::V8).await;
    eight.get(RULES).await.fails(501, "not implemented");
    eight
        .call("DELETE", &format!("{GROUPS}/zone"), "")
        .await
        .fails(500, "used by service 'vm:100'");
    eight
        .call("PUT", &format!("{RESOURCES}/vm:100"), "group=other")
        .await
        .fails(500, "'other' does not exist");
    eight
        .call("POST", GROUPS, "group=a.b&nodes=pve1")
        .await
        .fails(400, "invalid configuration ID");

    let nine = confined(Version::V9).await;
    nine.get(GROUPS).await.fails(500, "migrated to rules");
    let second = RULE.replace("zone", "other");
    nine.call("POST", RULES, &second)
        .await
        .fails(500, "already used in another");
    nine.call("POST", RULES, &second.replace("pve2", "pve9"))
        .await
        .fails(500, "non-existent node(s) pve9");
}

#[tokio::test(start_paused = true)]
async fn an_operator_registers_a_vm_that_is_starting_as_started() {
    let site = Site::with(config());
    site.ok("POST", CLONE, "newid=100").await;
    let state = || {
        site.sim
            .act(Action::Ha {
                vmid: 100,
                on: true,
            })
            .unwrap();
        let state = site.sim.vm(100).unwrap().ha;
        site.sim
            .act(Action::Ha {
                vmid: 100,
                on: false,
            })
            .unwrap();
        state.unwrap()
    };
    assert_eq!(state(), "stopped");
    site.call("POST", &format!("{VM}/status/start"), "")
        .await
        .data();
    assert!(!site.sim.vm(100).unwrap().running);
    assert_eq!(state(), "started");
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_turns_groups_into_rules_in_a_step_of_its_own() {
    let site = confined(Version::V8).await;
    site.act(Action::UpgradeKeepingHaGroups);
    assert_eq!(site.get("/version").await.data()["release"], "9.2");
    assert_eq!(site.get(GROUPS).await.data()[0]["group"], "zone");
    assert!(site.get(RULES).await.data()[0].is_null());
    site.call("POST", RULES, RULE)
        .await
        .fails(500, "have not been migrated yet");

    site.act(Action::Upgrade);
    site.get(GROUPS).await.fails(500, "migrated to rules");
    let rule = site.get(&format!("{RULES}/ha-group-zone")).await.data();
    assert!(rule["resources"] == "vm:100" && rule["strict"] == 1);
}
