//! Checks the privileges that a machine needs on the paths that it would touch.

use std::collections::{BTreeMap, BTreeSet};

use capve_plan::{
    Cause, Reason,
    image::ExpectedTemplate,
    machine::Preflight,
    privileges::{self, Feature, Need, Scope},
};

use super::{findings::Finding, object::Object, proxmox::Proxmox, sample::SampleMachine};

/// Returns a finding for each path on which a privilege is missing.
pub async fn check(
    sample: &SampleMachine<'_>,
    (preflight, built): (&Preflight, Option<&ExpectedTemplate>),
    proxmox: &mut Proxmox,
) -> Result<Vec<Finding>, Cause> {
    let features = Feature::required_by(&sample.infra.spec, &sample.machine.spec).into_iter();
    let version = proxmox.version;
    let optional = features.map(|(feature, field)| (feature.needs(version), Some(field)));
    let mut findings = Vec::new();
    for (needs, field) in [(privileges::REQUIRED, None)].into_iter().chain(optional) {
        let choices = |scope| paths(scope, sample, preflight, built);
        for (path, names) in lacking(needs, choices, proxmox).await? {
            let (user, names) = (proxmox.connection.client.user(), Vec::from_iter(names));
            let lack = format!("{user} lacks {} on {path}", names.join(", "));
            let fix = format!(
                "add to the role that it has there: `pveum role modify ROLE --append 1 --privs \"{}\"`",
                names.join(" ")
            );
            let message = field.map_or(lack.clone(), |field| format!("{field}: {lack}"));
            let finding = Finding::problem(Reason::MissingPrivilege, message).fixed_by(fix);
            findings.push(match field {
                None => finding,
                Some(field) => finding.about(object_with(sample, field), field),
            });
        }
    }
    Ok(findings)
}

/// The ProxmoxMachine if it sets `field`, and otherwise the ProxmoxCluster.
fn object_with<'a>(sample: &SampleMachine<'a>, field: &str) -> &'a Object {
    let key = field.split('.').nth(1).unwrap_or_default();
    match sample.group.object.value["spec"].get(key) {
        Some(_) => &sample.group.object,
        None => &sample.workload.object,
    }
}

async fn lacking(
    needs: &[Need],
    paths: impl Fn(Scope) -> BTreeSet<Vec<String>>,
    proxmox: &mut Proxmox,
) -> Result<BTreeMap<String, BTreeSet<&'static str>>, Cause> {
    let mut lacking = BTreeMap::<_, BTreeSet<_>>::new();
    for &(scope, names) in needs {
        for choices in paths(scope) {
            for &name in names {
                // A privilege that the user has nowhere has been reported already.
                let mut is_settled = proxmox.missing.contains(name);
                for path in &choices {
                    is_settled = is_settled || proxmox.may(path, name).await?;
                }
                if !is_settled {
                    let paths = choices.join(" or ");
                    lacking.entry(paths).or_default().insert(name);
                }
            }
        }
    }
    Ok(lacking)
}

/// The resources of a scope, each as a list of paths. A privilege on any one path is enough.
fn paths(
    scope: Scope,
    sample: &SampleMachine<'_>,
    preflight: &Preflight,
    built: Option<&ExpectedTemplate>,
) -> BTreeSet<Vec<String>> {
    let candidates = preflight.candidates.iter();
    let one = |path: String| vec![path];
    let storage = |id: &capve_proxmox::StorageId| one(format!("/storage/{id}"));
    let site_pool = sample.tenancy.site_pool().ok().flatten();
    let pools = site_pool.map_or("/pool".into(), |pool| format!("/pool/{pool}"));
    match scope {
        Scope::Machines => {
            // An identity's pool is yet to be made, and inherits from the one above it.
            let pool = (preflight.pool.iter()).map(|pool| match sample.infra.spec.identity {
                Some(_) => pools.clone(),
                None => format!("/pool/{pool}"),
            });
            [pool.chain(["/vms".into()]).collect()].into()
        }
        Scope::Template if built.is_none() => candidates
            .map(|candidate| one(format!("/vms/{}", candidate.template.1)))
            .collect(),
        Scope::Disks => candidates
            .flat_map(|candidate| &candidate.space)
            .map(|(it, _)| storage(&it.id))
            .collect(),
        Scope::Imports => built
            .iter()
            .flat_map(|it| &it.import_storage)
            .map(storage)
            .collect(),
        Scope::Pools => [one(pools)].into(),
        Scope::Below("/nodes") => {
            let hosts = built.iter().map(|it| &it.host);
            let first = hosts.chain(candidates.map(|it| &it.host)).take(1);
            first.map(|host| one(format!("/nodes/{host}"))).collect()
        }
        Scope::Below(path) | Scope::At(path) => [one(path.into())].into(),
        // Placement itself uses only the bridges, seed storages and CPU types that are permitted.
        Scope::Template | Scope::Bridges | Scope::Seeds | Scope::CpuType => BTreeSet::new(),
    }
}
