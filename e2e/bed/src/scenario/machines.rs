//! Machines with ready-made bootstrap data, which need no control plane and never get a Node.

use anyhow::{Result, ensure};
use capve_sim::config::TEMPLATE_VMID;
use serde_json::{Value, json};

use super::{CLUSTER, CREDENTIALS, Scenario};
use crate::objects::{Kind, Object};

const BOOTSTRAP: &str = "bootstrap";
const CLOUD_CONFIG: &str = "#cloud-config\nruncmd:\n- mkdir -p /run/cluster-api && echo success > /run/cluster-api/bootstrap-success.complete\n";

impl Scenario<'_> {
    /// Applies [`Self::cluster_objects`].
    pub async fn add_cluster(&self, spec: Value) -> Result<()> {
        self.apply_all(self.cluster_objects(&spec)).await
    }

    /// Applies [`Self::machine_objects`].
    pub async fn add_machine(&self, name: &str, spec: Value) -> Result<()> {
        self.apply_all(self.machine_objects(name, &spec)).await
    }

    /// Pauses or resumes the Cluster, without waiting for a controller to notice.
    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        let spec = json!({ "spec": { "paused": paused } });
        self.kube
            .patch(Kind::CLUSTER, CLUSTER, spec)
            .await
            .map(drop)
    }

    /// Applies objects in order.
    pub async fn apply_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        for object in objects {
            self.kube.apply(object).await?;
        }
        Ok(())
    }

    /// A bootstrap Secret, a ProxmoxCluster with `spec` merged into a working one, and its Cluster.
    pub fn cluster_objects(&self, spec: &Value) -> [Value; 3] {
        let subnet = self.subnet;
        let mut merged = json!({
            "credentialsRef": { "name": CREDENTIALS },
            "controlPlaneEndpoint": { "host": subnet.endpoint(), "port": 6443 },
            "ipv4Config": { "addresses": [subnet.range()], "prefix": 24, "gateway": subnet.gateway() },
            "dnsServers": [subnet.gateway()],
        });
        json_patch::merge(&mut merged, spec);
        let reference = reference(Kind::PROXMOX_CLUSTER, CLUSTER);
        [
            object(
                Kind::SECRET,
                BOOTSTRAP,
                "stringData",
                json!({ "format": "cloud-config", "value": CLOUD_CONFIG }),
            ),
            object(Kind::PROXMOX_CLUSTER, CLUSTER, "spec", merged),
            object(
                Kind::CLUSTER,
                CLUSTER,
                "spec",
                json!({ "infrastructureRef": reference }),
            ),
        ]
    }

    /// A ProxmoxMachine with `spec` merged into a working one, and its Machine.
    pub fn machine_objects(&self, name: &str, spec: &Value) -> [Value; 2] {
        let mut merged = json!({
            "sourceNode": "pve1",
            "templateID": TEMPLATE_VMID,
            "memoryMiB": 2048,
            "disks": { "bootVolume": { "disk": "scsi0", "sizeGb": 20 } },
            "network": { "networkDevices": [{ "name": "net0", "bridge": "vmbr0" }] },
        });
        json_patch::merge(&mut merged, spec);
        let machine = json!({
            "clusterName": CLUSTER,
            "bootstrap": { "dataSecretName": BOOTSTRAP },
            "infrastructureRef": reference(Kind::PROXMOX_MACHINE, name),
        });
        [
            object(Kind::PROXMOX_MACHINE, name, "spec", merged),
            object(Kind::MACHINE, name, "spec", machine),
        ]
    }

    /// Applies a MachineDeployment of such machines, and their template.
    pub async fn add_pool(&self, name: &str, replicas: u32, spec: Value) -> Result<()> {
        let [infra, mut machine] = self.machine_objects(name, &spec);
        machine["spec"]["infrastructureRef"] = reference(Kind::PROXMOX_MACHINE_TEMPLATE, name);
        let template = json!({ "template": { "spec": infra["spec"] } });
        let pool = json!({
            "clusterName": CLUSTER,
            "replicas": replicas,
            "selector": { "matchLabels": {} },
            "template": { "spec": machine["spec"] },
        });
        self.apply_all([
            object(Kind::PROXMOX_MACHINE_TEMPLATE, name, "spec", template),
            object(Kind::MACHINE_DEPLOYMENT, name, "spec", pool),
        ])
        .await
    }

    /// Waits until a ProxmoxMachine is provisioned, and returns it.
    pub async fn provisioned(&self, name: &str) -> Result<Object> {
        self.wait_for(Kind::PROXMOX_MACHINE, name, |machine| {
            ensure!(
                machine["status"]["initialization"]["provisioned"] == true,
                "it is not provisioned"
            );
            Ok(())
        })
        .await
    }
}

fn object(Kind(api_version, kind): Kind<'_>, name: &str, field: &str, content: Value) -> Value {
    let metadata = json!({ "name": name, "labels": { "cluster.x-k8s.io/cluster-name": CLUSTER } });
    let mut object = json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata });
    object[field] = content;
    object
}

fn reference(Kind(api_version, kind): Kind<'_>, name: &str) -> Value {
    json!({ "apiGroup": api_version.split('/').next(), "kind": kind, "name": name })
}
