//! What our machines take of each installation and each quota.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxMachine};
use capve_plan::{
    Cause, Inventory, Key, cluster,
    mark::ClusterId,
    quota::{Account, Charge, Order},
    record::Record,
    scheduler,
    scheduler::{Candidate, Growth, Progress, Requirements, Reservation},
};
use capve_proxmox::Vmid;
use parking_lot::Mutex;

use crate::caches::Tenant;

/// The reservations of all machines. A new leader rebuilds them from the records.
#[derive(Default)]
pub struct SchedulerCache(Mutex<State>);

#[derive(Default)]
struct State {
    /// The reservations, by installation and then by machine.
    reservations: BTreeMap<String, BTreeMap<Key, Reservation>>,
    /// The machines that found no room.
    waiting: BTreeSet<Key>,
    /// The machines whose record is left from a try that made nothing. They count in no quota, or two
    /// of them could wait for each other.
    vacant: BTreeSet<Key>,
    /// The machines whose record cannot be read.
    unreadable: BTreeSet<Key>,
    /// The admitted order of each ProxmoxCluster.
    orders: BTreeMap<Key, (ClusterId, Order)>,
}

impl SchedulerCache {
    /// Sets a machine's reservation from its record. If that frees room, gives the machines that
    /// wait for some.
    pub fn follow(&self, key: &Key, machine: Option<&ProxmoxMachine>) -> BTreeSet<Key> {
        let record = machine.map(|machine| Record::of(&machine.metadata));
        let mut state = self.0.lock();
        state.unreadable.remove(key);
        if matches!(record, Some(Err(_))) {
            state.unreadable.insert(key.clone());
            return BTreeSet::new();
        }
        let record = record.and_then(Result::ok).flatten();
        let before = state.remove(key);
        match machine.zip(record) {
            Some((machine, record)) => {
                let reservation = Reservation::of(machine, &record);
                let share = |reservation: &Reservation| {
                    (Charge::of(reservation, false).usage, reservation.is_leaving)
                };
                let is_as_before = before
                    .as_ref()
                    .is_none_or(|before| share(before) == share(&reservation));
                state.insert(&record.installation, key, reservation);
                if is_as_before {
                    BTreeSet::new()
                } else {
                    std::mem::take(&mut state.waiting)
                }
            }
            None if before.is_some() => {
                state.vacant.remove(key);
                std::mem::take(&mut state.waiting)
            }
            None => BTreeSet::new(),
        }
    }

    /// Makes a cluster's order what its annotation says.
    pub fn follow_order(&self, key: &Key, infra: Option<&ProxmoxCluster>) {
        let staying = infra.filter(|infra| infra.metadata.deletion_timestamp.is_none());
        let order = staying.and_then(|infra| cluster::id_of(infra).zip(Order::of(&infra.metadata)));
        let mut state = self.0.lock();
        state.orders.remove(key);
        state.orders.extend(order.map(|order| (key.clone(), order)));
    }

    /// Checks and reserves in one step what a new cluster needs.
    pub fn admit(
        &self,
        key: &Key,
        id: ClusterId,
        order: &Order,
        tenant: &Tenant,
    ) -> Result<(), Cause> {
        let mut state = self.0.lock();
        state.orders.remove(key);
        state.account(tenant, None).admit_cluster(order)?;
        state.orders.insert(key.clone(), (id, order.clone()));
        Ok(())
    }

    /// Reads what a tenant uses.
    pub fn with_account<T>(&self, tenant: &Tenant, read: impl FnOnce(&Account<'_>) -> T) -> T {
        read(&self.0.lock().account(tenant, None))
    }

    /// Places a machine and reserves its room in one step, so that no two count on the same room.
    /// `pick` gets the VMIDs that other machines have reserved.
    pub fn reserve(
        &self,
        key: &Key,
        requirements: &Requirements,
        inventory: &Inventory,
        tenant: &Tenant,
        pick: impl FnOnce(BTreeSet<Vmid>) -> Result<Vmid, Cause>,
    ) -> Result<(Candidate, Vmid), Cause> {
        let mut state = self.0.lock();
        state.waiting.insert(key.clone());
        let installation = &inventory.installation;
        let own = state
            .reservations
            .get(installation)
            .and_then(|reservations| reservations.get(key));
        let held = own
            .filter(|own| own.progress == Progress::Tentative)
            .map(|own| own.host.clone());
        if own.is_some() {
            state.vacant.insert(key.clone());
        }
        let candidate = scheduler::place(
            requirements,
            inventory,
            state.others(installation, key),
            held.as_ref(),
        )?;
        let vmid = pick(state.others(installation, key).map(|it| it.vmid).collect())?;
        let reservation = Reservation::tentative(vmid, candidate, requirements);
        state
            .account(tenant, Some(key))
            .admit_machine(&Charge::of(&reservation, false), None)?;
        state.remove(key);
        state.insert(installation, key, reservation);
        state.waiting.remove(key);
        state.vacant.remove(key);
        Ok((candidate.clone(), vmid))
    }

    /// Checks and reserves in one step the room that a machine's VM needs to grow.
    pub fn grow(
        &self,
        key: &Key,
        growth: &Growth,
        inventory: &Inventory,
        tenant: &Tenant,
    ) -> Result<(), Cause> {
        let mut state = self.0.lock();
        state.waiting.insert(key.clone());
        scheduler::check_growth(
            growth,
            inventory,
            state.others(&inventory.installation, key),
        )?;
        let own = state.all().find(|(machine, _)| *machine == key);
        if let Some((_, own)) = own {
            let grown = Reservation {
                sizes: growth.to,
                disk_gib: growth.disk_gib,
                progress: Progress::Growing,
                ..own.clone()
            };
            state.account(tenant, Some(key)).admit_machine(
                &Charge::of(&grown, false),
                Some(Charge::of(own, false).usage),
            )?;
            state.remove(key);
            state.insert(&inventory.installation, key, grown);
        }
        state.waiting.remove(key);
        Ok(())
    }

    /// The machines at a site.
    pub fn machines_of_site(&self, site: &str) -> Vec<Key> {
        let state = self.0.lock();
        let there = state
            .all()
            .filter(|(_, reservation)| reservation.site.as_deref() == Some(site));
        there.map(|(key, _)| key.clone()).collect()
    }

    /// The number of machines of each namespace at each site.
    pub fn census(&self) -> BTreeMap<(String, Option<String>), u64> {
        let mut counts = BTreeMap::new();
        for (key, reservation) in self.0.lock().all() {
            *counts
                .entry((key.namespace.clone(), reservation.site.clone()))
                .or_default() += 1;
        }
        counts
    }

    /// The VMIDs that are reserved in an installation.
    pub fn vmids(&self, installation: &str) -> BTreeSet<Vmid> {
        let state = self.0.lock();
        let reservations = state.reservations.get(installation).into_iter().flatten();
        reservations
            .map(|(_, reservation)| reservation.vmid)
            .collect()
    }

    /// The machines that have these VMIDs.
    pub fn machines_at(&self, installation: &str, vmids: &BTreeSet<Vmid>) -> Vec<Key> {
        let state = self.0.lock();
        let reservations = state.reservations.get(installation).into_iter().flatten();
        reservations
            .filter(|(_, reservation)| vmids.contains(&reservation.vmid))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Takes the machines that wait for room, so that they can be enqueued.
    pub fn take_waiting(&self) -> BTreeSet<Key> {
        std::mem::take(&mut self.0.lock().waiting)
    }
}

impl State {
    fn insert(&mut self, installation: &str, key: &Key, reservation: Reservation) {
        let there = self.reservations.entry(installation.into()).or_default();
        there.insert(key.clone(), reservation);
    }

    fn remove(&mut self, key: &Key) -> Option<Reservation> {
        self.reservations
            .values_mut()
            .find_map(|reservations| reservations.remove(key))
    }

    fn all(&self) -> impl Iterator<Item = (&Key, &Reservation)> {
        self.reservations.values().flatten()
    }

    fn others(&self, installation: &str, key: &Key) -> impl Iterator<Item = &Reservation> {
        let reservations = self.reservations.get(installation).into_iter().flatten();
        reservations
            .filter(move |(other, _)| *other != key)
            .map(|(_, reservation)| reservation)
    }

    fn account<'a>(&'a self, tenant: &'a Tenant, without: Option<&Key>) -> Account<'a> {
        let is_tenants = |key: &Key| tenant.namespaces.contains(&key.namespace);
        let counted = self.all().filter(|(key, _)| {
            is_tenants(key) && Some(*key) != without && !self.vacant.contains(key)
        });
        let orders = self.orders.iter().filter(|(key, _)| is_tenants(key));
        Account {
            quotas: &tenant.quotas,
            uncounted: self.unreadable.iter().find(|key| is_tenants(key)),
            charges: counted
                .map(|(key, reservation)| Charge::of(reservation, tenant.outgoing.contains(key)))
                .collect(),
            orders: orders.map(|(_, (id, order))| (*id, order)).collect(),
        }
    }
}
