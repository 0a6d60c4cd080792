//! The total that a new cluster needs. The ProxmoxCluster stores it from its admission until its
//! machines exist, so that no other cluster counts on the same room.

use std::collections::BTreeMap;

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::VmConfig;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{Usage, sum, usage};
use crate::{Cause, annotation, tenancy, vm};

/// What a cluster needs, over all sites and at each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// When the cluster was admitted, in Unix seconds.
    pub at: i64,
    /// What the cluster needs over all sites.
    pub total: Usage,
    /// The most that the cluster may need at each site.
    pub sites: BTreeMap<String, Usage>,
}

/// A control plane or a MachineDeployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// The number of machines.
    pub replicas: u64,
    /// The failure domains that the machines are spread over; `None` leaves the choice to capve.
    pub domains: Vec<Option<String>>,
}

impl Part {
    /// A control plane, which spreads over the domains that are open to it.
    pub fn control_plane(replicas: u64, cluster: &ProxmoxClusterSpec) -> Self {
        let all = cluster.failure_domains.iter();
        let open = all.filter(|domain| domain.control_plane != Some(false));
        let mut domains: Vec<_> = open.map(|domain| Some(domain.name.clone())).collect();
        if domains.is_empty() {
            domains.push(None);
        }
        Self { replicas, domains }
    }

    /// Each failure domain with its site.
    pub fn sites<'a>(
        &'a self,
        cluster: &'a ProxmoxClusterSpec,
    ) -> impl Iterator<Item = (Option<&'a str>, Option<&'a str>)> {
        let domains = self.domains.iter().map(Option::as_deref);
        domains.map(|domain| (domain, tenancy::site_of_machine(cluster, None, domain)))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Stored {
    #[serde(rename = "1")]
    Format1(Order),
}

impl Order {
    /// The order of a ProxmoxCluster. An unreadable order reserves nothing, but each machine is
    /// still checked against the quota.
    pub fn of(cluster: &ObjectMeta) -> Option<Self> {
        let Stored::Format1(order) =
            serde_json::from_str(annotation::get(cluster, annotation::ADMITTED)?).ok()?;
        Some(order)
    }

    /// The annotation's value.
    pub fn to_annotation(&self) -> String {
        serde_json::json!(Stored::Format1(self.clone())).to_string()
    }

    /// What one machine of this spec has, on top of this template.
    pub fn each(spec: &ProxmoxMachineSpec, template: &VmConfig) -> Result<Usage, Cause> {
        let vm = vm::desired(spec, template, None)?;
        Ok(usage(vm.sizes, vm.disk_gib))
    }

    /// Adds `replicas` machines that are spread evenly over domains, each given with its site and a
    /// machine's usage there. Any domain may get the remainder, so the share is rounded up.
    pub fn add(&mut self, replicas: u64, domains: &[(Option<&str>, Usage)]) {
        let times =
            |usage: Usage, count: u64| usage.with(usage, |value, _| value.saturating_mul(count));
        let usages = domains.iter().map(|&(_, each)| each);
        let largest = usages.fold(Usage::default(), |max, each| max.with(each, u64::max));
        let whole = times(largest, replicas);
        let share = replicas.div_ceil(domains.len().max(1) as u64);
        self.total = sum([self.total, whole]);

        let mut at_sites = BTreeMap::<&str, Usage>::new();
        for &(site, each) in domains {
            let Some(site) = site else { continue };
            let at_site = at_sites.entry(site).or_default();
            *at_site = sum([*at_site, times(each, share)]).with(whole, u64::min);
        }
        for (site, usage) in at_sites {
            let at_site = self.sites.entry(site.into()).or_default();
            *at_site = sum([*at_site, usage]);
        }
    }

    /// The order without what the cluster no longer needs. An order never grows.
    #[must_use]
    pub fn at_most(mut self, now: &Self) -> Self {
        self.total = self.total.with(now.total, u64::min);
        for (site, usage) in &mut self.sites {
            *usage = usage.with(now.need(Some(site)), u64::min);
        }
        self
    }

    pub(super) fn need(&self, site: Option<&str>) -> Usage {
        let at_site = |site| self.sites.get(site).copied().unwrap_or_default();
        site.map_or(self.total, at_site)
    }
}
