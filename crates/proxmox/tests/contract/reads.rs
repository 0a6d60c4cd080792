//! Cases that change nothing.

use capve_proxmox::{
    Credentials, ErrorKind, GuestKind, NodeName, NodeState, PowerState, StorageId, Trust, Upid,
};

use crate::site::{Site, connect, eventually, refused};

pub async fn the_server_tells_its_version_time_and_identity(site: &Site) {
    let client = &site.client;
    assert!(client.version().await.unwrap().major >= 8);
    assert!(client.server_time().unwrap() > 1_700_000_000);

    let identity = client.installation_id(&site.node).await.unwrap();
    let nodes = client.cluster_resources().await.unwrap().nodes;
    for node in nodes.iter().filter(|node| node.state == NodeState::Online) {
        assert_eq!(client.installation_id(&node.name).await, Ok(identity));
    }
}

pub async fn the_caller_sees_its_own_privileges(site: &Site) {
    let (client, path) = (&site.client, format!("/pool/{}", site.pool));
    let on_pool = client.permissions(Some(&path)).await.unwrap();
    assert!(on_pool.allows(&path, "VM.Allocate"), "{on_pool:?}");
    assert!(client.pools().await.unwrap().contains(&site.pool));

    let everywhere = client.permissions(None).await.unwrap();
    match client.cluster_status().await {
        Ok(status) => {
            assert!(everywhere.allows("/", "Sys.Audit") && status.is_quorate);
            assert!(
                status
                    .members
                    .iter()
                    .any(|m| m.name == site.node && m.is_online)
            );
        }
        Err(error) => {
            assert!(!everywhere.allows("/", "Sys.Audit"), "{error}");
            assert_eq!(error.kind(), ErrorKind::Forbidden);
            let missing = error.missing_privilege().unwrap();
            assert_eq!((&*missing.path, &*missing.privilege), ("/", "Sys.Audit"));
        }
    }
}

pub async fn the_inventory_has_the_template_and_its_node(site: &Site) {
    let (client, node) = (&site.client, &site.node);
    let (row, all) = eventually("the template's statistics", async || {
        let all = client.cluster_resources().await.unwrap();
        let row = all.vms.iter().find(|vm| vm.vmid == site.template).cloned();
        row.filter(|row| row.power != PowerState::Unknown)
            .map(|row| (row, all))
    })
    .await;
    let config = client.vm_config(node, site.template).await.unwrap();
    assert!(row.is_template && config.is_template());
    assert_eq!((row.kind, row.tags), (GuestKind::Vm, config.tags()));
    assert_eq!(row.memory_bytes, Some(config.memory_mib() << 20));
    assert!(
        all.nodes
            .iter()
            .any(|n| n.name == *node && n.state == NodeState::Online)
    );

    let live = client.storages(node).await.unwrap();
    for (id, content) in [(&site.disk_storage, "images"), (&site.iso_storage, "iso")] {
        let row = all
            .storages
            .iter()
            .find(|s| s.id == *id && s.node == *node)
            .unwrap();
        let live = live.iter().find(|s| s.id == *id).unwrap();
        assert!(row.is_available && live.is_available && live.available_bytes > Some(0));
        assert!(row.content.contains(content));
        assert_eq!(
            (&row.content, row.is_shared),
            (&live.content, live.is_shared)
        );
    }

    let bridges = client.bridges(node).await.unwrap();
    let bridge = config.nets()[&0].bridge.clone().unwrap();
    assert!(bridges.iter().any(|b| b.name == bridge), "{bridges:?}");
}

pub async fn ids_are_free_or_taken(site: &Site) {
    let client = &site.client;
    assert_eq!(client.is_id_free(site.template).await, Ok(false));
    let next = client.next_id().await.unwrap();
    assert_eq!(client.is_id_free(next).await, Ok(true));
    assert!(client.next_id_range().await.unwrap().contains(&next.get()));
}

pub async fn storages_are_listed_as_they_are_set_up(site: &Site) {
    let client = &site.client;
    let settings = client.storage_settings().await.unwrap();
    for node in [&site.node, &NodeName::localhost()] {
        let live = client.storages(node).await.unwrap();
        assert!(!live.is_empty());
        for storage in live {
            let set_up = settings.iter().find(|it| it.id == storage.id).unwrap();
            assert_eq!(
                (&set_up.kind, &set_up.content, set_up.is_shared),
                (&storage.kind, &storage.content, storage.is_shared)
            );
        }
    }
}

pub async fn a_host_tells_its_hardware(site: &Site) {
    let (client, node) = (&site.client, &site.node);
    assert!(client.cpu_types(node).await.unwrap().contains("host"));
    let template = client.vm_config(node, site.template).await.unwrap();
    let bridge = template.nets()[&0].bridge.clone().unwrap();
    let bridges = client.bridges(node).await.unwrap();
    let bridge = bridges.iter().find(|it| it.name == bridge).unwrap();
    let mtus = client.interface_mtus(node).await.unwrap();
    assert_eq!(mtus.contains_key(&bridge.name), bridge.kind != "vnet");
    assert!(
        !client
            .pci_mappings()
            .await
            .unwrap()
            .contains_key(&site.name)
    );

    let mediated = client.free_mediated_devices(node, &site.name).await;
    assert!(mediated.unwrap().is_empty());
}

pub async fn missing_things_have_their_kinds(site: &Site) {
    let (client, node) = (&site.client, &site.node);
    // Privileges are checked first, and a caller with rights on a pool has none on what is missing.
    let kind = async |path: String, privilege| {
        if site.holds(&path, privilege).await {
            ErrorKind::NotFound
        } else {
            ErrorKind::Forbidden
        }
    };
    let for_vm = kind(format!("/vms/{}", site.vmid), "VM.Audit").await;
    refused(for_vm, client.vm_config(node, site.vmid).await);
    refused(for_vm, client.snapshots(node, site.vmid).await);
    let storage: StorageId = site.name.parse().unwrap();
    let for_storage = kind(format!("/storage/{storage}"), "Datastore.Audit").await;
    let content = client.storage_content(node, &storage, "iso", None).await;
    refused(for_storage, content);
    let no_node = client.storages(&site.name.parse().unwrap()).await;
    refused(ErrorKind::NotFound, no_node);

    let user = client.user();
    let upid = format!("UPID:{node}:00000001:00000001:00000001:qmstart:100:{user}:");
    let no_task = client.task_status(&upid.parse::<Upid>().unwrap()).await;
    let no_task = refused(ErrorKind::NotFound, no_task);
    assert!(no_task.parameter_errors().contains_key("upid"));
}

pub async fn wrong_credentials_are_unauthorized(site: &Site) {
    for credentials in [
        Credentials::token("capve-contract@pve!none", &site.name),
        Credentials::password("capve-contract@pve", &site.name),
    ] {
        let stranger = site.settings.client_as(credentials.unwrap());
        refused(ErrorKind::Unauthorized, stranger.version().await);
    }
}

pub async fn a_wrong_pin_is_refused_with_the_right_one(site: &Site) {
    let url: String = site.settings.required("URL");
    let with_pin = async |pin: &str| {
        let trust = Trust::pinned(pin).unwrap();
        let client = connect(
            &url,
            &trust,
            Credentials::token("capve-contract@pve!none", &site.name).unwrap(),
        );
        client.version().await
    };
    let error = refused(ErrorKind::Certificate, with_pin(&"0".repeat(64)).await);
    let shown = error.fingerprint().unwrap().to_string();
    refused(ErrorKind::Unauthorized, with_pin(&shown).await);
}
