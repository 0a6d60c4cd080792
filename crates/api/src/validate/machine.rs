//! Checks of a machine's spec.

use super::{FieldError, MemoryModules, Report, disks, guest, network};
use crate::v1alpha2::ProxmoxMachineSpec;

const VMIDS: std::ops::RangeInclusive<i64> = 100..=999_999_999;

/// Returns every error in the spec of a ProxmoxMachine.
pub fn machine_spec(spec: &ProxmoxMachineSpec) -> Vec<FieldError> {
    Report::collect("spec", |report| {
        if spec.template_selector.is_none() && spec.image.is_none() {
            let missing = source_fields(spec).map(|(field, is_set)| (field, !is_set));
            report.error_at_each(&missing, "is required without templateSelector or image");
        }
        check(spec, report);
    })
}

/// Returns every error in `spec.template.spec` of a ProxmoxMachineTemplate.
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
    let source = source_fields(spec);
    if spec.template_selector.is_some() {
        report.error_at_each(&source, "must not be set together with templateSelector");
    }

    if let Some(id) = spec.template_id.filter(|id| !VMIDS.contains(id)) {
        report
            .field("templateID")
            .error(format_args!("{id} is not a VMID (100 to 999999999)"));
    }

    if !spec.is_full_clone() {
        let of_full_clones = [
            ("format", spec.format.is_some()),
            ("storage", spec.storage.is_some()),
        ];
        report.error_at_each(&of_full_clones, "needs a full clone, but full is false");
    }

    if spec
        .vm_id_range
        .is_some_and(|range| range.end < range.start)
    {
        report
            .field("vmIDRange.end")
            .error("must not be below start");
    }

    if let Some(image) = &spec.image {
        disks::check_image(image, &mut report.field("image"));
        let of_templates = [
            ("templateSelector", spec.template_selector.is_some()),
            ("snapName", spec.snap_name.is_some()),
        ];
        let fields = [source, of_templates].concat();
        report.error_at_each(&fields, "must not be set together with image");
    }
    if let Some(volumes) = &spec.disks {
        disks::check(volumes, &mut report.field("disks"));
    }
    check_memory(spec, report);
    guest::check(
        &spec.ssh_authorized_keys,
        spec.vendor_data_ref.as_ref(),
        report,
    );
    network::check(&spec.network, &mut report.field("network"));
}

fn check_memory(spec: &ProxmoxMachineSpec, report: &mut Report<'_>) {
    let memory = spec.memory_mib.filter(|&mib| mib > 0);
    if spec
        .balloon_mib
        .zip(memory)
        .is_some_and(|(least, memory)| least > memory)
    {
        report
            .field("balloonMiB")
            .error("must not be above memoryMiB");
    }
    if spec.memory_hotplug != Some(true) {
        return;
    }
    if spec.numa == Some(false) {
        report
            .field("numa")
            .error("must not be false with memoryHotplug");
    }
    if let Some(Err(problem)) = memory.map(|mib| MemoryModules::USUAL.check(mib.into())) {
        report
            .field("memoryMiB")
            .error(format_args!("with memoryHotplug, {problem}"));
    }
}
