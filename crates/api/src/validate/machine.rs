//! Checks of a machine's spec.

use super::{FieldError, Report, network};
use crate::{net::excerpt, v1alpha2::ProxmoxMachineSpec};

const VMIDS: std::ops::RangeInclusive<i64> = 100..=999_999_999;

/// Every mistake in the spec of a ProxmoxMachine.
pub fn machine_spec(spec: &ProxmoxMachineSpec) -> Vec<FieldError> {
    Report::collect("spec", |report| {
        for (field, is_set) in source_fields(spec) {
            if !is_set && spec.template_selector.is_none() {
                report
                    .field(field)
                    .error("is required without templateSelector");
            }
        }
        check(spec, report);
    })
}

/// Every mistake in `spec.template.spec` of a ProxmoxMachineTemplate.
///
/// A missing source is left to the schema, which allows it at v1alpha1: the ClusterClasses written
/// for that version patch it in.
pub fn machine_template_spec(spec: &ProxmoxMachineSpec) -> Vec<FieldError> {
    Report::collect("spec.template.spec", |report| {
        if spec.provider_id.is_some() {
            report
                .field("providerID")
                .error("must not be set in a template: each machine has its own");
        }
        check(spec, report);
    })
}

fn source_fields(spec: &ProxmoxMachineSpec) -> [(&'static str, bool); 2] {
    [
        ("sourceNode", spec.source_node.is_some()),
        ("templateID", spec.template_id.is_some()),
    ]
}

fn check(spec: &ProxmoxMachineSpec, report: &mut Report<'_>) {
    for (field, is_set) in source_fields(spec) {
        if is_set && spec.template_selector.is_some() {
            report
                .field(field)
                .error("must not be set together with templateSelector");
        }
    }

    if let Some(id) = spec.template_id.filter(|id| !VMIDS.contains(id)) {
        report
            .field("templateID")
            .error(format_args!("{id} is not a VMID (100 to 999999999)"));
    }

    for (field, is_set) in [
        ("format", spec.format.is_some()),
        ("storage", spec.storage.is_some()),
    ] {
        if is_set && !spec.is_full_clone() {
            report
                .field(field)
                .error("needs a full clone, but full is false");
        }
    }

    if spec
        .vm_id_range
        .is_some_and(|range| range.end < range.start)
    {
        report
            .field("vmIDRange.end")
            .error("must not be below start");
    }

    if let Some(volume) = spec
        .disks
        .as_ref()
        .and_then(|disks| disks.boot_volume.as_ref())
        && !is_disk_key(&volume.disk)
    {
        report.field("disks.bootVolume.disk").error(format_args!(
            "{:?} is not a disk's key in Proxmox, such as scsi0, virtio0, sata0 or ide0",
            excerpt(&volume.disk)
        ));
    }

    network::check(&spec.network, &mut report.field("network"));
}

fn is_disk_key(key: &str) -> bool {
    let bus = key.trim_end_matches(|c: char| c.is_ascii_digit());
    bus != key && ["scsi", "virtio", "sata", "ide"].contains(&bus)
}
