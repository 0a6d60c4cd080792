//! Addresses that a guest gets by DHCP or SLAAC, which only its agent knows.

use std::{net::IpAddr, time::Duration};

use capve_api::v1alpha2::{PowerState, ProxmoxMachineSpec};
use capve_proxmox::GuestInterface;

use crate::{
    Cause, Reason,
    engine::{Pending, Plan, Step::Done, done, query, seconds},
    list,
    machine::{Action, PlanningInput, action::persist, observed_vm::VmView, owned_vm},
    record::{AssignedAddress, Record},
    vm,
};

/// Seconds for which `provisioned` waits for a first address, and the agent is asked often.
const BOOT_TIME: i64 = 180;
/// Seconds between queries: while the guest boots, while an address is missing, and from then on.
const WHILE_BOOTING: i64 = 5;
const WHILE_MISSING: i64 = 60;
const WHILE_KNOWN: i64 = 120;

/// Each device and family whose address the guest finds by itself.
fn wanted(spec: &ProxmoxMachineSpec) -> impl Iterator<Item = (&str, bool)> {
    spec.network.network_devices.iter().flat_map(|device| {
        let families = [false, true].into_iter();
        let families = families.filter(|&is_ipv6| device.is_dynamic(is_ipv6));
        families.map(|is_ipv6| (device.name.as_str(), is_ipv6))
    })
}

fn is_booting(input: &PlanningInput<'_>) -> bool {
    (input.state.guest.began).is_none_or(|began| input.now < began + BOOT_TIME)
}

/// Whether `provisioned` still waits for the Node's address. Some control plane providers reach a
/// machine only by that address, and read it only once.
pub(crate) fn blocks_provisioning(input: &PlanningInput<'_>, record: &Record) -> bool {
    input.spec.asks_agent_for_addresses()
        && record.addresses.iter().all(|assigned| !assigned.primary)
        && !input.machine.is_provisioned()
        && !input.has_joined()
        && is_booting(input)
}

/// Keeps the record's addresses current. Returns the delay until the next query.
pub(crate) fn follow(
    input: &PlanningInput<'_>,
    record: &Record,
    view: &VmView,
) -> Plan<Action, Option<Duration>> {
    if !input.spec.asks_agent_for_addresses() {
        return Ok(Done(None));
    }
    if let Some((_, Ok(interfaces))) = input.observations.all::<query::Interfaces>().last() {
        let addresses = current(input, record, interfaces);
        if addresses != record.addresses {
            return Ok(persist(record, |it| it.addresses = addresses));
        }
    }
    let missing: Vec<_> = wanted(input.spec)
        .filter(|&slot| known(record, slot).is_none())
        .collect();
    let pause = match missing[..] {
        [] => WHILE_KNOWN,
        _ if is_booting(input) => WHILE_BOOTING,
        _ => WHILE_MISSING,
    };
    let (asked_at, error) = match &input.state.addresses_asked {
        Some((at, error)) => (Some(*at), error.as_deref()),
        None => (input.state.guest.began, None),
    };
    let left = asked_at.map_or(0, |at| at + pause - input.now);
    if left <= 0 && view.power == PowerState::Running {
        let vm = done!(owned_vm::started(input, record)?);
        return Err(Pending::Observe(vec![query::Interfaces { vm }.into()]));
    }
    let delay = Some(seconds(if left > 0 { left } else { pause }));
    if missing.is_empty() {
        return Ok(Done(delay));
    }
    let slots = (missing.iter())
        .map(|(device, is_ipv6)| format!("IPv{} of {device}", if *is_ipv6 { 6 } else { 4 }));
    let detail = error.map_or_else(String::new, |error| format!(": {error}"));
    let message = format!(
        "waiting for the QEMU guest agent to report the {}{detail}",
        list(slots)
    );
    let cause = Cause::new(Reason::WaitingForGuestAddress, message);
    Err(Pending::Wait(cause, delay))
}

fn known(record: &Record, (device, is_ipv6): (&str, bool)) -> Option<IpAddr> {
    let mut dynamic = record.addresses.iter().filter(|it| it.dynamic);
    let found = dynamic.find(|it| it.device == device && it.address.is_ipv6() == is_ipv6);
    found.map(|it| it.address)
}

/// The static addresses, and one for each dynamic device and family. A known address stays while
/// the guest has it or has none, so that a temporary IPv6 address does not displace it.
fn current(
    input: &PlanningInput<'_>,
    record: &Record,
    interfaces: &[GuestInterface],
) -> Vec<AssignedAddress> {
    let mut addresses = record.addresses.clone();
    addresses.retain(|assigned| !assigned.dynamic);
    let floating = input.endpoint().and_then(|it| it.host.parse().ok());
    for (device, is_ipv6) in wanted(input.spec) {
        let mac = Some(vm::mac(record.uuid, device));
        let of_device = interfaces.iter().filter(|interface| interface.mac == mac);
        let is_unused = |ip| Some(ip) != floating && addresses.iter().all(|it| it.address != ip);
        let offered: Vec<_> = (of_device.flat_map(|interface| &interface.addresses))
            .filter(|&&(ip, prefix)| ip.is_ipv6() == is_ipv6 && may_be_dynamic(ip, prefix))
            .filter_map(|&(ip, _)| is_unused(ip).then_some(ip))
            .collect();
        let kept = known(record, (device, is_ipv6))
            .filter(|known| offered.is_empty() || offered.contains(known));
        let mut primaries = addresses.iter().filter(|it| it.primary);
        let primary = primaries.all(|it| it.address.is_ipv6() != is_ipv6);
        if let Some(address) = kept.or(offered.first().copied()) {
            addresses.push(AssignedAddress {
                device: device.into(),
                address,
                primary,
                claim: None,
                dynamic: true,
            });
        }
    }
    addresses
}

/// Rules out an IPv4 /32, which is a load balancer's. A /128 may be from DHCPv6, so it counts.
fn may_be_dynamic(address: IpAddr, prefix: u8) -> bool {
    let is_usable = !address.is_loopback() && !address.is_unspecified() && !address.is_multicast();
    is_usable
        && match address {
            IpAddr::V4(address) => !address.is_link_local() && prefix < 32,
            IpAddr::V6(address) => !address.is_unicast_link_local(),
        }
}
