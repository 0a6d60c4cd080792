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
        assert_eq!(ran.each("warnings", "message"), [""; 0]);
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
