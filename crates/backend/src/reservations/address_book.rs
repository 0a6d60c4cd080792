//! The addresses of all machines, including those that have not started yet.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{
    Cause, Key,
    ipam::holders::{Endpoints, Holder},
    record::{Record, Stage},
};
use parking_lot::Mutex;

/// Keeps two machines from getting one address.
#[derive(Default)]
pub struct AddressBook(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each machine's installation and addresses.
    holders: BTreeMap<Key, (String, Holder)>,
    /// The machines that were refused an address.
    waiting: BTreeSet<Key>,
}

impl AddressBook {
    /// Makes a machine's entry what its record says. When one goes, gives the machines that wait.
    pub fn follow(&self, key: &Key, machine: Option<&ProxmoxMachine>) -> BTreeSet<Key> {
        let mut state = self.0.lock();
        let Some(machine) = machine else {
            state.holders.remove(key);
            return std::mem::take(&mut state.waiting);
        };
        // Until the start, a record has no addresses. A copied record has the original's.
        if let Ok(Some(record)) = Record::of(&machine.metadata)
            && record.stage != Stage::Creating
            && record.machine.as_ref().is_none_or(|named| named == key)
        {
            let holder = Holder::of(&record);
            state
                .holders
                .insert(key.clone(), (record.installation, holder));
        }
        BTreeSet::new()
    }

    /// Checks and reserves a machine's addresses in one step, so that only one of two machines gets
    /// them.
    pub fn reserve(
        &self,
        key: &Key,
        installation: &str,
        holder: &Holder,
        endpoints: &Endpoints,
    ) -> Result<(), Cause> {
        let mut state = self.0.lock();
        state.holders.remove(key);
        state.waiting.insert(key.clone());
        for (other, (there, theirs)) in &state.holders {
            if there == installation {
                holder.check_against(other, theirs, endpoints)?;
            }
        }
        state.waiting.remove(key);
        state
            .holders
            .insert(key.clone(), (installation.into(), holder.clone()));
        Ok(())
    }
}
