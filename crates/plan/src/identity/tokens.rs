//! Which tokens to make, retire and remove.
//!
//! A token is named `t<generation>-<rotation>-<chance>`. The generation tells one that was delivered,
//! and may be in use, from one whose value was lost before it was stored. The last part keeps a call
//! that arrives late from meeting a later token of the same name.

use std::{collections::BTreeMap, fmt};

use capve_proxmox::Token;
use sha2::{Digest, Sha256};

use super::Change;

/// How long a token stays valid after its successor is stored.
pub(super) const GRACE_SECONDS: i64 = 24 * 3600;

/// A token with its value.
#[derive(Clone, PartialEq, Eq)]
pub struct Minted {
    /// The part of its id after the `!`.
    pub name: String,
    /// Its value, which `Debug` leaves out.
    pub value: String,
}

impl fmt::Debug for Minted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Minted")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

impl Minted {
    /// Its place among the tokens of its site, from 1.
    pub fn generation(&self) -> u32 {
        generation(&self.name)
    }

    /// Whether it was made for this request. Taking a request back asks for nothing.
    pub fn observations(&self, rotation: Option<&str>) -> bool {
        rotation.is_none() || self.name.split('-').nth(1) == Some(&digest(rotation))
    }
}

fn generation(name: &str) -> u32 {
    let number = name
        .strip_prefix('t')
        .and_then(|rest| rest.split('-').next());
    number
        .and_then(|number| number.parse().ok())
        .unwrap_or_default()
}

fn digest(rotation: Option<&str>) -> String {
    let hash = Sha256::digest(rotation.unwrap_or_default());
    let start = hash
        .iter()
        .take(4)
        .fold(0, |sum, &byte| sum << 8 | u32::from(byte));
    format!("{start:08x}")
}

/// Our tokens at one site, and what is known of their delivery.
pub(super) struct Tokens<'a> {
    pub existing: BTreeMap<&'a str, &'a Token>,
    pub stored: Option<&'a Minted>,
    pub recorded: Option<u32>,
}

impl Tokens<'_> {
    /// The last generation that may be in use. With no record at all, any may be.
    pub fn delivered(&self) -> u32 {
        let known = self.recorded.max(self.stored.map(Minted::generation));
        let newest = || self.existing.keys().map(|name| generation(name)).max();
        known.or_else(newest).unwrap_or_default()
    }

    /// The name for a new token, unless the stored one will do.
    pub fn successor(&self, rotation: Option<&str>, chance: u32) -> Option<String> {
        let will_do = self.stored.is_some_and(|stored| {
            let token = self.existing.get(&*stored.name);
            token.is_some_and(|token| token.expires.is_none()) && stored.observations(rotation)
        });
        let generation = self.delivered().saturating_add(1);
        (!will_do).then(|| format!("t{generation}-{}-{chance:08x}", digest(rotation)))
    }

    /// No token's time begins to run before its successor is stored.
    pub fn tidy(&self, is_stored_good: bool, now: i64) -> Vec<Change> {
        let (delivered, stored) = (self.delivered(), self.stored);
        let others = self
            .existing
            .iter()
            .filter(|(name, _)| stored.is_none_or(|it| it.name != **name));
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
