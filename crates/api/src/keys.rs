//! The labels, annotations and finalizers that Cluster API and CAPMOX define.

/// Label keys.
pub mod label {
    /// The name of the Cluster that an object belongs to.
    pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    /// Present, with any value, on control plane machines.
    pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
    /// The name of a machine's MachineDeployment.
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    /// Assigns an object to the manager that has the same `--watch-filter`.
    pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";
    /// The provider that a component belongs to.
    pub const PROVIDER: &str = "cluster.x-k8s.io/provider";
    /// The zone of a machine, a pool or a claim.
    pub const ZONE: &str = "topology.kubernetes.io/proxmox-zone";
    /// Makes clusterctl move an object that no Cluster owns.
    pub const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
}

/// Annotation keys.
pub mod annotation {
    /// With any value, no controller may act on the object.
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    /// Something else manages this infrastructure cluster.
    pub const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
    /// `clusterctl move` is deleting the source's copy, and the infrastructure must stay.
    pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
    /// Makes `clusterctl move` wait while work is in flight.
    pub const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
    /// Marks the dry runs with which a ClusterClass finds out what would change.
    pub const TOPOLOGY_DRY_RUN: &str = "topology.cluster.x-k8s.io/dry-run";
    /// On a v1alpha1 object, what only v1alpha2 can express.
    pub const CONVERSION_DATA: &str = "cluster.x-k8s.io/conversion-data";
    /// On a v1alpha2 object, what only v1alpha1 can express.
    pub const V1ALPHA1_DATA: &str = "capve.cluster.x-k8s.io/v1alpha1-data";
    /// On a pool, `ipv4` or `ipv6`.
    pub const IP_FAMILY: &str = "ipam.capmox.cluster.x-k8s.io/ip-family";
    /// On a pool, the metric of the default route through its gateway.
    pub const GATEWAY_METRIC: &str = "ipam.capmox.cluster.x-k8s.io/gateway-metric";
    /// The older name of [`GATEWAY_METRIC`].
    pub const LEGACY_METRIC: &str = "metric";
    /// On a claim, its position in its device's list of pools.
    pub const POOL_REF_COUNTER: &str = "ipam.capmox.cluster.x-k8s.io/pool-ref-counter";
    /// `true` on a claim from a zone's pool.
    pub const DEFAULT_GATEWAY: &str = "ipam.capmox.cluster.x-k8s.io/default-gateway";
}

/// Finalizers.
pub mod finalizer {
    /// On a ProxmoxCluster.
    pub const CLUSTER: &str = "proxmoxcluster.infrastructure.cluster.x-k8s.io";
    /// On a ProxmoxMachine.
    pub const MACHINE: &str = "proxmoxmachine.infrastructure.cluster.x-k8s.io";
    /// On a credentials Secret that a ProxmoxCluster uses.
    pub const SECRET: &str = "proxmoxcluster.infrastructure.cluster.x-k8s.io/secret";
}
