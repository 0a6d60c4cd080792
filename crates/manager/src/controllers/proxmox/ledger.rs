//! What our machines take of each installation, those that Proxmox does not show yet included.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{
    Inventory, Key, Why,
    placement::{self, Booking, Demand},
    record::Record,
};
use capve_proxmox::{NodeName, Storage, Vmid};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Ledger(Mutex<State>);

#[derive(Default)]
struct State {
    /// By installation, then by machine.
    bookings: BTreeMap<String, BTreeMap<Key, Booking>>,
    /// The machines that found no room.
    waiting: BTreeSet<Key>,
}

impl Ledger {
    /// Makes a machine's booking what its record says. If that frees room, gives the machines that
    /// wait for some.
    pub(crate) fn follow(&self, key: &Key, machine: Option<&ProxmoxMachine>) -> BTreeSet<Key> {
        let record = machine.and_then(|machine| Record::of(&machine.metadata).ok().flatten());
        let mut state = self.0.lock();
        let was_booked = state.remove(key);
        match machine.zip(record) {
            Some((machine, record)) => {
                let booking = Booking::of(machine, &record);
                state
                    .bookings
                    .entry(record.installation)
                    .or_default()
                    .insert(key.clone(), booking);
                BTreeSet::new()
            }
            None if was_booked => std::mem::take(&mut state.waiting),
            None => BTreeSet::new(),
        }
    }

    /// Places a machine and books it in one step, so that no two count on the same room. `pick` gets
    /// the VMIDs that others have booked.
    pub(crate) fn book(
        &self,
        key: &Key,
        demand: &Demand,
        inventory: &Inventory,
        pick: impl FnOnce(BTreeSet<Vmid>) -> Result<Vmid, Why>,
    ) -> Result<(NodeName, Storage, Vmid), Why> {
        let mut state = self.0.lock();
        state.waiting.insert(key.clone());
        let bookings = state
            .bookings
            .entry(inventory.installation.clone())
            .or_default();
        let own = bookings.remove(key);
        let seat =
            placement::place(demand, inventory, bookings.values()).and_then(|(host, storage)| {
                let vmid = pick(bookings.values().map(|booking| booking.vmid).collect())?;
                Ok((host.clone(), storage.clone(), vmid))
            });
        let Ok((host, _, vmid)) = &seat else {
            bookings.extend(own.map(|own| (key.clone(), own)));
            return seat;
        };
        let booking = Booking {
            vmid: *vmid,
            host: host.clone(),
            memory_mib: demand.memory_mib,
            group: Some(demand.group),
            is_started: false,
        };
        bookings.insert(key.clone(), booking);
        state.waiting.remove(key);
        seat
    }

    pub(crate) fn machines_at(&self, installation: &str, vmids: &BTreeSet<Vmid>) -> Vec<Key> {
        let state = self.0.lock();
        let bookings = state.bookings.get(installation).into_iter().flatten();
        bookings
            .filter(|(_, booking)| vmids.contains(&booking.vmid))
            .map(|(key, _)| key.clone())
            .collect()
    }

    pub(crate) fn take_waiting(&self) -> BTreeSet<Key> {
        std::mem::take(&mut self.0.lock().waiting)
    }
}

impl State {
    fn remove(&mut self, key: &Key) -> bool {
        let removed = self
            .bookings
            .values_mut()
            .filter_map(|bookings| bookings.remove(key));
        removed.count() > 0
    }
}
