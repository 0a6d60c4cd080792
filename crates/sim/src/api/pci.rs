//! PCI resource mappings and their mediated devices.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Call, DIGEST};
use crate::{
    wire::{Answer, Result, data, sparse},
    world::{Host, World},
};

/// A host's cards: the mapping of each, its place in that mapping, and its address.
fn cards(host: &Host) -> impl Iterator<Item = (&str, usize, String)> {
    (1_usize..)
        .zip(&host.spec.pci)
        .flat_map(|(bus, (mapping, count))| {
            (0..usize::from(*count)).map(move |slot| {
                (
                    mapping.as_str(),
                    slot,
                    format!("0000:{bus:02x}:{slot:02x}.0"),
                )
            })
        })
}

pub fn mappings(world: &mut World, _: &mut Call) -> Result<Answer> {
    let mut maps = BTreeMap::<&str, Vec<String>>::new();
    for host in &world.hosts {
        for (mapping, _, address) in cards(host) {
            let entry = format!("id=1234:5678,node={},path={address}", host.spec.name);
            maps.entry(mapping).or_default().push(entry);
        }
    }
    let privileges = ["Mapping.Modify", "Mapping.Use", "Mapping.Audit"];
    maps.retain(|id, _| world.may(&format!("/mapping/pci/{id}"), &privileges));
    let rows = maps.iter().map(|(id, map)| {
        let mdev = world.mediated.contains_key(*id).then_some(1);
        sparse(json!({ "id": id, "type": "pci", "digest": DIGEST, "map": map, "mdev": mdev }))
    });
    data(rows.collect::<Vec<_>>())
}

/// Cards fill in order. For a mapping's name, Proxmox reports only its first card.
pub fn mediated_types(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, id) = (call.node(), call.params.text("pci-id-or-mapping"));
    let card =
        cards(world.host(node)?).find(|(mapping, _, address)| *mapping == id || address == id);
    let (mapping, earlier_cards, _) = card.unwrap_or_default();
    let rows = world
        .mediated
        .get(mapping)
        .into_iter()
        .flatten()
        .map(|(kind, each)| {
            let (each, used) = (
                usize::from(*each),
                world.devices_in_use(node, mapping, Some(kind)),
            );
            let available = each.saturating_sub(used.saturating_sub(earlier_cards * each));
            json!({ "type": kind, "description": "", "available": available })
        });
    data(rows.collect::<Vec<_>>())
}
