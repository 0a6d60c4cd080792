//! The cluster under test: its manifest, its machines and their stand-in Nodes.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context as _, Result, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use capve_bed::{
    Bed, KUBERNETES_VERSION, Kind, Kube, Object, StandInNodes, parse_yaml, variables, wait::until,
};
use capve_plan::annotation::CLUSTER_ID;
use capve_proxmox::{Client, NodeName, PowerState, VmConfig, Vmid};
use capve_sim::guests::{Format, System};
use serde_json::{Value, json};

use crate::{reservation::Reservation, settings::Settings, setup::Advice};

pub const NAME: &str = "e2e";
pub const CONTROL_PLANE: &str = "e2e-control-plane";
pub const WORKERS: &str = "e2e-workers";
pub const MEMORY_MIB: u64 = 1024;
const NAMESPACE: &str = "default";

pub struct Cluster<'a> {
    pub kube: Kube,
    pub manifest: Vec<Value>,
    proxmox: &'a Client,
    run: &'a Reservation,
    nodes: StandInNodes,
}

/// A machine's VM, as Proxmox shows it to the administrator.
pub struct Vm {
    pub machine: String,
    pub host: NodeName,
    pub vmid: Vmid,
    pub config: VmConfig,
}

impl<'a> Cluster<'a> {
    /// Generates the default flavor, and confines it to the run. Applies nothing.
    pub async fn generate(
        bed: &Bed,
        proxmox: &'a Client,
        run: &'a Reservation,
        (settings, advice): (&Settings, &Advice),
        disk_gib: u64,
    ) -> Result<Self> {
        let (addresses, gateway) = (settings.addresses, settings.gateway);
        let second = Ipv4Addr::from_bits(addresses.first.to_bits() + 1);
        let mut all = advice.variables.clone();
        all.extend(variables([
            ("KUBERNETES_VERSION", format!("v{KUBERNETES_VERSION}")),
            ("CONTROL_PLANE_MACHINE_COUNT", "1".into()),
            ("WORKER_MACHINE_COUNT", "1".into()),
            ("CONTROL_PLANE_ENDPOINT_IP", addresses.first.to_string()),
            ("NODE_IP_RANGES", format!("[{second}-{}]", addresses.last)),
            ("IP_PREFIX", gateway.prefix_len().to_string()),
            ("GATEWAY", gateway.addr().to_string()),
            ("DNS_SERVERS", format!("[{}]", gateway.addr())),
            ("VM_SSH_KEYS", "none".into()),
            ("NUM_SOCKETS", "1".into()),
            ("NUM_CORES", "1".into()),
            ("MEMORY_MIB", MEMORY_MIB.to_string()),
            ("BOOT_VOLUME_SIZE", disk_gib.to_string()),
        ]));
        let generate = ["generate", "cluster", NAME, "--target-namespace", NAMESPACE];
        let mut manifest = parse_yaml(&bed.clusterctl(&generate, &all).await?)?;

        // All of a guest's commands share one shell, so this keeps a real kubeadm from running.
        let guest = json!({ "users": null, "preKubeadmCommands": ["exit 0"] });
        let machine = json!({
            "pool": run.pool,
            "vmIDRange": { "start": run.vmids.first, "end": run.vmids.last },
            "allowedNodes": [advice.variable("PROXMOX_SOURCENODE")?],
            "storage": settings.storage,
            "shutdownTimeoutSeconds": 5,
        });
        for object in &mut manifest {
            let change = match object["kind"].as_str().unwrap_or_default() {
                "ProxmoxCluster" => {
                    json!({ "metadata": { "annotations": { CLUSTER_ID: run.id } } })
                }
                "ProxmoxMachineTemplate" => json!({ "spec": { "template": { "spec": machine } } }),
                "KubeadmControlPlane" => json!({ "spec": { "kubeadmConfigSpec": guest } }),
                "KubeadmConfigTemplate" => json!({ "spec": { "template": { "spec": guest } } }),
                _ => continue,
            };
            json_patch::merge(object, &change);
        }
        Ok(Self {
            kube: bed.kube().namespace(NAMESPACE),
            manifest,
            proxmox,
            run,
            nodes: StandInNodes::new(bed),
        })
    }

    /// Adds a group of one worker, with these changes to its ProxmoxMachine's and its Machine's
    /// spec, and waits until it runs.
    pub async fn add_worker(&self, group: &str, infra: Value, mut machine: Value) -> Result<Vm> {
        machine["infrastructureRef"] = json!({ "name": group });
        for (kind, spec) in [
            (Kind::PROXMOX_MACHINE_TEMPLATE, infra),
            (Kind::MACHINE_DEPLOYMENT, machine),
        ] {
            // The workers' template comes after the control plane's.
            let object = self.manifest.iter().rfind(|it| it["kind"] == kind.1);
            let mut object = object.context("the flavor has no workers")?.clone();
            object["metadata"]["name"] = group.into();
            json_patch::merge(&mut object["spec"]["template"]["spec"], &spec);
            self.kube.apply(object).await?;
        }
        self.one_running(group).await
    }

    pub async fn one_running(&self, group: &str) -> Result<Vm> {
        let vm = self.running(group, 1).await?.pop();
        vm.context("there is no VM")
    }

    /// Waits until a group has exactly that many Machines, each with a Node, and with a running VM
    /// in the run's pool and range whose seed is gone.
    pub async fn running(&self, group: &str, count: usize) -> Result<Vec<Vm>> {
        let selector = match group {
            CONTROL_PLANE => format!("cluster.x-k8s.io/control-plane-name={group}"),
            _ => format!("cluster.x-k8s.io/deployment-name={group}"),
        };
        until(&format!("the Machines of {group}"), || async {
            let mut vms = Vec::new();
            for machine in self.kube.select(Kind::MACHINE, &selector).await? {
                vms.push(self.check(&machine).await);
            }
            let vms: Vec<_> = vms.into_iter().collect::<Result<_>>()?;
            ensure!(vms.len() == count, "there are {} of {count}", vms.len());
            Ok(vms)
        })
        .await
    }

    async fn check(&self, machine: &Object) -> Result<Vm> {
        let name = machine.text("/spec/infrastructureRef/name");
        let infra = self.kube.get(Kind::PROXMOX_MACHINE, name).await?;
        infra.require("Ready")?;
        let host: NodeName = infra.text("/status/proxmoxNode").parse()?;
        let vmid: Vmid = infra["spec"]["virtualMachineID"].to_string().parse()?;
        let config = self.proxmox.vm_config(&host, vmid).await?;
        let vm = Vm {
            machine: name.into(),
            host,
            vmid,
            config,
        };
        let has_joined = machine.pointer("/status/nodeRef").is_some();
        if !has_joined {
            self.make_node(machine, &infra, &vm).await?;
        }
        let phase = machine.text("/status/phase");
        ensure!(has_joined && phase == "Running", "{name} is {phase}");
        infra.require("VirtualMachineSynced")?;
        ensure!(!self.has_seed(&vm), "VM {vmid} still has its seed");
        let members = self.proxmox.pool(&self.run.pool).await?.guests;
        ensure!(
            members.contains(&vmid) && self.run.vmids.contains(vmid),
            "VM {vmid} is outside the pool or the range"
        );
        Ok(vm)
    }

    fn has_seed(&self, vm: &Vm) -> bool {
        let drives = vm.config.drives().into_values();
        let mut discs = drives.filter(|it| it.is_cdrom).filter_map(|it| it.volume);
        discs.any(|disc| disc.name().contains(&self.run.id))
    }

    /// Does in the bed what the guest's kubeadm would do. The Node's provider ID is the UUID that
    /// Proxmox gives the VM, so Cluster API matches it to the Machine only if the two agree.
    async fn make_node(&self, machine: &Object, infra: &Object, vm: &Vm) -> Result<()> {
        let power = self.proxmox.vm_status(&vm.host, vm.vmid).await?.power;
        ensure!(power == PowerState::Running, "VM {} is stopped", vm.vmid);
        ensure!(self.has_seed(vm), "VM {} has no seed", vm.vmid);
        let uuid = vm.config.smbios_uuid().context("the VM has no UUID")?;
        let name = machine.text("/spec/bootstrap/dataSecretName");
        let secret = self.kube.get(Kind::SECRET, name).await?;
        let data = String::from_utf8(BASE64.decode(secret.text("/data/value"))?)?;
        let data = data.replace("{{ ds.meta_data.instance_id }}", &uuid.to_string());
        // A parser's error would quote the cluster's keys.
        let data = parse_yaml(&data).ok().and_then(|mut it| it.pop());
        let data = Object(data.context("the bootstrap data is not YAML")?);

        let hostname = vm.machine.clone();
        let mut system = System::new(Format::CloudConfig, hostname, uuid.to_string(), None);
        for file in data.items("/write_files") {
            let [path, content] = ["path", "content"].map(|key| file[key].as_str());
            let file = path.zip(content);
            system
                .files
                .extend(file.map(|(path, content)| (path.into(), content.into())));
        }
        let addresses = infra.items("/status/addresses").iter();
        let addresses = addresses.filter_map(|it| it["address"].as_str()?.parse().ok());
        system.addresses = addresses.map(|it: IpAddr| it.into()).collect();
        self.nodes.register(uuid.as_u64_pair().1, &system).await
    }
}
