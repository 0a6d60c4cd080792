//! What keeps HA resources on certain hosts: groups on version 8, node-affinity rules on 9.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Call, DIGEST};
use crate::{
    config::Version,
    state::HaConfinement,
    wire::{Answer, Failure, Params, Result, data, die, sparse},
    world::{World, devices},
};

/// `group` or `rule`, if this version has what the call is about.
fn kind(world: &World, call: &Call, verb: &str) -> Result<&'static str> {
    let is_write = matches!(call.subject.method.as_str(), "POST" | "PUT");
    match (call.subject.route.contains("/groups"), world.has_ha_groups) {
        (true, true) => Ok("group"),
        (true, false) => die!("cannot {verb}: ha groups have been migrated to rules"),
        (false, true) if is_write => {
            let verb = verb.replace("group", "ha rule");
            die!("cannot {verb}: ha groups have not been migrated yet")
        }
        (false, _) => Ok("rule"),
    }
}

/// Until the groups are migrated, there are no rules.
fn all<'a>(world: &'a World, kind: &str) -> impl Iterator<Item = (&'a String, &'a HaConfinement)> {
    let is_in_force = (kind == "group") == world.has_ha_groups;
    world.ha_confinements.iter().filter(move |_| is_in_force)
}

fn row(kind: &str, name: &str, it: &HaConfinement) -> Value {
    let nodes = it.nodes.iter().map(|(node, priority)| match priority {
        0 => node.clone(),
        _ => format!("{node}:{priority}"),
    });
    let mut row = json!({ kind: name, "nodes": nodes.collect::<Vec<_>>().join(","), "comment": it.comment, "digest": DIGEST });
    if kind == "group" {
        row["type"] = "group".into();
        row["restricted"] = u8::from(it.strict).into();
    } else {
        row["type"] = "node-affinity".into();
        row["order"] = 1.into();
        row["strict"] = u8::from(it.strict).into();
        row["resources"] = sids(&it.resources).join(",").into();
    }
    sparse(row)
}

fn sids<'a>(vmids: impl IntoIterator<Item = &'a u32>) -> Vec<String> {
    vmids.into_iter().map(|vmid| format!("vm:{vmid}")).collect()
}

pub fn list(world: &mut World, call: &mut Call) -> Result<Answer> {
    let kind = kind(world, call, "index groups")?;
    let rows = all(world, kind).map(|(name, it)| row(kind, name, it));
    data(rows.collect::<Vec<_>>())
}

pub fn read(world: &mut World, call: &mut Call) -> Result<Answer> {
    let kind = kind(world, call, "read group")?;
    let name = call.params.text(kind);
    match all(world, kind).find(|(other, _)| *other == name) {
        Some((_, it)) => data(row(kind, name, it)),
        None => die!("no such ha {kind} '{name}'"),
    }
}

pub fn add(world: &mut World, call: &mut Call) -> Result<Answer> {
    let kind = kind(world, call, "create group")?;
    let name = call.params.text(kind);
    world.require_quorum()?;
    match (world.ha_confinements.contains_key(name), kind) {
        (true, "group") => die!("create ha group failed: ha group ID '{name}' already defined"),
        (true, _) => die!("create ha rule failed: HA rule '{name}' already defined"),
        (false, _) => {}
    }
    let blank = HaConfinement {
        nodes: BTreeMap::new(),
        strict: false,
        resources: BTreeSet::new(),
        comment: None,
        created: world.origin(),
    };
    write(world, kind, &call.params, blank)
        .map_err(|failure| format!("create ha {kind} failed: {}", failure.text()).into())
}

pub fn update(world: &mut World, call: &mut Call) -> Result<Answer> {
    let kind = kind(world, call, "update group")?;
    let name = call.params.text(kind);
    world.require_quorum()?;
    match (world.ha_confinements.get(name).cloned(), kind) {
        (Some(old), _) => write(world, kind, &call.params, old)
            .map_err(|failure| format!("update HA rules failed: {}", failure.text()).into()),
        (None, "group") => die!("update ha group failed: no such ha group '{name}'"),
        (None, _) => die!("update HA rules failed: HA rule '{name}' does not exist"),
    }
}

fn write(world: &mut World, kind: &str, params: &Params, mut it: HaConfinement) -> Result<Answer> {
    if let Some(nodes) = params.get("nodes") {
        let entries =
            devices::list(nodes).map(|entry| entry.split_once(':').unwrap_or((entry, "0")));
        it.nodes = entries
            .map(|(node, priority)| (node.into(), priority.parse().unwrap_or_default()))
            .collect();
    }
    if let Some(resources) = params.get("resources") {
        let vmid = |sid: &str| {
            let vmid = sid.trim_start_matches("vm:").parse().ok();
            vmid.filter(|vmid| world.vm(*vmid).is_ok_and(|vm| vm.record.ha.is_some()))
                .ok_or_else(|| format!("cannot use unmanaged resource(s) {sid}."))
        };
        it.resources = devices::list(resources)
            .map(vmid)
            .collect::<Result<_, _>>()?;
    }
    if let Some(strict) = params.get("strict").or(params.get("restricted")) {
        it.strict = strict == "1";
    }
    it.comment = params.get("comment").map(String::from).or(it.comment);
    let name = params.text(kind);
    if kind == "rule" {
        check_rule(world, name, &it)?;
    }
    world.set_confinement(name, Some(it));
    data(())
}

/// Validates a rule. Proxmox runs no such checks on groups.
fn check_rule(world: &World, name: &str, rule: &HaConfinement) -> Result<()> {
    if rule.resources.is_empty() {
        die!("no resources were specified");
    }
    if rule.nodes.is_empty() {
        die!("no nodes were specified");
    }
    if let Some(node) = rule.nodes.keys().find(|node| world.host(node).is_err()) {
        die!("cannot use non-existent node(s) {node}.");
    }
    let others = world
        .ha_confinements
        .iter()
        .filter(|(other, _)| *other != name);
    let mut shared = others.flat_map(|(_, other)| other.resources.intersection(&rule.resources));
    let Some(vmid) = shared.next() else {
        return Ok(());
    };
    let problem = format!("resource 'vm:{vmid}' is already used in another node affinity rule");
    let mut failure = Failure::parameter("resources", problem);
    failure.message = format!("Rule '{name}' is invalid.");
    Err(failure)
}

pub fn remove(world: &mut World, call: &mut Call) -> Result<Answer> {
    let kind = kind(world, call, "delete group")?;
    let name = call.params.text(kind);
    world.require_quorum()?;
    if all(world, kind).next().is_none() {
        return data(());
    }
    let mut vms = world.vms.values().map(|vm| &vm.record);
    if let Some(user) = vms.find(|vm| vm.ha_group.as_deref() == Some(name)) {
        die!(
            "delete ha group failed: ha group is used by service 'vm:{}'",
            user.vmid
        );
    }
    world.set_confinement(name, None);
    // Version 9 counts the groups as migrated once there are none.
    world.has_ha_groups &= world.version == Version::V8 || !world.ha_confinements.is_empty();
    data(())
}
