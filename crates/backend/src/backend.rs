//! Everything that the manager knows of the world.

use std::sync::Arc;

use capve_api::v1alpha2::ProxmoxCluster;
use capve_plan::{Cause, Key, Reason, cluster, list, tenancy, tenancy::Tenancy};
use capve_runtime::{Clock, Entropy, Kubernetes};

use crate::{
    AddressBook, Caches, CloneSlots, SchedulerCache, SiteContext,
    proxmox::{Connection, Connections},
};

/// The caches, the connections and the reservations that all controllers share.
pub struct Backend {
    /// The management cluster.
    pub kubernetes: Kubernetes,
    /// Its watched objects.
    pub caches: Caches,
    /// The connections to Proxmox.
    pub connections: Connections,
    /// What each machine takes of its host and of its quotas.
    pub scheduler: SchedulerCache,
    /// The addresses that each machine has.
    pub address_book: AddressBook,
    /// The limits on concurrent clones.
    pub clone_slots: CloneSlots,
    /// The time of day.
    pub clock: Clock,
    /// The only source of randomness.
    pub entropy: Entropy,
}

impl Backend {
    /// A cluster at a site. Without a site, it is at the Proxmox of its own credentials.
    pub fn at_site(&self, infra: &ProxmoxCluster, name: Option<&str>) -> SiteContext {
        let key = Key::of(&infra.metadata);
        let tenant = self.caches.tenant_of(&key.namespace);
        let tenancy = Tenancy {
            tenant: tenant.clone().unwrap_or_default(),
            namespace: key.namespace.clone(),
            site: name.and_then(|name| self.caches.sites.get(&Key::global(name))),
        };
        if tenancy::home(&infra.spec).is_some() {
            self.connections.forget(&key);
        }
        let connection = match name {
            _ if tenant.is_none() => Err(Cause::new(
                Reason::WaitingForProxmox,
                format!("reading Namespace {}", key.namespace),
            )),
            None => self.connections.of(infra),
            Some(name) => self.enter(infra, name, &tenancy),
        };
        SiteContext {
            name: name.map(Into::into),
            tenancy,
            connection,
        }
    }

    /// A cluster that was admitted once keeps its connection, so that it can always be deleted.
    /// Every step that makes something new checks the site's access again.
    fn enter(
        &self,
        infra: &ProxmoxCluster,
        name: &str,
        tenancy: &Tenancy,
    ) -> Result<Arc<Connection>, Cause> {
        let is_new = cluster::id_of(infra).is_none();
        let site = tenancy
            .site
            .as_ref()
            .filter(|site| !is_new || site.metadata.deletion_timestamp.is_none());
        let site = site.ok_or_else(|| {
            let mut open = self.caches.sites.all();
            open.retain(|site| {
                let there = Tenancy { site: Some(site.clone()), ..tenancy.clone() };
                site.metadata.deletion_timestamp.is_none() && there.access().is_ok()
            });
            let names = list(open.iter().map(|site| Key::of(&site.metadata)));
            let message = format!("siteRef: ProxmoxSite {name} does not exist, or is being deleted; open to this namespace: {names}");
            Cause::new(Reason::SiteNotFound, message)
        })?;
        if is_new {
            tenancy.access()?;
        }
        self.connections.of_site(site)
    }
}
