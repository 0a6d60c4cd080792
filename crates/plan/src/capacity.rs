//! The capacity that a ProxmoxMachineTemplate reports, so that an autoscaler can scale from zero.

use std::collections::BTreeMap;

use capve_api::v1alpha2::{
    NodeInfo, ProxmoxMachineSpec, ProxmoxMachineTemplate, ProxmoxMachineTemplateStatus,
};
use capve_proxmox::{Error, NodeName, VmConfig, Vmid};
use jiff::Timestamp;

use crate::{
    Cause, Inventory, Reason,
    conditions::{CAPACITY_KNOWN, Conditions, Truth},
    image::ImageSpec,
    partition,
    record::Sizes,
    scheduler,
    scheduler::{Source, TemplateInfo},
    tenancy::Tenancy,
    vm,
};

/// The configuration that the spec is applied to, if that is known without a call to Proxmox.
pub fn known_base(spec: &ProxmoxMachineSpec) -> Option<Result<VmConfig, Cause>> {
    if let Some(image_spec) = ImageSpec::of(spec) {
        return Some(image_spec.map(|image_spec| image_spec.settings.into_iter().collect()));
    }
    (states_sizes(spec) && spec.architecture.is_some() && spec.boot_volume().is_some())
        .then(|| Ok(VmConfig::default()))
}

fn states_sizes(spec: &ProxmoxMachineSpec) -> bool {
    let sizes = [spec.num_sockets, spec.num_cores, spec.memory_mib];
    sizes.iter().all(|size| size.is_some_and(|size| size > 0))
}

/// The VM template to read: of several copies, the first whose host is up.
pub fn template_of(
    spec: &ProxmoxMachineSpec,
    inventory: &Inventory,
    tenancy: &Tenancy,
) -> Result<(NodeName, Vmid), Cause> {
    let usable = |copy: (NodeName, Vmid)| {
        tenancy.check_template_id(copy.1)?;
        inventory.reachable(&copy.0).map(|()| copy)
    };
    let (up, down) = partition(scheduler::select(spec, inventory)?.into_iter().map(usable));
    let first = up.into_iter().next();
    first.ok_or_else(|| scheduler::no_host(&down))
}

/// The configuration of that VM template, if it was read and fits the spec.
pub fn base(
    spec: &ProxmoxMachineSpec,
    inventory: &Inventory,
    template: (NodeName, Vmid),
    read: &Result<TemplateInfo, Error>,
) -> Result<VmConfig, Cause> {
    let source = Source::check(spec, inventory, template, read)?;
    Ok(source.config.clone())
}

/// The ProxmoxMachineTemplate's status. Known values stay when the VM template cannot be read.
pub fn status(
    template: &ProxmoxMachineTemplate,
    base: Result<&VmConfig, &Cause>,
    now: Timestamp,
) -> ProxmoxMachineTemplateStatus {
    let spec = &template.spec.template.spec;
    let mut status = template.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&status.conditions, template.metadata.generation, now);
    match base {
        Ok(config) => {
            conditions.set_true(CAPACITY_KNOWN, Reason::Ready);
            status.capacity = capacity(spec, config);
            status.node_info = Some(NodeInfo {
                architecture: vm::architecture(spec, config),
                operating_system: "linux".into(),
            });
        }
        Err(_) if status.node_info.is_some() => {}
        Err(cause) => {
            conditions.set(CAPACITY_KNOWN, Truth::False, cause);
            if states_sizes(spec) {
                status.capacity = capacity(spec, &VmConfig::default());
            }
        }
    }
    status.conditions = conditions.finish();
    status
}

fn capacity(spec: &ProxmoxMachineSpec, config: &VmConfig) -> BTreeMap<String, String> {
    let sizes = Sizes::wanted(spec, config);
    let inherited_cpus = config.vcpus().filter(|_| !spec.has_cpu_count());
    let cpus = inherited_cpus.map_or(sizes.cpus(), u64::from);
    let of_template = || Some(vm::first_disk(config)?.size_bytes? >> 30);
    let of_spec = spec.boot_volume().map(|disk| u64::from(disk.size_gb));

    let mut capacity = BTreeMap::new();
    let devices = spec.pci_devices.iter();
    let names = devices.filter_map(|device| Some(device.resource_name.as_deref()?.trim()));
    for name in names.clone() {
        let count = names.clone().filter(|&other| other == name).count();
        capacity.insert(name.into(), count.to_string());
    }
    capacity.insert("cpu".into(), cpus.to_string());
    capacity.insert("memory".into(), format!("{}Mi", sizes.memory_mib));
    if let Some(gib) = of_spec.or_else(of_template) {
        capacity.insert("ephemeral-storage".into(), format!("{gib}Gi"));
    }
    capacity
}
