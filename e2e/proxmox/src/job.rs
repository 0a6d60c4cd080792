//! The main job's steps, from `capve setup` to a deleted cluster.

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Bed, Kind, Options, Variables, checks::CLUSTER_KINDS, wait::until};
use capve_proxmox::{Client, Drive, NodeName, Storage};
use serde_json::json;

use crate::{
    admin::Admin,
    cluster::{CONTROL_PLANE, Cluster, MEMORY_MIB, NAME, Vm, WORKERS},
    inventory::Inventory,
    report::Report,
    reservation::Reservation,
    settings::Settings,
    setup::{Advice, capve},
};

const GIB: u64 = 1 << 30;
/// The smallest boot volume that a machine may ask for.
const MIN_DISK_GIB: u64 = 5;
/// The kinds of storage on which Proxmox cannot link a clone to its template.
const WITHOUT_LINKS: [&str; 3] = ["lvm", "iscsi", "iscsidirect"];

/// A Proxmox on which the commands of `capve setup` have run.
pub struct Prepared {
    advice: Advice,
    /// The manager's credentials.
    login: Variables,
    template: Template,
    before: Inventory,
}

pub async fn prepare(
    admin: &Admin,
    settings: &Settings,
    run: &Reservation,
    report: &Report,
) -> Option<Prepared> {
    let mut prepared = None;
    let prepare = async {
        let advice = Advice::ask(admin, settings, run).await?;
        let (secret, way) = match &settings.shell {
            Some(shell) => (advice.run_in(shell).await?, "run on a host"),
            None => (advice.run_through(admin).await?, "made as API calls"),
        };
        report.hide(&secret, "<secret>");
        let login = admin.variables_for(advice.variable("PROXMOX_TOKEN")?, &secret);
        let found = format!("{} pveum commands, {way}", advice.commands.len());
        prepared = Some(Prepared {
            template: Template::read(&admin.client, settings, &advice).await?,
            before: Inventory::read(admin).await?,
            advice,
            login,
        });
        Ok(found)
    };
    report.step("capve setup", prepare).await;
    prepared
}

/// Runs the job, up to the first failure that later steps depend on. Dropping it ends the manager.
pub async fn run(
    admin: &Admin,
    settings: &Settings,
    run: &Reservation,
    prepared: Prepared,
    report: &Report,
) {
    let Prepared {
        advice,
        login,
        template,
        before,
    } = prepared;
    let mut installed = None;
    let install = async {
        let bed = Bed::start("e2e-proxmox", Options::default()).await?;
        eprintln!("Logs are in {}", bed.logs().display());
        bed.install(&login).await?;
        let (client, given) = (&admin.client, (settings, &advice));
        let cluster = Cluster::generate(&bed, client, run, given, template.disk_gib).await?;
        installed = Some((bed, cluster));
        Ok("the manager has only that token".into())
    };
    report.step("clusterctl init", install).await;
    let Some((_bed, cluster)) = installed else {
        return;
    };

    let job = Job {
        proxmox: &admin.client,
        settings,
        advice,
        template,
        cluster,
    };
    report.step("capve doctor", job.doctor(&login)).await;
    if report.step("generate cluster", job.create()).await {
        job.exercise(report).await;
    }
    if report.step("delete cluster", job.delete()).await {
        // This check comes before the clean-up, which would hide what the manager has left.
        report.step("nothing left", before.compare(admin)).await;
    }
}

/// The template, and its boot disk.
struct Template {
    host: NodeName,
    disk: String,
    /// The disk size for clones, which is larger than the template's.
    disk_gib: u64,
    storage: Storage,
}

impl Template {
    async fn read(proxmox: &Client, settings: &Settings, advice: &Advice) -> Result<Self> {
        let host: NodeName = advice.variable("PROXMOX_SOURCENODE")?.parse()?;
        let disk = advice.variable("BOOT_VOLUME_DEVICE")?.to_owned();
        let config = proxmox.vm_config(&host, settings.template).await?;
        let drive = config.drive(&disk).context("the template has no disk")?;
        let id = drive.volume.map(|volume| volume.storage());
        let mut storages = proxmox.storages(&host).await?.into_iter();
        let storage = storages.find(|it| Some(&it.id) == id.as_ref());
        Ok(Self {
            host,
            disk,
            disk_gib: (drive.size_bytes.unwrap_or_default().div_ceil(GIB) + 1).max(MIN_DISK_GIB),
            storage: storage.context("the template's disk is on no storage")?,
        })
    }
}

struct Job<'a> {
    proxmox: &'a Client,
    settings: &'a Settings,
    advice: Advice,
    template: Template,
    cluster: Cluster<'a>,
}

impl Job<'_> {
    async fn doctor(&self, login: &Variables) -> Result<String> {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": self.cluster.manifest });
        let args = ["doctor", "-f", "-"].map(String::from);
        capve(&args, login, &list.to_string()).await?;
        Ok("no problem".into())
    }

    async fn create(&self) -> Result<String> {
        for object in &self.cluster.manifest {
            self.cluster.kube.apply(object.clone()).await?;
        }
        self.cluster.running(CONTROL_PLANE, 1).await?;
        let worker = self.cluster.one_running(WORKERS).await?;
        self.check_disk(&worker, 0)?;
        let Storage {
            kind, is_shared, ..
        } = &self.template.storage;
        let reach = if *is_shared { "shared" } else { "local" };
        Ok(format!("2 full clones of a template on {reach} {kind}"))
    }

    /// These steps do not depend on each other, so one that fails does not end the run.
    async fn exercise(&self, report: &Report) {
        report.step("scale up", self.scale_up()).await;
        report.step("scale down", self.scale_down()).await;
        report.step("resize", self.resize()).await;

        let kind = &self.template.storage.kind;
        if WITHOUT_LINKS.contains(&kind.as_str()) {
            report.skip("linked clone", &format!("{kind} storage has none"));
        } else {
            report.step("linked clone", self.linked_clone()).await;
        }
        if self.settings.image_url.is_none() {
            report.skip("image by URL", "CAPVE_E2E_IMAGE_URL is not set");
        } else if self.lacks_import_storage().await {
            report.skip("image by URL", "no storage has the content type import");
        } else {
            report.step("image by URL", self.image()).await;
        }
        if let Some(host) = self.second_host() {
            report.step("second host", self.on_host(&host)).await;
        } else {
            report.skip("second host", "no other host is online with the bridge");
        }
        if self.settings.ha {
            report.step("HA", self.high_availability()).await;
        } else {
            report.skip("HA", "CAPVE_E2E_HA is not set");
        }
    }

    async fn scale(&self, replicas: usize) -> Result<Vec<Vm>> {
        let (kube, spec) = (&self.cluster.kube, json!({ "replicas": replicas }));
        kube.patch(Kind::MACHINE_DEPLOYMENT, WORKERS, json!({ "spec": spec }))
            .await?;
        self.cluster.running(WORKERS, replicas).await
    }

    async fn scale_up(&self) -> Result<String> {
        Ok(format!("{} workers", self.scale(3).await?.len()))
    }

    async fn scale_down(&self) -> Result<String> {
        self.scale(1).await?;
        let pool = self.proxmox.pool(&self.settings.target.pool).await?;
        ensure!(pool.guests.len() == 2, "the pool has {:?}", pool.guests);
        Ok("1 worker".into())
    }

    async fn resize(&self) -> Result<String> {
        let (kube, mut vm) = (&self.cluster.kube, self.cluster.one_running(WORKERS).await?);
        let memory = MEMORY_MIB + 256;
        let disks = json!({ "bootVolume": { "sizeGb": self.template.disk_gib + 1 } });
        let spec = json!({ "spec": { "memoryMiB": memory, "disks": disks } });
        kube.patch(Kind::PROXMOX_MACHINE, &vm.machine, spec).await?;
        let reason = until("the new sizes", || async {
            let machine = kube.get(Kind::PROXMOX_MACHINE, &vm.machine).await?;
            let applied = machine.condition("SizeApplied").cloned();
            let applied = applied.unwrap_or_default();
            let is_current = applied["observedGeneration"] == machine["metadata"]["generation"];
            let reason = applied["reason"].as_str().unwrap_or_default();
            ensure!(
                is_current && ["Synced", "RestartPending"].contains(&reason),
                "SizeApplied is {applied}"
            );
            Ok(reason.to_owned())
        });
        let reason = reason.await?;
        vm.config = self.proxmox.vm_config(&vm.host, vm.vmid).await?;
        self.check_disk(&vm, 1)?;
        let live = self.proxmox.current_vm_config(&vm.host, vm.vmid).await?;
        let (now, next) = (live.memory_mib(), vm.config.memory_mib());
        ensure!(
            next == memory && (now == memory) == (reason == "Synced"),
            "SizeApplied says {reason}, but the VM has {now} MiB, and {next} at its next start"
        );
        Ok(format!("the disk has grown; the memory is {reason}"))
    }

    async fn linked_clone(&self) -> Result<String> {
        let spec = json!({ "full": false, "format": null, "storage": null });
        let vm = self.cluster.add_worker("e2e-linked", spec, json!({}));
        let volume = self.boot_disk(&vm.await?)?.volume;
        let volume = volume.context("the disk has no volume")?;
        let base = format!("base-{}-", self.settings.template);
        // A linked disk's name contains its base, except on LVM-thin.
        ensure!(
            volume.name().contains(&base) || self.template.storage.kind == "lvmthin",
            "{volume} is not linked to the template"
        );
        Ok(volume.to_string())
    }

    async fn lacks_import_storage(&self) -> bool {
        let takes_imports = |it: &Storage| it.is_available && it.content.contains("import");
        let storages = self.proxmox.storages(&self.template.host).await;
        storages.is_ok_and(|all| !all.iter().any(takes_imports))
    }

    async fn image(&self) -> Result<String> {
        let settings = self.settings;
        let image = json!({
            "url": settings.image_url,
            "checksum": settings.image_checksum,
            "storage": settings.storage,
        });
        let spec = json!({
            "image": image, "sourceNode": null, "templateID": null, "format": null, "disks": null,
        });
        let vm = self.cluster.add_worker("e2e-image", spec, json!({}));
        let vmid = vm.await?.vmid;
        let cluster = self.cluster.kube.get(Kind::PROXMOX_CLUSTER, NAME).await?;
        let template = cluster.pointer("/status/images/0/templateID");
        let template = template.context("the cluster has built no template")?;
        Ok(format!("VM {vmid} from the new template {template}"))
    }

    fn second_host(&self) -> Option<NodeName> {
        let hosts = self.advice.variables.get("ALLOWED_NODES")?;
        let hosts: Vec<NodeName> = serde_json::from_str(hosts).ok()?;
        hosts.into_iter().find(|it| *it != self.template.host)
    }

    async fn on_host(&self, host: &NodeName) -> Result<String> {
        let spec = json!({ "allowedNodes": [host] });
        let vm = self.cluster.add_worker("e2e-second", spec, json!({}));
        let vm = vm.await?;
        ensure!(vm.host == *host, "VM {} is on {}", vm.vmid, vm.host);
        Ok(format!("VM {} on {host}", vm.vmid))
    }

    /// This step comes last, because a failure domain keeps new machines off all other hosts.
    async fn high_availability(&self) -> Result<String> {
        let (cluster, host) = (&self.cluster, &self.template.host);
        let domain = json!({ "name": "ha", "nodes": [host], "controlPlane": false });
        let spec = json!({ "spec": { "failureDomains": [domain] } });
        cluster
            .kube
            .patch(Kind::PROXMOX_CLUSTER, NAME, spec)
            .await?;
        let spec = json!({ "highAvailability": true });
        let vm = cluster.add_worker("e2e-ha", spec, json!({ "failureDomain": "ha" }));
        let vm = vm.await?;
        let style = self.proxmox.ha_style().await?;
        let uuid = vm.config.smbios_uuid().context("the VM has no UUID")?;
        until("the HA entries", || async {
            let machine = cluster.kube.get(Kind::PROXMOX_MACHINE, &vm.machine);
            machine.await?.require("VirtualMachineSynced")?;
            let resource = self.proxmox.ha_resource(vm.vmid).await?;
            ensure!(resource.is_some(), "VM {} is no HA resource", vm.vmid);
            let name = format!("capve-{uuid}");
            let hosts = self.proxmox.ha_confinement(style, &name).await?;
            ensure!(
                hosts == Some([host.clone()].into()),
                "HA keeps it on {hosts:?}"
            );
            Ok(format!("VM {} is kept on {host}", vm.vmid))
        })
        .await
    }

    async fn delete(&self) -> Result<String> {
        let kube = &self.cluster.kube;
        let machines = kube.list(Kind::PROXMOX_MACHINE).await?.len();
        kube.delete(Kind::CLUSTER, NAME).await?;
        until("the cluster to be deleted", || async {
            // The provider's own kinds come first, since they say what they wait for.
            let own = [Kind::PROXMOX_MACHINE, Kind::PROXMOX_CLUSTER];
            for kind in own.into_iter().chain(CLUSTER_KINDS) {
                if let Some(object) = kube.list(kind).await?.first() {
                    let ready = object.condition("Ready").cloned().unwrap_or_default();
                    anyhow::bail!("{} {} is left; Ready is {ready}", kind.1, object.name());
                }
            }
            Ok(format!("{machines} machines"))
        })
        .await
    }

    fn boot_disk(&self, vm: &Vm) -> Result<Drive> {
        let drive = vm.config.drive(&self.template.disk);
        drive.context("the VM has no boot disk")
    }

    fn check_disk(&self, vm: &Vm, grown_gib: u64) -> Result<()> {
        let wanted = (self.template.disk_gib + grown_gib) * GIB;
        let size = self.boot_disk(vm)?.size_bytes.unwrap_or_default();
        ensure!(size == wanted, "the disk has {size} bytes, not {wanted}");
        Ok(())
    }
}
