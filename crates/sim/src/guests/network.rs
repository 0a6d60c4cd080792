//! Applies netplan's or networkd's settings to the NICs that the VM really has.

use std::net::{IpAddr, Ipv6Addr};

use serde_json::Value;

use super::{
    Interface,
    boot::{items, yaml},
};
use crate::world::devices::is_true;

const DEFAULT_ROUTES: [&str; 3] = ["default", "0.0.0.0/0", "::/0"];

pub fn unconfigured(macs: &[String]) -> Vec<Interface> {
    let nic = |(mac, slot): (&String, u32)| Interface {
        name: format!("ens{slot}"),
        mac: mac.to_lowercase(),
        accept_ra: Some(false),
        ..Interface::default()
    };
    macs.iter().zip(18..).map(nic).collect()
}

pub fn fallback(macs: &[String]) -> Vec<Interface> {
    let mut nics = unconfigured(macs);
    if let Some(first) = nics.first_mut() {
        first.ask(true, false, None);
    }
    nics
}

pub fn netplan(text: &str, macs: &[String]) -> Result<Vec<Interface>, String> {
    let document = yaml("network-config", text)?;
    let config = document.get("network").unwrap_or(&document);
    if config["version"] != 2 {
        return Err("network-config is not of version 2".into());
    }
    let mut nics = unconfigured(macs);
    for (id, device) in config["ethernets"].as_object().into_iter().flatten() {
        let mac = device["match"]["macaddress"].as_str();
        if let Some(mac) =
            mac.filter(|mac| is_sexagesimal(mac) && text.contains(&format!("macaddress: {mac}")))
        {
            return Err(format!(
                "the unquoted MAC address {mac} is a number in YAML 1.1"
            ));
        }
        let nic = find(&mut nics, mac.unwrap_or(id))?;
        let is_set = |value: &Value| *value == true || value.as_str().is_some_and(is_true);
        nic.ask(
            is_set(&device["dhcp4"]),
            is_set(&device["dhcp6"]),
            device.get("accept-ra").map(is_set),
        );
        for address in items(&device["addresses"]) {
            nic.add_address(address.as_str().unwrap_or_default())?;
        }
        for gateway in ["gateway4", "gateway6"]
            .into_iter()
            .filter_map(|key| device[key].as_str())
        {
            nic.add_gateway(gateway, false)?;
        }
        for route in items(&device["routes"]) {
            if let Some(via) = route["via"]
                .as_str()
                .filter(|_| DEFAULT_ROUTES.iter().any(|to| route["to"] == *to))
            {
                nic.add_gateway(via, is_set(&route["on-link"]))?;
            }
        }
    }
    connected(nics)
}

pub fn networkd<'a>(
    units: impl Iterator<Item = &'a str>,
    macs: &[String],
) -> Result<Vec<Interface>, String> {
    let mut nics = unconfigured(macs);
    for unit in units {
        let sections = sections(unit);
        let values =
            |key: &'static str| sections.iter().flat_map(move |section| section.values(key));
        let Some(mac) = values("MACAddress")
            .chain(values("PermanentMACAddress"))
            .next()
        else {
            continue;
        };
        let nic = find(&mut nics, mac)?;
        let asks = |family| values("DHCP").any(|value| value == family || is_true(value));
        nic.ask(
            asks("ipv4"),
            asks("ipv6"),
            values("IPv6AcceptRA").last().map(is_true),
        );
        values("Address").try_for_each(|address| nic.add_address(address))?;
        for section in &sections {
            if section
                .values("Destination")
                .all(|to| DEFAULT_ROUTES.contains(&to))
            {
                let on_link = section.values("GatewayOnLink").any(is_true);
                section
                    .values("Gateway")
                    .try_for_each(|via| nic.add_gateway(via, on_link))?;
            }
        }
    }
    connected(nics)
}

#[derive(Default)]
struct Section<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Section<'a> {
    fn values(&self, key: &'static str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |(name, _)| *name == key)
            .map(|(_, value)| *value)
    }
}

fn sections(unit: &str) -> Vec<Section<'_>> {
    let mut sections = Vec::new();
    for line in unit.lines().map(str::trim) {
        if line.starts_with('[') {
            sections.push(Section::default());
        } else if let (Some((key, value)), Some(section)) =
            (line.split_once('='), sections.last_mut())
        {
            section.0.push((key.trim(), value.trim()));
        }
    }
    sections
}

fn find<'a>(nics: &'a mut [Interface], mac_or_name: &str) -> Result<&'a mut Interface, String> {
    let found = nics
        .iter_mut()
        .find(|nic| nic.mac.eq_ignore_ascii_case(mac_or_name) || nic.name == mac_or_name);
    found.ok_or_else(|| format!("the VM has no NIC that matches {mac_or_name}"))
}

fn connected(nics: Vec<Interface>) -> Result<Vec<Interface>, String> {
    if nics
        .iter()
        .all(|nic| nic.addresses.is_empty() && !nic.dhcp && nic.accept_ra != Some(true))
    {
        return Err("no NIC was given an address".into());
    }
    Ok(nics)
}

fn is_sexagesimal(mac: &str) -> bool {
    let mut digits = mac.split(':').map(str::parse::<u8>);
    !mac.starts_with('0')
        && digits.next().is_some_and(|first| first.is_ok())
        && digits.all(|digit| digit.is_ok_and(|digit| digit < 60))
}

impl Interface {
    fn ask(&mut self, dhcp4: bool, dhcp6: bool, accept_ra: Option<bool>) {
        (self.dhcp, self.dhcp4, self.dhcp6) = (dhcp4 || dhcp6, dhcp4, dhcp6);
        self.accept_ra = accept_ra;
    }

    /// The NIC's address in a /64, derived from its MAC address by modified EUI-64.
    pub(crate) fn address_in(&self, prefix: Ipv6Addr) -> Ipv6Addr {
        let mac = u128::from_str_radix(&self.mac.replace(':', ""), 16).unwrap_or_default();
        let (vendor, device) = ((mac >> 24) & 0xff_ffff, mac & 0xff_ffff);
        let id = ((vendor ^ 0x02_0000) << 40) | (0xfffe << 24) | device;
        Ipv6Addr::from_bits(prefix.to_bits() | id)
    }

    fn add_address(&mut self, address: &str) -> Result<(), String> {
        self.addresses.push(
            address
                .parse()
                .map_err(|_| format!("'{address}' is not an address with a prefix"))?,
        );
        Ok(())
    }

    fn add_gateway(&mut self, via: &str, on_link: bool) -> Result<(), String> {
        let gateway: IpAddr = via
            .parse()
            .map_err(|_| format!("the gateway '{via}' is not an address"))?;
        let link_local = matches!(gateway, IpAddr::V6(address) if address.is_unicast_link_local());
        if !(on_link
            || link_local
            || self.dhcp
            || self
                .addresses
                .iter()
                .any(|subnet| subnet.contains(&gateway)))
        {
            return Err(format!(
                "the gateway {via} is outside the NIC's subnets, and is not on-link"
            ));
        }
        self.gateways.push(gateway);
        Ok(())
    }
}
