//! The datacenter's rules for tags, and the options that show them.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Call, cluster::Auditor, rights};
use crate::{
    config::{TagPolicy, UserAllow},
    wire::{Answer, Failure, Result, data, sparse},
    world::{World, devices::list},
};

fn is_privileged(world: &World) -> bool {
    world.may("/", &["Sys.Modify"])
}

/// The tags that the caller is offered. Where tags are free, others are allowed too.
fn allowed(world: &World) -> BTreeSet<&str> {
    let (policy, is_privileged) = (&world.tag_policy, is_privileged(world));
    let mut tags = BTreeSet::new();
    if is_privileged || policy.user_allow != UserAllow::None {
        tags.extend(policy.user_allow_list.iter().map(String::as_str));
    }
    if is_privileged || matches!(policy.user_allow, UserAllow::Existing | UserAllow::Free) {
        let auditor = Auditor::new(world);
        let vms = world.vms.values().map(|vm| &vm.record);
        let seen = vms.filter(|vm| is_privileged || auditor.sees(vm.vmid, vm.pool.as_deref()));
        tags.extend(seen.filter_map(|vm| vm.get("tags")).flat_map(list));
    }
    for tag in &policy.registered {
        if is_privileged {
            tags.insert(tag);
        } else {
            tags.remove(tag.as_str());
        }
    }
    tags
}

/// The right to change a VM's tags. Each one that comes or goes must be allowed.
pub fn require(world: &World, vmid: u32, old: Option<&str>, new: Option<&str>) -> Result<()> {
    rights::key(world, vmid, None, "tags", new)?;
    let policy = &world.tag_policy;
    let [old, new] = [old, new].map(|tags| list(tags.unwrap_or_default()).collect::<BTreeSet<_>>());
    let is_allowed = |tag: &str| match policy.user_allow {
        UserAllow::Free => !policy.registered.iter().any(|registered| registered == tag),
        _ => allowed(world).contains(tag),
    };
    match old.symmetric_difference(&new).find(|tag| !is_allowed(tag)) {
        Some(tag) if !is_privileged(world) => Err(Failure::forbidden(format_args!(
            "/, Sys.Modify for modifying tag '{tag}'"
        ))),
        _ => Ok(()),
    }
}

/// Anyone sees which tags they are offered, but only an auditor sees the other options.
pub fn cluster_options(world: &mut World, _: &mut Call) -> Result<Answer> {
    let mut options = json!({ "allowed-tags": allowed(world) });
    let policy = &world.tag_policy;
    if world.may("/", &["Sys.Audit"]) && *policy != TagPolicy::default() {
        let if_any = |tags: &[String]| (!tags.is_empty()).then(|| tags.to_vec());
        options["registered-tags"] = json!(if_any(&policy.registered));
        options["user-tag-access"] = sparse(json!({
            "user-allow": policy.user_allow,
            "user-allow-list": if_any(&policy.user_allow_list),
        }));
    }
    if let Some(range) = &world.next_ids
        && world.may("/", &["Sys.Audit"])
    {
        let [lower, upper] = [range.start, range.end].map(|id| id.to_string());
        options["next-id"] = json!({ "lower": lower, "upper": upper });
    }
    data(sparse(options))
}
