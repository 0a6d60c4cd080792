//! The calls to one Proxmox about an identity.

use capve_plan::{
    Reason, Why,
    scoped::{Minted, Owner, Plan, Seen, Step},
};
use capve_proxmox::{Client, Error, ErrorKind, PoolId};
use secrecy::ExposeSecret;

use crate::controllers::proxmox::Connection;

#[derive(Clone, Copy)]
pub(super) struct Calls<'a> {
    client: &'a Client,
    owner: &'a Owner,
}

impl<'a> Calls<'a> {
    pub(super) fn new(connection: &'a Connection, owner: &'a Owner) -> Self {
        Self {
            client: &connection.client,
            owner,
        }
    }

    /// `pool` is the one that must not be mistaken for absent.
    pub(super) async fn look(self, pool: Option<&PoolId>) -> Result<Seen, Why> {
        let Self { client, owner } = self;
        let failed = |what: &str, error| Why::failed(Reason::IdentityFailed, what, &error);
        let user = client.find_user(&owner.user()).await;
        let user = user.map_err(|error| owner.call_failed("read", &error))?;
        let pools = client
            .pool_comments()
            .await
            .map_err(|error| failed("list the pools", error))?;
        // The list leaves out what the caller may not audit.
        if let Some(pool) = pool.filter(|pool| !pools.contains_key(pool)) {
            let path = format!("/pool/{pool}");
            let held = client.permissions(Some(&path)).await;
            let held = held.map_err(|error| failed("read the privileges", error))?;
            if !held.allows(&path, "Pool.Audit") {
                let message = format!("the credentials lack Pool.Audit on {path}");
                return Err(Why::new(Reason::MissingPrivilege, message));
            }
            match client.pool(pool).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(failed(&format!("read pool {pool}"), error)),
                Ok(_) => {
                    return Err(Why::new(
                        Reason::IdentityFailed,
                        format!("pool {pool} exists, but is not listed yet"),
                    ));
                }
            }
        }
        let roles = client
            .roles()
            .await
            .map_err(|error| failed("list the roles", error))?;
        let acl = client
            .acl()
            .await
            .map_err(|error| failed("read the ACL", error))?;
        // It is Proxmox's clock that ends a token.
        let now = client.server_time().ok_or_else(|| {
            Why::new(
                Reason::IdentityFailed,
                "Proxmox's replies have no Date header",
            )
        })?;
        Ok(Seen {
            user,
            pools,
            roles,
            acl,
            now,
        })
    }

    /// Gives the token that it made, if the plan has one.
    pub(super) async fn carry_out(self, plan: &Plan, region: &str) -> Result<Option<Minted>, Why> {
        let Self { client, owner } = self;
        for step in &plan.steps {
            self.take(step)
                .await
                .map_err(|error| step.failed(owner, &error))?;
        }
        let Some(name) = plan.mint.clone() else {
            return Ok(None);
        };
        let value = client
            .create_token(&owner.user(), &name, &owner.token_mark(region))
            .await;
        let value = value.map_err(|error| owner.call_failed("create a token for", &error))?;
        Ok(Some(Minted {
            name,
            value: value.expose_secret().into(),
        }))
    }

    /// A pool stays if it still holds something, which is then not ours to move.
    pub(super) async fn remove(self, pool: Option<&PoolId>) -> Result<Vec<String>, Why> {
        let mut kept = Vec::new();
        for step in self.look(pool).await?.removal(self.owner) {
            match (self.take(&step).await, &step) {
                (Ok(()), _) => {}
                (Err(error), Step::DeletePool(pool))
                    if error.to_string().contains("is not empty") =>
                {
                    kept.push(format!("pool {pool} is left as it is: {error}"));
                }
                (Err(error), _) => return Err(step.failed(self.owner, &error)),
            }
        }
        Ok(kept)
    }

    async fn take(self, step: &Step) -> Result<(), Error> {
        let (client, user, mark) = (self.client, self.owner.user(), self.owner.mark());
        match step {
            Step::CreatePool(pool) => client.create_pool(pool, &mark).await,
            Step::CreateUser => client.create_user(&user, &mark).await,
            Step::CreateRole(role, privileges) => client.create_role(role, privileges).await,
            Step::SetRole(role, privileges) => client.set_role(role, privileges).await,
            Step::Grant(entry, _) => client.grant(entry).await,
            Step::Revoke(entry) => client.revoke(entry).await,
            Step::ExpireToken(name, time) => client.expire_token(&user, name, *time).await,
            Step::DeleteToken(name) => client.delete_token(&user, name).await,
            Step::DeleteRole(role) => client.delete_role(role).await,
            Step::DeleteUser => client.delete_user(&user).await,
            Step::DeletePool(pool) => client.delete_pool(pool).await,
        }
    }
}
