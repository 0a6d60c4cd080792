//! The control plane's endpoint, and the claim for an address if the spec gives none.

use std::net::SocketAddr;

use capve_api::{
    capi::{Cluster, IPAddress},
    net::parse_address,
    v1alpha2::{ApiEndpoint, DEFAULT_ZONE, PoolRef, ProxmoxCluster, ProxmoxClusterSpec},
};

use super::zone_pools;
use crate::{Cause, Key, Reason};

const SUFFIX: &str = "-endpoint";
const DEFAULT_PORT: i32 = 6443;

/// The name of the claim for a cluster's endpoint.
pub fn claim_name(cluster: &ProxmoxCluster) -> String {
    format!("{}{SUFFIX}", Key::of(&cluster.metadata).name)
}

/// The name of the ProxmoxCluster that a claim is named for.
pub fn cluster_of_claim(name: &str) -> Option<&str> {
    name.strip_suffix(SUFFIX)
}

/// The endpoint of the Cluster, or else of the ProxmoxCluster.
pub fn given<'a>(
    cluster: &'a ProxmoxCluster,
    owner: Option<&'a Cluster>,
) -> Option<&'a ApiEndpoint> {
    let of_owner = owner.and_then(|owner| owner.spec.control_plane_endpoint.as_ref());
    let of_infra = &cluster.spec.control_plane_endpoint;
    let mut endpoints = of_owner.into_iter().chain(of_infra);
    endpoints.find(|endpoint| endpoint.is_complete())
}

/// The endpoint, if it is an address on the nodes' own network.
pub fn address(cluster: &ProxmoxCluster, owner: Option<&Cluster>) -> Option<SocketAddr> {
    let is_external = cluster.spec.external_managed_control_plane == Some(true);
    let endpoint = given(cluster, owner).filter(|_| !is_external)?;
    let port = endpoint.port?.try_into().ok()?;
    Some(SocketAddr::new(endpoint.host.parse().ok()?, port))
}

/// The pool that the endpoint is claimed from, if any. Fails if the cluster cannot get an endpoint.
pub fn pool(cluster: &ProxmoxCluster, owner: &Cluster) -> Result<Option<PoolRef>, Cause> {
    if let Some(pool) = &cluster.spec.control_plane_endpoint_pool_ref {
        return Ok(Some(pool.clone()));
    }
    if given(cluster, Some(owner)).is_some() {
        return Ok(None);
    }
    let message = if cluster.spec.external_managed_control_plane == Some(true) {
        "waiting for the control plane's provider to set spec.controlPlaneEndpoint"
    } else if let Some((_, pool)) = zone_pools(cluster, DEFAULT_ZONE).into_iter().next() {
        return Ok(Some(pool));
    } else {
        "spec.controlPlaneEndpoint needs a host and a port, or spec.controlPlaneEndpointPoolRef a \
         pool to claim an address from"
    };
    Err(Cause::new(Reason::MissingControlPlaneEndpoint, message))
}

/// The spec with the claimed `address` as its endpoint. An endpoint never changes, so one that is
/// given must be that address.
pub fn claimed(
    cluster: &ProxmoxCluster,
    owner: &Cluster,
    pool: &PoolRef,
    address: Option<&IPAddress>,
) -> Result<ProxmoxClusterSpec, Cause> {
    let (claim, PoolRef { kind, name, .. }) = (claim_name(cluster), pool);
    let address = address.and_then(|address| parse_address(&address.spec.address).ok());
    let (spec, wanted) = (&cluster.spec, cluster.spec.control_plane_endpoint.as_ref());
    let port = wanted.and_then(|endpoint| endpoint.port);
    match (given(cluster, Some(owner)), address) {
        (Some(given), Some(address)) if given.host.parse() == Ok(address) => Ok(spec.clone()),
        (Some(given), _) => {
            let message = format!(
                "IPAddressClaim {claim} does not reserve the endpoint {}, so {kind} {name} may \
                 hand it out; keep it out of that pool, and remove \
                 spec.controlPlaneEndpointPoolRef",
                given.host
            );
            Err(Cause::new(Reason::AddressClaimLost, message))
        }
        (None, Some(address)) => Ok(ProxmoxClusterSpec {
            control_plane_endpoint: Some(ApiEndpoint {
                host: address.to_string(),
                port: port.or(Some(DEFAULT_PORT)),
            }),
            control_plane_endpoint_pool_ref: Some(pool.clone()),
            ..spec.clone()
        }),
        (None, None) => {
            let message = format!(
                "waiting for {kind} {name} to serve IPAddressClaim {claim}, for the control \
                 plane's endpoint; the pool must exist and have a free address"
            );
            Err(Cause::new(Reason::WaitingForStaticIPAllocation, message))
        }
    }
}
