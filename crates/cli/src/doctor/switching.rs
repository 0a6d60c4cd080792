//! What replacing CAPMOX with capve would change for these clusters.

use capve_api::{keys::label, v1alpha2::ProxmoxMachine};
use capve_plan::{annotation, credentials, list};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, api::ListParams};

use super::{
    object::{Object, items},
    objects::Objects,
    workload::Workload,
};
use crate::management::Management;

const PROVIDER: &str = "infrastructure-proxmox";
/// Part of the name of CAPMOX's image, under whichever registry it is mirrored.
const IMAGE: &str = "cluster-api-provider-proxmox";

/// Lists the provider's Deployments, or nothing if that is forbidden.
pub async fn deployments(management: &Management) -> Vec<Object> {
    let labelled = ListParams::default().labels(&format!("{}={PROVIDER}", label::PROVIDER));
    let api = Api::<Deployment>::all(management.client.clone());
    let found = api.list(&labelled).await.into_iter().flatten();
    found.map(|it| Object::new(serde_json::json!(it))).collect()
}

/// Whether the provider's Deployment runs CAPMOX, or CAPMOX made all existing VMs.
pub fn is_capmox(objects: &Objects, workloads: &[Workload]) -> bool {
    let mut deployments = objects.of_kind("Deployment");
    let provider =
        deployments.find(|it| it.value["metadata"]["labels"][label::PROVIDER] == PROVIDER);
    let runs_image = provider.is_some_and(|it| {
        let containers = items(it.at("/spec/template/spec/containers"));
        let mut images = containers.filter_map(|it| it["image"].as_str());
        images.any(|image| image.contains(IMAGE))
    });
    let mut machines = workloads.iter().flat_map(|it| &it.running).peekable();
    runs_image || (machines.peek().is_some() && machines.all(is_unrecorded))
}

fn is_unrecorded(machine: &ProxmoxMachine) -> bool {
    annotation::get(&machine.metadata, annotation::RECORD).is_none()
}

/// The differences that touch these clusters. docs/guides/switching.md has all.
pub fn changes(workloads: &[Workload]) -> Vec<String> {
    let mut changes = vec![
        "Proxmox's certificate is verified. The upgrade makes the manager's Secret anew, so export \
         PROXMOX_URL, PROXMOX_TOKEN, PROXMOX_SECRET and PROXMOX_ROOT_CA or PROXMOX_FINGERPRINT first; \
         once you have, doctor checks those"
            .to_owned(),
    ];
    let mut add = |change: &str, is_touched: &dyn Fn(&Workload) -> bool| {
        let touched = workloads.iter().filter(|it| is_touched(it));
        let touched: Vec<_> = touched.map(|it| &it.name).collect();
        if !touched.is_empty() {
            changes.push(format!("{}: {change}", list(touched)));
        }
    };
    let machines = workloads.iter().flat_map(|workload| &workload.running);
    let count = machines.filter(|it| is_unrecorded(it)).count();
    add(
        &format!(
            "the existing VMs ({count}) get a mark in their notes and the tag capve, and lose a leftover \
             seed. None is restarted or replaced, and each keeps its VMID and addresses"
        ),
        &|it| it.running.iter().any(is_unrecorded),
    );
    add(
        "a machine whose VM is stopped or gone stops being Ready, so a health check may replace it; \
         deletion shuts a VM down before it stops it",
        &|it| !it.running.is_empty(),
    );
    add(
        "spec.credentialsRef wins over the manager's own credentials, and its Secret needs root_ca, \
         fingerprint or insecure unless a public CA signed the certificate",
        &|it| credentials::secret_key(&it.infra).is_some(),
    );
    add(
        "new machines get their zone's dnsServers, which CAPMOX ignores",
        &|it| (it.infra.spec.zone_config.iter()).any(|zone| !zone.dns_servers.is_empty()),
    );
    add(
        "free memory is checked on the template's host too; schedulerHints.memoryAdjustment: 0 turns that off",
        &|it| {
            let (spec, mut groups) = (&it.infra.spec, it.groups.iter());
            let hints = spec.scheduler_hints.as_ref();
            spec.allowed_nodes.is_empty()
                && hints.and_then(|it| it.memory_adjustment) != Some(0)
                && groups.any(|(_, it)| it.spec.allowed_nodes.is_empty())
        },
    );
    add(
        "new VMs get a random free VMID instead of the lowest, and MAC addresses without Proxmox's prefix",
        &|it| !it.groups.is_empty(),
    );
    changes
}
