//! `/access`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::Call;
use crate::{
    access::{Credentials, user_of},
    wire::{Answer, Failure, Result, data, die},
    world::World,
};

const TOP_PATHS: [&str; 8] = [
    "/",
    "/access",
    "/access/groups",
    "/nodes",
    "/pool",
    "/sdn",
    "/storage",
    "/vms",
];

/// Runs a change under the lock of `user.cfg`, which turns any error into a 500 that quotes it.
pub fn change<T: Serialize>(
    world: &mut World,
    what: &str,
    work: impl FnOnce(&mut World) -> Result<T>,
) -> Result<Answer> {
    if !world.has_quorum() {
        die!("{what} failed: cfs-lock 'file-user_cfg' error: no quorum!");
    }
    let result = work(world).map_err(|failure| format!("{what} failed: {}", failure.text()));
    data(result?)
}

pub fn ticket(world: &mut World, call: &mut Call) -> Result<Answer> {
    if matches!(call.credentials, Credentials::Token { .. }) {
        return Err(Failure::new(
            403,
            "Permission check failed (URI '/access/ticket' not available with API token, need proper ticket.\n)",
        ));
    }
    let mut user = call.params.text("username").to_owned();
    if let Some(realm) = call.params.get("realm").filter(|_| !user.contains('@')) {
        user = format!("{user}@{realm}");
    }
    let (ticket, csrf) =
        world
            .access
            .log_in(&user, call.params.text("password"), world.unix(world.now))?;
    data(json!({
        "username": user,
        "ticket": ticket,
        "CSRFPreventionToken": csrf,
        "clustername": world.name,
        "cap": {},
    }))
}

pub fn permissions(world: &mut World, call: &mut Call) -> Result<Answer> {
    let caller = world.cause.caller.as_str();
    let who = call.params.get("userid").unwrap_or(caller);
    if who != caller && user_of(who) != caller {
        world.require("/access", &["Sys.Audit"])?;
    }
    let asked = call.params.get("path");
    let paths = asked.map_or_else(|| known_paths(world), |path| [path.to_owned()].into());
    let mut answer = BTreeMap::new();
    for path in paths {
        let below = world.privileges(who, &format!("{}/-", path.trim_end_matches('/')));
        let held = world.privileges(who, &path).names();
        let held: BTreeMap<_, _> = held.map(|name| (name, u8::from(below.has(name)))).collect();
        if asked.is_some() || !held.is_empty() {
            answer.insert(path, held);
        }
    }
    data(answer)
}

fn known_paths(world: &World) -> BTreeSet<String> {
    let pooled = world.vms.values().filter(|vm| vm.record.pool.is_some());
    let storages = world.pools.values().flat_map(|pool| &pool.storages);
    let mut paths = BTreeSet::from(TOP_PATHS.map(String::from));
    paths.extend(world.access.acls.iter().map(|acl| acl.path.clone()));
    paths.extend(pooled.map(|vm| format!("/vms/{}", vm.record.vmid)));
    paths.extend(storages.map(|storage| format!("/storage/{storage}")));
    paths
}
