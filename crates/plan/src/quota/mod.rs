//! Counts what a tenant uses, and says whether more fits.

mod order;
mod status;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, sync::Arc};

use capve_api::v1alpha2::{Amounts, ProxmoxQuota};

pub use self::{
    order::{Order, Part},
    status::status,
};
use crate::{
    Cause, Key, Reason,
    mark::ClusterId,
    record::Sizes,
    scheduler::{Group, Reservation},
};

/// What some machines have together.
pub type Usage = Amounts<u64>;

/// What one machine has.
pub fn usage(sizes: Sizes, disk_gib: u64) -> Usage {
    Usage {
        machines: 1,
        vcpus: sizes.cpus(),
        memory_mib: sizes.memory_mib,
        disk_gib,
    }
}

fn sum(usages: impl IntoIterator<Item = Usage>) -> Usage {
    usages.into_iter().fold(Usage::default(), |sum, one| {
        sum.with(one, u64::saturating_add)
    })
}

/// One machine's share of its tenant's usage.
#[derive(Clone, Copy, Debug)]
pub struct Charge<'a> {
    /// Its site.
    pub site: Option<&'a str>,
    /// The machines that it may replace, or be replaced by.
    pub group: &'a Group,
    /// What it has.
    pub usage: Usage,
    /// Whether it is being deleted or replaced.
    pub is_outgoing: bool,
}

/// All that counts against one tenant.
#[derive(Default)]
pub struct Account<'a> {
    /// The quotas of the tenant.
    pub quotas: &'a [Arc<ProxmoxQuota>],
    /// Its machines, but for the one that is being judged.
    pub charges: Vec<Charge<'a>>,
    /// Its clusters that have been admitted and are not complete, but for the one that is being judged.
    pub orders: Vec<(ClusterId, &'a Order)>,
    /// One of its machines whose record cannot be read, so that nobody knows what it takes.
    pub uncounted: Option<&'a Key>,
}

impl<'a> Charge<'a> {
    /// What a machine counts as. `is_outdated` says that a rollout is going to replace it.
    pub fn of(reservation: &'a Reservation, is_outdated: bool) -> Self {
        Self {
            site: reservation.site.as_deref(),
            group: &reservation.group,
            usage: usage(reservation.sizes, reservation.disk_gib),
            is_outgoing: is_outdated || reservation.is_leaving,
        }
    }
}

fn scope(quota: &ProxmoxQuota) -> Option<&str> {
    Some(&quota.spec.site_ref.as_ref()?.name)
}

impl Account<'_> {
    fn charges_in(&self, scope: Option<&str>) -> impl Iterator<Item = &Charge<'_>> {
        self.charges
            .iter()
            .filter(move |charge| scope.is_none() || scope == charge.site)
    }

    fn used(&self, scope: Option<&str>) -> Usage {
        sum(self.charges_in(scope).map(|charge| charge.usage))
    }

    /// What the orders that `count` have yet to take.
    fn reserved(&self, scope: Option<&str>, count: impl Fn(ClusterId, &Order) -> bool) -> Usage {
        let outstanding = |&(cluster, order): &(ClusterId, &Order)| {
            let made = self
                .charges_in(scope)
                .filter(|charge| charge.group.cluster == cluster);
            order
                .need(scope)
                .with(sum(made.map(|charge| charge.usage)), u64::saturating_sub)
        };
        sum(self
            .orders
            .iter()
            .filter(|(cluster, order)| count(*cluster, order))
            .map(outstanding))
    }

    fn check_counted(&self) -> Result<(), Cause> {
        let Some(machine) = self.uncounted.filter(|_| !self.quotas.is_empty()) else {
            return Ok(());
        };
        let message = format!(
            "the tenant's usage is not known while the record of ProxmoxMachine {machine} cannot be read"
        );
        Err(Cause::new(Reason::QuotaExceeded, message))
    }

    /// Fails if a machine does not fit. One that exists `had` something, and is judged only on what
    /// it gains. A new one may take the place of outgoing machines of its group.
    pub fn admit_machine(&self, machine: &Charge<'_>, had: Option<Usage>) -> Result<(), Cause> {
        self.check_counted()?;
        let own = machine.group.cluster;
        // Should more have been promised than there is, the earlier order goes first.
        let own_turn = self
            .orders
            .iter()
            .find(|(cluster, _)| *cluster == own)
            .map(|(_, order)| (order.at, own));
        let is_ahead =
            |cluster, order: &Order| own_turn.is_none_or(|turn| (order.at, cluster) < turn);
        for quota in self
            .quotas
            .iter()
            .filter(|quota| scope(quota).is_none() || scope(quota) == machine.site)
        {
            let scope = scope(quota);
            let mut outgoing: Vec<_> = (self.charges_in(scope))
                .filter(|other| had.is_none() && other.is_outgoing && other.group == machine.group)
                .map(|other| other.usage)
                .collect();
            outgoing.sort_by_key(|usage| Reverse(usage.into_array()));
            outgoing.truncate(quota.spec.rollout_allowance.unwrap_or(1).into());
            let taken = sum([
                self.used(scope).with(sum(outgoing), u64::saturating_sub),
                had.unwrap_or_default(),
                self.reserved(scope, is_ahead),
            ]);
            let gain = machine
                .usage
                .with(had.unwrap_or_default(), u64::saturating_sub);
            fit(
                quota,
                if had.is_some() {
                    "the resize"
                } else {
                    "the machine"
                },
                gain,
                taken,
            )?;
        }
        Ok(())
    }

    /// Fails unless all of a new cluster fits.
    pub fn admit_cluster(&self, order: &Order) -> Result<(), Cause> {
        self.check_counted()?;
        self.quotas.iter().try_for_each(|quota| {
            let scope = scope(quota);
            fit(
                quota,
                "the cluster",
                order.need(scope),
                sum([self.used(scope), self.reserved(scope, |_, _| true)]),
            )
        })
    }
}

fn fit(quota: &ProxmoxQuota, what: &str, need: Usage, taken: Usage) -> Result<(), Cause> {
    let figures = need
        .with(taken, |need, taken| (need, taken))
        .with(quota.spec.limits, |pair, limit| (pair, limit));
    let lacks = Usage::NAMES
        .into_iter()
        .zip(figures.into_array())
        .filter_map(|(name, ((need, taken), limit))| {
            let room = limit?.saturating_sub(taken);
            (need > room).then(|| {
                format!(
                    "{name} {need} with room for {room} of {}",
                    limit.unwrap_or_default()
                )
            })
        });
    let lacks: Vec<_> = lacks.collect();
    if lacks.is_empty() {
        return Ok(());
    }
    let (name, tenant) = (
        quota.metadata.name.as_deref().unwrap_or_default(),
        &quota.spec.tenant,
    );
    let message = format!(
        "ProxmoxQuota {name} of the tenant {tenant} is short: {what} needs {}",
        lacks.join("; ")
    );
    Err(Cause::new(Reason::QuotaExceeded, message))
}
