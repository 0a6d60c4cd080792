//! What a user does with `kubectl` in a management cluster.

use anyhow::{Context, Result, anyhow};
use capve_sim::config::{TEMPLATE_VMID, VM_POOL};
use serde_json::{Value, json};

use super::{HOSTS, Management};
use crate::{
    actors::{CLUSTER_FINALIZER, CLUSTER_NAME, CONTROL_PLANE, MACHINE_FINALIZER},
    kubernetes::{Key, Kind, Object},
    recorder,
    secrets::{TOKEN_SECRET, secret_data},
};

/// The namespace of a cluster, unless a test chooses another.
pub const NAMESPACE: &str = "team";
/// The name of the credentials Secret that a namespace's clusters share.
pub const CREDENTIALS: &str = "proxmox";
/// The site's URL. It is never dialled.
pub const URL: &str = "https://pve.invalid:8006";

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

impl Management {
    /// The object of a kind with this name, in whichever namespace.
    pub fn find(&self, kind: Kind, name: &str) -> Option<Object> {
        self.list(kind)
            .into_iter()
            .find(|object| object.name() == name)
    }

    /// The objects of a kind.
    pub fn list(&self, kind: Kind) -> Vec<Object> {
        self.server.store().list(kind)
    }

    /// Merges fields into an object, bypassing admission.
    pub fn merge(&self, kind: Kind, name: &str, fields: &Value) {
        if let Some(object) = self.find(kind, name) {
            self.server.store().merge(object.key(), fields);
        }
    }

    /// Deletes an object, if it exists.
    pub fn delete(&self, kind: Kind, name: &str) {
        self.delete_with(kind, name, "Background");
    }

    /// Deletes an object with a propagation policy.
    pub fn delete_with(&self, kind: Kind, name: &str, policy: &str) {
        if let Some(object) = self.find(kind, name) {
            recorder::note(|| format!("{} USER deletes {} ({policy})", self.label, object.key()));
            self.server
                .store()
                .delete(object.key(), &json!({ "propagationPolicy": policy }))
                .ok();
        }
    }

    /// Creates an object from its top-level fields.
    pub fn create(&self, key: &Key, fields: Value) -> Result<()> {
        recorder::note(|| format!("{} USER creates {key}", self.label));
        let created = self.server.store().create(key.manifest(fields));
        created
            .map(drop)
            .map_err(|refusal| anyhow!(refusal.message))
    }

    /// Creates a cluster in [`NAMESPACE`]. `changes` is a merge patch for its ProxmoxCluster's spec.
    pub fn add_cluster(&self, name: &str, changes: &Value) -> Result<()> {
        self.add_cluster_in(NAMESPACE, name, changes)
    }

    /// Creates a cluster with a subnet of its own, and its namespace and credentials if need be.
    pub fn add_cluster_in(&self, namespace: &str, name: &str, changes: &Value) -> Result<()> {
        let data = secret_data(&[
            ("url", URL),
            ("token", self.token),
            ("secret", TOKEN_SECRET),
        ]);
        self.server
            .store()
            .ensure(&Kind::Namespace.key("", namespace), json!({}));
        self.server.store().ensure(
            &Kind::Secret.key(namespace, CREDENTIALS),
            json!({ "data": data }),
        );
        let subnet = format!(
            "10.0.{}",
            self.subnets
                .fetch_add(1, std::sync::atomic::Ordering::Relaxed)
        );
        let mut spec = json!({
            "controlPlaneEndpoint": { "host": format!("{subnet}.2"), "port": 6443 },
            "ipv4Config": {
                "addresses": [format!("{subnet}.10-{subnet}.99")],
                "prefix": 24, "gateway": format!("{subnet}.1"),
            },
            "dnsServers": [format!("{subnet}.1")],
            "allowedNodes": HOSTS,
            "credentialsRef": { "name": CREDENTIALS },
        });
        json_patch::merge(&mut spec, changes);
        let mut metadata = json!({ "labels": { CLUSTER_NAME: name } });
        let reference =
            json!({ "apiGroup": INFRASTRUCTURE, "kind": "ProxmoxCluster", "name": name });
        self.create(
            &Kind::ProxmoxCluster.key(namespace, name),
            json!({ "metadata": metadata, "spec": spec }),
        )?;
        metadata["finalizers"] = json!([CLUSTER_FINALIZER]);
        self.create(
            &Kind::Cluster.key(namespace, name),
            json!({ "metadata": metadata, "spec": { "infrastructureRef": reference } }),
        )
    }

    /// Creates a Machine and its ProxmoxMachine, whose spec `changes` patches. The name is the
    /// cluster's, a hyphen and a number. Number 0 is in the control plane.
    pub fn add_machine(&self, name: &str, changes: &Value) -> Result<()> {
        let (cluster, number) = name
            .split_once('-')
            .context("a machine's name has a hyphen")?;
        let cluster = self
            .find(Kind::Cluster, cluster)
            .context("the machine's cluster is missing")?;
        let mut metadata = json!({ "labels": { CLUSTER_NAME: cluster.name() } });
        if number == "0" {
            metadata["labels"][CONTROL_PLANE] = "".into();
        }
        let mut spec = json!({
            "sourceNode": HOSTS[0], "templateID": TEMPLATE_VMID, "pool": VM_POOL,
            "numSockets": 1, "numCores": 4, "memoryMiB": 4096,
            "disks": { "bootVolume": { "disk": "scsi0", "sizeGb": 20 } },
            "network": { "networkDevices": [
                { "name": "net0", "bridge": "vmbr0", "defaultIPv4": true, "defaultIPv6": true },
            ] },
        });
        let infra = self.find(Kind::ProxmoxCluster, cluster.name());
        if infra.is_some_and(|infra| !infra["spec"]["identity"].is_null()) {
            json_patch::merge(&mut spec, &json!({ "pool": null }));
        }
        if let Some(range) = &self.vmids {
            spec["vmIDRange"] = json!({ "start": range.start(), "end": range.end() });
        }
        json_patch::merge(&mut spec, changes);
        self.create(
            &cluster.sibling(Kind::ProxmoxMachine, name),
            json!({ "metadata": metadata, "spec": spec }),
        )?;
        metadata["finalizers"] = json!([MACHINE_FINALIZER]);
        let spec = json!({
            "clusterName": cluster.name(), "version": "v1.35.0", "bootstrap": {},
            "infrastructureRef": { "apiGroup": INFRASTRUCTURE, "kind": "ProxmoxMachine", "name": name },
        });
        self.create(
            &cluster.sibling(Kind::Machine, name),
            json!({ "metadata": metadata, "spec": spec }),
        )
    }

    /// Creates a cluster in [`NAMESPACE`] with this many machines, numbered from 0.
    pub fn add_cluster_of(&self, name: &str, machines: usize) -> Result<()> {
        self.add_cluster(name, &json!({}))?;
        (0..machines)
            .try_for_each(|number| self.add_machine(&format!("{name}-{number}"), &json!({})))
    }
}
