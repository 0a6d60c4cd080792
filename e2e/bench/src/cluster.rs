//! One cluster in a namespace of its own, with the parts of Cluster API's core and bootstrap
//! controllers that a provider can see.

use std::time::Duration;

use anyhow::{Result, ensure};
use capve_bed::{Kind, Kube, Object, Site, wait};
use capve_sim::config::TEMPLATE_VMID;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{ipam, progress::State, site::Layout, stage::Stage};

/// Twice the template's disk size, so that each machine needs a resize.
pub const DISK_GIB: u64 = 20;
/// As many writers as Cluster API's core controller has workers.
const WRITERS: usize = 10;
const BOOTSTRAP: &str = "bootstrap";
const CREDENTIALS: &str = "credentials";

pub struct Cluster<'a> {
    stage: &'a Stage<'a>,
    kube: Kube,
    name: String,
    /// The template that further machines are cloned from.
    pub template: u32,
}

impl<'a> Cluster<'a> {
    /// Makes a cluster at `site`, and waits until its infrastructure is provisioned.
    pub async fn create(
        stage: &'a Stage<'a>,
        name: &str,
        site: &Site,
        layout: Layout,
    ) -> Result<Self> {
        let this = Self {
            stage,
            kube: stage.namespace(name).await?,
            name: name.into(),
            template: TEMPLATE_VMID,
        };
        // The script is about the size of a worker's kubeadm configuration.
        let script = format!("#cloud-config\nruncmd:\n- echo {}\n", "x".repeat(2000));
        let bootstrap = json!({ "format": "cloud-config", "value": script });
        let credentials = stage.contender.credentials(site);
        for (name, data) in [(BOOTSTRAP, bootstrap), (CREDENTIALS, credentials)] {
            let secret = json!({ "stringData": data });
            this.apply(Kind::SECRET, name, None, secret).await?;
        }

        let infrastructure = reference(Kind::PROXMOX_CLUSTER, name);
        let cluster = json!({ "spec": { "infrastructureRef": infrastructure } });
        let owner = this.apply(Kind::CLUSTER, name, None, cluster).await?;
        let range = format!("{}-{}", ipam::FIRST, ipam::LAST);
        let infra = json!({ "spec": {
            "credentialsRef": { "name": CREDENTIALS },
            "allowedNodes": layout.host_names(),
            "controlPlaneEndpoint": { "host": ipam::ENDPOINT, "port": 6443 },
            "ipv4Config": { "addresses": [range], "prefix": ipam::PREFIX, "gateway": ipam::GATEWAY },
            "dnsServers": [ipam::GATEWAY],
        } });
        this.apply(Kind::PROXMOX_CLUSTER, name, Some(&owner), infra)
            .await?;
        wait::until("the ProxmoxCluster", || async {
            let status = &this.kube.get(Kind::PROXMOX_CLUSTER, name).await?["status"];
            let is_provisioned = status["initialization"]["provisioned"] == true;
            ensure!(is_provisioned, "its status is {status}");
            Ok(())
        })
        .await?;
        let status = json!({ "initialization": { "infrastructureProvisioned": true } });
        let patch = this.kube.patch_status(Kind::CLUSTER, name, status);
        stage.writes.own(patch).await?;
        Ok(this)
    }

    /// Adds machines that lack bootstrap data, waits until the contender has noticed them, and
    /// returns their names.
    pub async fn add_machines(&self, count: u32) -> Result<Vec<String>> {
        let name = |number| format!("{}-{number:04}", self.name);
        let names: Vec<_> = (0..count).map(name).collect();
        each(&names, async |name| {
            let machine = json!({ "spec": {
                "clusterName": self.name,
                "bootstrap": { "configRef": reference(Kind::KUBEADM_CONFIG, name) },
                "infrastructureRef": reference(Kind::PROXMOX_MACHINE, name),
            } });
            let owner = self.apply(Kind::MACHINE, name, None, machine).await?;
            let infra = json!({ "spec": {
                "sourceNode": "pve1",
                "templateID": self.template,
                "full": true,
                "numCores": 4,
                "memoryMiB": 4096,
                "disks": { "bootVolume": { "disk": "scsi0", "sizeGb": DISK_GIB } },
                "network": { "networkDevices": [{ "name": "net0", "bridge": "vmbr0", "defaultIPv4": true }] },
                "checks": { "skipCloudInitStatus": true, "skipQemuGuestAgent": true },
            } });
            self.apply(Kind::PROXMOX_MACHINE, name, Some(&owner), infra)
                .await
        })
        .await?;
        self.stage.progress.each(State::Noticed, &names).await?;
        Ok(names)
    }

    /// Names the bootstrap data in each Machine.
    pub async fn bootstrap(&self, names: &[String]) -> Result<()> {
        let spec = json!({ "spec": { "bootstrap": { "dataSecretName": BOOTSTRAP } } });
        each(names, async |name| {
            let patch = self.kube.patch(Kind::MACHINE, name, spec.clone());
            self.stage.writes.own(patch).await
        })
        .await
    }

    /// Gives the machines their bootstrap data, and returns the time until the last is provisioned.
    pub async fn provision(&self, names: &[String]) -> Result<Duration> {
        let began = Instant::now();
        self.bootstrap(names).await?;
        let progress = &self.stage.progress;
        progress.all(State::Provisioned, names, began).await
    }

    /// Marks each Machine's Node as joined.
    pub async fn join(&self, names: &[String]) -> Result<()> {
        each(names, async |name| {
            let status = json!({ "nodeRef": { "name": name } });
            let patch = self.kube.patch_status(Kind::MACHINE, name, status);
            self.stage.writes.own(patch).await
        })
        .await
    }

    /// The time from before the first ProxmoxMachine is deleted until the last is gone.
    pub async fn delete(&self, names: &[String]) -> Result<Duration> {
        let began = Instant::now();
        each(names, async |name| {
            let delete = self.kube.delete(Kind::PROXMOX_MACHINE, name);
            self.stage.writes.own(delete).await
        })
        .await?;
        self.stage.progress.all(State::Gone, names, began).await
    }

    async fn apply(
        &self,
        Kind(api_version, kind): Kind<'_>,
        name: &str,
        owner: Option<&Object>,
        mut object: Value,
    ) -> Result<Object> {
        let labels = json!({ "cluster.x-k8s.io/cluster-name": self.name });
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object["metadata"] = json!({ "name": name, "labels": labels });
        if let Some(owner) = owner {
            object["metadata"]["ownerReferences"] = json!([{
                "apiVersion": owner["apiVersion"], "kind": owner["kind"],
                "name": owner.name(), "uid": owner["metadata"]["uid"], "controller": true,
            }]);
        }
        self.stage.writes.own(self.kube.apply(object)).await
    }
}

/// Writes something for each name, several at a time.
pub async fn each<T>(names: &[String], write: impl AsyncFn(&str) -> Result<T>) -> Result<()> {
    let names = stream::iter(names).map(Ok);
    let write = async |name: &String| write(name).await.map(drop);
    names.try_for_each_concurrent(WRITERS, write).await
}

fn reference(Kind(api_version, kind): Kind<'_>, name: &str) -> Value {
    json!({ "apiGroup": api_version.split('/').next(), "kind": kind, "name": name })
}
