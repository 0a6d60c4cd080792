//! HA groups and rules. On the simulator only, since they belong to no pool.

use std::collections::BTreeSet;

use capve_proxmox::{ErrorKind, HaStyle};

use crate::disturbed::{VM, on_each_version, pve};

const NAME: &str = "zone-a";

#[tokio::test(start_paused = true)]
async fn a_vm_is_confined_and_released() {
    on_each_version(async |simulator, client| {
        let before = simulator.state().holdings();
        let style = HaStyle::of(client.version().await.unwrap());
        let (one, two) = (BTreeSet::from([pve(2)]), BTreeSet::from([pve(2), pve(3)]));
        assert_eq!(client.ha_resource(VM).await, Ok(None));
        assert_eq!(client.ha_confinement(style, NAME).await, Ok(None));

        client.add_ha_resource(VM, None, "ours").await.unwrap();
        client
            .add_ha_confinement(style, NAME, VM, &one)
            .await
            .unwrap();
        let again = client
            .add_ha_confinement(style, NAME, VM, &one)
            .await
            .unwrap_err();
        assert_eq!(again.kind(), ErrorKind::AlreadyExists);
        client.set_ha_confinement(style, NAME, &two).await.unwrap();
        assert_eq!(client.ha_confinement(style, NAME).await, Ok(Some(two)));
        assert!(simulator.state().ha_confinements[NAME].strict);

        let resource = async || client.ha_resource(VM).await.unwrap().unwrap();
        assert_eq!(resource().await.comment, "ours");
        if style == HaStyle::Groups {
            client.set_ha_group(VM, Some(NAME)).await.unwrap();
            assert_eq!(resource().await.group.as_deref(), Some(NAME));
            let in_use = client.delete_ha_confinement(style, NAME).await.unwrap_err();
            assert_eq!(in_use.kind(), ErrorKind::ManagedByHa);
            client.set_ha_group(VM, None).await.unwrap();
            assert_eq!(resource().await.group, None);
        }

        client.delete_ha_resource(VM).await.unwrap();
        let left = client.ha_confinement(style, NAME).await.unwrap();
        assert_eq!(left.is_some(), style == HaStyle::Groups);
        client.delete_ha_confinement(style, NAME).await.unwrap();
        assert_eq!(simulator.state().holdings(), before);
    })
    .await;
}
