//! What must hold of a cluster of real nodes.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Kind, Kube, Object, Site, wait::within};
use serde_json::{Value, json};

use crate::{lan::Lan, template::TOOLBOX_IMAGE};

const TIMEOUT: Duration = Duration::from_mins(2);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Succeeds if every Deployment has a ready Pod, and every Pod is ready.
pub async fn pods_ready(kube: &Kube) -> Result<()> {
    for pod in kube.list(Kind::POD).await? {
        let containers = &pod["status"]["containerStatuses"];
        pod.require("Ready")
            .with_context(|| containers.to_string())?;
    }
    for deployment in kube.list(Kind::DEPLOYMENT).await? {
        let status = &deployment["status"];
        ensure!(
            status["readyReplicas"].is_u64(),
            "{}: {status}",
            deployment.name()
        );
    }
    Ok(())
}

/// Succeeds if each ProxmoxMachine has a Ready Node, and there is no other. A Node must have its
/// VM's UUID as provider ID, exactly the machine's addresses, and a pod range in each family.
/// Returns the Nodes.
pub async fn nodes(
    management: &Kube,
    workload: &Kube,
    site: &Site,
    families: usize,
) -> Result<Vec<Object>> {
    let machines = management.list(Kind::PROXMOX_MACHINE).await?;
    let nodes = workload.list(Kind::NODE).await?;
    let (wanted, found) = (names(&machines), names(&nodes));
    ensure!(
        wanted == found,
        "the machines are {wanted:?}, and the Nodes {found:?}"
    );
    for node in &nodes {
        let name = node.name();
        node.require("Ready")?;
        let (vm, id) = (site.vm(name)?, node.text("/spec/providerID"));
        let uuid = vm.uuid().unwrap_or_default();
        ensure!(
            id == format!("proxmox://{uuid}"),
            "{name} is {id}, and its VM {uuid}"
        );
        let machine = management.get(Kind::PROXMOX_MACHINE, name).await?;
        let (given, reported) = (addresses(&machine), addresses(node));
        ensure!(
            given == reported && given.len() == families,
            "{name} was given {given:?}, and reports {reported:?}"
        );
        let ranges = pod_ranges(node);
        ensure!(
            ranges.len() == families,
            "{name} has the pod ranges {ranges:?}"
        );
    }
    Ok(nodes)
}

pub fn names(objects: &[Object]) -> BTreeSet<String> {
    objects.iter().map(|it| it.name().to_owned()).collect()
}

/// The internal addresses of a Node or a machine, IPv4 first.
pub fn addresses(object: &Object) -> Vec<&str> {
    let all = object.items("/status/addresses").iter();
    let internal = all.filter(|it| it["type"] == "InternalIP");
    let mut addresses: Vec<_> = internal.filter_map(|it| it["address"].as_str()).collect();
    addresses.sort_by_key(|address| address.contains(':'));
    addresses
}

/// A Node's pod ranges, IPv4 first, as in the flavors.
pub fn pod_ranges(node: &Object) -> Vec<&str> {
    node.items("/spec/podCIDRs")
        .iter()
        .filter_map(Value::as_str)
        .collect()
}

/// Makes a Pod on one worker fetch a page from a Pod on another, through each address of a Service
/// and through its name. Returns what it fetched from.
pub async fn pod_reaches_service(
    workload: &Kube,
    lan: &Lan<'_>,
    nodes: &[Object],
    families: usize,
) -> Result<Vec<String>> {
    for node in nodes {
        for (range, address) in pod_ranges(node).into_iter().zip(addresses(node)) {
            lan.route(range, address).await?;
        }
    }
    let mut workers = nodes.iter().filter(|node| node["spec"]["taints"].is_null());
    let (client, server) = workers
        .next()
        .zip(workers.next())
        .context("two workers are needed")?;

    let kube = workload.namespace("default");
    let name = format!("on-{}", server.name());
    let service = kube.apply(json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": name },
        "spec": { "selector": { "pod": name }, "ports": [{ "port": 80 }], "ipFamilyPolicy": "PreferDualStack" },
    }));
    let service = service.await?;
    let addresses = service.items("/spec/clusterIPs");
    ensure!(
        addresses.len() == families,
        "the Service has the addresses {addresses:?}"
    );
    let mut hosts: Vec<_> = (addresses.iter().filter_map(Value::as_str))
        .map(|ip| {
            if ip.contains(':') {
                format!("[{ip}]")
            } else {
                ip.to_owned()
            }
        })
        .collect();
    hosts.push(format!("{name}.default.svc.cluster.local"));

    let serve = "trap exit TERM; hostname > /index.html; httpd -f -h / & wait";
    let fetch = r#"for host; do
        until [ "$(timeout 5 wget -q -O - "http://$host/")" = "$0" ]; do sleep 1; done
        echo "reached $host"
    done"#;
    let mut fetch = vec!["sh", "-c", fetch, &name];
    fetch.extend(hosts.iter().map(String::as_str));
    let server = kube.apply(pod(server, &["sh", "-c", serve])).await?;
    let client = kube.apply(pod(client, &fetch)).await?;
    within(TIMEOUT, &format!("a Pod to reach {hosts:?}"), || async {
        let client = kube.get(Kind::POD, client.name()).await?;
        ensure!(
            client["status"]["phase"] == "Succeeded",
            "{}",
            client["status"]
        );
        Ok(())
    })
    .await?;
    kube.delete(Kind::POD, client.name()).await?;
    kube.delete(Kind::POD, server.name()).await?;
    Ok(hosts)
}

fn pod(node: &Object, command: &[&str]) -> Value {
    let name = format!("on-{}", node.name());
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "labels": { "pod": name } },
        "spec": {
            "nodeSelector": { "kubernetes.io/hostname": node.name() },
            "restartPolicy": "Never",
            "containers": [{ "name": "toolbox", "image": TOOLBOX_IMAGE, "command": command }],
        },
    })
}

/// Runs `work`, and meanwhile keeps reading an object through the endpoint, each time over a new
/// connection. Returns the times between successive answers.
pub async fn gaps_during(
    kubeconfig: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<Vec<Duration>> {
    let (mut gaps, mut last) = (Vec::new(), Instant::now());
    let read = || async {
        let kube = Kube::connect(kubeconfig).await?;
        tokio::time::timeout(PROBE_TIMEOUT, kube.get(Kind::NAMESPACE, "default")).await?
    };
    let probe = async {
        loop {
            if read().await.is_ok() {
                gaps.push(last.elapsed());
                last = Instant::now();
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    };
    tokio::select! {
        outcome = work => outcome?,
        never = probe => never,
    }
    // The work may end in the middle of a gap.
    within(TIMEOUT, "the endpoint", &read).await?;
    gaps.push(last.elapsed());
    Ok(gaps)
}
