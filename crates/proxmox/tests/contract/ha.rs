//! Cases about HA resources, groups and rules.

use std::collections::BTreeSet;

use capve_proxmox::{ErrorKind, HaStyle, PowerState};

use crate::site::{Site, eventually, refused};

pub async fn a_vm_is_confined_and_released(site: &Site) {
    site.settings.allow_or_skip("ha");
    let (client, vmid, name) = (&site.client, site.vmid, &*site.name);
    let one = BTreeSet::from([site.node.clone()]);
    let two = BTreeSet::from([site.node.clone(), site.other_node()]);
    let style = client.ha_style().await.unwrap();
    site.create(&[]).await;
    assert_eq!(client.ha_resource(vmid).await, Ok(None));
    assert_eq!(client.ha_confinement(style, name).await, Ok(None));

    client.add_ha_resource(vmid, None, "ours").await.unwrap();
    let again = client.add_ha_resource(vmid, None, "").await;
    refused(ErrorKind::AlreadyExists, again);
    let confine = async |style| client.add_ha_confinement(style, name, vmid, &one).await;
    confine(style).await.unwrap();
    refused(ErrorKind::AlreadyExists, confine(style).await);
    client.set_ha_confinement(style, name, &two).await.unwrap();
    assert_eq!(client.ha_confinement(style, name).await, Ok(Some(two)));

    let resource = async || client.ha_resource(vmid).await.unwrap().unwrap();
    let added = resource().await;
    assert_eq!((&*added.comment, &*added.state), ("ours", "started"));
    if style == HaStyle::Groups {
        client.set_ha_group(vmid, Some(name)).await.unwrap();
        assert_eq!(resource().await.group.as_deref(), Some(name));
        let in_use = client.delete_ha_confinement(style, name).await;
        refused(ErrorKind::ManagedByHa, in_use);
        client.set_ha_group(vmid, None).await.unwrap();
        assert_eq!(resource().await.group, None);
    } else {
        refused(ErrorKind::HaGroupsMigrated, confine(HaStyle::Groups).await);
    }

    client.delete_ha_resource(vmid).await.unwrap();
    refused(ErrorKind::NotFound, client.delete_ha_resource(vmid).await);
    let left = client.ha_confinement(style, name).await.unwrap();
    assert_eq!(left.is_some(), style == HaStyle::Groups);
    for _once_more_when_it_is_gone in 0..2 {
        assert_eq!(client.delete_ha_confinement(style, name).await, Ok(()));
        assert_eq!(client.ha_confinement(style, name).await, Ok(None));
    }
}

pub async fn ha_starts_a_vm_and_guards_it_until_it_is_purged(site: &Site) {
    site.settings.allow_or_skip("ha");
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    let reaches = async |power| {
        let status = async || Some(client.vm_status(node, vmid).await.unwrap());
        eventually("HA to act", async || {
            status().await.filter(|it| it.power == power)
        })
        .await
    };
    site.create(&[]).await;
    client.add_ha_resource(vmid, None, "").await.unwrap();
    assert!(reaches(PowerState::Running).await.is_ha_managed);
    eventually("the HA state in the inventory", async || {
        let mut rows = client.cluster_resources().await.unwrap().vms.into_iter();
        rows.find(|row| row.vmid == vmid && row.ha_state.as_deref() == Some("started"))
    })
    .await;

    let unpurged = client.destroy_vm(node, vmid, false).await;
    refused(ErrorKind::ManagedByHa, unpurged);
    let overruling = client.stop_vm(node, vmid, true).await;
    refused(ErrorKind::ManagedByHa, overruling);

    let stop = client.stop_vm(node, vmid, false).await.unwrap();
    assert_eq!(stop.kind(), "hastop");
    site.succeed(Ok(stop)).await;
    reaches(PowerState::Stopped).await;
    let resource = client.ha_resource(vmid).await.unwrap().unwrap();
    assert_eq!(resource.state, "stopped");

    assert_eq!(site.destroy().await, Ok(()));
    assert_eq!(client.ha_resource(vmid).await, Ok(None));
}
