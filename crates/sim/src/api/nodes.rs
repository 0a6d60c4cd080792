//! One host's status, certificates and network.

use serde_json::json;

use super::{Call, cluster::release};
use crate::{
    wire::{Answer, Result, data, sparse},
    world::{PORT, World},
};

pub fn status(world: &mut World, call: &mut Call) -> Result<Answer> {
    let index = world.host_index(call.node())?;
    let host = &world.hosts[index];
    let total = host.spec.memory_mib.saturating_mul(1 << 20);
    let used = world.memory_in_use()[index].min(total);
    data(json!({
        "memory": { "total": total, "used": used, "free": total - used },
        "swap": { "total": 0, "used": 0, "free": 0 },
        "cpuinfo": { "cpus": host.spec.cores, "cores": host.spec.cores, "sockets": 1, "model": "Simulated", "mhz": "3000.000" },
        "current-kernel": { "sysname": "Linux", "release": "6.14.0-pve", "version": "#1 SMP", "machine": host.spec.arch },
        "cpu": 0.02,
        "wait": 0,
        "idle": 0,
        "loadavg": ["0.10", "0.10", "0.10"],
        "uptime": world.now.saturating_sub(host.since).as_secs() + 1,
        "pveversion": format!("pve-manager/{}/0000000000000000", release(world.version).1),
    }))
}

pub fn certificates(world: &mut World, call: &mut Call) -> Result<Answer> {
    let issuer = "/CN=Simulated Proxmox Virtual Environment";
    let files = [
        (
            "pve-root-ca.pem",
            &world.certificates.root,
            issuer.to_owned(),
        ),
        (
            "pve-ssl.pem",
            &world.certificates.leaves[world.host_index(call.node())?],
            format!("/CN={}", call.node()),
        ),
    ];
    data(files.map(|(filename, certificate, subject)| {
        sparse(json!({
            "filename": filename,
            "fingerprint": certificate.fingerprint,
            "pem": certificate.pem,
            "issuer": issuer,
            "subject": subject,
        }))
    }))
}

pub fn network(world: &mut World, call: &mut Call) -> Result<Answer> {
    let host = world.host(call.node())?;
    let spec = &host.spec;
    let kind = call.params.get("type");
    let usable = |zone: &str, name: &str| {
        world.may(
            &format!("/sdn/zones/{zone}/{name}"),
            &["SDN.Audit", "SDN.Use"],
        )
    };
    let row = |name: &str, kind: &str| {
        let mtu = spec.mtu.get(name).map(u32::to_string);
        sparse(
            json!({ "iface": name, "type": kind, "active": 1, "autostart": 1, "method": "manual", "mtu": mtu, "bridge_ports": host.port_of(name) }),
        )
    };
    let mut rows = Vec::new();
    if matches!(kind, None | Some("eth")) {
        rows.push(row(PORT, "eth"));
    }
    if matches!(
        kind,
        None | Some("bridge" | "any_bridge" | "any_local_bridge")
    ) {
        let bridges = spec
            .bridges
            .iter()
            .filter(|name| usable("localnetwork", name));
        rows.extend(bridges.map(|name| row(name, "bridge")));
    }
    if matches!(kind, Some("vnet" | "any_bridge")) {
        let vnets = spec.vnets.iter().filter(|(name, zone)| usable(zone, name));
        rows.extend(vnets.map(|(name, _)| json!({ "iface": name, "type": "vnet", "active": "1" })));
    }
    data(rows)
}
