//! Keeps the identity that a cluster may have in Proxmox, and removes it at the end.

mod calls;
mod secret;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capve_plan::{
    Reason, Why, annotation, cluster,
    provenance::Owned,
    scoped::{self, Delivery, Ledger, Minted, Owner, Plan, Region, Wish},
};
use capve_proxmox::{PowerState, Trust};
use futures::future::join_all;
use tokio::time::Instant;

use self::calls::Calls;
use super::{Pass, cleaners::is_missing};
use crate::controllers::{context::Halt, proxmox::Connection, standing::AtSite};

/// How soon a lost Secret, or a change by hand in Proxmox, is noticed.
const BETWEEN_CHECKS: Duration = Duration::from_mins(5);
const WHILE_AWAY: Duration = Duration::from_secs(30);
/// The pass after a new token is stored retires the old one.
const AFTER_MINTING: Duration = Duration::from_secs(1);

/// What is kept of a cluster's identity between its passes.
#[derive(Default)]
pub(super) struct Identity {
    /// By region: what was last found in order, and until when that is believed.
    checked: BTreeMap<String, (Wish, Minted, Instant)>,
}

/// A site that answers, and what is wished of it.
struct Visit<'a> {
    site: Option<&'a str>,
    connection: &'a Connection,
    wish: Wish,
}

impl Visit<'_> {
    fn region(&self) -> &str {
        scoped::region(self.site)
    }
}

/// One pass's work on the identity. Trouble at one site holds up no other, so it is collected.
struct Round {
    owner: Owner,
    delivery: Delivery,
    ledger: Ledger,
    troubles: Vec<Why>,
    delay: Duration,
}

impl Pass<'_> {
    /// Succeeds once the identity exists, and says when to look again.
    pub(super) async fn keep_identity(&mut self) -> Result<Option<Duration>, Halt> {
        let (Some(owner), Some(asked)) = (self.identity_owner(), self.infra.spec.identity.clone())
        else {
            return Ok(None);
        };
        let secret = self.identity_secret().await?;
        let mut round = Round {
            delivery: Delivery::read(secret.as_ref(), &owner)?,
            ledger: Ledger::of(&self.infra.metadata),
            owner,
            troubles: Vec::new(),
            delay: BETWEEN_CHECKS,
        };
        let sites = self.sites();
        let mut visits = round.visits(&sites, &asked)?;
        visits.retain(|visit| !self.identity.is_fresh(visit, &mut round));

        let plans = round
            .plan(visits, || self.context.entropy.uuid().as_fields().0)
            .await;
        // Written first, so that a deletion finds the site and a lost token is known for one.
        self.store_ledger(&round.ledger).await?;
        round.carry_out(plans, &mut self.identity).await;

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
            self.deliver(secret.as_ref(), &round.owner, data).await?;
            self.store_ledger(&round.ledger).await?;
        }
        match round.troubles.into_iter().next() {
            Some(why) => Err(why.into()),
            None => Ok(Some(round.delay)),
        }
    }

    /// Succeeds once nothing is left of the identity. If the cluster is given up, what cannot be
    /// removed at once is named and left.
    pub(super) async fn remove_identity(&mut self, is_given_up: bool) -> Result<(), Halt> {
        let Some(owner) = self.identity_owner() else {
            return Ok(());
        };
        let (ledger, mut sites) = (Ledger::of(&self.infra.metadata), self.sites());
        sites.retain(|site| !is_missing(site));
        let remove = async |site| {
            if is_given_up {
                self.check_unused(site, &owner)?;
            }
            clear(site, &owner).await
        };
        let outcomes = join_all(sites.iter().map(remove)).await;
        for (site, outcome) in sites.iter().zip(outcomes) {
            let name = site.name.as_deref();
            match outcome {
                Ok(kept) => kept.iter().for_each(|note| self.tell_of_orphan(note)),
                // Credentials that could never make an identity must not hold up the deletion.
                Err(why) if why.reason == Reason::MissingPrivilege && ledger.get(name).is_none() => {}
                Err(why) if is_given_up => self.tell_of_orphan(&format!(
                    "the token of user {user} stays valid until you run `pveum user delete {user}`: {}",
                    at(name, why).message,
                    user = owner.user()
                )),
                Err(why) => return Err(at(name, why).into()),
            }
        }
        // A ClusterResourceSet becomes an owner too, and would keep it from being collected.
        let secret = self.identity_secret().await?;
        if let Some(owned) = secret
            .as_ref()
            .and_then(|it| Owned::identity_secret(it, &owner))
        {
            self.context.kubernetes.delete(owned).await?;
        }
        Ok(())
    }

    /// People also give up a copy of a cluster, whose identity is the original's, and a cluster whose
    /// VMs they want to keep.
    fn check_unused(&self, site: &AtSite, owner: &Owner) -> Result<(), Why> {
        let inventory = site.connection.clone()?.inventory()?;
        let pool = Wish::pool(owner.id, &site.tenancy)?;
        let mut rows = inventory.resources.vms.iter();
        let running =
            rows.find(|row| row.pool.as_ref() == Some(&pool) && row.power == PowerState::Running);
        let message = match running {
            Some(row) => format!("VM {} still runs in its pool", row.vmid),
            None if self.cluster.is_none() => "the Cluster is gone, so this may be a copy".into(),
            None => return Ok(()),
        };
        Err(Why::new(Reason::IdentityConflict, message))
    }

    fn identity_owner(&self) -> Option<Owner> {
        let id = cluster::id_of(&self.infra).filter(|_| self.infra.spec.identity.is_some())?;
        Some(Owner {
            id,
            key: self.key.clone(),
        })
    }

    async fn store_ledger(&mut self, ledger: &Ledger) -> Result<(), Halt> {
        if *ledger != Ledger::of(&self.infra.metadata) {
            let text = ledger.to_string();
            self.edit(|edit| edit.annotation(annotation::IDENTITY, Some(&text)))
                .await?;
        }
        Ok(())
    }
}

impl Identity {
    fn is_fresh(&self, visit: &Visit<'_>, round: &mut Round) -> bool {
        let Some((wish, token, until)) = self.checked.get(visit.region()) else {
            return false;
        };
        let left = until.saturating_duration_since(Instant::now());
        let is_fresh =
            !left.is_zero() && *wish == visit.wish && Some(token) == round.stored(visit.site);
        if is_fresh {
            round.delay = round.delay.min(left);
        }
        is_fresh
    }
}

impl Round {
    fn stored(&self, site: Option<&str>) -> Option<&Minted> {
        Some(&self.delivery.0.get(scoped::region(site))?.token)
    }

    /// The sites that answer. One that does not is trouble only if it owes a token.
    fn visits<'a>(
        &mut self,
        sites: &'a [AtSite],
        asked: &capve_api::v1alpha2::Identity,
    ) -> Result<Vec<Visit<'a>>, Why> {
        let clash = |cause| {
            Why::new(
                Reason::InvalidSpec,
                format!("spec.identity: {cause}; name one site in both places"),
            )
        };
        let regions: BTreeSet<_> = sites
            .iter()
            .map(|site| scoped::region(site.name.as_deref()))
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
            let connection = at_site.connection.as_deref().map_err(Why::clone);
            match connection.and_then(|connection| Ok((connection, connection.inventory()?))) {
                // Both would have the same user, and each would undo the other's grants.
                Ok((_, inventory)) if !installations.insert(inventory.installation.clone()) => {
                    self.troubles.push(at(
                        site,
                        clash("the cluster reaches this Proxmox under two names"),
                    ));
                }
                Ok((connection, inventory)) => {
                    let wish = Wish::of(self.owner.id, asked, &at_site.tenancy, &inventory);
                    self.troubles.extend(wish.refusal().cloned());
                    visits.push(Visit {
                        site,
                        connection,
                        wish,
                    });
                }
                Err(_)
                    if self
                        .stored(site)
                        .is_some_and(|it| it.answers(asked.rotation.as_deref())) =>
                {
                    self.delay = WHILE_AWAY;
                }
                Err(why) => self.troubles.push(at(site, why)),
            }
        }
        Ok(visits)
    }

    async fn plan<'a>(
        &mut self,
        visits: Vec<Visit<'a>>,
        chance: impl Fn() -> u32,
    ) -> Vec<(Visit<'a>, Plan)> {
        let looks = visits.iter().map(|visit| {
            Calls::new(visit.connection, &self.owner).look(visit.wish.pool.as_ref().ok())
        });
        let (looks, mut plans) = (join_all(looks).await, Vec::new());
        for (visit, seen) in visits.into_iter().zip(looks) {
            let known = (self.stored(visit.site), self.ledger.get(visit.site));
            match seen.and_then(|seen| {
                seen.plan(&self.owner, visit.region(), &visit.wish, known, chance())
            }) {
                Ok(plan) => {
                    self.ledger.raise(visit.site, plan.delivered);
                    plans.push((visit, plan));
                }
                Err(why) => self.troubles.push(at(visit.site, why)),
            }
        }
        plans
    }

    async fn carry_out(&mut self, plans: Vec<(Visit<'_>, Plan)>, memory: &mut Identity) {
        let work = plans.iter().map(|(visit, plan)| {
            Calls::new(visit.connection, &self.owner).carry_out(plan, visit.region())
        });
        let outcomes = join_all(work).await;
        for ((visit, _), outcome) in plans.into_iter().zip(outcomes) {
            let region = visit.region().to_owned();
            memory.checked.remove(&region);
            match outcome {
                Ok(Some(token)) => {
                    self.ledger.raise(visit.site, token.generation());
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
                        .extend(token.map(|token| (region, (visit.wish, token, until))));
                }
                Err(why) => self.troubles.push(at(visit.site, why)),
            }
        }
    }

    /// Follows a change of the site's address.
    fn describe(&mut self, site: &AtSite) {
        let region = self
            .delivery
            .0
            .get_mut(scoped::region(site.name.as_deref()));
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

/// Gives a note for each pool that had to stay.
async fn clear(site: &AtSite, owner: &Owner) -> Result<Vec<String>, Why> {
    let connection = site.connection.clone()?;
    connection.inventory()?;
    let pool = Wish::pool(owner.id, &site.tenancy).ok();
    Calls::new(&connection, owner).remove(pool.as_ref()).await
}

fn at(site: Option<&str>, why: Why) -> Why {
    match site {
        Some(site) => Why::new(
            why.reason,
            format!("identity at ProxmoxSite {site}: {}", why.message),
        ),
        None => why,
    }
}
