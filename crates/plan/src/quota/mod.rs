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
    let add = |sum: Usage, one| sum.with(one, u64::saturating_add);
    usages.into_iter().fold(Usage::default(), add)
}

/// One machine's share of its tenant's usage.
#[derive(Clone, Copy, Debug)]
pub struct Charge<'a> {
    /// The machine's site.
    pub site: Option<&'a str>,
    /// The machines that this one may replace, or be replaced by.
    pub group: &'a Group,
    /// The resources that the machine has.
    pub usage: Usage,
    /// Whether the machine is being deleted or replaced.
    pub is_outgoing: bool,
}

/// All that counts against one tenant.
#[derive(Default)]
pub struct Account<'a> {
    /// The quotas of the tenant.
    pub quotas: &'a [Arc<ProxmoxQuota>],
    /// The tenant's machines, except the one that is being checked.
    pub charges: Vec<Charge<'a>>,
    /// The admitted clusters that are not complete yet, except the one that is being checked.
    pub orders: Vec<(ClusterId, &'a Order)>,
    /// A machine of the tenant whose record cannot be read, so that its usage is unknown.
    pub uncounted: Option<&'a Key>,
}

impl<'a> Charge<'a> {
    /// The charge for a machine. `is_outdated` says that a rollout is going to replace it.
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
        let charges = self.charges.iter();
        charges.filter(move |charge| scope.is_none() || scope == charge.site)
    }

    fn used(&self, scope: Option<&str>) -> Usage {
        sum(self.charges_in(scope).map(|charge| charge.usage))
    }

    /// What the orders for which `count` is true have yet to take.
    fn reserved(&self, scope: Option<&str>, count: impl Fn(ClusterId, &Order) -> bool) -> Usage {
        let outstanding = |&(cluster, order): &(ClusterId, &Order)| {
            let charges = self.charges_in(scope);
            let made = charges.filter(|charge| charge.group.cluster == cluster);
            let taken = sum(made.map(|charge| charge.usage));
            order.need(scope).with(taken, u64::saturating_sub)
        };
        let orders = self.orders.iter();
        let counted = orders.filter(|(cluster, order)| count(*cluster, order));
        sum(counted.map(outstanding))
    }

    fn check_counted(&self) -> Result<(), Cause> {
        let Some(machine) = self.uncounted.filter(|_| !self.quotas.is_empty()) else {
            return Ok(());
        };
        let message = format!(
            "the tenant's usage is not known while the record of ProxmoxMachine {machine} cannot \
             be read"
        );
        Err(Cause::new(Reason::QuotaExceeded, message))
    }

    /// Fails if a machine does not fit. An existing machine `had` some usage, and only its gain is
    /// checked. A new one may take the place of outgoing machines of its group.
    pub fn admit_machine(&self, machine: &Charge<'_>, had: Option<Usage>) -> Result<(), Cause> {
        self.check_counted()?;
        let own = machine.group.cluster;
        // If more has been admitted than fits, the earlier order goes first.
        let own_order = self.orders.iter().find(|(cluster, _)| *cluster == own);
        let own_turn = own_order.map(|(_, order)| (order.at, own));
        let is_ahead =
            |cluster, order: &Order| own_turn.is_none_or(|turn| (order.at, cluster) < turn);
        let what = had.map_or("the machine", |_| "the resize");
        let before = had.unwrap_or_default();
        let gain = machine.usage.with(before, u64::saturating_sub);

        for quota in self.quotas {
            let scope = scope(quota);
            if scope.is_some() && scope != machine.site {
                continue;
            }
            let mut outgoing: Vec<_> = (self.charges_in(scope))
                .filter(|other| had.is_none() && other.is_outgoing && other.group == machine.group)
                .map(|other| other.usage)
                .collect();
            outgoing.sort_by_key(|usage| Reverse(usage.into_array()));
            outgoing.truncate(quota.spec.rollout_allowance.unwrap_or(1).into());
            let used = self.used(scope).with(sum(outgoing), u64::saturating_sub);
            let taken = sum([used, before, self.reserved(scope, is_ahead)]);
            fit(quota, what, gain, taken)?;
        }
        Ok(())
    }

    /// Fails unless all of a new cluster fits.
    pub fn admit_cluster(&self, order: &Order) -> Result<(), Cause> {
        self.check_counted()?;
        self.quotas.iter().try_for_each(|quota| {
            let scope = scope(quota);
            let taken = sum([self.used(scope), self.reserved(scope, |_, _| true)]);
            fit(quota, "the cluster", order.need(scope), taken)
        })
    }
}

fn fit(quota: &ProxmoxQuota, what: &str, need: Usage, taken: Usage) -> Result<(), Cause> {
    let figures = need.with(taken, |need, taken| (need, taken));
    let lacks = figures.with(quota.spec.limits, |(need, taken), limit| {
        let limit = limit?;
        let room = limit.saturating_sub(taken);
        (need > room).then(|| format!("{need} with room for {room} of {limit}"))
    });
    let lacks = Usage::NAMES.into_iter().zip(lacks.into_array());
    let lacks = lacks.filter_map(|(name, lack)| Some(format!("{name} {}", lack?)));
    let lacks: Vec<_> = lacks.collect();
    if lacks.is_empty() {
        return Ok(());
    }
    let name = quota.metadata.name.as_deref().unwrap_or_default();
    let tenant = &quota.spec.tenant;
    let message = format!(
        "ProxmoxQuota {name} of the tenant {tenant} is short: {what} needs {}",
        lacks.join("; ")
    );
    Err(Cause::new(Reason::QuotaExceeded, message))
}
