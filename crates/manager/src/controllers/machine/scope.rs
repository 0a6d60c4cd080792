//! A machine with the objects around it, from which the planner's input is made.

use std::{borrow::Cow, sync::Arc};

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, Machine},
    v1alpha2::{ProxmoxCluster, ProxmoxMachine, ProxmoxMachineSpec},
};
use capve_backend::{Backend, Observer, SiteContext, labelled_cluster};
use capve_plan::{
    Cause, Key, annotation, domain,
    engine::Observations,
    machine::{InFlightState, PlanningInput},
    record::Record,
    tenancy,
    tenancy::Tenancy,
};

/// One machine during one reconcile.
pub(super) struct MachineScope<'a> {
    backend: &'a Backend,
    pub(super) key: &'a Key,
    pub(super) machine: Arc<ProxmoxMachine>,
    pub(super) record: Option<Record>,
    pub(super) owner: Option<Arc<Machine>>,
    pub(super) cluster: Option<Arc<Cluster>>,
    /// The ProxmoxCluster, as seen from the machine's site.
    pub(super) infra: Option<Arc<ProxmoxCluster>>,
    pub(super) site: SiteContext,
}

impl<'a> MachineScope<'a> {
    /// Takes the other objects from the caches.
    pub(super) fn new(backend: &'a Backend, key: &'a Key, machine: Arc<ProxmoxMachine>) -> Self {
        let (caches, metadata) = (&backend.caches, &machine.metadata);
        let record = Record::of(metadata).ok().flatten();
        let owner = annotation::capi_owner(metadata, "Machine")
            .and_then(|name| caches.owners.get(&key.sibling(name)));
        let cluster = (owner.as_ref().map(|it| key.sibling(&it.spec.cluster_name)))
            .or_else(|| labelled_cluster(metadata));
        let infra = cluster.as_ref().and_then(|key| caches.infra_of(key));
        let pinned = owner
            .as_ref()
            .and_then(|it| it.spec.failure_domain.as_deref());
        let site = match &infra {
            Some(infra) => {
                let name = tenancy::site_of_machine(&infra.spec, record.as_ref(), pinned);
                backend.at_site(infra, name)
            }
            None => SiteContext {
                name: None,
                tenancy: Tenancy::default(),
                connection: Err(Cause::no_cluster()),
            },
        };
        Self {
            backend,
            key,
            cluster: cluster.and_then(|key| caches.clusters.get(&key)),
            infra: infra.map(|infra| site.view(&infra)),
            machine,
            record,
            owner,
            site,
        }
    }

    /// Reads the objects from the caches again.
    pub(super) fn refresh(&mut self) {
        let latest = self.backend.caches.machines.get(self.key);
        let same = latest.filter(|latest| latest.metadata.uid == self.machine.metadata.uid);
        let machine = same.unwrap_or_else(|| self.machine.clone());
        *self = Self::new(self.backend, self.key, machine);
    }

    pub(super) fn with_input<T>(
        &self,
        state: &InFlightState,
        observations: &Observations,
        read: impl FnOnce(&PlanningInput<'_>) -> T,
    ) -> T {
        let (claims, addresses) = self.claims_and_addresses();
        let inventory = self.site.inventory();
        read(&PlanningInput {
            machine: &self.machine,
            spec: &self.spec_in_domain(self.record.as_ref()),
            record: self.record.as_ref(),
            owner: self.owner.as_deref(),
            cluster: self.cluster.as_deref(),
            tenancy: &self.site.tenancy,
            infra: self.infra.as_deref(),
            claims: &claims,
            addresses: &addresses,
            inventory: inventory.as_deref(),
            now: self.now(),
            state,
            observations,
        })
    }

    pub(super) fn observer(&self) -> Observer<'_> {
        Observer {
            backend: self.backend,
            key: self.key,
            site: &self.site,
            infra: self.infra.as_deref(),
        }
    }

    pub(super) fn has_joined(&self) -> bool {
        self.owner.as_ref().and_then(|it| it.node_name()).is_some()
    }

    /// Unix seconds on Proxmox's clock, by which its tasks are dated.
    pub(super) fn now(&self) -> i64 {
        let clock = &self.backend.clock;
        (self.site.connection.as_ref()).map_or_else(|_| clock.now().as_second(), |it| it.now(clock))
    }

    pub(super) fn spec_in_domain(&self, record: Option<&Record>) -> Cow<'_, ProxmoxMachineSpec> {
        let name = record.and_then(|record| record.domain.as_deref());
        match &self.infra {
            Some(infra) => domain::spec_in(&self.machine.spec, &infra.spec, name),
            None => Cow::Borrowed(&self.machine.spec),
        }
    }

    fn claims_and_addresses(&self) -> (Vec<Arc<IPAddressClaim>>, Vec<Arc<IPAddress>>) {
        let (caches, prefix) = (&self.backend.caches, format!("{}-net", self.key.name));
        let claims = caches.claims.named(&self.key.namespace, &prefix);
        let mut addresses = caches.addresses.named(&self.key.namespace, &prefix);
        // An IPAM provider need not name an address for its claim.
        let names = claims.iter().filter_map(|claim| claim.address_name());
        let names = names.filter(|name| !name.starts_with(&prefix));
        addresses.extend(names.filter_map(|name| caches.addresses.get(&self.key.sibling(name))));
        (claims, addresses)
    }

    pub(super) fn infra_key(&self) -> Option<Key> {
        Some(Key::of(&self.infra.as_ref()?.metadata))
    }
}
