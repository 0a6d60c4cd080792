//! A namespace's standing: its tenant, its way to each site, and its quotas.

use std::{collections::BTreeSet, sync::Arc};

use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxQuota};
use capve_plan::{
    Key, Reason, Why, cluster, list,
    tenancy::{self, Tenancy},
};

use super::{
    context::{Caches, Context},
    proxmox::Connection,
};

/// A cluster at one Proxmox.
#[derive(Clone)]
pub(super) struct AtSite {
    /// The site's name, even if there is no such site.
    pub(super) name: Option<String>,
    pub(super) tenancy: Tenancy,
    pub(super) connection: Result<Arc<Connection>, Why>,
}

impl AtSite {
    /// See [`Tenancy::view`].
    pub(super) fn view(&self, infra: &Arc<ProxmoxCluster>) -> Arc<ProxmoxCluster> {
        match &self.connection {
            Ok(connection) => self
                .tenancy
                .view(infra, connection.inventory().ok().as_deref()),
            Err(_) => infra.clone(),
        }
    }
}

/// What the ledger needs in order to hold a tenant to its quotas.
#[derive(Default)]
pub(crate) struct Tenant {
    pub(crate) quotas: Vec<Arc<ProxmoxQuota>>,
    pub(crate) namespaces: BTreeSet<String>,
    /// The ProxmoxMachines that are being deleted, or that a rollout is going to replace.
    pub(crate) outgoing: BTreeSet<Key>,
}

impl Context {
    /// The cluster's way to a site, or without one to the Proxmox of its own credentials.
    pub(super) fn at_site(&self, infra: &ProxmoxCluster, name: Option<&str>) -> AtSite {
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
            _ if tenant.is_none() => Err(Why::new(
                Reason::WaitingForProxmox,
                format!("reading Namespace {}", key.namespace),
            )),
            None => self.connections.of(infra),
            Some(name) => self.enter(infra, name, &tenancy),
        };
        AtSite {
            name: name.map(Into::into),
            tenancy,
            connection,
        }
    }

    /// A cluster that has been let in once keeps its connection, so that it can always be deleted.
    /// Whatever makes something new checks the site's access again.
    fn enter(
        &self,
        infra: &ProxmoxCluster,
        name: &str,
        tenancy: &Tenancy,
    ) -> Result<Arc<Connection>, Why> {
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
            Why::new(Reason::SiteNotFound, message)
        })?;
        if is_new {
            tenancy.access()?;
        }
        self.connections.of_site(site)
    }
}

impl Caches {
    /// Unknown until the watch has brought the Namespace.
    pub(super) fn tenant_of(&self, namespace: &str) -> Option<String> {
        let namespace = self.namespaces.get(&Key::global(namespace))?;
        Some(tenancy::tenant_of(&namespace.metadata).into())
    }

    pub(super) fn tenant(&self, name: &str) -> Tenant {
        let mut quotas = self.quotas.all();
        quotas.retain(|quota| quota.spec.tenant.trim() == name);
        if quotas.is_empty() {
            return Tenant::default();
        }
        let mut namespaces = self.namespaces.all();
        namespaces.retain(|namespace| tenancy::tenant_of(&namespace.metadata) == name);
        let namespaces: BTreeSet<_> = namespaces
            .iter()
            .map(|it| Key::of(&it.metadata).name)
            .collect();
        Tenant {
            outgoing: namespaces
                .iter()
                .flat_map(|namespace| self.outgoing(namespace))
                .collect(),
            quotas,
            namespaces,
        }
    }

    /// The ProxmoxMachines whose Machines are being deleted, or are going to be replaced.
    pub(super) fn outgoing(&self, namespace: &str) -> Vec<Key> {
        let owners = self.owners.in_namespace(namespace).into_iter();
        let outgoing = owners.filter(|owner| owner.is_outgoing());
        outgoing
            .map(|owner| Key::new(namespace, &owner.spec.infrastructure_ref.name))
            .collect()
    }

    /// The ProxmoxClusters that name a site, or have an image there.
    pub(super) fn infras_at(&self, site: &str) -> Vec<Arc<ProxmoxCluster>> {
        let mut infras = self.infras.all();
        infras.retain(|infra| {
            tenancy::sites_of(infra)
                .iter()
                .any(|name| name.as_deref() == Some(site))
        });
        infras
    }
}
