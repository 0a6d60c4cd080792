//! Finds the template that a spec means, and checks the spec against it.

use std::collections::BTreeSet;

use capve_api::v1alpha2::{MatchPolicy, ProxmoxMachineSpec, TemplateSelector};
use capve_proxmox::{Error, ErrorKind, GuestKind, NodeName, VmConfig, VmRow, Vmid};

use crate::{
    Cause, Inventory, Reason, list, vm,
    vm::{BootDisk, GIB, is_q35},
};

/// What was read of a template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TemplateInfo {
    /// The template's configuration.
    pub config: VmConfig,
    /// The names of the template's snapshots, if the query asked for them.
    pub snapshots: Vec<String>,
}

/// A template that fits the spec.
#[derive(Clone, Debug)]
pub(crate) struct Source<'a> {
    pub(crate) host: NodeName,
    pub(crate) vmid: Vmid,
    pub(crate) config: &'a VmConfig,
    /// The configuration that the spec gives a clone.
    pub(crate) desired: vm::Desired,
}

/// The host and id of the template that the spec names, or of each copy that it selects.
pub(crate) fn select(
    spec: &ProxmoxMachineSpec,
    inventory: &Inventory,
) -> Result<Vec<(NodeName, Vmid)>, Cause> {
    if let Some(selector) = &spec.template_selector {
        let copies = by_tags(selector, inventory)?.into_iter();
        return Ok(copies.map(|row| (row.node.clone(), row.vmid)).collect());
    }
    let vmid = Vmid::try_from(spec.template_id.unwrap_or_default())
        .map_err(|error| Cause::invalid("spec.templateID", error))?;
    let name = spec.source_node.as_deref().unwrap_or_default().trim();
    let host = inventory.host(name).ok_or_else(|| {
        let hosts = list(inventory.hosts());
        let problem = format!("host {name} does not exist; there are {hosts}");
        Cause::about(Reason::HostNotFound, "spec.sourceNode", problem)
    })?;
    Ok(vec![(host.name.clone(), vmid)])
}

fn by_tags<'a>(
    selector: &TemplateSelector,
    inventory: &'a Inventory,
) -> Result<Vec<&'a VmRow>, Cause> {
    let lower = |tags: &mut dyn Iterator<Item = &str>| -> BTreeSet<String> {
        tags.map(str::to_lowercase).collect()
    };
    let wanted = lower(&mut selector.match_tags.iter().map(String::as_str));
    let mut matches: Vec<(usize, &VmRow)> = templates(inventory)
        .filter_map(|row| {
            let tags = lower(&mut row.tags.iter());
            let extra = || tags.len() - wanted.len();
            wanted.is_subset(&tags).then(|| (extra(), row))
        })
        .collect();
    let max_extra = match selector.match_policy {
        MatchPolicy::Exact => Some(0),
        MatchPolicy::UniqueSubset => None,
        MatchPolicy::BestSubset => matches.iter().map(|(extra, _)| *extra).min(),
    };
    matches.retain(|(extra, _)| max_extra.is_none_or(|max| *extra <= max));

    let rows: Vec<_> = matches.iter().map(|(_, row)| *row).collect();
    let hosts: BTreeSet<_> = rows.iter().map(|row| &row.node).collect();
    let tag_sets: BTreeSet<_> = rows.iter().map(|row| lower(&mut row.tags.iter())).collect();
    let problem = match tag_sets.len() {
        0 => format!("no template; there are {}", describe(templates(inventory))),
        1 if hosts.len() == rows.len() => return Ok(rows),
        _ => format!("more than one template: {}", describe(rows.into_iter())),
    };
    let problem = format!("tags {} match {problem}", list(&wanted));
    let field = "spec.templateSelector";
    Err(Cause::about(Reason::TemplateNotFound, field, problem))
}

fn templates(inventory: &Inventory) -> impl Iterator<Item = &VmRow> {
    let rows = inventory.resources.vms.iter();
    rows.filter(|row| row.is_template && row.kind == GuestKind::Vm)
}

fn describe<'a>(rows: impl Iterator<Item = &'a VmRow>) -> String {
    list(rows.map(|row| match row.tags.to_string().as_str() {
        "" => format!("{} on {}", row.vmid, row.node),
        tags => format!("{} on {} (tags {tags})", row.vmid, row.node),
    }))
}

impl<'a> Source<'a> {
    pub(crate) fn new(
        spec: &ProxmoxMachineSpec,
        (host, vmid): (NodeName, Vmid),
        config: &'a VmConfig,
    ) -> Result<Self, Cause> {
        Ok(Self {
            host,
            vmid,
            config,
            desired: vm::desired(spec, config, None)?,
        })
    }

    /// Checks the spec against what was read of the template.
    pub(crate) fn check(
        spec: &ProxmoxMachineSpec,
        inventory: &Inventory,
        (host, vmid): (NodeName, Vmid),
        info: &'a Result<TemplateInfo, Error>,
    ) -> Result<Self, Cause> {
        let info = info.as_ref().map_err(|error| {
            let missing = format!("spec.templateID: template {vmid} is not on {host}");
            let others = format!("there are {}", describe(templates(inventory)));
            let message = match error.kind() {
                ErrorKind::NotFound => format!("{missing}; {others}"),
                // With rights on pools only, Proxmox also forbids a VM that does not exist.
                ErrorKind::Forbidden => format!("{missing} or lacks VM.Audit; {others}"),
                _ => return Cause::call_failed(format_args!("read template {vmid}"), error),
            };
            Cause::new(Reason::TemplateNotFound, message).at("spec.templateID")
        })?;
        let source = Self::new(spec, (host, vmid), &info.config)?;
        match spec.snap_name.as_deref().filter(|name| !name.is_empty()) {
            // A snapshot has disks of its own, so those are checked on the clone.
            Some(name) if info.snapshots.iter().any(|known| known == name) => {}
            Some(name) => {
                let known = list(&info.snapshots);
                let message = format!(
                    "spec.snapName: template {vmid} has no snapshot {name}; it has {known}"
                );
                return Err(Cause::new(Reason::TemplateNotFound, message).at("spec.snapName"));
            }
            None => source.check_hardware(spec)?,
        }
        Ok(source)
    }

    pub(crate) fn check_hardware(&self, spec: &ProxmoxMachineSpec) -> Result<(), Cause> {
        vm::hardware::check(&self.desired.config)?;
        self.check_boot_disk(spec)?;
        self.check_additions(spec)
    }

    fn check_additions(&self, spec: &ProxmoxMachineSpec) -> Result<(), Cause> {
        let (template, mut volumes) = (self.vmid, spec.data_volumes().iter());
        if let Some(taken) = volumes.find(|volume| self.config.get(&volume.disk).is_some()) {
            let clash = format_args!("template {template} has a drive {} already", taken.disk);
            return Err(Cause::invalid("spec.disks.dataVolumes", clash));
        }
        let has_pcie = spec.pci_devices.iter().any(|it| it.pcie == Some(true));
        if has_pcie && !is_q35(self.config) {
            let lack = format_args!(
                "pcie needs the machine type q35, which template {template} does not have"
            );
            return Err(Cause::invalid("spec.pciDevices", lack));
        }
        Ok(())
    }

    fn check_boot_disk(&self, spec: &ProxmoxMachineSpec) -> Result<(), Cause> {
        let Some(disk) = BootDisk::of(spec, self.vmid, self.config)? else {
            return Ok(());
        };
        match disk.has_bytes {
            Some(has) if has > disk.wants_bytes => Err(Cause::invalid(
                "spec.disks.bootVolume.sizeGb",
                format_args!(
                    "{} is less than the {} GiB of {} in template {}, and disks cannot shrink",
                    disk.wants_bytes / GIB,
                    has.div_ceil(GIB),
                    disk.key,
                    self.vmid
                ),
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use capve_proxmox::Tags;

    use super::*;
    use crate::fixtures::{inventory, row};

    fn selected(policy: MatchPolicy, wanted: &[&str]) -> Result<u32, String> {
        let template = |id, tags| VmRow {
            is_template: true,
            tags: Tags::from_list(tags),
            ..row(id, "pve1")
        };
        let not_a_template = VmRow {
            tags: Tags::from_list("k8s"),
            ..row(100, "pve1")
        };
        let rows = [
            template(101, "k8s;v1"),
            template(102, "k8s;v2;gpu"),
            not_a_template,
        ];
        let selector = TemplateSelector {
            match_tags: wanted.iter().map(ToString::to_string).collect(),
            match_policy: policy,
        };
        by_tags(&selector, &inventory(rows))
            .map(|rows| rows[0].vmid.get())
            .map_err(|cause| cause.message)
    }

    #[test]
    fn each_policy_selects_one_template_or_says_why_not() {
        use MatchPolicy::{BestSubset, Exact, UniqueSubset};
        assert_eq!(selected(Exact, &["V1", "k8s", "K8S"]), Ok(101));
        assert_eq!(selected(UniqueSubset, &["gpu"]), Ok(102));
        assert_eq!(selected(BestSubset, &["k8s"]), Ok(101));
        let none = selected(Exact, &["k8s"]).unwrap_err();
        assert!(
            none.contains("no template; there are 101 on pve1 (tags k8s;v1)"),
            "{none}"
        );
        let many = selected(UniqueSubset, &["k8s"]).unwrap_err();
        assert!(many.contains("more than one template: 101"), "{many}");
    }
}
