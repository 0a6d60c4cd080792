//! The users, tokens, roles and ACL entries that exist, and who made each.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::{Access, BUILT_IN};
use crate::{
    config::Acl,
    state::{Origin, SETUP},
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    User(String),
    Token(String),
    Role(String),
    Acl {
        path: String,
        who: String,
        role: String,
    },
}

impl Entry {
    pub fn of(acl: &Acl) -> Self {
        Self::Acl {
            path: format!("/{}", acl.path.trim_matches('/')),
            who: acl.who.clone(),
            role: acl.role.clone(),
        }
    }

    pub fn account(id: &str) -> Self {
        if id.contains('!') {
            Self::Token(id.into())
        } else {
            Self::User(id.into())
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::User(_) => "user",
            Self::Token(_) => "token",
            Self::Role(_) => "role",
            Self::Acl { .. } => "ACL entry",
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) | Self::Token(name) | Self::Role(name) => f.write_str(name),
            Self::Acl { path, who, role } => write!(f, "{role} for {who} on {path}"),
        }
    }
}

impl Access {
    pub fn set_maker(&mut self, entry: Entry, maker: Origin) {
        self.makers.insert(entry, maker);
    }

    pub fn maker(&self, entry: &Entry) -> Origin {
        self.makers.get(entry).cloned().unwrap_or_else(|| Origin {
            caller: SETUP.into(),
            call: SETUP.into(),
            at: Duration::ZERO,
        })
    }

    pub fn listed(&self, wanted: impl Fn(&Entry) -> bool) -> BTreeMap<String, Origin> {
        let accounts = self.accounts.keys().map(|id| Entry::account(id));
        let roles = self
            .roles
            .keys()
            .filter(|role| !BUILT_IN.contains(&role.as_str()));
        let all = accounts
            .chain(roles.cloned().map(Entry::Role))
            .chain(self.acls.iter().map(Entry::of));
        all.filter(wanted)
            .map(|entry| (entry.to_string(), self.maker(&entry)))
            .collect()
    }
}
