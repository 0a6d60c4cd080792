//! The invariants that must hold once faults have stopped and the world has come to rest.

use capve_sim::state::Vm;

use super::{Invariant, Violation, people};
use crate::{
    kubernetes::{Kind, Object, items, text},
    wire::Call,
    world::{Management, Reach},
};

/// Checks that all that should exist is ready, and that nothing else exists.
pub(crate) fn settled(management: &Management) -> Result<(), Violation> {
    let objects = management.server.store().all();
    let complaint = |invariant: Invariant, object: &Object, what: &str| {
        let (label, key) = (management.label, object.key());
        Err(invariant.broken(format!(
            "{label}'s {key} {what}: {} {}",
            object.reason(),
            object.message()
        )))
    };
    // The provider's own objects come first, because their conditions explain a failure.
    for object in objects
        .iter()
        .filter(|it| matches!(it.key().kind, Kind::ProxmoxMachine | Kind::ProxmoxCluster))
        .rev()
    {
        if object.is_deleting() {
            return complaint(Invariant::Progress, object, "is still being deleted");
        } else if !object.is_ready() || !object.is_provisioned() {
            return complaint(Invariant::Progress, object, "is not ready");
        } else if let Some(image) = items(&object["status"]["images"])
            .iter()
            .find(|it| it["reason"] != "Ready")
        {
            return complaint(
                Invariant::Progress,
                object,
                &format!("has the image {image}"),
            );
        } else if text(&object["metadata"]["annotations"]["capve.cluster.x-k8s.io/images"])
            .contains(r#""ready":false"#)
        {
            return complaint(Invariant::Progress, object, "has a half-made template");
        }
    }
    let has_cluster = |object: &Object| {
        let name = &object["metadata"]["labels"][crate::actors::CLUSTER_NAME];
        (objects.iter()).any(|it| it.key().kind == Kind::ProxmoxCluster && *name == it.name())
    };
    for object in &objects {
        // An orphaned VM's address stays reserved for as long as its cluster exists.
        if management.checker.lock().is_of_written_off(object.name()) && has_cluster(object) {
            continue;
        }
        if object.is_deleting() && !is_still_needed(object, &objects) {
            return complaint(
                Invariant::NoLeak,
                object,
                &format!("is held by {}", object["metadata"]["finalizers"]),
            );
        } else if object.key().kind == Kind::Machine && object["status"]["nodeRef"].is_null() {
            return complaint(Invariant::Progress, object, "has no Node");
        } else if is_left_over(object, &objects) {
            return complaint(Invariant::NoLeak, object, "is left over");
        }
    }
    check_site(management, &objects)?;
    check_entries(management, &objects)
}

/// A shared Secret keeps its finalizer while any cluster still uses it.
fn is_still_needed(object: &Object, objects: &[Object]) -> bool {
    let uses_it = |cluster: &Object| {
        cluster.key().kind == Kind::ProxmoxCluster
            && cluster.sibling(
                Kind::Secret,
                text(&cluster["spec"]["credentialsRef"]["name"]),
            ) == *object.key()
    };
    let is_its_site = |site: &Object| {
        site.key().kind == Kind::ProxmoxSite
            && site["spec"]["credentialsRef"]["name"] == object.name()
    };
    objects.iter().any(|it| uses_it(it) || is_its_site(it))
}

fn is_left_over(object: &Object, objects: &[Object]) -> bool {
    let is_named_after = |kind: Kind| {
        let is_prefix = |it: &Object| {
            object
                .name()
                .strip_prefix(it.name())
                .is_some_and(|rest| rest.starts_with('-'))
        };
        objects
            .iter()
            .any(|it| it.key().kind == kind && is_prefix(it))
    };
    match object.key().kind {
        Kind::IpAddressClaim | Kind::IpAddress if object.name().ends_with("-endpoint") => {
            !is_named_after(Kind::ProxmoxCluster)
        }
        Kind::IpAddressClaim | Kind::IpAddress => !is_named_after(Kind::ProxmoxMachine),
        Kind::InClusterIpPool => !is_named_after(Kind::ProxmoxCluster),
        Kind::Secret => object.finalizers().next().is_some() && !is_still_needed(object, objects),
        _ => false,
    }
}

fn machine_name(vm: &Vm) -> &str {
    vm.created_with.get("name").map_or("", String::as_str)
}

/// Checks that the machines' reports are true, and that the site holds only their VMs and disks.
fn check_site(management: &Management, objects: &[Object]) -> Result<(), Violation> {
    let vms = management.vms();
    let machines = || {
        objects
            .iter()
            .filter(|it| it.key().kind == Kind::ProxmoxMachine)
    };
    for machine in machines() {
        let is_as_reported = |vm: &Vm| {
            machine_name(vm) == machine.name()
                && vm.running
                && machine["spec"]["virtualMachineID"] == vm.vmid
                && machine["spec"]["providerID"]
                    == format!("proxmox://{}", vm.uuid().unwrap_or_default())
                && machine["status"]["proxmoxNode"] == vm.node
        };
        let Some(vm) = vms.iter().find(|vm| is_as_reported(vm)) else {
            let detail = format!(
                "{} is ready, but no such VM runs where it says",
                machine.key()
            );
            return Err(Invariant::Progress.broken(detail));
        };
        check_size(machine, vm)?;
    }
    let is_written_off = |vm: &Vm| management.checker.lock().is_written_off(machine_name(vm));
    if let Some(vm) = vms
        .iter()
        .find(|vm| !is_written_off(vm) && machines().all(|it| it.name() != machine_name(vm)))
    {
        return Err(Invariant::NoLeak.broken(format!(
            "VM {} of {} is left over",
            vm.vmid,
            machine_name(vm)
        )));
    }
    let templates = management.templates();
    let has_use = |template: &Vm| {
        let users = objects.iter().filter(|it| {
            !it["spec"]["image"].is_null() || !it["spec"]["template"]["spec"]["image"].is_null()
        });
        let mut clusters = users.filter_map(|user| {
            let name = &user["metadata"]["labels"][crate::actors::CLUSTER_NAME];
            objects
                .iter()
                .find(|it| it.key().kind == Kind::ProxmoxCluster && *name == it.name())
        });
        clusters.any(|cluster| {
            let id = text(&cluster["metadata"]["annotations"]["capve.cluster.x-k8s.io/cluster-id"]);
            template
                .get("description")
                .is_some_and(|mark| mark.contains(id))
        })
    };
    if let Some(vm) = templates
        .iter()
        .find(|vm| vm.get("template") != Some("1") || !has_use(vm))
    {
        return Err(Invariant::NoLeak.broken(format!("template {} is left over", vm.vmid)));
    }
    for volume in management
        .site
        .volumes()
        .iter()
        .filter(|it| it.created.caller == management.token)
    {
        let needs_it = |vm: &Vm| {
            (volume.content == "images" || is_written_off(vm))
                && vm
                    .config
                    .values()
                    .chain(vm.pending.values().flatten())
                    .any(|drive| drive.split(',').next() == Some(&volume.volid))
        };
        let is_source = |vm: &Vm| {
            vm.created_with
                .values()
                .any(|drive| drive.ends_with(&volume.volid))
        };
        let is_orphans = (vms.iter()).any(|vm| is_written_off(vm) && volume.owner == Some(vm.vmid))
            || management.checker.lock().is_of_written_off(&volume.volid);
        if !vms.iter().chain(&templates).any(needs_it)
            && !templates.iter().any(is_source)
            && !is_orphans
            && !is_named_for_a_person(management, objects, &volume.volid)
        {
            return Err(Invariant::NoLeak.broken(format!("{} is left over", volume.volid)));
        }
    }
    Ok(())
}

/// Whether the provider cannot remove a disk, and listed it for as long as its cluster existed.
fn is_named_for_a_person(management: &Management, objects: &[Object], volid: &str) -> bool {
    let mut listed = objects.iter().flat_map(people::leftovers);
    listed.any(|it| {
        it["volume"] == volid && (management.reach != Reach::Site || it["contested"] == true)
    }) || management.checker.lock().people.last_named.contains(volid)
}

/// Checks that a size which is said to be applied is what the VM has now, and not merely pending.
fn check_size(machine: &Object, vm: &Vm) -> Result<(), Violation> {
    let spec = &machine["spec"];
    let cpus = spec["numSockets"].as_u64().zip(spec["numCores"].as_u64());
    let has_it = cpus.is_none_or(|(sockets, cores)| sockets * cores == vm.cpus())
        && spec["memoryMiB"]
            .as_u64()
            .is_none_or(|mib| mib == vm.memory_mib())
        && items(&spec["disks"]["dataVolumes"])
            .iter()
            .all(|volume| vm.get(text(&volume["disk"])).is_some());
    if machine.condition("SizeApplied")["status"] == "True" && !has_it {
        let detail = format!(
            "{} says that its size is applied, but its VM has {:?}",
            machine.key(),
            vm.config
        );
        return Err(Invariant::Progress.broken(detail));
    }
    Ok(())
}

/// Checks that the machines that ask for HA have it, that no group or rule outlives its VM, and that
/// no part of an identity outlives its cluster.
fn check_entries(management: &Management, objects: &[Object]) -> Result<(), Violation> {
    let machines = objects
        .iter()
        .filter(|it| it.key().kind == Kind::ProxmoxMachine);
    for machine in machines.filter(|it| it["spec"]["highAvailability"] == true) {
        if management
            .vm_of(machine.name())
            .is_none_or(|vm| vm.ha.is_none())
        {
            return Err(Invariant::Progress.broken(format!("{} is no HA resource", machine.key())));
        }
    }

    let vms = management.vms();
    let state = management.site.state();
    let is_of_a_cluster = |name: &str| {
        let mut ids = objects.iter().filter_map(|it| {
            it["metadata"]["annotations"]["capve.cluster.x-k8s.io/cluster-id"].as_str()
        });
        ids.any(|id| name.contains(id))
    };
    // Proxmox deletes only an empty pool, and what others have put there is not ours to take out.
    let is_used_by_others = |pool: &str| {
        let checker = management.checker.lock();
        let is_in_the_way = |vm: &Vm| vm.pool.as_deref() == Some(pool) && checker.is_anothers(vm);
        checker.was_occupied(pool) || state.vms.iter().any(is_in_the_way)
    };
    let mut parts = [
        &state.users,
        &state.tokens,
        &state.roles,
        &state.acls,
        &state.pools,
    ]
    .into_iter()
    .flatten();
    if let Some((name, _)) = parts.find(|(name, origin)| {
        origin.caller == management.token && !is_of_a_cluster(name) && !is_used_by_others(name)
    }) {
        return Err(Invariant::NoLeak.broken(format!("{name} is left over of an identity")));
    }
    for (name, confinement) in state.ha_confinements {
        let has_vm = vms
            .iter()
            .any(|vm| vm.uuid().is_some_and(|uuid| name.ends_with(uuid)));
        if confinement.created.caller == management.token && !has_vm {
            return Err(
                Invariant::NoLeak.broken(format!("the HA group or rule {name} is left over"))
            );
        }
    }
    Ok(())
}

/// How many writes a management cluster's managers had made at some moment.
pub(crate) struct Activity(usize);

impl Activity {
    pub fn of(management: &Management) -> Self {
        Self(management.wire.calls(Call::is_write).len())
    }

    pub fn check_unchanged(
        &self,
        management: &Management,
        may_list: bool,
    ) -> Result<(), Violation> {
        let is_listing = |call: &Call| {
            let body = String::from_utf8_lossy(&call.body);
            may_list
                && ["/leftovers", "Leftovers", "Orphan"]
                    .iter()
                    .any(|word| body.contains(word))
        };
        let mut writes = management
            .wire
            .calls(Call::is_write)
            .into_iter()
            .skip(self.0);
        let Some(call) = writes.find(|call| !is_listing(call)) else {
            return Ok(());
        };
        let (label, body) = (management.label, String::from_utf8_lossy(&call.body));
        Err(Invariant::Progress.broken(format!(
            "{label} still writes after all is settled: {call} {body:.400}"
        )))
    }
}

/// The status of the provider's objects, one line for each.
pub(crate) fn describe(management: &Management) -> String {
    let objects = [Kind::ProxmoxCluster, Kind::ProxmoxMachine]
        .into_iter()
        .flat_map(|kind| management.list(kind));
    let lines: Vec<String> = objects
        .map(|it| format!("{}: {} {}", it.key(), it.reason(), it.message()))
        .collect();
    lines.join("\n")
}
