//! Many machines at once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use capve_bed::{Kind, Scenario, wait::until};
use capve_sim::Config;
use futures::future::try_join_all;
use serde_json::json;

const MACHINE_MIB: u64 = 4096;

/// Hosts with room for exactly 20 machines between them.
fn tight_site(mut config: Config) -> Config {
    for (node, machines) in config.nodes.iter_mut().zip([10, 7, 3]) {
        node.memory_mib = machines * MACHINE_MIB + 1024;
    }
    config
}

#[test]
fn twenty_machines_at_once_share_nothing_and_overbook_no_host() -> Result<()> {
    Scenario::light().proxmox(tight_site).run(async |s| {
        // The range is as tight as the hosts, so that picking at random would collide.
        let spec = json!({ "memoryMiB": MACHINE_MIB, "vmIDRange": { "start": 200, "end": 220 } });
        let names: Vec<_> = (0..20).map(|n| format!("m{n}")).collect();
        try_join_all(names.iter().map(|name| s.add_machine(name, spec.clone()))).await?;
        // The machines all wait for their cluster, and so start together.
        s.add_cluster(json!({ "allowedNodes": ["pve1", "pve2", "pve3"] }))
            .await?;
        for name in &names {
            s.provisioned(name).await?;
        }

        let machines = s.kube.list(Kind::PROXMOX_MACHINE).await?;
        for field in [
            "/spec/virtualMachineID",
            "/spec/providerID",
            "/status/addresses/1/address",
        ] {
            let values: BTreeSet<_> = machines
                .iter()
                .filter_map(|it| Some(it.pointer(field)?.to_string()))
                .collect();
            assert_eq!(values.len(), 20, "{field} has the values {values:?}");
        }
        until("every guest to have an address of its own", || async {
            let systems = s
                .site
                .sim
                .guests()
                .into_iter()
                .filter_map(|guest| guest.system);
            let addresses: BTreeSet<_> = systems.flat_map(|system| system.addresses).collect();
            ensure!(addresses.len() == 20, "they have {addresses:?}");
            Ok(())
        })
        .await?;
        let mut per_host = BTreeMap::<_, u64>::new();
        for vm in s.site.vms() {
            assert!(
                (200..=220).contains(&vm.vmid) && vm.memory_mib() == MACHINE_MIB,
                "{vm:?}"
            );
            *per_host.entry(vm.node).or_default() += 1;
        }
        assert_eq!(per_host.into_values().collect::<Vec<_>>(), [10, 7, 3]);
        assert!(s.site.sim.state().ended.is_empty());

        s.add_machine("one-too-many", spec).await?;
        s.blocked(
            Kind::PROXMOX_MACHINE,
            "one-too-many",
            "InsufficientMemory",
            &[],
        )
        .await?;
        s.kube.delete(Kind::MACHINE, "m0").await?;
        s.provisioned("one-too-many").await.map(drop)
    })
}
