//! The DHCP servers and routers on the bridges.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

use super::{
    World,
    devices::{is_true, nics},
};
use crate::{
    config::Network,
    guests::{Interface, System},
    state::Effect,
    wire::{Result, die},
};

const MAX_LEASES: u32 = 1 << 16;

impl Network {
    /// The number of leases. A NIC's lease has the same number in both address families.
    fn capacity(&self) -> u32 {
        let upper_half = |net: ipnet::Ipv4Net| net.hostmask().to_bits() / 2;
        self.dhcp4.map_or(MAX_LEASES, upper_half).min(MAX_LEASES)
    }

    /// The addresses that a NIC gets, each with its router if it learns of one that way.
    fn offer(&self, nic: &Interface, number: Option<u32>) -> Vec<(IpNet, Option<IpAddr>)> {
        let mut offers = Vec::new();
        let mut add = |address: IpAddr, prefix, router| {
            offers.extend(IpNet::new(address, prefix).map(|net| (net, router)));
        };
        if let Some((net, number)) = self.dhcp4.zip(number).filter(|_| nic.dhcp4) {
            let first = net.network().to_bits();
            let address = Ipv4Addr::from_bits(first + net.hostmask().to_bits() / 2 + 1 + number);
            add(
                address.into(),
                net.prefix_len(),
                Some(Ipv4Addr::from_bits(first + 1).into()),
            );
        }
        if let Some((net, number)) = self.dhcp6.zip(number).filter(|_| nic.dhcp6) {
            let middle = net.network().to_bits() + net.hostmask().to_bits() / 2 + 1;
            add(
                Ipv6Addr::from_bits(middle + u128::from(number)).into(),
                128,
                None,
            );
        }
        if let Some(net) = self.slaac.filter(|_| nic.accept_ra != Some(false)) {
            let router = Ipv6Addr::from_bits(net.network().to_bits() + 1);
            add(
                nic.address_in(net.network()).into(),
                64,
                Some(router.into()),
            );
        }
        offers
    }
}

impl World {
    pub(super) fn set_network(&mut self, bridge: String, network: Network) -> Result<()> {
        if !self
            .hosts
            .iter()
            .any(|host| host.zone_of(&bridge).is_some())
        {
            die!("no host has the bridge '{bridge}'");
        }
        if network.dhcp4.is_some_and(|net| net.prefix_len() > 30)
            || network.dhcp6.is_some_and(|net| net.prefix_len() > 96)
            || network.slaac.is_some_and(|net| net.prefix_len() != 64)
        {
            die!("on '{bridge}', dhcp4 needs a /30 or more, dhcp6 a /96 or more, and slaac a /64");
        }
        for vm in self.vms.values_mut() {
            vm.leases
                .retain(|(on, _), number| *on != bridge || *number < network.capacity());
        }
        self.networks.insert(bridge, network);
        for vmid in self.vms.keys().copied().collect::<Vec<_>>() {
            self.renew(vmid);
        }
        Ok(())
    }

    pub(super) fn renumber(&mut self, vmid: u32) -> Result<()> {
        self.run_mut(vmid)?;
        self.vm_mut(vmid)?.leases.clear();
        if !self.renew(vmid) {
            die!("the guest of VM {vmid} has no lease that could change");
        }
        Ok(())
    }

    /// Renews a guest's leases, and returns whether an address changed.
    fn renew(&mut self, vmid: u32) -> bool {
        let addresses = |world: &mut Self| world.system_mut(vmid).map(|it| it.addresses.clone());
        let before = addresses(self);
        self.lease(vmid);
        let changed = addresses(self) != before;
        if changed {
            self.note_vm(vmid, Effect::Changed, "addresses");
        }
        changed
    }

    fn system_mut(&mut self, vmid: u32) -> Option<&mut System> {
        let booted = self.vms.get_mut(&vmid)?.run.as_mut()?.guest.as_mut()?;
        Some(&mut booted.installed.as_mut()?.system)
    }

    /// Gives a booted guest's NICs what their bridges offer.
    pub(super) fn lease(&mut self, vmid: u32) -> Option<()> {
        let mut interfaces = self.system_mut(vmid)?.interfaces.clone();
        let devices = nics(&self.vms.get(&vmid)?.record.config);
        for nic in &mut interfaces {
            let bridge = devices
                .iter()
                .find(|it| {
                    it.mac
                        .as_ref()
                        .is_some_and(|mac| mac.eq_ignore_ascii_case(&nic.mac))
                })
                .filter(|it| {
                    !it.options
                        .get("link_down")
                        .is_some_and(|down| is_true(down))
                })
                .and_then(|it| it.bridge());
            let offers = bridge.and_then(|bridge| {
                let network = self.networks.get(bridge)?.clone();
                let number = nic.dhcp.then(|| self.lease_number(vmid, bridge, &nic.mac));
                Some(network.offer(nic, number.flatten()))
            });
            let offers = offers.unwrap_or_default();
            nic.leased = offers.iter().map(|(address, _)| *address).collect();
            nic.routers = offers.iter().filter_map(|(_, router)| *router).collect();
        }
        self.system_mut(vmid)?.connect(interfaces);
        Some(())
    }

    /// A NIC keeps its lease. A new lease is the next free one, so an address is reused late.
    fn lease_number(&mut self, vmid: u32, bridge: &str, mac: &str) -> Option<u32> {
        let key = (bridge.to_owned(), mac.to_owned());
        if let Some(number) = self.vms.get(&vmid)?.leases.get(&key) {
            return Some(*number);
        }
        let leases = self.vms.values().flat_map(|vm| &vm.leases);
        let held: BTreeSet<_> = leases
            .filter(|(key, _)| key.0 == bridge)
            .map(|(_, n)| *n)
            .collect();
        let capacity = self.networks.get(bridge)?.capacity();
        let next = self.next_lease.entry(bridge.into()).or_default();
        let mut numbers = (0..capacity).map(|step| (*next + step) % capacity);
        let number = numbers.find(|number| !held.contains(number))?;
        *next = number + 1;
        self.vms.get_mut(&vmid)?.leases.insert(key, number);
        Some(number)
    }
}
