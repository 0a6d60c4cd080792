//! Plays CAPMOX: takes the machine `alpha-0` as far as a given step, with the calls, claims and
//! status that CAPMOX would have left when it was stopped there.

use anyhow::ensure;
use bytes::Bytes;
use capve_chaos::secrets::TOKEN_SECRET;
use capve_proxmox::{
    Client, CloneRequest, ConfigUpdate, Credentials, NodeName, Options, Transport, TransportError,
    Upid, Vmid,
};
use capve_seed::{Address, Bootstrap, Format, Instance, Network, Nic, Seed};
use capve_sim::{Simulator, config::VM_POOL};
use futures::future::BoxFuture;
use http::{Request, Response};

use crate::support::*;

pub const NAME: &str = "alpha-0";
pub const VMID: u32 = 102;
pub const SEED_TAG: &str = "go-proxmox+cloud-init";
const SEED_FILE: &str = "user-data-102.iso";
const SEED: &str = "isos:iso/user-data-102.iso";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    V0_7,
    V0_9,
}

/// CAPMOX's steps, in order. One that ends in "ing" leaves its task running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Cloning,
    Cloned,
    Configured,
    Claimed,
    Addressed,
    SeedUploaded,
    SeedAttached,
    Starting,
    Started,
    Provisioned,
    SeedEjected,
    SeedDeleted,
    Settled,
}

impl Step {
    pub const ALL: [Self; 13] = [
        Self::Cloning,
        Self::Cloned,
        Self::Configured,
        Self::Claimed,
        Self::Addressed,
        Self::SeedUploaded,
        Self::SeedAttached,
        Self::Starting,
        Self::Started,
        Self::Provisioned,
        Self::SeedEjected,
        Self::SeedDeleted,
        Self::Settled,
    ];

    /// The condition's reason. CAPMOX 0.7 keeps the pre-clone reason until it claims addresses.
    fn reason(self, release: Release) -> &'static str {
        match (release, self) {
            (Release::V0_7, Self::Cloning | Self::Cloned | Self::Configured) => {
                "WaitingForBootstrapData"
            }
            (Release::V0_7, _) if self <= Self::SeedAttached => "WaitingForStaticIPAllocation",
            (Release::V0_7, Self::Starting | Self::Started) => "PoweringOn",
            (Release::V0_7, _) => "APIConversionReason",
            (_, Self::Cloning | Self::Cloned) => "Cloning",
            (_, Self::Configured) => "WaitingForDiskReconciliation",
            (_, Self::Claimed) => "WaitingForStaticIPAllocation",
            (_, Self::Addressed | Self::SeedUploaded) => "WaitingForBootstrapDataReconciliation",
            (_, Self::SeedAttached | Self::Starting) => "WaitingForVMPowerUp",
            (_, Self::Started) => "WaitingForCloudInit",
            _ => "Provisioned",
        }
    }
}

pub struct Predecessor<'a> {
    world: &'a World,
    release: Release,
    client: Client,
    host: NodeName,
    vmid: Vmid,
    task: Option<Upid>,
}

impl<'a> Predecessor<'a> {
    /// Creates the cluster `alpha` and its machine, and keeps capve away from them.
    pub async fn begin(world: &'a World, release: Release) -> Result<Self> {
        world.home.add_cluster("alpha", &json!({}))?;
        world.settle().await?;
        world.home.wire.intercept(|_| Some(Fate::Fails));
        world.home.wire.crash();
        let unmarked = json!({ "metadata": { "annotations": null } });
        world.home.merge(Kind::ProxmoxCluster, "alpha", &unmarked);
        world.home.add_machine(NAME, &json!({}))?;
        let finalizers = ["proxmoxmachine.infrastructure.cluster.x-k8s.io"];
        let held = json!({ "metadata": { "finalizers": finalizers } });
        world.home.merge(Kind::ProxmoxMachine, NAME, &held);
        world.pass(Duration::from_secs(1)).await?;
        let transport = Arc::new(Direct(world.site.clone()));
        let credentials = Credentials::token(HOME_TOKEN, TOKEN_SECRET)?;
        Ok(Self {
            world,
            release,
            client: Client::new(transport, credentials, Options::default()),
            host: HOSTS[0].parse()?,
            vmid: VMID.to_string().parse()?,
            task: None,
        })
    }

    /// Takes every step up to and including `last`.
    pub async fn go_to(&mut self, last: Step) -> Result<()> {
        for step in Step::ALL.into_iter().filter(|&step| step <= last) {
            self.take(step).await?;
            self.says(step.reason(self.release));
        }
        Ok(())
    }

    async fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Cloning => self.clone_template().await?,
            Step::Cloned => self.task_ends().await?,
            Step::Configured => {
                self.configure(&[("cores", "4"), ("memory", "4096")])
                    .await?;
                let uuid = self.vm()?.uuid().map(|uuid| format!("proxmox://{uuid}"));
                self.write("spec", &json!({ "providerID": uuid }));
            }
            Step::Claimed => self.claim()?,
            Step::Addressed => self.report_address().await?,
            Step::SeedUploaded => self.upload_seed().await?,
            Step::SeedAttached => {
                let drive = format!("{SEED},media=cdrom");
                let tags = format!("capi;{SEED_TAG};ubuntu");
                self.configure(&[
                    ("tags", &tags),
                    ("ide0", &drive),
                    ("boot", "order=scsi0;ide0"),
                ])
                .await?;
                self.write("status", &json!({ "bootstrapDataProvided": true }));
            }
            Step::Starting => self.follow(self.client.start_vm(&self.host, self.vmid).await?),
            Step::Started => {
                self.task_ends().await?;
                let addresses = json!([
                    { "type": "Hostname", "address": NAME },
                    { "type": "InternalIP", "address": self.address() },
                ]);
                self.write("status", &json!({ "addresses": addresses }));
            }
            Step::Provisioned => {
                let guest = || self.world.site.guest(VMID)?.ready().map(drop);
                self.world.until("the boot", guest).await?;
                let status =
                    json!({ "initialization": { "provisioned": true }, "vmStatus": "ready" });
                self.write("status", &status);
            }
            Step::SeedEjected => {
                let node = || {
                    let owner = self.world.home.find(Kind::Machine, NAME)?;
                    owner["status"].get("nodeRef").map(drop)
                };
                self.world.until("the Node", node).await?;
                self.configure(&[("ide0", "none,media=cdrom")]).await?;
            }
            Step::SeedDeleted => self.delete_seed().await?,
            Step::Settled => self.configure(&[("tags", "capi;ubuntu")]).await?,
        }
        Ok(())
    }

    /// Deletes the machine, and takes that many of CAPMOX's steps: a stop, the deletion of the seed,
    /// a destroy, and the wait for it. CAPMOX notes none of these tasks.
    pub async fn delete(&mut self, steps: usize) -> Result<()> {
        self.world.home.delete(Kind::Machine, NAME);
        self.world.pass(Duration::from_secs(1)).await?;
        self.says("Deleting");
        for step in 0..steps {
            match step {
                0 => {
                    self.task = Some(self.client.stop_vm(&self.host, self.vmid, false).await?);
                    self.task_ends().await?;
                }
                1 => self.delete_seed().await?,
                2 => self.task = Some(self.client.destroy_vm(&self.host, self.vmid, false).await?),
                _ => self.task_ends().await?,
            }
        }
        Ok(())
    }

    /// Sets the reason of the machine's condition.
    pub fn says(&self, reason: &str) {
        let kind = match self.release {
            Release::V0_7 => "VMProvisioned",
            Release::V0_9 => "VirtualMachineProvisioned",
        };
        let is_true = matches!(reason, "Provisioned" | "APIConversionReason");
        let condition = json!({
            "type": kind, "status": if is_true { "True" } else { "False" }, "reason": reason,
            "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        self.write("status", &json!({ "conditions": [condition] }));
    }

    /// Lets capve reconcile the cluster and its machine.
    pub fn hand_over(&self) {
        self.world.home.wire.heal();
        self.world.home.wire.crash();
    }

    pub fn claim_name(&self) -> String {
        match self.release {
            Release::V0_7 => format!("{NAME}-net0-inet"),
            Release::V0_9 => format!("{NAME}-net0-00-inet"),
        }
    }

    /// The address of the machine's claim, once that is served.
    pub fn address(&self) -> Option<String> {
        let address = self.world.home.find(Kind::IpAddress, &self.claim_name())?;
        Some(text(&address["spec"]["address"]).to_owned())
    }

    pub fn vm(&self) -> Result<Vm> {
        self.world.site.vm(VMID).context("there is no VM")
    }

    async fn clone_template(&mut self) -> Result<()> {
        let request = CloneRequest {
            name: Some(NAME.into()),
            pool: Some(VM_POOL.parse()?),
            full: Some(true),
            ..CloneRequest::new(self.vmid)
        };
        let template = TEMPLATE_VMID.to_string().parse()?;
        self.follow(self.client.clone_vm(&self.host, template, &request).await?);
        self.write("spec", &json!({ "virtualMachineID": VMID }));
        self.write(
            "status",
            &json!({ "proxmoxNode": HOSTS[0], "vmStatus": "pending" }),
        );
        Ok(())
    }

    fn claim(&self) -> Result<()> {
        let machine = machine(self.world, NAME)?;
        let mut metadata = json!({
            "labels": { "cluster.x-k8s.io/cluster-name": "alpha" },
            "ownerReferences": [{
                "apiVersion": machine["apiVersion"], "kind": "ProxmoxMachine", "name": NAME,
                "uid": machine["metadata"]["uid"], "controller": true,
            }],
        });
        match self.release {
            Release::V0_7 => {
                metadata["ownerReferences"][0]["apiVersion"] =
                    "infrastructure.cluster.x-k8s.io/v1alpha1".into();
            }
            Release::V0_9 => {
                metadata["annotations"] = json!({
                    "ipam.capmox.cluster.x-k8s.io/default-gateway": "true",
                    "ipam.capmox.cluster.x-k8s.io/pool-ref-counter": "0",
                });
            }
        }
        let pool = json!({ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "alpha-v4-icip" });
        self.world.home.create(
            &Kind::IpAddressClaim.key(NAMESPACE, &self.claim_name()),
            json!({ "metadata": metadata, "spec": { "poolRef": pool } }),
        )
    }

    async fn report_address(&self) -> Result<()> {
        let address = self.world.until("an address", || self.address()).await?;
        let devices: &[&str] = match self.release {
            Release::V0_7 => &["net0"],
            Release::V0_9 => &["default", "net0"],
        };
        let entries = devices
            .iter()
            .map(|net| json!({ "net": net, "ipv4": [address] }));
        self.write(
            "status",
            &json!({ "ipAddresses": entries.collect::<Value>() }),
        );
        Ok(())
    }

    async fn upload_seed(&mut self) -> Result<()> {
        let vm = self.vm()?;
        let mac = vm.get("net0").and_then(|net| net.split(['=', ',']).nth(1));
        let nic = Nic {
            addresses: vec![Address {
                address: format!("{}/24", self.address().context("no address")?).parse()?,
                gateway: Some("10.0.0.1".parse()?),
                metric: Some(100),
                primary: true,
            }],
            ..Nic::new("net0", mac.context("no MAC address")?.parse()?)
        };
        let seed = Seed::render(
            &Instance::new(vm.uuid().context("no UUID")?.parse()?, NAME),
            &Network::new(vec![nic], Vec::new())?,
            &Bootstrap::new(Format::CloudConfig, b"#cloud-config\n".to_vec())?,
        )?;
        let storage = "isos".parse()?;
        let upload = self
            .client
            .upload_iso(&self.host, &storage, SEED_FILE, seed.iso()?.into());
        self.task = Some(upload.await?);
        self.task_ends().await
    }

    async fn delete_seed(&mut self) -> Result<()> {
        self.task = Some(
            self.client
                .delete_volume(&self.host, &SEED.parse()?)
                .await?,
        );
        self.task_ends().await
    }

    async fn configure(&self, settings: &[(&str, &str)]) -> Result<()> {
        let mut update = ConfigUpdate::default();
        for (key, value) in settings {
            update.set(key, value);
        }
        Ok(self
            .client
            .update_vm_config(&self.host, self.vmid, &update)
            .await?)
    }

    fn follow(&mut self, task: Upid) {
        self.write("status", &json!({ "taskRef": task.to_string() }));
        self.task = Some(task);
    }

    /// Waits for the latest task, which must succeed.
    pub async fn task_ends(&mut self) -> Result<()> {
        let task = self.task.take().context("no task runs")?.to_string();
        let end = self.world.site.task_end(&task).await;
        self.write("status", &json!({ "taskRef": null }));
        ensure!(end.as_deref() == Some("OK"), "{task} ended with {end:?}");
        Ok(())
    }

    fn write(&self, part: &str, fields: &Value) {
        let home = &self.world.home;
        home.merge(Kind::ProxmoxMachine, NAME, &json!({ part: fields }));
    }
}

/// A transport to the site that bypasses the faults on capve's wire.
struct Direct(Simulator);

impl Transport for Direct {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<Bytes>, TransportError>> {
        Box::pin(async { Ok(self.0.handle(request).await) })
    }
}
