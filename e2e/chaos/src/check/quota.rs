//! Checks the VMs that the provider has created against their tenants' quotas.

use capve_sim::state::Vm;

use super::{Invariant, Violation};
use crate::kubernetes::{Kind, Object, Store, text};

const TENANT: &str = "capve.cluster.x-k8s.io/tenant";

/// What a VM has now or gets at its next start, whichever is more.
fn amount(vm: &Vm, resource: &str) -> u64 {
    let value = |key: &str, otherwise| {
        let pending = vm.pending.get(key).and_then(Option::as_deref);
        let values = vm.get(key).into_iter().chain(pending);
        values
            .filter_map(|text| text.parse().ok())
            .max()
            .unwrap_or(otherwise)
    };
    match resource {
        "machines" => 1,
        "vcpus" => value("sockets", 1) * value("cores", 1),
        "memoryMiB" => value("memory", 0),
        _ => 0,
    }
}

fn tenant(store: &Store, machine: &Object) -> String {
    let name = &machine.key().namespace;
    let label = store
        .get(&Kind::Namespace.key("", name))
        .map(|it| it["metadata"]["labels"][TENANT].clone());
    label
        .as_ref()
        .and_then(|label| label.as_str())
        .unwrap_or(name)
        .to_owned()
}

/// Checks what `grown` has just gained, if its tenant has a quota. Only machines that are being
/// deleted or replaced may exceed a full quota, and no more of them than its allowance.
pub(super) fn check(
    store: &Store,
    vms: impl FnOnce() -> Vec<Vm>,
    grown: &str,
    resources: &[&str],
) -> Result<(), Violation> {
    let (mut quotas, machines) = (
        store.list(Kind::ProxmoxQuota),
        store.list(Kind::ProxmoxMachine),
    );
    let owner = machines
        .iter()
        .find(|it| it.name() == grown)
        .map(|it| tenant(store, it));
    quotas.retain(|quota| {
        quota["spec"]["siteRef"].is_null()
            && Some(text(&quota["spec"]["tenant"])) == owner.as_deref()
    });
    if quotas.is_empty() {
        return Ok(());
    }
    let is_outgoing = |machine: &Object| {
        let owner = store.get(&machine.sibling(Kind::Machine, machine.name()));
        machine.is_deleting()
            || owner
                .is_some_and(|it| it.is_deleting() || it.condition("UpToDate")["status"] == "False")
    };
    let of_tenant = |vm: Vm| {
        let machine = machines.iter().find(|it| {
            vm.created_with
                .get("name")
                .is_some_and(|name| name == it.name())
        })?;
        (Some(tenant(store, machine)) == owner).then(|| (vm, is_outgoing(machine)))
    };
    let vms: Vec<_> = vms().into_iter().filter_map(of_tenant).collect();
    for (quota, resource) in quotas
        .iter()
        .flat_map(|quota| resources.iter().map(move |it| (quota, *it)))
    {
        let mut outgoing: Vec<_> = vms
            .iter()
            .filter(|(_, is)| *is)
            .map(|(vm, _)| amount(vm, resource))
            .collect();
        outgoing.sort_unstable();
        let allowance = quota["spec"]["rolloutAllowance"].as_u64().unwrap_or(0);
        let extra: u64 = (0..allowance)
            .zip(outgoing.iter().rev())
            .map(|(_, amount)| amount)
            .sum();
        let used: u64 = vms.iter().map(|(vm, _)| amount(vm, resource)).sum();
        if let Some(limit) = quota["spec"]["limits"][resource]
            .as_u64()
            .filter(|limit| used > limit + extra)
        {
            return Err(Invariant::Quota.broken(format!(
                "{grown} brings {resource} to {used} of {limit}, with {extra} allowed beside"
            )));
        }
    }
    Ok(())
}
