//! Plans the calls that take an identity at one site from its observed to its desired state.

use std::collections::{BTreeMap, BTreeSet};

use capve_proxmox::{AclEntry, Error, Grantee, PoolId, User};

use super::{Change, DesiredIdentity, Minted, Owner, tokens::Tokens};
use crate::{Cause, Reason, list};

const USER_RIGHTS: &str = "User.Modify on /access/groups";
const READ_VMS: &str = "VM.Audit";
const ATTACH_VOLUMES: &str = "VM.Config.Disk";
const ON_STORAGE: [&str; 3] = [
    "Datastore.Allocate",
    "Datastore.AllocateSpace",
    "Datastore.Audit",
];

/// The user, pools, roles and ACL entries that were read from a site.
#[derive(Clone, Debug, Default)]
pub struct ObservedIdentity {
    /// The user that has the identity's name.
    pub user: Option<User>,
    /// Every pool, with its notes.
    pub pools: BTreeMap<PoolId, String>,
    /// Every role, with its privileges.
    pub roles: BTreeMap<String, BTreeSet<String>>,
    /// The access control list.
    pub acl: BTreeSet<AclEntry>,
    /// The site's Unix time.
    pub now: i64,
}

/// A change to something that has the cluster's mark, or that does not exist yet. Only an
/// [`ObservedIdentity`] can make one.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Deref)]
pub struct OwnedChange(Change);

/// What to do at one site.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdentityPlan {
    /// The generation to persist before any call is made.
    pub delivered: u32,
    /// The calls, in order.
    pub steps: Vec<OwnedChange>,
    /// The name of a token to create after the calls.
    pub mint: Option<String>,
}

impl ObservedIdentity {
    /// Plans for a site, given its token in the Secret and its generation in the annotation.
    /// `nonce` is a random number.
    pub fn plan(
        &self,
        owner: &Owner,
        region: &str,
        desired: &DesiredIdentity,
        (stored, recorded): (Option<&Minted>, Option<u32>),
        nonce: u32,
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
        let mint = tokens.successor(desired.rotation.as_deref(), nonce);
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

    /// The calls that remove the identity. Roles go first, while the user or a pool proves them.
    pub fn removal(&self, owner: &Owner) -> Vec<OwnedChange> {
        let user = self.our_user(owner);
        // Proxmox keeps the values of a removed user's tokens on its disk.
        let tokens = user.iter().flat_map(|user| user.tokens.keys().cloned());
        let mut steps: Vec<_> = tokens.map(Change::DeleteToken).collect();
        if self.owns_roles(owner) {
            steps.extend(self.existing_roles(owner).map(Change::DeleteRole));
        }
        steps.extend(user.map(|_| Change::DeleteUser));
        steps.extend(self.our_pools(owner).cloned().map(Change::DeletePool));
        steps.into_iter().map(OwnedChange).collect()
    }

    fn our_user(&self, owner: &Owner) -> Option<&User> {
        let user = self.user.as_ref();
        user.filter(|user| user.comment == owner.mark())
    }

    /// The pools with our mark. There are several if the site's pool for the namespace has changed.
    fn our_pools(&self, owner: &Owner) -> impl Iterator<Item = &PoolId> {
        let (mark, name) = (owner.mark(), format!("capve-{}", owner.id));
        let is_ours = move |(pool, comment): &(&PoolId, &String)| {
            **comment == mark && pool.as_str().rsplit('/').next() == Some(&name)
        };
        self.pools.iter().filter(is_ours).map(|(pool, _)| pool)
    }

    fn existing_roles(&self, owner: &Owner) -> impl Iterator<Item = String> {
        let roles = owner.roles().into_iter();
        roles.filter(|role| self.roles.contains_key(role))
    }

    /// A role has no notes for a mark. But nothing is created while a foreign role has our name, so
    /// a role that is found beside our pool or user is ours.
    fn owns_roles(&self, owner: &Owner) -> bool {
        self.our_user(owner).is_some() || self.our_pools(owner).next().is_some()
    }

    fn check_marks(&self, owner: &Owner, desired: &DesiredIdentity) -> Result<(), Cause> {
        let mut foreign = Vec::new();
        if let Ok(pool) = &desired.pool
            && let Some(comment) = self.pools.get(pool)
            && *comment != owner.mark()
        {
            foreign.push(format!("pool {pool}"));
        }
        if self.user.is_some() && self.our_user(owner).is_none() {
            foreign.push(format!("user {}", owner.user()));
        }
        if !self.owns_roles(owner) {
            let roles = self.existing_roles(owner);
            foreign.extend(roles.map(|role| format!("role {role}")));
        }
        if foreign.is_empty() {
            return Ok(());
        }
        let message = format!(
            "Proxmox already has {} without this cluster's mark, and capve takes nothing that is \
             not its own; remove what is in the way",
            list(foreign)
        );
        Err(Cause::new(Reason::IdentityConflict, message))
    }

    /// The changes to our roles and their ACL entries. Entries with other roles are left alone.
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
            // A storage that is briefly not listed must not cost a cluster its volumes.
            Err(cause) if cause.reason == Reason::StorageNotFound => {
                let entries = held.iter().filter(|entry| entry.role == *on_volumes);
                entries.map(|entry| entry.path.clone()).collect()
            }
            Err(_) => Vec::new(),
        };
        let attach = storages.first().map(|_| ATTACH_VOLUMES);
        let for_vms = [READ_VMS].into_iter().chain(attach);
        let pools = pools.iter().map(|pool| format!("/pool/{pool}")).collect();
        let wanted: [(_, BTreeSet<String>, Vec<String>); 2] = [
            (on_vms, for_vms.map(Into::into).collect(), pools),
            (on_volumes, ON_STORAGE.map(Into::into).into(), storages),
        ];

        let (mut changes, mut additions) = (Vec::new(), Vec::new());
        for (role, privileges, paths) in wanted {
            let entry = |path| AclEntry {
                path,
                grantee: grantee.clone(),
                role: role.clone(),
                propagates: false,
            };
            let entries: Vec<_> = paths.into_iter().map(entry).collect();
            let of_role = held.iter().filter(|entry| entry.role == *role);
            let surplus = of_role.filter(|entry| !entries.contains(entry));
            changes.extend(surplus.map(|&entry| Change::Revoke(entry.clone())));
            match self.roles.get(role) {
                None if !entries.is_empty() => {
                    additions.push(Change::CreateRole(role.clone(), privileges.clone()));
                }
                Some(has) if *has != privileges => {
                    additions.push(Change::SetRole(role.clone(), privileges.clone()));
                }
                _ => {}
            }
            let missing = entries.into_iter().filter(|entry| !held.contains(&entry));
            additions.extend(missing.map(|entry| Change::Grant(entry, privileges.clone())));
        }
        changes.extend(additions);
        changes
    }
}

impl Change {
    /// The cause for a failure of this call. Proxmox often does not name the missing privilege.
    pub fn failed(&self, owner: &Owner, error: &Error) -> Cause {
        const USERS: &str =
            "Realm.AllocateUser on /access/realm/pve and User.Modify on /access/groups";
        const ROLES: &str = "Sys.Modify on /access";
        let user = owner.user();
        let on_pool = |pool| format!("Pool.Allocate on /pool/{pool}");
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
    /// The cause for a failed call about the user or its tokens. `what` ends before "user".
    pub fn call_failed(&self, what: &str, error: &Error) -> Cause {
        explain(&format!("{what} user {}", self.user()), USER_RIGHTS, error)
    }
}

fn explain(what: &str, needs: &str, error: &Error) -> Cause {
    let cause = Cause::failed(Reason::IdentityFailed, what, error);
    // Proxmox reports a grant of more privileges than the caller has as a wrong parameter.
    let lacks_what_it_grants = error.parameter_errors().contains_key("role");
    if lacks_what_it_grants
        || (cause.reason == Reason::MissingPrivilege && error.missing_privilege().is_none())
    {
        let message = format!("{}; this needs {needs}", cause.message);
        return Cause::new(Reason::MissingPrivilege, message);
    }
    cause
}
