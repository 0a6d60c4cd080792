//! What hosts have. On the simulator only, since a real installation has what it has.

use std::collections::BTreeMap;

use capve_proxmox::ConfigUpdate;
use capve_sim::{
    Config,
    config::{ADMIN_USER, Arch},
    faults::Action,
};

use crate::disturbed::{VM, on_each_version_of, pve};

fn site(mut config: Config) -> Config {
    config.nodes[2].arch = Arch::Aarch64;
    config
        .with_pci("pve1", "gpu", 2)
        .with_pci("pve2", "gpu", 1)
        .with_vnet("net1", "zone1")
}

fn restrict(privileges: &[&str]) -> Action {
    Action::Restrict {
        who: ADMIN_USER.into(),
        privileges: privileges.iter().map(|&name| name.into()).collect(),
    }
}

#[tokio::test(start_paused = true)]
async fn hosts_tell_their_architecture_maintenance_and_devices() {
    on_each_version_of(site, async |simulator, client| {
        assert_eq!(
            client.architecture(&pve(1)).await,
            Ok(Some("x86_64".into()))
        );
        assert_eq!(
            client.architecture(&pve(3)).await,
            Ok(Some("aarch64".into()))
        );

        simulator
            .act(Action::Maintenance {
                node: "pve2".into(),
                on: true,
            })
            .unwrap();
        let nodes = client.cluster_resources().await.unwrap().nodes;
        let flags: Vec<_> = nodes.iter().map(|node| node.is_in_maintenance).collect();
        assert_eq!(flags, [false, true, false]);

        let devices = BTreeMap::from([(pve(1), 2), (pve(2), 1)]);
        assert_eq!(
            client.pci_mappings().await,
            Ok([("gpu".into(), devices)].into())
        );
        simulator
            .act(restrict(&[
                "Mapping.Audit",
                "Mapping.Use",
                "Mapping.Modify",
            ]))
            .unwrap();
        assert_eq!(client.pci_mappings().await, Ok(BTreeMap::new()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_vnet_is_a_bridge_whose_privilege_is_on_its_zone() {
    on_each_version_of(site, async |simulator, client| {
        let bridges = client.bridges(&pve(2)).await.unwrap();
        assert_eq!((&*bridges[0].name, &*bridges[0].kind), ("net1", "vnet"));
        let mut update = ConfigUpdate::default();
        update.set("net0", "virtio,bridge=net1,firewall=1");
        client.update_vm_config(&pve(2), VM, &update).await.unwrap();
        simulator.act(Action::Start { vmid: VM.get() }).unwrap();

        simulator.act(restrict(&["SDN.Use"])).unwrap();
        let error = client
            .update_vm_config(&pve(2), VM, &update)
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("/sdn/zones/zone1/net1"),
            "{error}"
        );
        assert!(error.missing_privilege().is_some());
    })
    .await;
}
