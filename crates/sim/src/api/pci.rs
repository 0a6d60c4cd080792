//! PCI resource mappings and their mediated devices.

use std::collections::BTreeMap;

use serde_json::json;

use super::Call;
use crate::{
    wire::{Answer, Result, data, sparse},
    world::World,
};

pub fn mappings(world: &mut World, _: &mut Call) -> Result<Answer> {
    let mut maps = BTreeMap::<&str, Vec<String>>::new();
    for host in &world.hosts {
        for (bus, (id, count)) in (1_usize..).zip(&host.spec.pci) {
            let name = &host.spec.name;
            let device =
                |slot| format!("id=1234:5678,node={name},path=0000:{bus:02x}:{slot:02x}.0");
            maps.entry(id).or_default().extend((0..*count).map(device));
        }
    }
    let privileges = ["Mapping.Modify", "Mapping.Use", "Mapping.Audit"];
    maps.retain(|id, _| world.may(&format!("/mapping/pci/{id}"), &privileges));
    let rows = maps.iter().map(|(id, map)| {
        let mdev = world.mediated.contains_key(*id).then_some(1);
        sparse(json!({ "id": id, "type": "pci", "map": map, "mdev": mdev }))
    });
    data(rows.collect::<Vec<_>>())
}

/// What is available is that of the mapping's first card alone, which is also filled first.
pub fn mediated_types(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, mapping) = (call.node(), call.params.text("pci-id-or-mapping"));
    let has_card = world.host(node)?.devices(mapping) > 0;
    let kinds = world.mediated.get(mapping).filter(|_| has_card);
    let rows = kinds.into_iter().flatten().map(|(kind, each)| {
        let used = world.devices_in_use(node, mapping, Some(kind));
        json!({ "type": kind, "description": "", "available": usize::from(*each).saturating_sub(used) })
    });
    data(rows.collect::<Vec<_>>())
}
