//! Limits the clones that run at once on a host and on a storage. Each takes its storage's lock to
//! allocate, and Proxmox fails one that waits ten seconds for it.

use std::{collections::BTreeMap, num::NonZeroUsize};

use capve_plan::{Key, scheduler::CloneSlot};
use parking_lot::Mutex;

/// Something that a clone occupies, in one installation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Host(String, String),
    Storage(String, String),
}

type Needs = Vec<Resource>;

/// The machines that may clone now, and those that wait for their turn.
pub struct CloneSlots {
    per_host: usize,
    per_storage: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    holders: BTreeMap<Key, Needs>,
    in_use: BTreeMap<Resource, usize>,
    /// Each set of needs has its own line, so that a busy storage holds up no other.
    lines: BTreeMap<Needs, BTreeMap<u64, Key>>,
    places: BTreeMap<Key, (Needs, u64)>,
    arrivals: u64,
}

impl CloneSlots {
    /// Slots with these limits.
    pub fn new(per_host: NonZeroUsize, per_storage: NonZeroUsize) -> Self {
        Self {
            per_host: per_host.get(),
            per_storage: per_storage.get(),
            state: Mutex::default(),
        }
    }

    /// Whether the machine has a slot. If not, it is put in line, and [`Self::release`] will give it one.
    pub fn take(&self, machine: &Key, installation: &str, slot: &CloneSlot) -> bool {
        let host = Resource::Host(installation.into(), slot.host.to_string());
        let storage = slot
            .storage
            .as_ref()
            .map(|id| Resource::Storage(installation.into(), id.to_string()));
        let needs: Needs = [host].into_iter().chain(storage).collect();
        let mut state = self.state.lock();
        if state.holders.contains_key(machine) {
            return true;
        }
        if state
            .places
            .get(machine)
            .is_some_and(|(line, _)| *line == needs)
        {
            return false;
        }
        state.leave_line(machine);
        if self.has_room(&state, &needs) {
            state.grant(machine.clone(), needs);
            return true;
        }
        state.arrivals += 1;
        let arrival = state.arrivals;
        state
            .lines
            .entry(needs.clone())
            .or_default()
            .insert(arrival, machine.clone());
        state.places.insert(machine.clone(), (needs, arrival));
        false
    }

    /// Gives up the machine's slot or its place in line, and names the machines that now have one.
    pub fn release(&self, machine: &Key) -> Vec<Key> {
        let mut state = self.state.lock();
        state.leave_line(machine);
        let Some(needs) = state.holders.remove(machine) else {
            return Vec::new();
        };
        for resource in needs {
            state.in_use.entry(resource).and_modify(|count| *count -= 1);
        }
        std::iter::from_fn(|| {
            let open = state
                .lines
                .iter()
                .filter(|(needs, _)| self.has_room(&state, needs));
            let next = open
                .filter_map(|(_, line)| line.first_key_value())
                .min()?
                .1
                .clone();
            let needs = state.leave_line(&next)?;
            state.grant(next.clone(), needs);
            Some(next)
        })
        .collect()
    }

    fn has_room(&self, state: &State, needs: &Needs) -> bool {
        needs.iter().all(|resource| {
            let limit = match resource {
                Resource::Host(..) => self.per_host,
                Resource::Storage(..) => self.per_storage,
            };
            state
                .in_use
                .get(resource)
                .is_none_or(|&count| count < limit)
        })
    }
}

impl State {
    fn grant(&mut self, machine: Key, needs: Needs) {
        for resource in &needs {
            *self.in_use.entry(resource.clone()).or_default() += 1;
        }
        self.holders.insert(machine, needs);
    }

    fn leave_line(&mut self, machine: &Key) -> Option<Needs> {
        let (needs, arrival) = self.places.remove(machine)?;
        self.lines.get_mut(&needs)?.remove(&arrival);
        self.lines.retain(|_, line| !line.is_empty());
        Some(needs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_go_in_order_of_arrival_and_a_busy_storage_holds_up_no_other() {
        let slots = CloneSlots::new(NonZeroUsize::new(2).unwrap(), NonZeroUsize::MIN);
        let key = |name| Key::new("ns", name);
        let take = |name, site, storage: &str| {
            let slot = CloneSlot {
                host: "pve1".parse().unwrap(),
                storage: storage.parse().ok(),
            };
            slots.take(&key(name), site, &slot)
        };
        assert!(take("first", "site", "ceph"));
        assert!(!take("second", "site", "ceph") && !take("later", "site", "ceph"));
        assert!(take("other-storage", "site", "nfs"));
        assert!(!take("host-is-full", "site", "lvm"));
        assert!(take("elsewhere", "other-site", "ceph"));

        assert_eq!(slots.release(&key("first")), [key("second")]);
        assert!(take("second", "site", "ceph"));
        assert_eq!(slots.release(&key("other-storage")), [key("host-is-full")]);
    }
}
