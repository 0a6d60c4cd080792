//! The environment file that units and kubeadm's config use in place of cloud-init's templates.

use std::net::IpAddr;

use super::ini::Ini;
use crate::{Instance, Network};

pub(super) const PATH: &str = "/etc/proxmox-env";

pub(super) fn file(instance: &Instance, network: &Network) -> String {
    let primary = |in_family| network.primary_address(in_family);
    let host = instance.proxmox_node.as_deref();
    let mut file = Ini::default();
    file.set("COREOS_CUSTOM_HOSTNAME", &instance.hostname)
        .set("COREOS_CUSTOM_INSTANCE_ID", instance.uuid)
        .set(
            "COREOS_CUSTOM_PROVIDER_ID",
            format!("proxmox://{}", instance.uuid),
        )
        .set_each("COREOS_CUSTOM_PRIVATE_IPV4", primary(IpAddr::is_ipv4))
        .set_each("COREOS_CUSTOM_PRIVATE_IPV6", primary(IpAddr::is_ipv6))
        .set_each("COREOS_CUSTOM_PROXMOX_NODE", host.map(quoted));
    for (key, value) in instance.cluster_keys() {
        let name = format!("COREOS_CUSTOM_{}", key.to_ascii_uppercase());
        file.set(&name, quoted(&value));
    }
    file.text()
}

/// Quotes a value if needed, in a way that both systemd and a shell read.
fn quoted(value: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | ':');
    if value.chars().all(is_plain) {
        return value.to_owned();
    }
    let escaped = value.chars().flat_map(|c| {
        let escape = matches!(c, '"' | '\\' | '$' | '`').then_some('\\');
        escape.into_iter().chain([c])
    });
    format!("\"{}\"", escaped.collect::<String>())
}
