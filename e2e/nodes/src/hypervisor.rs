//! Runs a node for each of the simulator's running VMs.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
};

use anyhow::{Context as _, Result, bail};
use capve_bed::Site;
use capve_sim::guests::{Format, Hardware, System};

use crate::{
    node::{Host, Node, POLL_INTERVAL},
    say,
};

/// Keeps a node running for each running VM. Returns only when a node fails.
pub async fn run(host: &Host<'_>, site: &Site) -> Result<Infallible> {
    // VMIDs are reused, so nodes are keyed by their VMs' UUIDs.
    let mut nodes: BTreeMap<String, Node> = BTreeMap::new();
    let mut reported = BTreeSet::new();
    loop {
        let running: BTreeMap<_, _> = (site.machine_vms().into_iter())
            .filter_map(|vm| {
                let hardware = site.sim.hardware(vm.vmid)?;
                Some((hardware.uuid.clone(), (vm, hardware)))
            })
            .collect();
        for (_, node) in nodes.extract_if(.., |uuid, _| !running.contains_key(uuid)) {
            say(&format!("  {} is off", node.name));
            // Waiting here would delay the other nodes, and make `running` stale.
            tokio::spawn(node.destroy());
        }
        for (uuid, (vm, hardware)) in running {
            let Some(node) = nodes.get_mut(&uuid) else {
                nodes.insert(uuid, start(host, vm.name().unwrap_or_default(), &hardware)?);
                continue;
            };
            let (bootstrapped, age) = (node.has_bootstrapped()?, node.started.elapsed());
            if bootstrapped && reported.insert(uuid) {
                say(&format!("  {} has run its seed, in {age:.0?}", node.name));
                site.sim.report_boot(vm.vmid, system(node)?)?;
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn start(host: &Host<'_>, name: &str, hardware: &Hardware) -> Result<Node> {
    let [nic] = hardware.nics.as_slice() else {
        bail!("{name} must have exactly one NIC");
    };
    let seed = hardware.discs.values().flatten().next();
    let seed = seed.with_context(|| format!("{name} was started without a seed"))?;
    say(&format!("  {name} is on"));
    Node::start(host, name, &nic.mac, seed)
}

/// Reads from the node the data that the simulator's guest agent replies with.
fn system(node: &Node) -> Result<System> {
    let mut system = System::new(
        Format::CloudConfig,
        node.read("etc/hostname")?.trim().to_owned(),
        node.read("var/lib/cloud/data/instance-id")?
            .trim()
            .to_owned(),
        None,
    );
    let status = node.read("var/lib/cloud/data/status.json")?;
    system
        .files
        .insert("/run/cloud-init/status.json".into(), status);
    Ok(system)
}
