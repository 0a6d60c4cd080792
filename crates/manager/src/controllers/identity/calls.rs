//! The Proxmox calls that read, change and remove an identity at one site.

use capve_backend::proxmox::Connection;
use capve_plan::{
    Cause, Reason,
    identity::{Change, IdentityPlan, Minted, ObservedIdentity, Owner},
};
use capve_proxmox::{ErrorKind, PoolId};

#[derive(Clone, Copy)]
pub(super) struct Calls<'a> {
    connection: &'a Connection,
    owner: &'a Owner,
}

impl<'a> Calls<'a> {
    pub(super) fn new(connection: &'a Connection, owner: &'a Owner) -> Self {
        Self { connection, owner }
    }

    /// Reads the identity. If `pool` is not listed, checks that it is absent and not just hidden.
    pub(super) async fn observe(self, pool: Option<&PoolId>) -> Result<ObservedIdentity, Cause> {
        let (client, owner) = (&self.connection.client, self.owner);
        let failed = |what: &str, error| Cause::failed(Reason::IdentityFailed, what, &error);
        let user = client.find_user(&owner.user()).await;
        let user = user.map_err(|error| owner.call_failed("read", &error))?;
        let pools = client.pool_comments().await;
        let pools = pools.map_err(|error| failed("list the pools", error))?;
        // The list leaves out what the caller may not audit.
        if let Some(pool) = pool.filter(|pool| !pools.contains_key(pool)) {
            let path = format!("/pool/{pool}");
            if !self.connection.may(&path, "Pool.Audit").await? {
                let message = format!("the credentials lack Pool.Audit on {path}");
                return Err(Cause::new(Reason::MissingPrivilege, message));
            }
            match client.pool(pool).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(failed(&format!("read pool {pool}"), error)),
                Ok(_) => {
                    let message = format!("pool {pool} exists, but is not listed yet");
                    return Err(Cause::new(Reason::IdentityFailed, message));
                }
            }
        }

        let roles = client.roles().await;
        let roles = roles.map_err(|error| failed("list the roles", error))?;
        let acl = client.acl().await;
        let acl = acl.map_err(|error| failed("read the ACL", error))?;
        // Tokens expire by Proxmox's clock.
        let Some(now) = client.server_time() else {
            let message = "Proxmox's replies have no Date header";
            return Err(Cause::new(Reason::IdentityFailed, message));
        };
        Ok(ObservedIdentity {
            user,
            pools,
            roles,
            acl,
            now,
        })
    }

    /// Applies the plan, and returns the new token if the plan makes one.
    pub(super) async fn apply(
        self,
        plan: &IdentityPlan,
        region: &str,
    ) -> Result<Option<Minted>, Cause> {
        let (changes, owner) = (&self.connection.changes, self.owner);
        for step in &plan.steps {
            let outcome = changes.change_identity(owner, step).await;
            outcome.map_err(|error| step.failed(owner, &error))?;
        }
        let token = changes.mint(owner, plan, region).await;
        token.map_err(|error| owner.call_failed("create a token for", &error))
    }

    /// Returns a note for each pool that stays because it still has members, which are not ours.
    pub(super) async fn remove(self, pool: Option<&PoolId>) -> Result<Vec<String>, Cause> {
        let (changes, mut kept) = (&self.connection.changes, Vec::new());
        for step in self.observe(pool).await?.removal(self.owner) {
            match (changes.change_identity(self.owner, &step).await, &*step) {
                (Ok(()), _) => {}
                (Err(error), Change::DeletePool(pool)) if error.is_pool_in_use() => {
                    kept.push(format!("pool {pool} is left as it is: {error}"));
                }
                (Err(error), _) => return Err(step.failed(self.owner, &error)),
            }
        }
        Ok(kept)
    }
}
