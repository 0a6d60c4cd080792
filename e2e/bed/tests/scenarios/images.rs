//! From an empty Proxmox with local storage only to a cluster, and back.

use anyhow::{Result, ensure};
use capve_bed::{Kind, Object, Scenario, wait::until, with_privileges_for};
use capve_sim::{
    Config,
    config::{IMAGE_SHA256, IMAGE_URL},
    state::Vm,
};
use serde_json::{Value, json};

use crate::flavors::{kube_vip_holds_the_claimed_endpoint, small};

const GPU_TEMPLATE: &str = "test-worker";
const GPU_POOL: &str = "test-workers";

#[test]
fn an_image_url_becomes_a_spread_cluster_with_a_gpu_pool_and_leaves_nothing() -> Result<()> {
    let site = Config::local_only()
        .with_pci("pve2", "gpu", 2)
        .with_pci("pve3", "gpu", 1);
    let features = ["Downloading an image", "Moving a clone", "PCI devices"];
    let site = with_privileges_for(site, &features)?;
    Scenario::heavy().proxmox(|_| site).run(async |s| {
        let found = s.site.sim.state().holdings();
        apply_flavor(s).await?;
        nodes(s, 3).await?;
        assert_eq!(hosts(s, |_| true), ["pve1", "pve2", "pve3"]);
        kube_vip_holds_the_claimed_endpoint(s, 3).await?;

        let capacity = json!({
            "cpu": "2", "memory": "2048Mi", "ephemeral-storage": "20Gi", "nvidia.com/gpu": "1",
        });
        let status = &read_as_autoscaler(s).await?["status"];
        assert_eq!(status["capacity"], capacity);
        assert_eq!(
            status["nodeInfo"],
            json!({ "architecture": "amd64", "operatingSystem": "linux" })
        );

        scale(s, 3).await?;
        for node in nodes(s, 6).await? {
            is_labelled_with_its_place(s, &node).await?;
        }
        let has_gpu = |vm: &Vm| vm.get("hostpci0") == Some("mapping=gpu");
        assert_eq!(hosts(s, has_gpu), ["pve2", "pve2", "pve3"]);
        scale(s, 0).await?;
        nodes(s, 3).await?;
        assert_eq!(hosts(s, |_| true), ["pve1", "pve2", "pve3"]);

        s.delete_clusters().await?;
        let state = s.site.sim.state();
        assert_eq!(state.holdings(), found);
        let tasks = |kind: &str| state.tasks.iter().filter(|it| it.kind == kind).count();
        assert_eq!((tasks("download"), tasks("qmtemplate")), (1, 1));
        Ok(())
    })
}

async fn apply_flavor(s: &Scenario<'_>) -> Result<()> {
    let variables = small([
        ("IMAGE_URL", IMAGE_URL.into()),
        ("IMAGE_CHECKSUM", IMAGE_SHA256.into()),
        ("ALLOWED_NODES", "[]".into()),
        ("BOOT_VOLUME_SIZE", "20".into()),
        ("CONTROL_PLANE_MACHINE_COUNT", "3".into()),
        ("WORKER_MACHINE_COUNT", "0".into()),
    ]);
    let mut objects = s.generate("image", variables).await?;
    let is_gpu_template = |it: &&mut Value| {
        it["kind"] == Kind::PROXMOX_MACHINE_TEMPLATE.1 && it["metadata"]["name"] == GPU_TEMPLATE
    };
    let template = objects.iter_mut().find(is_gpu_template).unwrap();
    template["spec"]["template"]["spec"]["pciDevices"] =
        json!([{ "mapping": "gpu", "resourceName": "nvidia.com/gpu" }]);
    s.apply_all(objects).await
}

/// Waits until there are the control plane's three Machines and the pool's, and a Node for each.
async fn nodes(s: &Scenario<'_>, count: usize) -> Result<Vec<Object>> {
    s.running(3, count - 3).await?;
    let workload = s.workload().await?;
    until("a Node for each Machine", || async {
        let nodes = workload.list(Kind::NODE).await?;
        ensure!(nodes.len() == count, "there are {}", nodes.len());
        Ok(nodes)
    })
    .await
}

async fn scale(s: &Scenario<'_>, replicas: u32) -> Result<()> {
    let spec = json!({ "spec": { "replicas": replicas } });
    let patched = s.kube.patch(Kind::MACHINE_DEPLOYMENT, GPU_POOL, spec);
    patched.await.map(drop)
}

fn hosts(s: &Scenario<'_>, is_counted: impl Fn(&Vm) -> bool) -> Vec<String> {
    let vms = s.site.machine_vms().into_iter().filter(is_counted);
    let mut hosts: Vec<_> = vms.map(|vm| vm.node).collect();
    hosts.sort();
    hosts
}

/// Reads the pool's template as a ServiceAccount that could not before it had the shipped role.
async fn read_as_autoscaler(s: &Scenario<'_>) -> Result<Object> {
    let kubectl = async |command: &str| {
        let words = ["--namespace", &s.namespace].into_iter();
        let args: Vec<_> = words.chain(command.split(' ')).collect();
        s.bed.kubectl(&args, None).await
    };
    let account = format!("{}:autoscaler", s.namespace);
    let read = format!(
        "get proxmoxmachinetemplate {GPU_TEMPLATE} --output=json --as=system:serviceaccount:{account}"
    );
    kubectl("create serviceaccount autoscaler").await?;
    let refusal = kubectl(&read).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("forbidden"), "{refusal:#}");
    kubectl(&format!(
        "create rolebinding autoscaler --clusterrole=capmox-autoscaler-role --serviceaccount={account}"
    ))
    .await?;
    until("the autoscaler to learn the capacity", || async {
        let template = Object(serde_json::from_str(&kubectl(&read).await?)?);
        template.require("CapacityKnown").map(|()| template)
    })
    .await
}

async fn is_labelled_with_its_place(s: &Scenario<'_>, node: &Object) -> Result<()> {
    let host = s.site.vm(node.name())?.node;
    let labels = &node["metadata"]["labels"];
    for (label, value) in [
        ("node", &*host),
        ("failure-domain", &host),
        ("site", "default"),
    ] {
        assert_eq!(labels[format!("node.kubernetes.io/proxmox-{label}")], value);
    }
    let machine = s.kube.get(Kind::PROXMOX_MACHINE, node.name()).await?;
    assert_eq!(machine["status"]["failureDomain"], host);
    Ok(())
}
