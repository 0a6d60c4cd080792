//! What `capve doctor` says of address ranges and networks.

use crate::support::*;

const OWN_POOL: &str = "  ipv4Config:
    addresses: [192.0.2.10-192.0.2.50]
    prefix: 24
    gateway: 192.0.2.1
";

/// The cluster, taking its addresses from a pool with this spec and these annotations.
fn with_pool(spec: &str, annotations: &str) -> String {
    let reference = "  ipv4PoolRef: {kind: InClusterIPPool, name: lan}\n";
    format!(
        "{}---\napiVersion: ipam.cluster.x-k8s.io/v1alpha2\nkind: InClusterIPPool\n\
         metadata: {{name: lan, annotations: {{{annotations}}}}}\nspec: {{{spec}}}\n",
        edited(CLUSTER, &[(OWN_POOL, reference)])
    )
}

#[test]
fn routed_set_ups_pass() {
    let proxmox = Proxmox::typical();
    let gateway = ("gateway: 192.0.2.1", "gateway: 198.51.100.1");
    let ran = proxmox.doctor(edited(CLUSTER, &[gateway]));
    ran.says(0, &["198.51.100.1 is outside the addresses' subnet"]);

    let routed = "addresses: [192.0.2.16-192.0.2.21], prefix: 29, gateway: 198.51.100.1, \
                  allocateReservedIPAddresses: true";
    for manifest in [
        edited(CLUSTER, &[gateway, ("prefix: 24", "prefix: 32")]),
        with_pool(routed, "capve.cluster.x-k8s.io/routed: 'true'"),
    ] {
        let ran = proxmox.doctor(manifest);
        ran.says(0, &[]);
        assert_eq!(ran.warnings(), [""; 0]);
    }
}

#[test]
fn a_pool_that_the_ipam_provider_refuses_or_cannot_serve_from_is_a_problem() {
    let proxmox = Proxmox::typical();
    for (spec, words) in [
        (
            "addresses: [192.0.2.10-192.0.2.50], prefix: 32",
            "capve.cluster.x-k8s.io/routed=true",
        ),
        (
            "addresses: [192.0.2.10-192.0.2.50, 192.0.3.1], excludedAddresses: [192.0.3.1], prefix: 24",
            "the IPAM provider refuses",
        ),
        (
            "addresses: [192.0.2.10], prefix: 32",
            "set allocateReservedIPAddresses",
        ),
    ] {
        let spec = format!("{spec}, gateway: 192.0.2.1");
        proxmox.doctor(with_pool(&spec, "")).says(1, &[words]);
    }
}

#[test]
fn a_pod_or_service_network_that_overlaps_the_nodes_is_named() {
    let proxmox = Proxmox::typical();
    let shared = with_pool(
        "addresses: [192.0.2.10-192.0.2.50], prefix: 24, gateway: 192.0.2.1",
        "",
    );
    let apart = |old, new| edited(CLUSTER, &[(old, new)]);
    let with_network = |cluster: &str, field: &str, block: &str| {
        let network =
            format!("spec:\n  clusterNetwork: {{{field}: {{cidrBlocks: ['{block}']}}}}\n");
        edited(cluster, &[("spec:\n", &network)])
    };
    let device = "bridge: vmbr0\n            dnsServers: [10.96.0.53]";
    for (cluster, field, block, named) in [
        (
            CLUSTER.into(),
            "pods",
            "192.0.0.0/16",
            "the nodes' network 192.0.2.0/24",
        ),
        (
            CLUSTER.into(),
            "services",
            "192.0.2.128/25",
            "the nodes' network 192.0.2.0/24",
        ),
        (
            shared,
            "pods",
            "192.0.2.128/25",
            "the nodes' network 192.0.2.0/24",
        ),
        (
            apart("[192.0.2.53]", "[10.96.0.53]"),
            "services",
            "10.96.0.0/16",
            "the DNS server 10.96.0.53",
        ),
        (
            apart("bridge: vmbr0", device),
            "services",
            "10.96.0.0/16",
            "the DNS server 10.96.0.53",
        ),
        (
            apart("host: 192.0.2.9", "host: 10.244.0.9"),
            "pods",
            "10.244.0.0/16",
            "the endpoint 10.244.0.9",
        ),
        (
            apart("gateway: 192.0.2.1", "gateway: 10.244.0.1"),
            "pods",
            "10.244.0.0/16",
            "the gateway 10.244.0.1",
        ),
    ] {
        let manifest: String = with_network(&cluster, field, block);
        let ran = proxmox.doctor(&manifest);
        ran.says(1, &[field, block, named]);
        assert_eq!(
            ran.problems(),
            [at("NetworksOverlap", &manifest, "clusterNetwork")]
        );
    }
    for block in ["192.0.3.0/24", "::/0"] {
        proxmox
            .doctor(with_network(CLUSTER, "pods", block))
            .says(0, &[]);
    }
}
