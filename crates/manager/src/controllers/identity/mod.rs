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
const WHILE_UNREACHABLE: Duration = Duration::from_secs(30);
/// The reconcile after a new token is stored retires the old token.
const AFTER_MINTING: Duration = Duration::from_secs(1);

/// The state of a cluster's identity between reconciles.
#[derive(Default)]
pub(super) struct Identity {
    /// By region, the identity and token that were last found correct, and when that check expires.
    checked: BTreeMap<String, (DesiredIdentity, Minted, Instant)>,
}

/// A reachable site, and the identity that it should have.
struct Target<'a> {
    site: Option<&'a str>,
    connection: &'a Connection,
    desired: DesiredIdentity,
}

impl Target<'_> {
    fn region(&self) -> &str {
        identity::region(self.site)
    }
}

/// One reconcile of the identity. Errors are collected, so that one site blocks no other.
struct Round {
    owner: Owner,
    delivery: Delivery,
    generations: Generations,
    errors: Vec<Cause>,
    delay: Duration,
}

impl Identity {
    /// Succeeds once the identity exists, and returns when to reconcile again.
    pub(super) async fn reconcile(
        &mut self,
        scope: &mut ClusterScope<'_>,
    ) -> Result<Option<Duration>, ReconcileError> {
        let (Some(owner), Some(spec)) = (identity_owner(scope), scope.infra.spec.identity.clone())
        else {
            return Ok(None);
        };
        let secret = secret::read(scope).await?;
        let mut round = Round {
            delivery: Delivery::read(secret.as_ref(), &owner)?,
            generations: Generations::of(&scope.infra.metadata),
            owner,
            errors: Vec::new(),
            delay: BETWEEN_CHECKS,
        };
        let sites = scope.sites();
        let mut targets = round.targets(&sites, &spec)?;
        targets.retain(|target| !self.is_fresh(target, &mut round));

        let random = || scope.backend.entropy.uuid().as_fields().0;
        let plans = round.plan(targets, random).await;
        // Generations are stored first, so that a deletion finds the site and a lost token shows.
        store_generations(scope, &round.generations).await?;
        round.apply(plans, self).await;

        for site in &sites {
            round.update_address(site);
        }
        let defined = sites.iter().filter_map(|site| site.tenancy.site.as_ref());
        let authorities: Vec<_> = defined
            .filter_map(|it| it.spec.root_ca.as_deref())
            .collect();
        let has_csi = spec.csi == Some(true);
        let data = round.delivery.data(&round.owner, has_csi, &authorities);
        if secret.is_some() || !round.delivery.0.is_empty() {
            secret::deliver(scope, secret.as_ref(), &round.owner, data).await?;
            store_generations(scope, &round.generations).await?;
        }
        match round.errors.into_iter().next() {
            Some(cause) => Err(cause.into()),
            None => Ok(Some(round.delay)),
        }
    }

    fn is_fresh(&self, target: &Target<'_>, round: &mut Round) -> bool {
        let Some((desired, token, until)) = self.checked.get(target.region()) else {
            return false;
        };
        let left = until.saturating_duration_since(Instant::now());
        let is_fresh = !left.is_zero()
            && *desired == target.desired
            && Some(token) == round.stored(target.site);
        if is_fresh {
            round.delay = round.delay.min(left);
        }
        is_fresh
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
            Ok(kept) => kept
                .iter()
                .for_each(|note| scope.publish_warning("Orphan", note)),
            // Credentials that could never make an identity must not hold up the deletion.
            Err(cause)
                if cause.reason == Reason::MissingPrivilege && generations.get(name).is_none() => {}
            Err(cause) if is_given_up => {
                let (user, detail) = (owner.user(), with_site(name, cause).message);
                let note = format!(
                    "the token of user {user} stays valid until you run \
                     `pveum user delete {user}`: {detail}"
                );
                scope.publish_warning("Orphan", &note);
            }
            Err(cause) => return Err(with_site(name, cause).into()),
        }
    }
    // Delete the Secret explicitly: a ClusterResourceSet becomes an owner too, and would keep it.
    let secret = secret::read(scope).await?;
    if let Some(secret) = &secret
        && let Some(owned) = Owned::identity_secret(secret, &owner)
    {
        capve_backend::delete(scope.kubernetes(), owned).await?;
    }
    Ok(())
}

/// Fails if the identity may still be in use. Operators also give up a copy of a cluster, whose
/// identity is the original's, and a cluster whose VMs they want to keep.
fn check_unused(scope: &ClusterScope<'_>, site: &SiteContext, owner: &Owner) -> Result<(), Cause> {
    let inventory = site.inventory()?;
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
        scope.annotate(annotation::IDENTITY, Some(&text)).await?;
    }
    Ok(())
}

impl Round {
    fn stored(&self, site: Option<&str>) -> Option<&Minted> {
        Some(&self.delivery.0.get(identity::region(site))?.token)
    }

    /// Returns the reachable sites. An unreachable site is an error only if it needs a new token.
    fn targets<'a>(
        &mut self,
        sites: &'a [SiteContext],
        spec: &capve_api::v1alpha2::Identity,
    ) -> Result<Vec<Target<'a>>, Cause> {
        let clash = |detail| {
            let message = format!("spec.identity: {detail}; name one site in both places");
            Cause::new(Reason::InvalidSpec, message)
        };
        let regions: BTreeSet<_> = sites.iter().map(region_of).collect();
        if regions.len() < sites.len() {
            return Err(clash(
                "the cluster's own Proxmox and a site would both be the region \"default\"",
            ));
        }
        let delivered = &mut self.delivery.0;
        delivered.retain(|region, _| regions.contains(region.as_str()));

        let (mut targets, mut installations) = (Vec::new(), BTreeSet::new());
        for at_site in sites {
            let site = at_site.name.as_deref();
            let is_current = |token: &Minted| token.matches_rotation(spec.rotation.as_deref());
            let connection = at_site.connection.as_deref().map_err(Cause::clone);
            match connection.and_then(|connection| Ok((connection, connection.inventory()?))) {
                // Both sites would have the same user, and each would undo the other's grants.
                Ok((_, inventory)) if !installations.insert(inventory.installation.clone()) => {
                    let cause = clash("the cluster reaches this Proxmox under two names");
                    self.errors.push(with_site(site, cause));
                }
                Ok((connection, inventory)) => {
                    let desired =
                        DesiredIdentity::of(self.owner.id, spec, &at_site.tenancy, &inventory);
                    self.errors.extend(desired.refusal().cloned());
                    targets.push(Target {
                        site,
                        connection,
                        desired,
                    });
                }
                Err(_) if self.stored(site).is_some_and(is_current) => {
                    self.delay = WHILE_UNREACHABLE;
                }
                Err(cause) => self.errors.push(with_site(site, cause)),
            }
        }
        Ok(targets)
    }

    async fn plan<'a>(
        &mut self,
        targets: Vec<Target<'a>>,
        random: impl Fn() -> u32,
    ) -> Vec<(Target<'a>, IdentityPlan)> {
        let reads = targets.iter().map(|target| {
            Calls::new(target.connection, &self.owner).observe(target.desired.pool.as_ref().ok())
        });
        let (reads, mut plans) = (join_all(reads).await, Vec::new());
        for (target, observed) in targets.into_iter().zip(reads) {
            let known = (self.stored(target.site), self.generations.get(target.site));
            let (region, desired) = (target.region(), &target.desired);
            match observed.and_then(|it| it.plan(&self.owner, region, desired, known, random())) {
                Ok(plan) => {
                    self.generations.raise(target.site, plan.delivered);
                    plans.push((target, plan));
                }
                Err(cause) => self.errors.push(with_site(target.site, cause)),
            }
        }
        plans
    }

    async fn apply(&mut self, plans: Vec<(Target<'_>, IdentityPlan)>, state: &mut Identity) {
        let work = plans.iter().map(|(target, plan)| {
            Calls::new(target.connection, &self.owner).apply(plan, target.region())
        });
        let outcomes = join_all(work).await;
        for ((target, _), outcome) in plans.into_iter().zip(outcomes) {
            let region = target.region().to_owned();
            state.checked.remove(&region);
            match outcome {
                Ok(Some(token)) => {
                    self.generations.raise(target.site, token.generation());
                    let entry = region_entry(target.connection, token);
                    self.delivery.0.insert(region, entry);
                    self.delay = AFTER_MINTING;
                }
                Ok(None) => {
                    let until = Instant::now() + BETWEEN_CHECKS;
                    let token = self.stored(target.site).cloned();
                    let entry = token.map(|token| (region, (target.desired, token, until)));
                    state.checked.extend(entry);
                }
                Err(cause) => self.errors.push(with_site(target.site, cause)),
            }
        }
    }

    /// Updates the site's URL and trust in the Secret's data, in case they have changed.
    fn update_address(&mut self, site: &SiteContext) {
        let region = self.delivery.0.get_mut(region_of(site));
        if let (Some(region), Ok(connection)) = (region, &site.connection) {
            *region = region_entry(connection, region.token.clone());
        }
    }
}

fn region_of(site: &SiteContext) -> &str {
    identity::region(site.name.as_deref())
}

fn region_entry(connection: &Connection, token: Minted) -> Region {
    Region {
        url: format!("{}/api2/json", connection.access.endpoint),
        is_insecure: connection.access.trust == Trust::Insecure,
        token,
    }
}

/// Removes the identity at one site, and returns a note for each pool that had to stay.
async fn clear(site: &SiteContext, owner: &Owner) -> Result<Vec<String>, Cause> {
    let connection = site.connection()?;
    connection.inventory()?;
    let pool = DesiredIdentity::pool(owner.id, &site.tenancy).ok();
    Calls::new(&connection, owner).remove(pool.as_ref()).await
}

fn with_site(site: Option<&str>, cause: Cause) -> Cause {
    let Some(site) = site else { return cause };
    let message = format!("identity at ProxmoxSite {site}: {}", cause.message);
    Cause::new(cause.reason, message)
}
