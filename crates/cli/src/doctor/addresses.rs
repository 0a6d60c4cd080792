//! Checks address ranges against their gateway, the endpoint, each other and the machine count.

use std::{collections::BTreeMap, net::IpAddr};

use capve_api::{
    capi::{IPAM_GROUP, InClusterIPPool, TypedRef},
    net::parse_address,
    v1alpha2::DEFAULT_ZONE,
};
use capve_backend::evaluate;
use capve_plan::{
    Reason, annotation,
    engine::{ManagementQuery, Observations, Query, TypedQuery},
    ipam::{self, GLOBAL_POOL_KIND, NodeNetworks, POOL_KIND, PoolInfo, endpoint},
    machine,
};
use ipnet::IpNet;

use super::{
    category::Category,
    findings::{Finding, Findings, Severity},
    object::{Object, items},
    objects::Objects,
    proxmox::unexpected,
    ranges::Ranges,
    sample::SampleMachine,
    workload::Workload,
};

/// A number of addresses that are needed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub all: u64,
    /// How many of them are not allocated yet.
    pub new: u64,
}

/// A pool of the in-cluster IPAM provider, or one that a ProxmoxCluster would make.
struct Pool<'a> {
    /// The object that describes the pool, in the field `field`.
    object: &'a Object,
    field: String,
    given: InClusterIPPool,
    ranges: Ranges,
    wanted: Count,
}

pub struct Addresses<'a> {
    objects: &'a Objects,
    /// The pools by kind, namespace and name.
    pools: BTreeMap<[String; 3], Pool<'a>>,
}

fn key(reference: &TypedRef, namespace: &str) -> [String; 3] {
    let is_global = reference.kind == GLOBAL_POOL_KIND;
    let namespace = if is_global { "" } else { namespace };
    [reference.kind.as_str(), namespace, &reference.name].map(Into::into)
}

impl<'a> Addresses<'a> {
    pub fn new(objects: &'a Objects, workloads: &'a [Workload]) -> Self {
        let mut pools = BTreeMap::new();
        let mut add = |kind: &str, (object, field): (&'a Object, String), pool: InClusterIPPool| {
            let reference = TypedRef {
                api_group: IPAM_GROUP.into(),
                kind: kind.into(),
                name: pool.metadata.name.clone().unwrap_or_default(),
            };
            let excluded = items(&object.value["spec"]["excludedAddresses"]);
            let pool = Pool {
                ranges: Ranges::of(&pool.spec, excluded.filter_map(serde_json::Value::as_str)),
                object,
                field,
                given: pool,
                wanted: Count::default(),
            };
            pools.insert(key(&reference, object.namespace()), pool);
        };
        for kind in [POOL_KIND, GLOBAL_POOL_KIND] {
            for object in objects.of_kind(kind) {
                if let Ok(pool) = object.parse() {
                    add(kind, (object, "spec".into()), pool);
                }
            }
        }
        for workload in workloads {
            for own in ipam::pools(&workload.infra) {
                let zones = &workload.infra.spec.zone_config;
                let zone = zones.iter().position(|zone| zone.zone == own.zone);
                let zone = zone.map_or(String::new(), |index| format!(".zoneConfig[{index}]"));
                let field = format!("spec{zone}.ipv{}Config", if own.is_ipv6 { 6 } else { 4 });
                add(POOL_KIND, (&workload.object, field), own.object());
            }
        }
        Self { objects, pools }
    }

    /// Checks a machine's network in a failure domain, and adds `count` to the pools that it uses.
    pub async fn add_machines(
        &mut self,
        sample: &SampleMachine<'_>,
        domain: Option<&str>,
        count: Count,
        findings: &mut Findings,
    ) {
        let object = &sample.group.object;
        let check = |observations: &Observations| {
            sample.with_input(None, observations, |input| {
                machine::preflight_network(input, domain)
            })
        };
        let observe = async |queries: Vec<Query>| {
            let observe_one = |query| match query {
                Query::Management(ManagementQuery::Pool(query)) => {
                    let info = self.pool_info(&query.pool, (object, "spec.network"), findings);
                    Ok(query.answered(info))
                }
                other => Err(unexpected(&other)),
            };
            queries.into_iter().map(observe_one).collect()
        };
        let Ok((slots, problems)) = evaluate(&mut Observations::default(), check, observe).await
        else {
            return;
        };
        for cause in problems {
            findings.add(sample.finding(Severity::Problem, &cause));
        }
        for slot in slots {
            self.want(&slot.pool, object.namespace(), count);
        }
    }

    fn want(&mut self, reference: &TypedRef, namespace: &str, count: Count) {
        if let Some(Pool { wanted, .. }) = self.pools.get_mut(&key(reference, namespace)) {
            wanted.all = wanted.all.saturating_add(count.all);
            wanted.new = wanted.new.saturating_add(count.new);
        }
    }

    fn pool_info(
        &self,
        reference: &TypedRef,
        (user, field): (&Object, &str),
        findings: &mut Findings,
    ) -> PoolInfo {
        let TypedRef { kind, name, .. } = reference;
        if let Some(known) = self.pools.get(&key(reference, user.namespace())) {
            return PoolInfo::of(reference, &known.given).unwrap_or_else(|cause| {
                let finding = Finding::of(Severity::Problem, &cause);
                findings.add(finding.about(known.object, "metadata"));
                PoolInfo::default()
            });
        }
        // The caller may be forbidden to list global pools, and a file need not hold every pool.
        let is_listed = kind == POOL_KIND || self.objects.of_kind(kind).next().is_some();
        let finding = if self.objects.is_live && is_listed {
            let message = format!("{kind} {name} does not exist");
            Finding::problem(Reason::IPPoolNotFound, message)
        } else {
            let message = format!("the addresses of {kind} {name}, which is not at hand");
            Finding::unchecked(message, "if it is an in-cluster pool, give it with -f")
        };
        findings.add(finding.about(user, field));
        PoolInfo::default()
    }

    /// Checks where a cluster's endpoint lies, or counts the address that it would claim.
    pub fn add_endpoint(&mut self, workload: &Workload, findings: &mut Findings) {
        const FIELD: &str = "spec.controlPlaneEndpoint";
        let (object, infra) = (&workload.object, &workload.infra);
        let given = endpoint::given(infra, Some(&workload.owner));
        match endpoint::pool(infra, &workload.owner) {
            _ if infra.spec.external_managed_control_plane == Some(true) => return,
            Ok(Some(pool)) => {
                self.pool_info(&pool.typed(), (object, FIELD), findings);
                let count = Count {
                    all: 1,
                    new: given.is_none().into(),
                };
                return self.want(&pool.typed(), object.namespace(), count);
            }
            Ok(None) => {}
            Err(cause) => {
                return findings.add(Finding::of(Severity::Problem, &cause).about(object, FIELD));
            }
        }

        let Some(address) = given.and_then(|it| it.host.parse::<IpAddr>().ok()) else {
            return;
        };
        let own = ipam::zone_pools(infra, DEFAULT_ZONE).into_iter();
        let own = own.filter(|(is_ipv6, _)| *is_ipv6 == address.is_ipv6());
        for pool in own.filter_map(|(_, it)| self.pools.get(&key(&it.typed(), object.namespace())))
        {
            let is_validated = std::ptr::eq(pool.object, object)
                && infra.spec.control_plane_endpoint.as_ref() == given;
            let conflict = |problem: String| {
                Finding::problem(Category::AddressConflict, format!("{FIELD}: {problem}"))
                    .fixed_by("give the endpoint an unused address outside the ranges")
            };
            let finding = match pool.link() {
                _ if pool.gateway() == Some(address) => {
                    conflict(format!("{address} is the gateway"))
                }
                _ if pool.ranges.contains(address) && !is_validated => {
                    let label = &pool.object.label;
                    conflict(format!("{label} could give {address} to a machine"))
                }
                Some(subnet) if !subnet.contains(&address) => {
                    let message =
                        format!("{FIELD}: {address} is outside the machines' subnet {subnet}");
                    Finding::warning(Category::OutsideSubnet, message).fixed_by(
                        "choose one inside it, unless a load balancer or BGP serves the endpoint",
                    )
                }
                _ => continue,
            };
            findings.add(finding.about(object, FIELD));
        }
    }

    /// Checks the Cluster's pod and service networks against its nodes' networks.
    pub fn check_networks(&self, workload: &Workload, findings: &mut Findings) {
        let namespace = workload.object.namespace();
        let machines = workload.groups.iter().map(|(_, machine)| machine);
        let machines = machines.chain(&workload.running);
        let nodes = NodeNetworks {
            infra: &workload.infra,
            owner: &workload.owner,
            specs: machines.map(|machine| &machine.spec.network).collect(),
            machines: workload.running.iter().collect(),
        };
        let info_of = |pool: TypedRef| {
            let pool_info = PoolInfo::of(&pool, &self.pools.get(&key(&pool, namespace))?.given);
            Some((pool, pool_info.ok()?))
        };
        let pools = nodes.other_pools().into_iter();
        let pools: Vec<_> = pools.filter_map(info_of).collect();
        let Err(cause) = nodes.check(&pools) else {
            return;
        };
        let finding = if nodes.is_new() {
            Finding::of(Severity::Problem, &cause)
                .fixed_by("choose a network that the nodes neither have nor must reach")
        } else {
            Finding::of(Severity::Warning, &cause).fixed_by(
                "nothing, if the CNI takes its addresses elsewhere; otherwise make a new cluster, \
                 since an edit does not move a running cluster's networks",
            )
        };
        let cluster = self.objects.get("Cluster", namespace, &workload.name);
        findings.add(finding.about(cluster.unwrap_or(&workload.object), "spec.clusterNetwork"));
    }

    /// Checks each pool that is used.
    pub fn check(&self, findings: &mut Findings) {
        let pools = self.pools.values();
        let used: Vec<_> = pools.filter(|pool| pool.wanted.all > 0).collect();
        for (index, pool) in used.iter().enumerate() {
            let overlap = used[..index].iter().find_map(|other| {
                let shared = pool.ranges.first_shared(&other.ranges)?;
                let (field, label) = (&other.field, &other.object.label);
                let message = format!("{shared} is also in {field} of {label}");
                let fix = "give each pool its own ranges, unless their networks are apart";
                let finding = Finding::warning(Category::AddressConflict, message);
                Some(("addresses", finding.fixed_by(fix)))
            });
            let checks = [pool.check_subnet(), pool.check_size(), overlap];
            for (key, mut finding) in checks.into_iter().flatten() {
                let field = format!("{}.{key}", pool.field);
                finding.message = format!("{field}: {}", finding.message);
                findings.add(finding.about(pool.object, &field));
            }
        }
    }
}

impl Pool<'_> {
    fn gateway(&self) -> Option<IpAddr> {
        parse_address(self.given.spec.gateway.as_deref()?).ok()
    }

    /// The subnet that guests take to be on their link. A routed pool has none.
    fn link(&self) -> Option<IpNet> {
        let is_routed = annotation::get(&self.given.metadata, annotation::ROUTED) == Some("true");
        let subnet = self.ranges.subnet.filter(|_| !is_routed)?;
        (1..subnet.max_prefix_len())
            .contains(&subnet.prefix_len())
            .then_some(subnet)
    }

    fn check_subnet(&self) -> Option<(&'static str, Finding)> {
        let subnet = self.ranges.subnet?;
        if let Some(stray) = self.ranges.highest.filter(|it| !subnet.contains(it)) {
            let message = format!(
                "{stray} is not in {subnet}, as the first address is, so the IPAM provider refuses \
                 the pool"
            );
            let routed = if self.object.kind() == "ProxmoxCluster" {
                "use the prefix 32 or 128".to_owned()
            } else {
                let key = annotation::ROUTED;
                format!("use a prefix that holds them all, and annotate the pool with {key}=true")
            };
            let fix = format!("correct the range or the prefix; for routed addresses, {routed}");
            let finding = Finding::problem(Category::OutsideSubnet, message);
            return Some(("addresses", finding.fixed_by(fix)));
        }
        let subnet = self.link()?;
        let gateway = self
            .gateway()
            .filter(|it| it.is_ipv6() == subnet.addr().is_ipv6())?;
        let is_link_local = matches!(gateway, IpAddr::V6(it) if it.is_unicast_link_local());
        (!subnet.contains(&gateway) && !is_link_local).then(|| {
            let message = format!("{gateway} is outside the addresses' subnet {subnet}");
            let fix = "correct the gateway, the range or the prefix, unless the gateway is on the \
                       machines' link, as in a routed set-up";
            let finding = Finding::warning(Category::OutsideSubnet, message);
            ("gateway", finding.fixed_by(fix))
        })
    }

    fn check_size(&self) -> Option<(&'static str, Finding)> {
        let status = self.given.status.as_ref();
        let usage = status.and_then(|it| it.ip_addresses.as_ref());
        let (has, wanted) = match usage {
            Some(usage) => (u128::try_from(usage.free).unwrap_or(0), self.wanted.new),
            None => (self.ranges.count()?, self.wanted.all),
        };
        let finding = if has < wanted.into() {
            let message = format!("{wanted} addresses are needed, and the pool has {has} to give");
            Finding::problem(Category::TooFewAddresses, message)
        } else if has == u128::from(wanted) {
            let message = "no address is left for the extra machine of a rolling update";
            Finding::warning(Category::TooFewAddresses, message)
        } else {
            return None;
        };
        let is_all_reserved =
            self.link().is_none() && !self.given.spec.allocate_reserved_ip_addresses;
        let fix = if is_all_reserved && self.ranges.count() == Some(0) {
            "set allocateReservedIPAddresses, without which a lone address counts as its subnet's own"
        } else {
            "widen the range, or ask for fewer machines"
        };
        Some(("addresses", finding.fixed_by(fix)))
    }
}
