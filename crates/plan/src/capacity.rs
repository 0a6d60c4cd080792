//! What a ProxmoxMachineTemplate tells an autoscaler of a Node that does not exist yet.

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
    record::Sizes,
    scheduler,
    scheduler::{Source, TemplateInfo},
    vm,
};

/// The configuration that the spec's own values go on top of, if it is known without asking Proxmox.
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
    tenancy: &crate::tenancy::Tenancy,
) -> Result<(NodeName, Vmid), Cause> {
    let copies = scheduler::select(spec, inventory)?.into_iter();
    let (up, down) = crate::partition(copies.map(|copy| {
        tenancy
            .check_template_id(copy.1)
            .and(inventory.reachable(&copy.0))
            .map(|()| copy)
    }));
    up.into_iter()
        .next()
        .ok_or_else(|| scheduler::no_host(&down))
}

/// The configuration in what was read of that template.
pub fn base(
    spec: &ProxmoxMachineSpec,
    inventory: &Inventory,
    template: (NodeName, Vmid),
    read: &Result<TemplateInfo, Error>,
) -> Result<VmConfig, Cause> {
    Ok(Source::check(spec, inventory, template, read)?
        .config
        .clone())
}

/// The template's status. What was once known stays when the VM template cannot be read.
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
    let mut devices = BTreeMap::<_, u32>::new();
    for name in spec
        .pci_devices
        .iter()
        .filter_map(|device| device.resource_name.as_deref())
    {
        *devices.entry(name.trim()).or_default() += 1;
    }
    let of_template = || Some(vm::first_disk(config)?.size_bytes? >> 30);
    let disk_gib = spec
        .boot_volume()
        .map(|disk| disk.size_gb.into())
        .or_else(of_template);
    (devices
        .into_iter()
        .map(|(name, count)| (name, count.to_string())))
    .chain([
        (
            "cpu",
            inherited_cpus.map_or(sizes.cpus(), u64::from).to_string(),
        ),
        ("memory", format!("{}Mi", sizes.memory_mib)),
    ])
    .chain(disk_gib.map(|gib| ("ephemeral-storage", format!("{gib}Gi"))))
    .map(|(name, quantity)| (name.into(), quantity))
    .collect()
}
