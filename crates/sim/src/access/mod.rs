//! Users, tokens and what they may do.

mod directory;
mod login;
mod roles;

use std::collections::BTreeMap;

pub use directory::Entry;
pub use login::Credentials;
pub use roles::{BUILT_IN, Privileges};

use crate::{
    Config,
    config::{Acl, Version},
    state::Origin,
    wire::{Result, die},
};

/// The only user that root-only options accept. Its tokens do not count.
pub const ROOT: &str = "root@pam";

pub struct Access {
    version: Version,
    /// Users and tokens, by full id.
    pub accounts: BTreeMap<String, Account>,
    /// All roles, including the built-in ones.
    pub roles: BTreeMap<String, Privileges>,
    pub acls: Vec<Acl>,
    /// Who made each entry that the configuration did not.
    makers: BTreeMap<Entry, Origin>,
    pub minted_suffix: String,
    /// What tickets are signed with.
    pub key: String,
}

#[derive(Default)]
pub struct Account {
    pub secret: Option<String>,
    pub privsep: bool,
    pub comment: Option<String>,
    /// The Unix time after which the account is refused; 0 for never.
    pub expire: u64,
    /// Whether the account is revoked or expired. Proxmox does not distinguish the two.
    pub is_refused: bool,
    pub withheld: Privileges,
}

pub fn user_of(who: &str) -> &str {
    who.split_once('!').map_or(who, |(user, _)| user)
}

impl Access {
    pub fn new(config: &Config) -> Result<Self> {
        let mut access = Self {
            version: config.version,
            accounts: BTreeMap::new(),
            roles: BUILT_IN
                .iter()
                .filter_map(|&role| {
                    Some((role.into(), Privileges::built_in(config.version, role)?))
                })
                .collect(),
            makers: BTreeMap::new(),
            minted_suffix: config.minted_suffix.clone(),
            acls: Vec::new(),
            key: format!("{}/{}", config.name, config.seed),
        };
        for (role, names) in &config.roles {
            if role.starts_with("PVE") || Privileges::built_in(config.version, role).is_some() {
                die!("role name '{role}' is reserved");
            }
            access
                .roles
                .insert(role.clone(), Privileges::parse(config.version, names)?);
        }
        for user in &config.users {
            if !user.id.contains('@') || user.id.contains(['!', ':']) {
                die!("user id '{}' is not of the form name@realm", user.id);
            }
            let account = Account {
                secret: user.password.clone(),
                ..Account::default()
            };
            access.accounts.insert(user.id.clone(), account);
            for token in &user.tokens {
                if token.name.is_empty() {
                    die!("a token of '{}' has no name", user.id);
                }
                let (secret, privsep) = (Some(token.secret.clone()), token.privsep);
                let account = Account {
                    secret,
                    privsep,
                    ..Account::default()
                };
                access
                    .accounts
                    .insert(format!("{}!{}", user.id, token.name), account);
            }
        }
        config
            .acls
            .iter()
            .try_for_each(|acl| access.grant(acl.clone()))?;
        Ok(access)
    }

    /// The built-in roles follow the new version, and the others lose the privileges that it lacks.
    pub fn upgrade(&mut self, version: Version) {
        self.version = version;
        for (role, privileges) in &mut self.roles {
            *privileges = Privileges::built_in(version, role)
                .unwrap_or_else(|| privileges.intersection(Privileges::all(version)));
        }
    }

    pub fn grant(&mut self, mut acl: Acl) -> Result<()> {
        self.account(&acl.who)?;
        if !self.roles.contains_key(&acl.role) {
            die!("role '{}' does not exist", acl.role);
        }
        acl.path = format!("/{}", acl.path.trim_matches('/'));
        let entry = Entry::of(&acl);
        match self.acls.iter_mut().find(|other| Entry::of(other) == entry) {
            Some(other) => *other = acl,
            None => self.acls.push(acl),
        }
        Ok(())
    }

    pub fn account(&mut self, who: &str) -> Result<&mut Account> {
        self.accounts
            .get_mut(who)
            .ok_or_else(|| format!("no such user or token '{who}'").into())
    }

    pub fn restore_all(&mut self) {
        self.accounts.values_mut().for_each(Account::restore);
    }

    /// What `who` may do at `path`, which is a member of `pool`.
    pub fn privileges(&self, who: &str, path: &str, pool: Option<&str>) -> Privileges {
        let Some(account) = self.accounts.get(who) else {
            return Privileges::default();
        };
        let user = user_of(who);
        let granted = match (who == user, account.privsep) {
            (true, _) if who == ROOT => Privileges::all(self.version),
            (true, _) => self.granted(who, path, pool),
            (false, false) => self.privileges(user, path, pool),
            (false, true) => self
                .privileges(user, path, pool)
                .intersection(self.granted(who, path, pool)),
        };
        granted.without(account.withheld)
    }

    fn granted(&self, who: &str, path: &str, pool: Option<&str>) -> Privileges {
        let mut roles = self.roles_at(who, path);
        if let Some(pool) = pool {
            roles.extend(self.roles_at(who, &format!("/pool/{pool}")));
        }
        if roles.contains(&"NoAccess") {
            return Privileges::default();
        }
        let each = roles.iter().filter_map(|&role| self.roles.get(role));
        each.fold(Privileges::default(), |all, role| all.union(*role))
    }

    /// The roles of the deepest entries that reach `path`: they replace those above them.
    fn roles_at(&self, who: &str, path: &str) -> Vec<&str> {
        let above = |acl: &Acl| {
            acl.path == "/"
                || path
                    .strip_prefix(&acl.path)
                    .is_some_and(|rest| rest.starts_with('/'))
        };
        let reaches =
            |acl: &&Acl| acl.who == who && (acl.path == path || acl.propagate && above(acl));
        let reaching = self.acls.iter().filter(reaches);
        let depth = reaching.clone().map(|acl| acl.path.len()).max();
        reaching
            .filter(|acl| Some(acl.path.len()) == depth)
            .map(|acl| acl.role.as_str())
            .collect()
    }
}

impl Account {
    pub fn restore(&mut self) {
        self.is_refused = false;
        self.withheld = Privileges::default();
    }
}
