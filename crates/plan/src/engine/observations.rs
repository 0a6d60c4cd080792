//! The answers that one reconcile has collected.

use capve_proxmox::ConfigUpdate;

use super::{Lifetime, Observation, Pending, TypedQuery};

/// The answers that are still valid.
#[derive(Clone, Debug, Default)]
pub struct Observations {
    observations: Vec<Observation>,
    /// Each update that this reconcile has written to the VM's configuration.
    written: Vec<ConfigUpdate>,
}

impl Observations {
    /// The answer to a query. Without one, the planner is pending until it is observed.
    pub fn get<'a, Q: TypedQuery + 'a>(&'a self, query: Q) -> Result<&'a Q::Answer, Pending> {
        self.find(&query)
            .ok_or_else(|| Pending::Observe(vec![query.into()]))
    }

    /// The answers to several queries, which are observed side by side.
    pub(crate) fn get_all<'a, Q: TypedQuery + 'a>(
        &'a self,
        queries: impl IntoIterator<Item = Q>,
    ) -> Result<Vec<(Q, &'a Q::Answer)>, Pending> {
        let (mut known, mut missing) = (Vec::new(), Vec::new());
        for query in queries {
            match self.find(&query) {
                Some(answer) => known.push((query, answer)),
                None => missing.push(query.into()),
            }
        }
        if missing.is_empty() {
            Ok(known)
        } else {
            Err(Pending::Observe(missing))
        }
    }

    /// Every query of one kind that has been answered.
    pub(crate) fn all<'a, Q: TypedQuery + 'a>(
        &'a self,
    ) -> impl Iterator<Item = (&'a Q, &'a Q::Answer)> {
        self.observations.iter().filter_map(Q::of)
    }

    /// Adds new answers.
    pub fn extend(&mut self, observations: Vec<Observation>) {
        self.observations.extend(observations);
    }

    /// Drops the answers that have this lifetime.
    pub fn expire(&mut self, lifetime: Lifetime) {
        self.observations
            .retain(|answer| answer.lifetime() != lifetime);
    }

    /// Drops the answers that a change to a VM has outdated.
    pub fn vm_changed(&mut self) {
        self.observations
            .retain(|answer| answer.lifetime() > Lifetime::UntilVmChange);
    }

    /// Notes an update that Proxmox has accepted.
    pub fn wrote(&mut self, update: ConfigUpdate) {
        self.written.push(update);
    }

    /// Whether an update changes something that this reconcile has not written. If Proxmox printed a
    /// value differently from how it was written, writing it again would never end.
    pub(crate) fn is_unwritten(&self, update: &ConfigUpdate) -> bool {
        !update.is_empty() && !self.written.iter().any(|written| written.covers(update))
    }

    fn find<'a, Q: TypedQuery + 'a>(&'a self, query: &Q) -> Option<&'a Q::Answer> {
        let mut of_kind = self.observations.iter().filter_map(Q::of);
        of_kind.find_map(|(asked, answer)| asked.is_same(query).then_some(answer))
    }
}
