//! Which tokens to create, expire and remove.
//!
//! A token is named `t<generation>-<rotation>-<nonce>`. The generation separates a token that was
//! delivered, and may be in use, from one whose value was lost before it was stored. The nonce
//! keeps a delayed call from hitting a later token of the same name.

use std::collections::BTreeMap;

use capve_proxmox::Token;
use sha2::{Digest, Sha256};

use super::Change;

/// How long a token stays valid after its successor is stored.
pub(super) const GRACE_SECONDS: i64 = 24 * 3600;

/// A token with its value.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
pub struct Minted {
    /// The part of the token's id after the `!`.
    pub name: String,
    /// The secret value, which `Debug` leaves out.
    #[debug(skip)]
    pub value: String,
}

impl Minted {
    /// The token's position among the tokens of its site, from 1.
    pub fn generation(&self) -> u32 {
        generation(&self.name)
    }

    /// Whether the token was created for this rotation. Removing the field requests no new token.
    pub fn matches_rotation(&self, rotation: Option<&str>) -> bool {
        rotation.is_none() || self.name.split('-').nth(1) == Some(&digest(rotation))
    }
}

fn generation(name: &str) -> u32 {
    let rest = name.strip_prefix('t').unwrap_or_default();
    let number = rest.split('-').next().unwrap_or_default();
    number.parse().unwrap_or_default()
}

fn digest(rotation: Option<&str>) -> String {
    let hash = Sha256::digest(rotation.unwrap_or_default());
    let start = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]);
    format!("{start:08x}")
}

/// Our tokens at one site, and what is known of their delivery.
pub(super) struct Tokens<'a> {
    pub existing: BTreeMap<&'a str, &'a Token>,
    pub stored: Option<&'a Minted>,
    pub recorded: Option<u32>,
}

impl Tokens<'_> {
    /// The last generation that may be in use. If none is stored or recorded, any may be.
    pub fn delivered(&self) -> u32 {
        let known = self.recorded.max(self.stored.map(Minted::generation));
        let newest = || self.existing.keys().map(|name| generation(name)).max();
        known.or_else(newest).unwrap_or_default()
    }

    /// The name for a new token, unless the stored one is still good.
    pub fn successor(&self, rotation: Option<&str>, nonce: u32) -> Option<String> {
        let is_good = self.stored.is_some_and(|stored| {
            let token = self.existing.get(&*stored.name);
            token.is_some_and(|token| token.expires.is_none()) && stored.matches_rotation(rotation)
        });
        let generation = self.delivered().saturating_add(1);
        (!is_good).then(|| format!("t{generation}-{}-{nonce:08x}", digest(rotation)))
    }

    /// Removes or expires the other tokens. No grace period begins before a successor is stored.
    pub fn tidy(&self, is_stored_good: bool, now: i64) -> Vec<Change> {
        let (delivered, stored) = (self.delivered(), self.stored);
        let all = self.existing.iter();
        let others = all.filter(|(name, _)| stored.is_none_or(|it| it.name != **name));
        let step = |(&name, token): (&&str, &&Token)| {
            let is_stray = generation(name) > delivered
                || stored.is_some_and(|it| it.generation() == generation(name));
            match token.expires {
                None if is_stray => Some(Change::DeleteToken(name.into())),
                None => is_stored_good
                    .then(|| Change::ExpireToken(name.into(), now.saturating_add(GRACE_SECONDS))),
                Some(end) => (end < now).then(|| Change::DeleteToken(name.into())),
            }
        };
        others.filter_map(step).collect()
    }
}
