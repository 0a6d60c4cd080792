//! Users and their tokens.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Call, access::change};
use crate::{
    access::{Account, Entry},
    state::Effect,
    wire::{Answer, Failure, Params, Result, data, die, sparse},
    world::World,
};

const GROUPS: &str = "/access/groups";

fn find<'a>(world: &'a World, params: &Params) -> Result<&'a Account> {
    let id = params.text("userid");
    let user = world.access.accounts.get(id).filter(|_| !id.contains('!'));
    user.ok_or_else(|| format!("no such user ('{id}')").into())
}

/// A user's groups could give the right too, so Proxmox names no privilege.
fn allowed_if(is_allowed: bool) -> Result<()> {
    if is_allowed {
        Ok(())
    } else {
        Err(Failure::new(403, "Permission check failed"))
    }
}

fn may_allocate(world: &World, params: &Params) -> Result<()> {
    let id = params.text("userid");
    let Some((_, realm)) = id.rsplit_once('@') else {
        die!("value '{id}' does not look like a valid user name");
    };
    world.require(&format!("/access/realm/{realm}"), &["Realm.AllocateUser"])
}

/// Proxmox checks existence before the privilege, so anyone learns that a user does not exist.
pub fn may_read(world: &World, params: &Params) -> Result<()> {
    find(world, params)?;
    allowed_if(world.may(GROUPS, &["User.Modify", "Sys.Audit"]))
}

pub fn may_create(world: &World, params: &Params) -> Result<()> {
    may_allocate(world, params)?;
    world.require(GROUPS, &["User.Modify"])
}

pub fn may_remove(world: &World, params: &Params) -> Result<()> {
    may_allocate(world, params)?;
    find(world, params)?;
    allowed_if(world.may(GROUPS, &["User.Modify"]))
}

/// A user may manage its own tokens, but a token may not manage its user's.
pub fn may_manage_tokens(world: &World, params: &Params) -> Result<()> {
    let is_own = world.cause.caller == params.text("userid");
    allowed_if(find(world, params).is_ok() && (is_own || world.may(GROUPS, &["User.Modify"])))
}

/// Without a privilege for it, a caller sees only itself.
pub fn list(world: &mut World, _: &mut Call) -> Result<Answer> {
    let sees_all = world.may(GROUPS, &["User.Modify", "Sys.Audit"]);
    let users = world.access.accounts.keys();
    let users = users.filter(|id| !id.contains('!') && (sees_all || **id == world.cause.caller));
    data(users.map(|id| json!({ "userid": id })).collect::<Value>())
}

fn tokens<'a>(world: &'a World, user: &'a str) -> impl Iterator<Item = (&'a str, &'a Account)> {
    let accounts = world.access.accounts.iter();
    accounts.filter_map(move |(id, token)| Some((id.strip_prefix(user)?.strip_prefix('!')?, token)))
}

fn describe(token: &Account) -> Value {
    sparse(
        json!({ "privsep": u8::from(token.privsep), "expire": token.expire, "comment": token.comment }),
    )
}

pub fn read(world: &mut World, call: &mut Call) -> Result<Answer> {
    let comment = &find(world, &call.params)?.comment;
    let tokens = tokens(world, call.params.text("userid"));
    let tokens: BTreeMap<_, _> = tokens
        .map(|(name, token)| (name, describe(token)))
        .collect();
    let mut user =
        sparse(json!({ "enable": 1, "expire": 0, "comment": comment, "email": "", "groups": [] }));
    user["tokens"] = json!((!tokens.is_empty()).then_some(tokens));
    data(user)
}

pub fn create(world: &mut World, call: &mut Call) -> Result<Answer> {
    let id = call.params.text("userid");
    change(world, "create user", |world| {
        if world.access.accounts.contains_key(id) {
            die!("user '{id}' already exists");
        }
        let comment = call.params.get("comment").map(String::from);
        world.access.accounts.insert(
            id.into(),
            Account {
                comment,
                ..Account::default()
            },
        );
        world.note_access(&Entry::account(id), Effect::Created);
        Ok(())
    })
}

pub fn remove(world: &mut World, call: &mut Call) -> Result<Answer> {
    let id = call.params.text("userid");
    change(world, "delete user", |world| {
        let tokens: Vec<_> = tokens(world, id)
            .map(|(name, _)| format!("{id}!{name}"))
            .collect();
        for token in tokens {
            world.remove_account(&token);
        }
        world.remove_account(id);
        Ok(())
    })
}

fn token_id(params: &Params) -> Result<String> {
    let name = params.text("tokenid");
    if name.len() < 2
        || !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    {
        return Err(Failure::parameter(
            "tokenid",
            "value does not match the regex pattern",
        ));
    }
    Ok(format!("{}!{name}", params.text("userid")))
}

fn existing_token(world: &World, params: &Params) -> Result<String> {
    let id = token_id(params)?;
    if !world.access.accounts.contains_key(&id) {
        die!(
            "no such token '{}' for user '{}'",
            params.text("tokenid"),
            params.text("userid")
        );
    }
    Ok(id)
}

fn set(token: &mut Account, params: &Params) -> Value {
    if params.get("privsep").is_some() {
        token.privsep = params.flag("privsep");
    }
    token.expire = params.number("expire").unwrap_or(token.expire);
    token.comment = params
        .get("comment")
        .map(String::from)
        .or(token.comment.take());
    let mut info = describe(token);
    info["expire"] = json!((token.expire > 0).then_some(token.expire));
    // What was just sent comes back as it was sent, as a string.
    for name in ["expire", "privsep"] {
        if let Some(sent) = params.get(name) {
            info[name] = sent.into();
        }
    }
    sparse(info)
}

pub fn create_token(world: &mut World, call: &mut Call) -> Result<Answer> {
    let id = token_id(&call.params)?;
    if world.access.accounts.contains_key(&id) {
        return Err(Failure::parameter("tokenid", "Token already exists."));
    }
    change(world, "generating token", |world| {
        let mut value = world.new_uuid();
        value.truncate(value.len().saturating_sub(world.access.minted_suffix.len()));
        value.push_str(&world.access.minted_suffix);
        let mut token = Account {
            secret: Some(value.clone()),
            privsep: true,
            ..Account::default()
        };
        let info = set(&mut token, &call.params);
        world.access.accounts.insert(id.clone(), token);
        world.note_access(&Entry::account(&id), Effect::Created);
        Ok(json!({ "info": info, "value": value, "full-tokenid": id }))
    })
}

pub fn update_token(world: &mut World, call: &mut Call) -> Result<Answer> {
    let id = existing_token(world, &call.params)?;
    change(world, "updating token info", |world| {
        let info = set(world.access.account(&id)?, &call.params);
        world.note_access(&Entry::account(&id), Effect::Changed);
        Ok(info)
    })
}

pub fn remove_token(world: &mut World, call: &mut Call) -> Result<Answer> {
    let id = existing_token(world, &call.params)?;
    change(world, "deleting token", |world| {
        world.remove_account(&id);
        Ok(())
    })
}
