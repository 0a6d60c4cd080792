//! Builds the status report from the management cluster and Proxmox.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::{Duration, SystemTime},
};

use capve_api::v1alpha2::{ProxmoxMachine, ProxmoxQuota};
use capve_backend::{ClusterObjects, Objects};
use capve_plan::{Cause, Key, cluster, conditions, ipam::endpoint};
use futures::future::join_all;
use jiff::Timestamp;
use kube::{Api, api::ListParams};
use tokio::time::Instant;

use super::{
    machine::{self, record},
    model::{Cluster, Explanation, Quota, Report},
    visit::Visit,
};
use crate::{
    connect::{self, Connector, SiteCredentials},
    live,
    management::Management,
};

/// How long `--watch` caches the credentials that it has read.
const CREDENTIALS_TTL: Duration = Duration::from_secs(30);

pub(super) struct Gatherer<'a> {
    management: &'a Management,
    connector: Connector,
    /// The cached credentials and when they were read, by cluster and site.
    credentials: BTreeMap<(Key, Option<String>), (SiteCredentials, Instant)>,
}

impl<'a> Gatherer<'a> {
    pub(super) async fn new(management: &'a Management) -> Self {
        Self {
            management,
            connector: Connector::new(&management.client).await,
            credentials: BTreeMap::new(),
        }
    }

    pub(super) async fn report(&mut self, objects: &Objects, name: Option<&str>) -> Report {
        let now = Timestamp::try_from(SystemTime::now()).unwrap_or_default();
        self.credentials
            .retain(|_, (_, read)| read.elapsed() < CREDENTIALS_TTL);
        let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
        for machine in objects.machines() {
            let infra = (objects.cluster_of(&machine)).map(|it| Key::of(&it.infra.metadata));
            by_cluster.entry(infra).or_default().push(machine);
        }
        let quotas = self.quotas().await;
        let mut clusters = Vec::new();
        for cluster in live::named(objects, name) {
            let machines = by_cluster.remove(&Some(Key::of(&cluster.infra.metadata)));
            let machines = machines.unwrap_or_default();
            let visits = self.visits(objects, &cluster, machines).await;
            clusters.push(describe(cluster, visits, quotas.as_deref(), now));
        }
        let strays = by_cluster.remove(&None).filter(|_| name.is_none());
        let stray = |it: Arc<ProxmoxMachine>| machine::describe(&it, record(&it).as_ref(), now);
        Report {
            clusters: join_all(clusters).await,
            machines_without_cluster: strays.into_iter().flatten().map(stray).collect(),
            place: live::place(self.management),
        }
    }

    async fn visits(
        &mut self,
        objects: &Objects,
        cluster: &ClusterObjects,
        machines: Vec<Arc<ProxmoxMachine>>,
    ) -> Vec<Visit> {
        let sites = cluster::sites_of(&cluster.infra).into_iter();
        let mut by_site: BTreeMap<_, _> = sites.map(|site| (site, Vec::new())).collect();
        for machine in machines {
            let site = objects.site_of(&machine, &cluster.infra);
            by_site.entry(site).or_default().push(machine);
        }
        let mut visits = Vec::new();
        for (site, machines) in by_site {
            let key = (cluster.key.clone(), site.clone());
            let (credentials, _) = match self.credentials.entry(key) {
                Entry::Occupied(cached) => cached.into_mut(),
                Entry::Vacant(entry) => {
                    let resolved = self.connector.resolve(&cluster.infra, site).await;
                    entry.insert((resolved, Instant::now()))
                }
            };
            visits.push(Visit {
                proxmox: self.connector.open(credentials),
                credentials: credentials.clone(),
                machines,
            });
        }
        visits
    }

    async fn quotas(&self) -> Result<Vec<ProxmoxQuota>, Cause> {
        let api = Api::<ProxmoxQuota>::all(self.management.client.clone());
        match api.list(&ListParams::default()).await {
            Ok(list) => Ok(list.items),
            // CAPMOX has no such kind.
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            Err(error) => Err(connect::unreadable("the ProxmoxQuotas", error)),
        }
    }
}

async fn describe(
    cluster: ClusterObjects,
    visits: Vec<Visit>,
    quotas: Result<&[ProxmoxQuota], &Cause>,
    now: Timestamp,
) -> Cluster {
    let status = cluster.infra.status.as_ref();
    let ready = status.and_then(|status| conditions::find(&status.conditions, conditions::READY));
    let applies = |quota: &&ProxmoxQuota| {
        let site = quota.spec.site_ref.as_ref().map(|site| &site.name);
        visits.iter().any(|Visit { credentials, .. }| {
            quota.spec.tenant.trim() == credentials.tenancy.tenant
                && (site.is_none() || site == credentials.site_name.as_ref())
        })
    };
    let applying = quotas.unwrap_or_default().iter().filter(applies);
    let unready = ready.filter(|ready| ready.status != "True");
    let endpoint = endpoint::given(&cluster.infra, cluster.cluster.as_deref());
    Cluster {
        phase: status.and_then(|status| status.phase),
        paused: cluster.is_paused(),
        endpoint: endpoint.map(|endpoint| match endpoint.port {
            Some(port) if endpoint.host.contains(':') => format!("[{}]:{port}", endpoint.host),
            Some(port) => format!("{}:{port}", endpoint.host),
            None => endpoint.host.clone(),
        }),
        waits_for: unready.map(|ready| Explanation {
            reason: ready.reason.clone(),
            message: ready.message.clone(),
        }),
        quotas: applying.map(quota).collect(),
        quotas_unavailable: quotas.err().cloned().map(Into::into),
        sites: join_all(visits.iter().map(|visit| visit.site(&cluster, now))).await,
        namespace: cluster.key.namespace,
        name: cluster.key.name,
    }
}

fn quota(quota: &ProxmoxQuota) -> Quota {
    let status = quota.status.clone().unwrap_or_default();
    Quota {
        name: Key::of(&quota.metadata).name,
        site: quota.spec.site_ref.as_ref().map(|site| site.name.clone()),
        limits: quota.spec.limits,
        used: status.used,
        reserved: status.reserved,
    }
}
