//! Reconciles a cluster's own user, token and pool in Proxmox, and removes them with the cluster.

mod calls;
mod secret;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capve_backend::{ReconcileError, SiteContext, proxmox::Connection};
use capve_plan::{
    Cause, Reason, annotation, cluster, identity,
    identity::{Delivery, DesiredIdentity, Generations, IdentityPlan, Minted, Owner, Region},
    ownership::Owned,
};
use capve_proxmox::{PowerState, Trust};
use futures::future::join_all;
use tokio::time::Instant;

use self::calls::Calls;
use super::scope::ClusterScope;

/// How soon a lost Secret, or a change by hand in Proxmox, is noticed.
const BETWEEN_CHECKS: Duration = Duration::from_mins(5);
const WHILE_AWAY: Duration = Duration::from_secs(30);
/// The reconcile after a new token is stored retires the old token.
const AFTER_MINTING: Duration = Duration::from_secs(1);

/// The state of a cluster's identity between reconciles.
#[derive(Default)]
pub(super) struct Identity {
    /// By region, the identity and token that were last found correct, and when that check expires.
    checked: BTreeMap<String, (DesiredIdentity, Minted, Instant)>,
}

/// A reachable site, and the identity that it should have.
struct Visit<'a> {
    site: Option<&'a str>,
    connection: &'a Connection,
    desired: DesiredIdentity,
}

impl Visit<'_> {
    fn region(&self) -> &str {
        identity::region(self.site)
    }
}

/// One reconcile of the identity. Errors are collected, so that one site blocks no other.
struct Round {
    owner: Owner,
    delivery: Delivery,
    generations: Generations,
    troubles: Vec<Cause>,
    delay: Duration,
}

impl Identity {
    /// Succeeds once the identity exists, and returns when to reconcile again.
    pub(super) async fn reconcile(
        &mut self,
        scope: &mut ClusterScope<'_>,
    ) -> Result<Option<Duration>, ReconcileError> {
        let (Some(owner), Some(asked)) = (identity_owner(scope), scope.infra.spec.identity.clone())
        else {
            return Ok(None);
        };
        let secret = secret::read(scope).await?;
        let mut round = Round {
            delivery: Delivery::read(secret.as_ref(), &owner)?,
            generations: Generations::of(&scope.infra.metadata),
            owner,
            troubles: Vec::new(),
            delay: BETWEEN_CHECKS,
        };
        let sites = scope.sites();
        let mut visits = round.visits(&sites, &asked)?;
        visits.retain(|visit| !self.is_fresh(visit, &mut round));

        let plans = round
            .plan(visits, || scope.backend.entropy.uuid().as_fields().0)
            .await;
        // Generations are stored first, so that a deletion finds the site and a lost token shows.
        store_generations(scope, &round.generations).await?;
        round.carry_out(plans, self).await;

        for site in &sites {
            round.describe(site);
        }
        let authorities = sites
            .iter()
            .filter_map(|site| site.tenancy.site.as_ref()?.spec.root_ca.as_deref());
        let data = round.delivery.data(
            &round.owner,
            asked.csi == Some(true),
            &authorities.collect::<Vec<_>>(),
        );
        if secret.is_some() || !round.delivery.0.is_empty() {
            secret::deliver(scope, secret.as_ref(), &round.owner, data).await?;
            store_generations(scope, &round.generations).await?;
        }
        match round.troubles.into_iter().next() {
            Some(cause) => Err(cause.into()),
            None => Ok(Some(round.delay)),
        }
    }
}

/// Succeeds once nothing is left of the identity. If the cluster is given up, whatever cannot be
/// removed at once is reported and left.
pub(super) async fn remove(scope: &ClusterScope<'_>) -> Result<(), ReconcileError> {
    let is_given_up = scope.is_given_up();
    let Some(owner) = identity_owner(scope) else {
        return Ok(());
    };
    let (generations, mut sites) = (Generations::of(&scope.infra.metadata), scope.sites());
    sites.retain(|site| !site.is_missing());
    let clear_site = async |site| {
        if is_given_up {
            check_unused(scope, site, &owner)?;
        }
        clear(site, &owner).await
    };
    let outcomes = join_all(sites.iter().map(clear_site)).await;
    for (site, outcome) in sites.iter().zip(outcomes) {
        let name = site.name.as_deref();
        match outcome {
                Ok(kept) => kept.iter().for_each(|note| scope.publish_warning("Orphan", note)),
                // Credentials that could never make an identity must not hold up the deletion.
                Err(cause) if cause.reason == Reason::MissingPrivilege && generations.get(name).is_none() => {}
                Err(cause) if is_given_up => scope.publish_warning("Orphan", &format!(
                    "the token of user {user} stays valid until you run `pveum user delete {user}`: {}",
                    at(name, cause).message,
                    user = owner.user()
                )),
                Err(cause) => return Err(at(name, cause).into()),
            }
    }
    // A ClusterResourceSet also becomes an owner of the Secret, and would keep it from being
    // deleted.
    let secret = secret::read(scope).await?;
    if let Some(owned) = secret
        .as_ref()
        .and_then(|it| Owned::identity_secret(it, &owner))
    {
        capve_backend::delete(&scope.backend.kubernetes, owned).await?;
    }
    Ok(())
}

/// Fails if the identity may still be in use. Operators also give up a copy of a cluster, whose
/// identity is the original's, and a cluster whose VMs they want to keep.
fn check_unused(scope: &ClusterScope<'_>, site: &SiteContext, owner: &Owner) -> Result<(), Cause> {
    let inventory = site.connection.clone()?.inventory()?;
    let pool = DesiredIdentity::pool(owner.id, &site.tenancy)?;
    let mut rows = inventory.resources.vms.iter();
    let running =
        rows.find(|row| row.pool.as_ref() == Some(&pool) && row.power == PowerState::Running);
    let message = match running {
        Some(row) => format!("VM {} still runs in its pool", row.vmid),
        None if scope.cluster.is_none() => "the Cluster is gone, so this may be a copy".into(),
        None => return Ok(()),
    };
    Err(Cause::new(Reason::IdentityConflict, message))
}

fn identity_owner(scope: &ClusterScope<'_>) -> Option<Owner> {
    let id = cluster::id_of(&scope.infra).filter(|_| scope.infra.spec.identity.is_some())?;
    Some(Owner {
        id,
        key: scope.key.clone(),
    })
}

async fn store_generations(
    scope: &mut ClusterScope<'_>,
    generations: &Generations,
) -> Result<(), ReconcileError> {
    if *generations != Generations::of(&scope.infra.metadata) {
        let text = generations.to_string();
        scope
            .edit(|edit| edit.annotation(annotation::IDENTITY, Some(&text)))
            .await?;
    }
    Ok(())
}

impl Identity {
    fn is_fresh(&self, visit: &Visit<'_>, round: &mut Round) -> bool {
        let Some((desired, token, until)) = self.checked.get(visit.region()) else {
            return false;
        };
        let left = until.saturating_duration_since(Instant::now());
        let is_fresh =
            !left.is_zero() && *desired == visit.desired && Some(token) == round.stored(visit.site);
        if is_fresh {
            round.delay = round.delay.min(left);
        }
        is_fresh
    }
}

impl Round {
    fn stored(&self, site: Option<&str>) -> Option<&Minted> {
        Some(&self.delivery.0.get(identity::region(site))?.token)
    }

    /// Returns the reachable sites. An unreachable site is an error only if it needs a new token.
    fn visits<'a>(
        &mut self,
        sites: &'a [SiteContext],
        asked: &capve_api::v1alpha2::Identity,
    ) -> Result<Vec<Visit<'a>>, Cause> {
        let clash = |detail| {
            Cause::new(
                Reason::InvalidSpec,
                format!("spec.identity: {detail}; name one site in both places"),
            )
        };
        let regions: BTreeSet<_> = sites
            .iter()
            .map(|site| identity::region(site.name.as_deref()))
            .collect();
        if regions.len() < sites.len() {
            return Err(clash(
                "the cluster's own Proxmox and a site would both be the region \"default\"",
            ));
        }
        self.delivery
            .0
            .retain(|region, _| regions.contains(region.as_str()));

        let (mut visits, mut installations) = (Vec::new(), BTreeSet::new());
        for at_site in sites {
            let site = at_site.name.as_deref();
            let connection = at_site.connection.as_deref().map_err(Cause::clone);
            match connection.and_then(|connection| Ok((connection, connection.inventory()?))) {
                // Both sites would have the same user, and each would undo the other's grants.
                Ok((_, inventory)) if !installations.insert(inventory.installation.clone()) => {
                    self.troubles.push(at(
                        site,
                        clash("the cluster reaches this Proxmox under two names"),
                    ));
                }
                Ok((connection, inventory)) => {
                    let desired =
                        DesiredIdentity::of(self.owner.id, asked, &at_site.tenancy, &inventory);
                    self.troubles.extend(desired.refusal().cloned());
                    visits.push(Visit {
                        site,
                        connection,
                        desired,
                    });
                }
                Err(_)
                    if self
                        .stored(site)
                        .is_some_and(|it| it.observations(asked.rotation.as_deref())) =>
                {
                    self.delay = WHILE_AWAY;
                }
                Err(cause) => self.troubles.push(at(site, cause)),
            }
        }
        Ok(visits)
    }

    async fn plan<'a>(
        &mut self,
        visits: Vec<Visit<'a>>,
        chance: impl Fn() -> u32,
    ) -> Vec<(Visit<'a>, IdentityPlan)> {
        let reads = visits.iter().map(|visit| {
            Calls::new(visit.connection, &self.owner).observe(visit.desired.pool.as_ref().ok())
        });
        let (reads, mut plans) = (join_all(reads).await, Vec::new());
        for (visit, seen) in visits.into_iter().zip(reads) {
            let known = (self.stored(visit.site), self.generations.get(visit.site));
            match seen.and_then(|seen| {
                seen.plan(&self.owner, visit.region(), &visit.desired, known, chance())
            }) {
                Ok(plan) => {
                    self.generations.raise(visit.site, plan.delivered);
                    plans.push((visit, plan));
                }
                Err(cause) => self.troubles.push(at(visit.site, cause)),
            }
        }
        plans
    }

    async fn carry_out(&mut self, plans: Vec<(Visit<'_>, IdentityPlan)>, memory: &mut Identity) {
        let work = plans.iter().map(|(visit, plan)| {
            Calls::new(visit.connection, &self.owner).carry_out(plan, visit.region())
        });
        let outcomes = join_all(work).await;
        for ((visit, _), outcome) in plans.into_iter().zip(outcomes) {
            let region = visit.region().to_owned();
            memory.checked.remove(&region);
            match outcome {
                Ok(Some(token)) => {
                    self.generations.raise(visit.site, token.generation());
                    self.delivery
                        .0
                        .insert(region, reach(visit.connection, token));
                    self.delay = AFTER_MINTING;
                }
                Ok(None) => {
                    let until = Instant::now() + BETWEEN_CHECKS;
                    let token = self.stored(visit.site).cloned();
                    memory
                        .checked
                        .extend(token.map(|token| (region, (visit.desired, token, until))));
                }
                Err(cause) => self.troubles.push(at(visit.site, cause)),
            }
        }
    }

    /// Updates the site's URL and trust in the Secret's data, in case they have changed.
    fn describe(&mut self, site: &SiteContext) {
        let region = self
            .delivery
            .0
            .get_mut(identity::region(site.name.as_deref()));
        if let (Some(region), Ok(connection)) = (region, &site.connection) {
            *region = reach(connection, region.token.clone());
        }
    }
}

fn reach(connection: &Connection, token: Minted) -> Region {
    Region {
        url: format!("{}/api2/json", connection.access.endpoint),
        is_insecure: connection.access.trust == Trust::Insecure,
        token,
    }
}

/// Removes the identity at one site, and returns a note for each pool that had to stay.
async fn clear(site: &SiteContext, owner: &Owner) -> Result<Vec<String>, Cause> {
    let connection = site.connection.clone()?;
    connection.inventory()?;
    let pool = DesiredIdentity::pool(owner.id, &site.tenancy).ok();
    Calls::new(&connection, owner).remove(pool.as_ref()).await
}

fn at(site: Option<&str>, cause: Cause) -> Cause {
    match site {
        Some(site) => Cause::new(
            cause.reason,
            format!("identity at ProxmoxSite {site}: {}", cause.message),
        ),
        None => cause,
    }
}
