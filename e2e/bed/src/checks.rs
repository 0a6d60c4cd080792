//! What the demo and the scenarios expect of a namespace and its site.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::{
    objects::{Kind, Kube},
    site::Site,
};

/// The kinds that must all be gone once a cluster is deleted.
pub const CLUSTER_KINDS: [Kind<'static>; 7] = [
    Kind::CLUSTER,
    Kind::MACHINE,
    Kind::PROXMOX_CLUSTER,
    Kind::PROXMOX_MACHINE,
    Kind::CLAIM,
    Kind::ADDRESS,
    Kind::POOL,
];

/// Succeeds if there are exactly that many Machines, all Running and Ready, each with a running VM
/// that has its provider ID, and no other VM but templates.
pub async fn running(
    kube: &Kube,
    site: &Site,
    control_planes: usize,
    workers: usize,
) -> Result<()> {
    let machines = kube.list(Kind::MACHINE).await?;
    let labelled = |label: &str| {
        machines
            .iter()
            .filter(|it| it["metadata"]["labels"].get(label).is_some())
            .count()
    };
    let found = labelled("cluster.x-k8s.io/control-plane");
    ensure!(
        (found, machines.len() - found) == (control_planes, workers),
        "there are {found} control plane and {} worker Machines",
        machines.len() - found
    );
    for machine in &machines {
        let phase = machine.text("/status/phase");
        ensure!(phase == "Running", "Machine {} is {phase}", machine.name());
        machine.require("Ready")?;
    }
    let wanted: BTreeSet<_> = machines
        .iter()
        .map(|it| (it.text("/spec/providerID").to_owned(), true))
        .collect();
    let vms = site.machine_vms();
    let actual: BTreeSet<_> = vms
        .iter()
        .map(|vm| {
            (
                format!("proxmox://{}", vm.uuid().unwrap_or_default()),
                vm.running,
            )
        })
        .collect();
    ensure!(
        wanted == actual && vms.len() == machines.len(),
        "the Machines want {wanted:?}, but the VMs are {actual:?}"
    );
    Ok(())
}

/// Succeeds if no seed, which holds a cluster's secrets, is on any storage.
pub fn no_seeds(site: &Site) -> Result<()> {
    let seeds: Vec<_> = site
        .volumes()
        .into_iter()
        .filter(|it| it.content == "iso")
        .map(|it| it.volid)
        .collect();
    ensure!(seeds.is_empty(), "these seeds exist: {seeds:?}");
    Ok(())
}

/// Succeeds if no VM, disk, seed, object of a cluster, or finalizer on a Secret is left.
pub async fn nothing_left(kube: &Kube, site: &Site) -> Result<()> {
    let mut left: Vec<_> = site
        .vms()
        .iter()
        .map(|vm| format!("VM {}", vm.vmid))
        .collect();
    left.extend(site.volumes().into_iter().map(|volume| volume.volid));
    for kind in CLUSTER_KINDS {
        // Failing at the first kind with objects left saves listing the other kinds.
        ensure!(left.is_empty(), "still there: {}", left.join(", "));
        left.extend(
            kube.list(kind)
                .await?
                .iter()
                .map(|it| format!("{} {}", kind.1, it.name())),
        );
    }
    for secret in kube.list(Kind::SECRET).await? {
        let finalizers = secret.items("/metadata/finalizers").iter();
        left.extend(finalizers.map(|finalizer| format!("{finalizer} on Secret {}", secret.name())));
    }
    ensure!(left.is_empty(), "still there: {}", left.join(", "));
    Ok(())
}
