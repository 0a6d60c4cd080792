//! The observations that one reconcile has collected.

use capve_proxmox::ConfigUpdate;

use super::{Lifetime, Observation, Pending, TypedQuery};

/// The observations that are still valid.
#[derive(Clone, Debug, Default)]
pub struct Observations {
    answers: Vec<Observation>,
    /// Each update that this reconcile has written to the VM's configuration.
    written: Vec<ConfigUpdate>,
}

impl Observations {
    /// The answer to a query. Without one, the planner is pending until it is observed.
    pub fn get<Q: TypedQuery>(&self, query: Q) -> Result<&Q::Answer, Pending> {
        self.find(&query)
            .ok_or_else(|| Pending::Observe(vec![query.into()]))
    }

    /// The answers to several queries, which are observed concurrently.
    pub(crate) fn get_all<Q: TypedQuery>(
        &self,
        queries: impl IntoIterator<Item = Q>,
    ) -> Result<Vec<(Q, &Q::Answer)>, Pending> {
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
    pub(crate) fn all<Q: TypedQuery>(&self) -> impl Iterator<Item = (&Q, &Q::Answer)> {
        self.answers.iter().filter_map(Q::of)
    }

    /// Adds new observations.
    pub fn extend(&mut self, observations: Vec<Observation>) {
        self.answers.extend(observations);
    }

    /// Drops the observations that have this lifetime.
    pub fn expire(&mut self, lifetime: Lifetime) {
        self.answers.retain(|answer| answer.lifetime() != lifetime);
    }

    /// Drops the observations that a change to a VM has made stale.
    pub fn vm_changed(&mut self) {
        let is_valid = |answer: &Observation| answer.lifetime() > Lifetime::UntilVmChange;
        self.answers.retain(is_valid);
    }

    /// Notes an update that Proxmox has accepted.
    pub fn wrote(&mut self, update: ConfigUpdate) {
        self.written.push(update);
    }

    /// Whether an update changes something that this reconcile has not written. If Proxmox printed
    /// a value differently from how it was written, writing it again would never end.
    pub(crate) fn is_unwritten(&self, update: &ConfigUpdate) -> bool {
        !update.is_empty() && !self.written.iter().any(|written| written.covers(update))
    }

    fn find<Q: TypedQuery>(&self, query: &Q) -> Option<&Q::Answer> {
        self.all::<Q>()
            .find_map(|(asked, answer)| asked.is_same(query).then_some(answer))
    }
}
