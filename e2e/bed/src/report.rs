//! What to show when a wait fails.

use crate::{
    bed::Bed,
    checks::CLUSTER_KINDS,
    objects::{Kind, Kube, Object},
    process::{last_lines, read_log},
    site::Site,
};

/// Conditions whose good value is `False`.
const NEGATIVE: [&str; 7] = [
    "Paused",
    "Deleting",
    "RollingOut",
    "Remediating",
    "ScalingUp",
    "ScalingDown",
    "Updating",
];

/// A namespace's objects with their unmet conditions, the site's VMs and volumes, and the end of
/// what the manager logged about the namespace.
pub async fn report(bed: &Bed, namespace: &str, site: &Site) -> String {
    let mut lines = cluster_state(&bed.kube().namespace(namespace), site).await;
    lines.extend(
        read_log(&site.guest_log)
            .lines()
            .map(|line| format!("guest of {line}")),
    );
    let log = bed.manager().log();
    lines.push(format!(
        "manager:\n{}",
        last_lines(log.lines().filter(|line| line.contains(namespace)), 25)
    ));
    lines.push(format!("all logs: {}", bed.logs().display()));
    lines.join("\n")
}

/// The clusters' objects with their unmet conditions, and the site's VMs and volumes.
pub async fn cluster_state(kube: &Kube, site: &Site) -> Vec<String> {
    let mut lines = Vec::new();
    for kind in CLUSTER_KINDS
        .into_iter()
        .chain([Kind::CONTROL_PLANE, Kind::MACHINE_DEPLOYMENT])
    {
        match kube.list(kind).await {
            Ok(objects) => lines.extend(objects.iter().flat_map(|object| describe(kind, object))),
            Err(error) => lines.push(format!("cannot list {}: {error:#}", kind.1)),
        }
    }
    lines.extend(site.vms().iter().map(|vm| {
        let (name, power) = (
            vm.name().unwrap_or("-"),
            if vm.running { "running" } else { "stopped" },
        );
        format!(
            "VM {} {name} on {}: {power}, lock {}",
            vm.vmid,
            vm.node,
            vm.get("lock").unwrap_or("none")
        )
    }));
    lines.extend(
        site.volumes()
            .iter()
            .map(|volume| format!("volume {}", volume.volid)),
    );
    lines
}

fn describe(kind: Kind<'_>, object: &Object) -> Vec<String> {
    let heading = match object.text("/metadata/deletionTimestamp") {
        "" => format!(
            "{} {} {}",
            kind.1,
            object.name(),
            object.text("/status/phase")
        ),
        _ => format!(
            "{} {} is being deleted, held by {}",
            kind.1,
            object.name(),
            object["metadata"]["finalizers"]
        ),
    };
    let unmet = object
        .items("/status/conditions")
        .iter()
        .filter_map(|condition| {
            let [kind, status, reason, message] = ["type", "status", "reason", "message"]
                .map(|key| condition[key].as_str().unwrap_or_default());
            let good = if NEGATIVE.contains(&kind) {
                "False"
            } else {
                "True"
            };
            let message: String = message.replace('\n', " ").chars().take(400).collect();
            (status != good).then(|| format!("    {kind}={status} {reason}: {message}"))
        });
    std::iter::once(heading).chain(unmet).collect()
}
