//! Addresses that a guest gets by DHCP or SLAAC, which only its agent knows.

use std::{net::IpAddr, time::Duration};

use capve_api::v1alpha2::{PowerState, ProxmoxMachineSpec};
use capve_proxmox::GuestInterface;

use super::{Action, Facts, Flow, Question, Step, living, memory::VmView, network, seconds};
use crate::{
    Reason, Why, cluster, list,
    record::{Lease, Record},
};

/// Seconds for which `provisioned` waits for a first address, and the agent is asked often.
const BOOT_TIME: i64 = 180;
/// Seconds between questions: while the guest boots, while an address is missing, and from then on.
const WHILE_BOOTING: i64 = 5;
const WHILE_MISSING: i64 = 60;
const WHILE_KNOWN: i64 = 120;

/// Each device and family whose address the guest finds by itself.
fn wanted(spec: &ProxmoxMachineSpec) -> impl Iterator<Item = (&str, bool)> {
    spec.network.network_devices.iter().flat_map(|device| {
        let families = [false, true]
            .into_iter()
            .filter(|&is_ipv6| device.is_dynamic(is_ipv6));
        families.map(|is_ipv6| (device.name.as_str(), is_ipv6))
    })
}

fn is_booting(facts: &Facts<'_>) -> bool {
    (facts.memory.guest.began).is_none_or(|began| facts.now < began + BOOT_TIME)
}

/// Whether `provisioned` still waits for the Node's address. Some control planes reach a machine
/// by no other, and look only once.
pub(super) fn holds_up(facts: &Facts<'_>, record: &Record) -> bool {
    facts.spec.asks_agent_for_addresses()
        && record.addresses.iter().all(|lease| !lease.primary)
        && !facts.machine.is_provisioned()
        && !facts.has_joined()
        && is_booting(facts)
}

/// Keeps the record's addresses current. Says when to ask again.
pub(super) fn follow(facts: &Facts<'_>, record: &Record, view: &VmView) -> Flow<Option<Duration>> {
    if !facts.spec.asks_agent_for_addresses() {
        return Ok(None);
    }
    if let Some(interfaces) = &facts.answers.interfaces {
        let addresses = current(facts, record, interfaces);
        if addresses != record.addresses {
            return Err(Action::Remember(Record {
                addresses,
                ..record.clone()
            })
            .into());
        }
    }
    let missing: Vec<_> = wanted(facts.spec)
        .filter(|&slot| known(record, slot).is_none())
        .collect();
    let pause = match missing[..] {
        [] => WHILE_KNOWN,
        _ if is_booting(facts) => WHILE_BOOTING,
        _ => WHILE_MISSING,
    };
    let (asked_at, trouble) = match &facts.memory.addresses_asked {
        Some((at, trouble)) => (Some(*at), trouble.as_deref()),
        None => (facts.memory.guest.began, None),
    };
    let left = asked_at.map_or(0, |at| at + pause - facts.now);
    if left <= 0 && view.power == PowerState::Running {
        return Err(Question::Interfaces(living::owned(facts, record)?).into());
    }
    let delay = Some(seconds(if left > 0 { left } else { pause }));
    if missing.is_empty() {
        return Ok(delay);
    }
    let slots = (missing.iter())
        .map(|(device, is_ipv6)| format!("IPv{} of {device}", if *is_ipv6 { 6 } else { 4 }));
    let cause = trouble
        .map(|trouble| format!(": {trouble}"))
        .unwrap_or_default();
    let message = format!(
        "waiting for the QEMU guest agent to report the {}{cause}",
        list(slots)
    );
    Err(Step::Wait(
        Why::new(Reason::WaitingForGuestAddress, message),
        delay,
    ))
}

fn known(record: &Record, (device, is_ipv6): (&str, bool)) -> Option<IpAddr> {
    let is_it = |lease: &&Lease| {
        lease.dynamic && lease.device == device && lease.address.is_ipv6() == is_ipv6
    };
    record
        .addresses
        .iter()
        .find(is_it)
        .map(|lease| lease.address)
}

/// The static addresses, and one for each dynamic device and family. That one stays for as long as
/// the guest has it or has none, so that a temporary IPv6 address does not displace it.
fn current(facts: &Facts<'_>, record: &Record, interfaces: &[GuestInterface]) -> Vec<Lease> {
    let mut leases = record.addresses.clone();
    leases.retain(|lease| !lease.dynamic);
    let endpoint = facts
        .infra
        .and_then(|infra| cluster::endpoint::given(infra, facts.cluster));
    let floating = endpoint.and_then(|endpoint| endpoint.host.parse().ok());
    for (device, is_ipv6) in wanted(facts.spec) {
        let mac = Some(network::mac(record.uuid, device));
        let of_device = interfaces.iter().filter(|interface| interface.mac == mac);
        let offered: Vec<_> = (of_device.flat_map(|interface| &interface.addresses))
            .filter(|&&(address, prefix)| {
                address.is_ipv6() == is_ipv6 && is_leased(address, prefix)
            })
            .map(|(address, _)| *address)
            .filter(|address| {
                Some(*address) != floating && leases.iter().all(|lease| lease.address != *address)
            })
            .collect();
        let kept = known(record, (device, is_ipv6))
            .filter(|known| offered.is_empty() || offered.contains(known));
        let primary = leases
            .iter()
            .all(|lease| !lease.primary || lease.address.is_ipv6() != is_ipv6);
        leases.extend(kept.or(offered.first().copied()).map(|address| Lease {
            device: device.into(),
            address,
            primary,
            claim: None,
            dynamic: true,
        }));
    }
    leases
}

/// Load balancers put their IPv4 addresses on a device as /32. DHCPv6 gives /128, so that tells nothing.
fn is_leased(address: IpAddr, prefix: u8) -> bool {
    let is_usable = !address.is_loopback() && !address.is_unspecified() && !address.is_multicast();
    is_usable
        && match address {
            IpAddr::V4(address) => !address.is_link_local() && prefix < 32,
            IpAddr::V6(address) => !address.is_unicast_link_local(),
        }
}
