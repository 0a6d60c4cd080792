//! The guest's network as its kernel and resolver have it, beside what cluster.yaml asks for.

use std::collections::BTreeMap;

use anyhow::Result;
use capve_sim::guests::Card;
use serde::Deserialize;

use crate::{agent::Agent, checks::Check};

const LINKS: [&str; 4] = [
    "net0 mtu 1500",
    "net1 mtu 1400",
    "net2 mtu 1500 in vrf-ext",
    "vrf-ext table 500",
];
const ADDRESSES: [&str; 6] = [
    "net0 192.0.2.10/24",
    "net0 2001:db8::10/64",
    "net1 198.51.100.10/25",
    "net1 2001:db8:1::10/64",
    "net2 203.0.113.10/25",
    "net2 2001:db8:2::10/64",
];
const ROUTES: [&str; 9] = [
    "net0 default via 192.0.2.1 table main metric 100",
    "net0 default via 2001:db8::1 table main metric 100",
    "net0 10.0.0.0/8 via 192.0.2.2 table 100 metric 50",
    "net1 default via 198.51.100.1 table main metric 200",
    "net1 default via 2001:db8:1::1 table main metric 200",
    "net1 172.16.0.0/12 via 198.51.100.254 table main metric 60",
    "net1 2001:db8:f::/48 via 2001:db8:1::2 table main metric 60",
    "net2 default via 203.0.113.1 table 500 metric 0",
    "net2 default via 2001:db8:2::1 table 500 metric 1024",
];
const RULES: [&str; 3] = [
    "10: from 192.0.2.64/28 table 100",
    "20: from 203.0.113.128/25 table 500",
    "20: from 2001:db8:e::/48 table 500",
];
const DNS: [&str; 7] = [
    "net0 192.0.2.53",
    "net0 2001:db8::53",
    "net0 lab.example",
    "net1 198.51.100.53",
    "net1 storage.example",
    "net2 203.0.113.53",
    "net2 lab.example",
];

#[derive(Deserialize)]
struct Link {
    ifname: String,
    address: Option<String>,
    mtu: u32,
    master: Option<String>,
    #[serde(default)]
    linkinfo: serde_json::Value,
    addr_info: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    local: String,
    prefixlen: u8,
    scope: String,
}

#[derive(Deserialize)]
struct Route {
    dst: String,
    gateway: Option<String>,
    dev: String,
    table: Option<String>,
    #[serde(default)]
    metric: u32,
}

#[derive(Deserialize)]
struct Rule {
    priority: u32,
    src: String,
    srclen: Option<u8>,
    table: Option<String>,
}

/// Proxmox's name for each NIC, by the kernel's. Only the MAC address ties the two.
struct Names(BTreeMap<String, String>);

impl Names {
    fn new(links: &[Link], cards: &[Card]) -> Self {
        let named = links.iter().filter_map(|link| {
            let mac = link.address.as_ref()?;
            let slot = cards.iter().position(|card| card.mac == *mac)?;
            Some((link.ifname.clone(), format!("net{slot}")))
        });
        Self(named.collect())
    }

    fn of<'a>(&'a self, ifname: &'a str) -> &'a str {
        self.0.get(ifname).map_or(ifname, String::as_str)
    }
}

pub async fn checks(agent: &Agent, cards: &[Card]) -> Result<[Check; 5]> {
    let mut links = links(agent).await?;
    links.retain(|link| link.ifname != "lo");
    let names = Names::new(&links, cards);
    let addresses = links.iter().flat_map(|link| {
        let name = names.of(&link.ifname);
        link.addresses().map(move |it| format!("{name} {it}"))
    });
    let described = links.iter().map(|link| link.describe(&names));
    Ok([
        Check::new("NICs by MAC address, and the VRF", LINKS, described),
        Check::new("addresses", ADDRESSES, addresses),
        Check::new("routes", ROUTES, routes(agent, &names).await?),
        Check::new("routing policy", RULES, rules(agent).await?),
        Check::new("DNS", DNS, dns(agent, &names).await?),
    ])
}

/// Every global address, with its prefix length.
pub async fn addresses(agent: &Agent) -> Result<Vec<String>> {
    let links = links(agent).await?;
    Ok(links.iter().flat_map(Link::addresses).collect())
}

async fn links(agent: &Agent) -> Result<Vec<Link>> {
    agent.json("ip -json -details address").await
}

impl Link {
    fn addresses(&self) -> impl Iterator<Item = String> {
        let global = self.addr_info.iter().filter(|it| it.scope == "global");
        global.map(|it| format!("{}/{}", it.local, it.prefixlen))
    }

    fn describe(&self, names: &Names) -> String {
        let (name, mtu) = (names.of(&self.ifname), self.mtu);
        match (self.linkinfo.pointer("/info_data/table"), &self.master) {
            (Some(table), _) => format!("{name} table {table}"),
            (None, Some(master)) => format!("{name} mtu {mtu} in {master}"),
            (None, None) => format!("{name} mtu {mtu}"),
        }
    }
}

async fn routes(agent: &Agent, names: &Names) -> Result<Vec<String>> {
    let command = "ip -json route show table all proto static";
    let routes: Vec<Route> = agent.json(command).await?;
    let lines = routes.iter().map(|route| {
        format!(
            "{} {} via {} table {} metric {}",
            names.of(&route.dev),
            route.dst,
            route.gateway.as_deref().unwrap_or("link"),
            route.table.as_deref().unwrap_or("main"),
            route.metric
        )
    });
    Ok(lines.collect())
}

async fn rules(agent: &Agent) -> Result<Vec<String>> {
    let mut rules: Vec<Rule> = agent.json("ip -json -4 rule").await?;
    rules.extend(agent.json::<Vec<Rule>>("ip -json -6 rule").await?);
    // The kernel's own rules match every source.
    let lines = rules.into_iter().filter_map(|rule| {
        let (length, table) = (rule.srclen?, rule.table?);
        let Rule { priority, src, .. } = rule;
        Some(format!("{priority}: from {src}/{length} table {table}"))
    });
    Ok(lines.collect())
}

/// From lines such as `Link 2 (ens4): 192.0.2.53 2001:db8::53`. No name is looked up.
async fn dns(agent: &Agent, names: &Names) -> Result<Vec<String>> {
    let servers = agent.run("resolvectl dns").await?;
    let domains = agent.run("resolvectl domain").await?;
    let rows = servers.lines().chain(domains.lines());
    let rows = rows.filter_map(|row| row.split_once('(')?.1.split_once("):"));
    let lines = rows.flat_map(|(link, values)| {
        let values = values.split_whitespace();
        values.map(move |value| format!("{} {value}", names.of(link)))
    });
    Ok(lines.collect())
}
