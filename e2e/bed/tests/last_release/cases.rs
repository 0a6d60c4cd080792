//! The clusters that the last release makes, from its own flavors.

use anyhow::{Context as _, Result, ensure};
use capve_bed::{
    CLUSTER, CREDENTIALS, Kind, Scenario, variables, wait::until, with_privileges_for,
};
use capve_sim::{
    Config,
    config::{IMAGE_SHA256, IMAGE_URL},
    faults::Action,
};
use serde_json::{Value, json};

/// The namespace of the Secret that [`Case::Volumes`] names.
const LENDER: &str = "lender";
const CSI_DRIVER: &str = "csi.proxmox.sinextra.dev";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// The default flavor.
    Plain,
    /// A cluster from the ClusterClass.
    Class,
    /// A cluster from an image's URL, on local storage, with the manager's credentials.
    Image,
    /// A cluster with data volumes, a CSI volume, and a Secret in another namespace.
    Volumes,
    /// A cluster with a pool, a user and a token of its own.
    Identity,
}

impl Case {
    pub const ALL: [Self; 5] = [
        Self::Plain,
        Self::Class,
        Self::Image,
        Self::Volumes,
        Self::Identity,
    ];

    pub fn proxmox(self) -> Result<Config> {
        let (config, features): (_, &[_]) = match self {
            Self::Image => (
                Config::local_only(),
                &["Downloading an image", "Moving a clone"],
            ),
            Self::Identity => (Config::typical(), &["An identity for each cluster"]),
            _ => (Config::typical(), &[]),
        };
        // With one seed, all sites would give their VMs the same UUIDs and MAC addresses.
        let seed = self as u64;
        with_privileges_for(Config { seed, ..config }, features)
    }

    /// The call that a new machine does not get past until the upgrade is over.
    pub fn interrupted_call(self) -> (&'static str, &'static str) {
        match self {
            Self::Plain | Self::Image => ("PUT", "/nodes/{node}/qemu/{vmid}/config"),
            Self::Identity => ("PUT", "/nodes/{node}/qemu/{vmid}/resize"),
            Self::Class => ("POST", "/nodes/{node}/storage/{storage}/upload"),
            Self::Volumes => ("POST", "/nodes/{node}/qemu/{vmid}/status/start"),
        }
    }

    pub fn secret_namespace<'a>(self, s: &'a Scenario<'_>) -> &'a str {
        match self {
            Self::Volumes => LENDER,
            _ => &s.namespace,
        }
    }

    /// Makes the cluster, and waits until a control plane Machine and a worker run.
    pub async fn create(self, s: &Scenario<'_>) -> Result<()> {
        let flavor = match self {
            Self::Plain | Self::Volumes => "default",
            Self::Class => "topology",
            Self::Image => "image",
            Self::Identity => "identity",
        };
        let settings = variables([
            ("NUM_SOCKETS", "1".into()),
            ("NUM_CORES", "2".into()),
            ("MEMORY_MIB", "2048".into()),
            ("BOOT_VOLUME_SIZE", "20".into()),
            ("IMAGE_URL", IMAGE_URL.into()),
            ("IMAGE_CHECKSUM", IMAGE_SHA256.into()),
        ]);
        if self == Self::Volumes {
            let secret = json!({
                "apiVersion": "v1", "kind": "Secret",
                "metadata": { "namespace": LENDER, "name": CREDENTIALS },
                "stringData": s.site.credentials(),
            });
            let namespace =
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": LENDER } });
            s.apply_all([namespace, secret]).await?;
        }
        for mut object in s.generate(flavor, settings).await? {
            self.adjust(&mut object);
            // Cluster API's webhook refuses a Cluster until its cache has the ClusterClass.
            until("an object to be accepted", || s.kube.apply(object.clone())).await?;
        }
        s.running(1, 1).await?;
        if self == Self::Volumes {
            add_csi_volume(s).await?;
        }
        Ok(())
    }

    fn adjust(self, object: &mut Value) {
        let kind = object["kind"].as_str().unwrap_or_default();
        let spec = match (self, kind) {
            (Self::Class, "Cluster") => {
                let settings = &mut object["spec"]["topology"]["variables"][0]["value"];
                settings["credentialsRef"] = json!({ "name": CREDENTIALS });
                return;
            }
            (Self::Image, "ProxmoxCluster") => json!({ "credentialsRef": null }),
            (Self::Volumes, "ProxmoxCluster") => json!({
                "credentialsRef": { "namespace": LENDER },
                "cleanup": { "csiVolumes": "Delete" },
            }),
            (Self::Volumes, "ProxmoxMachineTemplate") => {
                let volumes = json!([{ "disk": "scsi1", "sizeGb": 5 }]);
                json!({ "template": { "spec": { "disks": { "dataVolumes": volumes } } } })
            }
            _ => return,
        };
        json_patch::merge(&mut object["spec"], &spec);
    }

    pub async fn scale(self, s: &Scenario<'_>, workers: usize) -> Result<()> {
        let patched = if self == Self::Class {
            let pools = json!([{ "name": "workers", "class": "worker", "replicas": workers }]);
            let spec =
                json!({ "spec": { "topology": { "workers": { "machineDeployments": pools } } } });
            s.kube.patch(Kind::CLUSTER, CLUSTER, spec).await
        } else {
            let spec = json!({ "spec": { "replicas": workers } });
            s.kube
                .patch(Kind::MACHINE_DEPLOYMENT, "test-workers", spec)
                .await
        };
        patched.map(drop)
    }
}

/// Plays the CSI plugin, and waits until the volume is recorded as the cluster's.
async fn add_csi_volume(s: &Scenario<'_>) -> Result<()> {
    let workload = s.workload().await?.namespace("default");
    let size = json!({ "storage": "1Gi" });
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "data" },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": size } },
    });
    let name = format!("pvc-{}", workload.apply(claim).await?.text("/metadata/uid"));
    let vm = s.site.machine_vms().pop().context("there is no VM")?;
    let region = json!({ "metadata": { "labels": { "topology.kubernetes.io/region": "east" } } });
    let node = vm.name().unwrap_or_default();
    workload.patch(Kind::NODE, node, region).await?;
    s.site.sim.act(Action::AttachCsiVolume {
        vmid: vm.vmid,
        storage: "ceph".into(),
        name: name.clone(),
    })?;
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": { "name": name, "annotations": { "pv.kubernetes.io/provisioned-by": CSI_DRIVER } },
        "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": size, "persistentVolumeReclaimPolicy": "Delete",
            "csi": { "driver": CSI_DRIVER, "volumeHandle": format!("east//ceph/vm-9999-{name}") },
        },
    });
    workload.apply(volume).await?;
    let recorded = s.wait_for(Kind::PROXMOX_CLUSTER, CLUSTER, |cluster| {
        let proof = cluster.text("/metadata/annotations/capve.cluster.x-k8s.io~1csi-volumes");
        ensure!(proof.contains(&name), "{name} is not recorded");
        Ok(())
    });
    recorded.await.map(drop)
}
