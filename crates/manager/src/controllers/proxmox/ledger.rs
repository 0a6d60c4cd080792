//! What our machines take of each installation, those that Proxmox does not show yet included.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{
    Inventory, Key, Why,
    placement::{self, Berth, Booking, Demand, Growth, Progress},
    record::Record,
};
use capve_proxmox::Vmid;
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
    ) -> Result<(Berth, Vmid), Why> {
        let mut state = self.0.lock();
        state.waiting.insert(key.clone());
        let bookings = state
            .bookings
            .entry(inventory.installation.clone())
            .or_default();
        let own = bookings.remove(key);
        let held = own
            .as_ref()
            .filter(|own| own.progress == Progress::Tentative);
        let seat = placement::place(
            demand,
            inventory,
            bookings.values(),
            held.map(|own| &own.host),
        )
        .and_then(|berth| {
            let vmid = pick(bookings.values().map(|booking| booking.vmid).collect())?;
            Ok((berth.clone(), vmid))
        });
        let Ok((berth, vmid)) = &seat else {
            bookings.extend(own.map(|own| (key.clone(), own)));
            return seat;
        };
        bookings.insert(key.clone(), Booking::tentative(*vmid, berth, &demand.group));
        state.waiting.remove(key);
        seat
    }

    /// Checks and books in one step the room that a started machine is to gain.
    pub(crate) fn grow(
        &self,
        key: &Key,
        growth: &Growth,
        inventory: &Inventory,
    ) -> Result<(), Why> {
        let mut state = self.0.lock();
        state.waiting.insert(key.clone());
        let bookings = state
            .bookings
            .entry(inventory.installation.clone())
            .or_default();
        let others = bookings.iter().filter(|(other, _)| *other != key);
        placement::check_growth(growth, inventory, others.map(|(_, booking)| booking))?;
        if let Some(own) = bookings.get_mut(key) {
            (own.sizes, own.progress) = (growth.to, Progress::Growing);
        }
        state.waiting.remove(key);
        Ok(())
    }

    pub(crate) fn vmids(&self, installation: &str) -> BTreeSet<Vmid> {
        let state = self.0.lock();
        let bookings = state.bookings.get(installation).into_iter().flatten();
        bookings.map(|(_, booking)| booking.vmid).collect()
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
