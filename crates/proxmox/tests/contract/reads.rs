//! Cases that change nothing.

use capve_proxmox::{
    Client, Credentials, ErrorKind, GuestKind, NodeState, Options, PowerState, Upid,
};

use crate::site::{Site, eventually};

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
}

pub async fn missing_things_have_their_kinds(site: &Site) {
    let (client, node) = (&site.client, &site.node);
    let path = format!("/vms/{}", site.vmid);
    let held = client.permissions(Some(&path)).await.unwrap();
    let expected = if held.allows(&path, "VM.Audit") {
        ErrorKind::NotFound
    } else {
        ErrorKind::Forbidden
    };
    let no_vm = client.vm_config(node, site.vmid).await.unwrap_err();
    assert_eq!(
        (no_vm.kind(), no_vm.may_have_run()),
        (expected, false),
        "{no_vm}"
    );

    let user = client.user();
    let upid = format!("UPID:{node}:00000001:00000001:00000001:qmstart:100:{user}:");
    let no_task = client
        .task_status(&upid.parse::<Upid>().unwrap())
        .await
        .unwrap_err();
    assert_eq!(no_task.kind(), ErrorKind::NotFound, "{no_task}");
    assert!(no_task.parameter_errors().contains_key("upid"));
}

pub async fn a_wrong_token_is_unauthorized(site: &Site) {
    let credentials = Credentials::token("capve-contract@pve!none", &site.name).unwrap();
    let stranger = Client::new(site.transport.clone(), credentials, Options::default());
    let error = stranger.version().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run()),
        (ErrorKind::Unauthorized, false)
    );
}
