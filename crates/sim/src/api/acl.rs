//! Roles and the access control list.

use serde_json::json;

use super::{Call, access::change};
use crate::{
    access::{BUILT_IN, Entry, Privileges},
    config::Acl,
    state::Effect,
    wire::{Answer, Failure, Params, Result, data, die},
    world::{World, devices},
};

const MODIFY: &str = "Permissions.Modify";
const TOP_LEVELS: [&str; 8] = [
    "", "access", "mapping", "nodes", "pool", "sdn", "storage", "vms",
];

pub fn roles(world: &mut World, _: &mut Call) -> Result<Answer> {
    let rows = world.access.roles.iter().map(|(role, privileges)| {
        let mut names: Vec<_> = privileges.names().collect();
        names.sort_unstable();
        json!({ "roleid": role, "privs": names.join(","), "special": u8::from(BUILT_IN.contains(&role.as_str())) })
    });
    data(rows.collect::<Vec<_>>())
}

fn privileges_in(world: &World, params: &Params) -> Result<Privileges> {
    let names: Vec<_> = devices::list(params.text("privs"))
        .map(String::from)
        .collect();
    Privileges::parse(world.version, &names)
        .map_err(|problem| Failure::parameter("privs", format!("invalid format - {problem}\n")))
}

fn put_role(world: &mut World, role: &str, privileges: Privileges, effect: Effect) {
    world.access.roles.insert(role.into(), privileges);
    world.note_access(&Entry::Role(role.into()), effect);
}

fn find_role(world: &World, role: &str) -> Result<Privileges> {
    let found = world.access.roles.get(role).copied();
    found.ok_or_else(|| format!("role '{role}' does not exist").into())
}

fn custom_role<'a>(params: &'a Params, verb: &str) -> Result<&'a str> {
    let role = params.text("roleid");
    if BUILT_IN.contains(&role) {
        die!("auto-generated role '{role}' cannot be {verb}");
    }
    Ok(role)
}

pub fn create_role(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (role, privileges) = (
        call.params.text("roleid"),
        privileges_in(world, &call.params)?,
    );
    if role.to_ascii_uppercase().starts_with("PVE") {
        let problem = "cannot use role ID starting with the (case-insensitive) 'PVE' namespace";
        return Err(Failure::parameter("roleid", problem));
    }
    change(world, "create role", |world| {
        if world.access.roles.contains_key(role) {
            die!("role '{role}' already exists");
        }
        put_role(world, role, privileges, Effect::Created);
        Ok(())
    })
}

pub fn update_role(world: &mut World, call: &mut Call) -> Result<Answer> {
    let privileges = privileges_in(world, &call.params)?;
    let role = custom_role(&call.params, "modified")?;
    change(world, "update role", |world| {
        find_role(world, role)?;
        put_role(world, role, privileges, Effect::Changed);
        Ok(())
    })
}

pub fn remove_role(world: &mut World, call: &mut Call) -> Result<Answer> {
    let role = custom_role(&call.params, "deleted")?;
    change(world, "delete role", |world| {
        find_role(world, role)?;
        // Proxmox skips such entries when it next reads the file.
        world.revoke(|acl| acl.role == role);
        world.access.roles.remove(role);
        world.note_access(&Entry::Role(role.into()), Effect::Removed);
        Ok(())
    })
}

fn may_modify(world: &World, path: &str) -> Result<()> {
    let lesser = match path.trim_start_matches('/').split_once('/') {
        Some(("storage", _)) => Some("Datastore.Allocate"),
        Some(("vms", _)) => Some("VM.Allocate"),
        Some(("pool", _)) => Some("Pool.Allocate"),
        _ => None,
    };
    world.require(
        path,
        &[MODIFY].into_iter().chain(lesser).collect::<Vec<_>>(),
    )
}

fn path_of(params: &Params) -> String {
    format!("/{}", params.text("path").trim_matches('/'))
}

pub fn may_update(world: &World, params: &Params) -> Result<()> {
    may_modify(world, &path_of(params))
}

pub fn list(world: &mut World, _: &mut Call) -> Result<Answer> {
    let sees_all = world.may("/access", &["Sys.Audit"]);
    let seen = world
        .access
        .acls
        .iter()
        .filter(|acl| sees_all || may_modify(world, &acl.path).is_ok());
    let rows = seen.map(|acl| {
        json!({
            "path": acl.path,
            "type": Entry::account(&acl.who).kind(),
            "ugid": acl.who,
            "roleid": acl.role,
            "propagate": u8::from(acl.propagate),
        })
    });
    data(rows.collect::<Vec<_>>())
}

/// Without `Permissions.Modify`, a caller may grant only its own privileges, and no more widely.
fn may_pass_on(world: &World, acl: &Acl, is_removal: bool) -> Result<()> {
    let (privileges, role) = (find_role(world, &acl.role)?, &acl.role);
    let lacks_at = |path: &str| privileges.names().any(|name| !world.may(path, &[name]));
    let verb = if is_removal { "remove" } else { "add" };
    let problem = if world.may(&acl.path, &[MODIFY]) {
        return Ok(());
    } else if lacks_at(&acl.path) {
        format!("- requires '{MODIFY}' or superset of privileges.")
    } else if acl.propagate && !is_removal && lacks_at(&format!("{}/-", acl.path)) {
        format!("with propagation - requires '{MODIFY}' or propagated superset of privileges.")
    } else {
        return Ok(());
    };
    Err(Failure::parameter(
        "role",
        format!("Cannot {verb} role '{role}' {problem}"),
    ))
}

pub fn update(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (params, path) = (&call.params, path_of(&call.params));
    let is_removal = params.flag("delete");
    let grantees: Vec<_> = devices::list(params.text("users"))
        .chain(devices::list(params.text("tokens")))
        .collect();
    if grantees.is_empty() {
        let problem = "either 'users', 'groups' or 'tokens' is required.";
        let errors = ["groups", "tokens", "users"].map(|name| (name.into(), problem.into()));
        return Err(Failure::parameters(errors.into()));
    }
    if !is_removal && !TOP_LEVELS.contains(&path.split('/').nth(1).unwrap_or_default()) {
        return Err(Failure::parameter(
            "path",
            format!("invalid ACL path '{path}'"),
        ));
    }
    let propagate = params.get("propagate") != Some("0");
    change(world, "ACL update", |world| {
        let mut entries = Vec::new();
        for role in devices::list(params.text("roles")) {
            for who in &grantees {
                let acl = Acl {
                    propagate,
                    ..Acl::new(&path, who, role)
                };
                may_pass_on(world, &acl, is_removal)?;
                if !world.access.accounts.contains_key(*who) {
                    match who.split_once('!') {
                        Some((user, token)) => die!("no such token '{token}' for user '{user}'"),
                        None => die!("user '{who}' does not exist"),
                    }
                }
                entries.push(acl);
            }
        }
        for acl in entries {
            if is_removal {
                world.revoke(|other| Entry::of(other) == Entry::of(&acl));
            } else {
                world.grant(acl)?;
            }
        }
        Ok(())
    })
}
