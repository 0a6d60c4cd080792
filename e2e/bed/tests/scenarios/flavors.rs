//! The release's flavors. Some more run as the clusters of other scenarios: `default` in
//! `lifecycle`, `auto-image` in `volumes`, `calico` in `health`, `image` in `images`,
//! `topology` in `classes` and `blueprint` in `tenants`.

use anyhow::{Context as _, Result, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use capve_bed::{
    CLUSTER, Kind, Object, Scenario, Variables, checks::nothing_left, parse_yaml, variables,
    wait::until, with_privileges_for,
};
use capve_sim::{
    Config,
    guests::{Format, System},
};
use serde_json::json;

/// Small machines, and further variables.
pub fn small<const N: usize>(more: [(&str, String); N]) -> Variables {
    let mut all = variables([
        ("NUM_SOCKETS", "1".into()),
        ("NUM_CORES", "2".into()),
        ("MEMORY_MIB", "2048".into()),
    ]);
    all.extend(variables(more));
    all
}

async fn run(s: &Scenario<'_>, flavor: &str, variables: Variables) -> Result<Vec<Object>> {
    s.apply_all(s.generate(flavor, variables).await?).await?;
    s.running(1, 1).await?;
    s.workload().await?.list(Kind::NODE).await
}

fn systems(s: &Scenario<'_>) -> Vec<System> {
    let guests = s.site.sim.guests().into_iter();
    guests.filter_map(|guest| guest.system).collect()
}

/// Checks that the endpoint is a claimed address, which no guest has as its own, and which that
/// many guests have given to kube-vip.
pub async fn kube_vip_holds_the_claimed_endpoint(s: &Scenario<'_>, guests: usize) -> Result<()> {
    let name = s.kube.list(Kind::PROXMOX_CLUSTER).await?[0]
        .name()
        .to_owned();
    let claimed = s
        .kube
        .get(Kind::ADDRESS, &format!("{name}-endpoint"))
        .await?;
    let address = claimed.text("/spec/address");
    assert_eq!(
        s.kube.get(Kind::CLUSTER, CLUSTER).await?["spec"]["controlPlaneEndpoint"],
        json!({ "host": address, "port": 6443 })
    );
    let mut holders = 0;
    for system in systems(s) {
        assert!(
            system
                .addresses
                .iter()
                .all(|own| own.addr().to_string() != address)
        );
        let Some(manifest) = system.files.get("/etc/kubernetes/manifests/kube-vip.yaml") else {
            continue;
        };
        let pod = Object(parse_yaml(manifest)?.remove(0));
        for (name, value) in [("address", address), ("port", "6443")] {
            let entry = json!({ "name": name, "value": value });
            assert!(
                pod.items("/spec/containers/0/env").contains(&entry),
                "{manifest}"
            );
        }
        holders += 1;
    }
    assert_eq!(holders, guests);
    Ok(())
}

#[test]
fn the_api_server_accepts_every_flavor() -> Result<()> {
    Scenario::light().run(async |s| {
        for flavor in xtask::flavors()? {
            let mut objects = s.generate(&flavor, Variables::new()).await?;
            // The bed lacks the CRDs of Talos's own providers.
            objects.retain(|it| !it["kind"].as_str().unwrap().starts_with("Talos"));
            assert!(!objects.is_empty());
            for object in objects {
                s.kube.dry_run(object).await.context(flavor.clone())?;
            }
        }
        Ok(())
    })
}

#[test]
fn dual_stack_gives_each_node_both_families() -> Result<()> {
    Scenario::heavy().run(async |s| {
        run(s, "dual-stack", small([])).await?;
        for system in systems(s) {
            let families: Vec<_> = system
                .gateways
                .iter()
                .map(std::net::IpAddr::is_ipv6)
                .collect();
            assert_eq!((system.addresses.len(), families), (2, vec![false, true]));
        }
        Ok(())
    })
}

#[test]
fn flatcar_boots_from_ignition() -> Result<()> {
    Scenario::heavy().run(async |s| {
        run(s, "flatcar", small([])).await?;
        let formats: Vec<_> = systems(s).iter().map(|it| it.format).collect();
        assert_eq!(formats, [Format::Ignition; 2]);
        Ok(())
    })
}

#[test]
fn multiple_vlans_adds_a_device_from_a_global_pool() -> Result<()> {
    Scenario::heavy().run(async |s| {
        let second = s.bed.subnet()?;
        let variables = small([
            ("SECONDARY_IP_RANGES", format!("[{}]", second.range())),
            ("SECONDARY_GATEWAY", second.gateway().to_string()),
        ]);
        run(s, "multiple-vlans", variables).await?;
        for system in systems(s) {
            assert_eq!(system.gateways, [s.subnet.gateway(), second.gateway()]);
        }
        Ok(())
    })
}

#[test]
fn proxmox_labels_tells_each_node_its_host() -> Result<()> {
    Scenario::heavy().run(async |s| {
        for node in run(s, "proxmox-labels", small([])).await? {
            let labels = &node["metadata"]["labels"];
            let host = s.site.vm(node.name())?.node;
            assert_eq!(labels["node.kubernetes.io/proxmox-node"], host);
            assert_eq!(labels["topology.kubernetes.io/zone"], "default");
        }
        Ok(())
    })
}

#[test]
fn external_creds_runs_and_deleting_its_whole_namespace_leaves_nothing() -> Result<()> {
    Scenario::heavy().run(async |s| {
        run(s, "external-creds", small([])).await?;
        let cluster = s.kube.get(Kind::PROXMOX_CLUSTER, CLUSTER).await?;
        assert_eq!(
            cluster.text("/spec/credentialsRef/name"),
            "test-proxmox-credentials"
        );

        s.kube.delete(Kind::NAMESPACE, &s.namespace).await?;
        until("the namespace to go", || async {
            nothing_left(&s.kube, &s.site).await?;
            let namespace = s.kube.find(Kind::NAMESPACE, &s.namespace).await?;
            ensure!(namespace.is_none(), "it is still there: {namespace:?}");
            Ok(())
        })
        .await
    })
}

#[test]
fn identity_delivers_the_clusters_token_and_then_its_successor() -> Result<()> {
    let site = with_privileges_for(Config::typical(), &["An identity for each cluster"])?;
    Scenario::heavy().proxmox(|_| site).run(async |s| {
        let found = s.site.sim.state().holdings();
        run(s, "identity", small([])).await?;
        let first = delivered_token(s, "").await?;
        let rotation = json!({ "spec": { "identity": { "rotation": "1" } } });
        s.kube
            .patch(Kind::PROXMOX_CLUSTER, CLUSTER, rotation)
            .await?;
        delivered_token(s, &first).await?;

        let without = json!({ "spec": { "identity": null } });
        let refusal = s
            .kube
            .patch(Kind::PROXMOX_CLUSTER, CLUSTER, without)
            .await
            .unwrap_err();
        assert!(
            format!("{refusal:#}").contains("cannot be added or removed"),
            "{refusal:#}"
        );

        s.delete_clusters().await?;
        s.gone(Kind::SECRET, "test-proxmox-identity").await?;
        assert_eq!(s.site.sim.state().holdings(), found);
        Ok(())
    })
}

/// Waits until the workload cluster has a token that Proxmox knows, other than `former`.
async fn delivered_token(s: &Scenario<'_>, former: &str) -> Result<String> {
    let workload = s.workload().await?.namespace("kube-system");
    until("a new token in the workload cluster", || async {
        let secret = workload
            .get(Kind::SECRET, "proxmox-cloud-controller-manager")
            .await?;
        let config = Object(serde_json::from_slice(
            &BASE64.decode(secret.text("/data/config.yaml"))?,
        )?);
        let token = config.text("/clusters/0/token_id");
        ensure!(token != former, "it still has {token}");
        ensure!(
            s.site.sim.state().tokens.contains_key(token),
            "Proxmox has no {token}"
        );
        assert!(!config.to_string().contains(&s.site.secret));
        Ok(token.to_owned())
    })
    .await
}
