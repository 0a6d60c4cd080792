//! Cases about the guest agent.

use std::net::Ipv4Addr;

use capve_proxmox::ErrorKind;

use crate::site::{Site, eventually, fails, refused};

pub async fn an_agent_that_is_off_or_silent_is_unavailable(site: &Site) {
    let ask = async || site.client.agent_interfaces(&site.node, site.vmid).await;
    // The privileges for the agent are asked for only with this setting.
    site.settings.or_skip::<String>("AGENT_TEMPLATE");
    site.create(&[]).await;
    refused(ErrorKind::AgentUnavailable, ask().await);
    site.set("agent", "1").await.unwrap();
    refused(ErrorKind::NotRunning, ask().await);
    site.start().await.unwrap();
    refused(ErrorKind::AgentUnavailable, ask().await);
}

pub async fn the_agent_answers_once_the_guest_has_booted(site: &Site) {
    let (client, node, vmid) = (&site.client, &site.node, site.vmid);
    site.make_vm_from(site.settings.or_skip("AGENT_TEMPLATE"))
        .await;
    site.start().await.unwrap();
    let answer = async || client.agent_interfaces(node, vmid).await.ok();
    let interfaces = eventually("the agent", answer).await;

    let mac = site.config().await.nets()[&0].mac;
    assert!(interfaces.iter().any(|it| it.mac == mac), "{interfaces:?}");
    let loopback = interfaces.iter().find(|it| it.name == "lo").unwrap();
    assert!(
        loopback
            .addresses
            .contains(&(Ipv4Addr::LOCALHOST.into(), 8))
    );

    let file = client.agent_read_file(node, vmid, "/etc/hostname").await;
    let file = file.unwrap();
    assert!(file.content.ends_with('\n') && !file.is_truncated);
    let missing = client.agent_read_file(node, vmid, "/no/such file").await;
    fails(ErrorKind::NotFound, missing);
}
