//! The calls that take one site from what it has to what it should have.

use std::collections::{BTreeMap, BTreeSet};

use capve_proxmox::{AclEntry, Error, Grantee, PoolId, User};

use super::{Change, DesiredIdentity, Minted, Owner, tokens::Tokens};
use crate::{Cause, Reason, list};

const READ_VMS: &str = "VM.Audit";
const ATTACH_VOLUMES: &str = "VM.Config.Disk";
const ON_STORAGE: [&str; 3] = [
    "Datastore.Allocate",
    "Datastore.AllocateSpace",
    "Datastore.Audit",
];

/// What a site has.
#[derive(Clone, Debug, Default)]
pub struct ObservedIdentity {
    /// The user of our name.
    pub user: Option<User>,
    /// Every pool, with its notes.
    pub pools: BTreeMap<PoolId, String>,
    /// Every role, with its privileges.
    pub roles: BTreeMap<String, BTreeSet<String>>,
    /// The access control list.
    pub acl: BTreeSet<AclEntry>,
    /// Its Unix time.
    pub now: i64,
}

/// A call about something that bears the cluster's mark, or that does not exist yet. Only a look at
/// what the site has can make one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedChange(Change);

impl std::ops::Deref for OwnedChange {
    type Target = Change;

    fn deref(&self) -> &Change {
        &self.0
    }
}

/// What to do at one site.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdentityPlan {
    /// The generation for the ledger, which must be stored first.
    pub delivered: u32,
    /// The calls, in order.
    pub steps: Vec<OwnedChange>,
    /// The name of a token to make after them.
    pub mint: Option<String>,
}

impl ObservedIdentity {
    /// Plans for a site, given its token in the Secret and its generation in the ledger. `chance`
    /// is a random number.
    pub fn plan(
        &self,
        owner: &Owner,
        region: &str,
        desired: &DesiredIdentity,
        (stored, recorded): (Option<&Minted>, Option<u32>),
        chance: u32,
    ) -> Result<IdentityPlan, Cause> {
        self.check_marks(owner, desired)?;
        let mut pools: BTreeSet<_> = self.our_pools(owner).collect();
        let mut steps = Vec::new();
        match &desired.pool {
            Ok(pool) if pools.insert(pool) => steps.push(Change::CreatePool(pool.clone())),
            Err(cause) if self.user.is_none() => return Err(cause.clone()),
            _ => {}
        }
        steps.extend(self.user.is_none().then_some(Change::CreateUser));

        let mark = owner.token_mark(region);
        let all = self.user.iter().flat_map(|user| &user.tokens);
        let ours = all.filter(|(_, token)| token.comment == mark);
        let existing = ours.map(|(name, token)| (name.as_str(), token)).collect();
        let tokens = Tokens {
            existing,
            stored,
            recorded,
        };
        let mint = tokens.successor(desired.rotation.as_deref(), chance);
        steps.extend(tokens.tidy(mint.is_none(), self.now));
        steps.extend(self.rights(owner, desired, &pools));
        // A namespace that the site no longer admits keeps its token, but gets no other.
        let mint = mint.filter(|_| desired.pool.is_ok());
        Ok(IdentityPlan {
            delivered: tokens.delivered(),
            steps: steps.into_iter().map(OwnedChange).collect(),
            mint,
        })
    }

    /// The calls that remove all that is ours. The roles go while something still vouches for them.
    pub fn removal(&self, owner: &Owner) -> Vec<OwnedChange> {
        let user = self.our_user(owner);
        // Proxmox keeps the values of a removed user's tokens on its disk.
        let tokens = user.iter().flat_map(|user| user.tokens.keys().cloned());
        let mut steps: Vec<_> = tokens.map(Change::DeleteToken).collect();
        if self.owns_roles(owner) {
            let roles = owner
                .roles()
                .into_iter()
                .filter(|role| self.roles.contains_key(role));
            steps.extend(roles.map(Change::DeleteRole));
        }
        steps.extend(user.map(|_| Change::DeleteUser));
        steps.extend(self.our_pools(owner).cloned().map(Change::DeletePool));
        steps.into_iter().map(OwnedChange).collect()
    }

    fn our_user(&self, owner: &Owner) -> Option<&User> {
        self.user
            .as_ref()
            .filter(|user| user.comment == owner.mark())
    }

    /// There are several if the site's pool for the namespace has changed.
    fn our_pools(&self, owner: &Owner) -> impl Iterator<Item = &PoolId> {
        let (mark, name) = (owner.mark(), format!("capve-{}", owner.id));
        let is_ours = move |(pool, comment): &(&PoolId, &String)| {
            **comment == mark && pool.as_str().rsplit('/').next() == Some(&name)
        };
        self.pools.iter().filter(is_ours).map(|(pool, _)| pool)
    }

    /// A role has no notes to bear a mark. But we make nothing while a stranger's has our name, so
    /// one that is found beside our pool or user is ours.
    fn owns_roles(&self, owner: &Owner) -> bool {
        self.our_user(owner).is_some() || self.our_pools(owner).next().is_some()
    }

    fn check_marks(&self, owner: &Owner, desired: &DesiredIdentity) -> Result<(), Cause> {
        let mut foreign = Vec::new();
        if let Ok(pool) = &desired.pool
            && self
                .pools
                .get(pool)
                .is_some_and(|comment| *comment != owner.mark())
        {
            foreign.push(format!("pool {pool}"));
        }
        if self.user.is_some() && self.our_user(owner).is_none() {
            foreign.push(format!("user {}", owner.user()));
        }
        if !self.owns_roles(owner) {
            let roles = owner
                .roles()
                .into_iter()
                .filter(|role| self.roles.contains_key(role));
            foreign.extend(roles.map(|role| format!("role {role}")));
        }
        if foreign.is_empty() {
            return Ok(());
        }
        let message = format!(
            "Proxmox already has {} without this cluster's mark, and capve takes nothing that is not its own; \
             remove what is in the way",
            list(foreign)
        );
        Err(Cause::new(Reason::IdentityConflict, message))
    }

    /// Entries with other roles are an administrator's, and stay.
    fn rights(
        &self,
        owner: &Owner,
        desired: &DesiredIdentity,
        pools: &BTreeSet<&PoolId>,
    ) -> Vec<Change> {
        let (grantee, roles) = (Grantee::User(owner.user()), owner.roles());
        let [on_vms, on_volumes] = &roles;
        let is_ours = |entry: &&AclEntry| entry.grantee == grantee && roles.contains(&entry.role);
        let held: Vec<_> = self.acl.iter().filter(is_ours).collect();
        let storages: Vec<_> = match &desired.storage {
            Ok(storage) => storage.iter().map(|it| format!("/storage/{it}")).collect(),
            // A storage that is out of sight for a moment must not cost a cluster its volumes.
            Err(cause) if cause.reason == Reason::StorageNotFound => held
                .iter()
                .filter(|it| it.role == *on_volumes)
                .map(|it| it.path.clone())
                .collect(),
            Err(_) => Vec::new(),
        };
        let for_vms = [READ_VMS]
            .into_iter()
            .chain(storages.first().map(|_| ATTACH_VOLUMES));
        let pools = pools.iter().map(|pool| format!("/pool/{pool}")).collect();
        let wanted: [(_, BTreeSet<String>, Vec<String>); 2] = [
            (on_vms, for_vms.map(Into::into).collect(), pools),
            (on_volumes, ON_STORAGE.map(Into::into).into(), storages),
        ];

        let (mut taking, mut giving) = (Vec::new(), Vec::new());
        for (role, privileges, paths) in wanted {
            let entry = |path| AclEntry {
                path,
                grantee: grantee.clone(),
                role: role.clone(),
                propagates: false,
            };
            let entries: Vec<_> = paths.into_iter().map(entry).collect();
            let surplus = held
                .iter()
                .filter(|it| it.role == *role && !entries.contains(it));
            taking.extend(surplus.map(|&it| Change::Revoke(it.clone())));
            match self.roles.get(role) {
                None if !entries.is_empty() => {
                    giving.push(Change::CreateRole(role.clone(), privileges.clone()));
                }
                Some(has) if *has != privileges => {
                    giving.push(Change::SetRole(role.clone(), privileges.clone()));
                }
                _ => {}
            }
            let missing = entries.into_iter().filter(|entry| !held.contains(&entry));
            giving.extend(missing.map(|entry| Change::Grant(entry, privileges.clone())));
        }
        taking.extend(giving);
        taking
    }
}

impl Change {
    /// Says that the call failed. Proxmox often leaves out which privilege it missed.
    pub fn failed(&self, owner: &Owner, error: &Error) -> Cause {
        const USERS: &str =
            "Realm.AllocateUser on /access/realm/pve and User.Modify on /access/groups";
        const ROLES: &str = "Sys.Modify on /access";
        let (user, on_pool) = (owner.user(), |pool| {
            format!("Pool.Allocate on /pool/{pool}")
        });
        let (what, needs) = match self {
            Self::CreatePool(pool) => (format!("create pool {pool}"), on_pool(pool)),
            Self::DeletePool(pool) => (format!("remove pool {pool}"), on_pool(pool)),
            Self::CreateUser => (format!("create user {user}"), USERS.into()),
            Self::DeleteUser => (format!("remove user {user}"), USERS.into()),
            Self::CreateRole(role, _) | Self::SetRole(role, _) => {
                (format!("define role {role}"), ROLES.into())
            }
            Self::DeleteRole(role) => (format!("remove role {role}"), ROLES.into()),
            Self::Grant(AclEntry { role, path, .. }, privileges) => (
                format!("grant role {role} on {path}"),
                format!("{} there, or Permissions.Modify", list(privileges)),
            ),
            Self::Revoke(AclEntry { role, path, .. }) => (
                format!("revoke role {role} on {path}"),
                "that role's privileges there, or Permissions.Modify".into(),
            ),
            Self::ExpireToken(name, _) | Self::DeleteToken(name) => {
                return owner.call_failed(&format!("end token {name} of"), error);
            }
        };
        explain(&what, &needs, error)
    }
}

impl Owner {
    /// Says that a call about the user or its tokens failed: `what` ends before "user".
    pub fn call_failed(&self, what: &str, error: &Error) -> Cause {
        explain(
            &format!("{what} user {}", self.user()),
            "User.Modify on /access/groups",
            error,
        )
    }
}

fn explain(what: &str, needs: &str, error: &Error) -> Cause {
    let cause = Cause::failed(Reason::IdentityFailed, what, error);
    // A caller that passes on more than it has is told that a parameter is wrong.
    let lacks_what_it_grants = error.parameter_errors().contains_key("role");
    if lacks_what_it_grants
        || (cause.reason == Reason::MissingPrivilege && error.missing_privilege().is_none())
    {
        return Cause::new(
            Reason::MissingPrivilege,
            format!("{}; this needs {needs}", cause.message),
        );
    }
    cause
}
