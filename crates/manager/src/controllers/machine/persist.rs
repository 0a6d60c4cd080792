//! The patch that stores a machine's record.

use capve_api::{keys, v1alpha2::ProxmoxMachineSpec};
use capve_plan::{
    annotation,
    machine::InFlightState,
    record,
    record::{Record, Stage},
};
use capve_runtime::Edit;

use super::scope::MachineScope;

/// The value of the annotation with which capve blocks `clusterctl move`.
const BLOCKED_BY_US: &str = "capve";

/// Builds one guarded patch for the record, the VM's ids in the spec, and the finalizer.
pub(super) fn edit<'a>(
    scope: &'a MachineScope<'_>,
    state: &InFlightState,
    record: Option<&Record>,
    is_paused: bool,
) -> Edit<'a> {
    let (metadata, spec) = (&scope.machine.metadata, &scope.machine.spec);
    let mut edit = Edit::of(metadata);
    // A move is blocked while a VM is being made, but a paused machine makes no progress to await.
    let is_in_flight = record.is_some_and(|record| record.stage != Stage::Started);
    let blocks_move = is_in_flight && (!is_paused || state.running().next().is_some());
    let is_our_block =
        annotation::get(metadata, keys::annotation::BLOCK_MOVE) == Some(BLOCKED_BY_US);
    if is_our_block && !blocks_move {
        edit = edit.annotation(keys::annotation::BLOCK_MOVE, None);
    }
    // A missing finalizer is added at once. If it were added only with the record, it could lose a
    // race against the machine's deletion.
    if !is_paused {
        edit = edit.add_finalizer(keys::finalizer::MACHINE);
    }
    if let Some(record) = record.filter(|_| !is_paused) {
        if scope.record.as_ref() != Some(record) {
            edit = edit.annotation(annotation::RECORD, Some(&record.to_annotation()));
        }
        if blocks_move && annotation::get(metadata, keys::annotation::BLOCK_MOVE).is_none() {
            edit = edit.annotation(keys::annotation::BLOCK_MOVE, Some(BLOCKED_BY_US));
        }
        let in_domain = scope.spec_in_domain(Some(record));
        edit = edit.label(keys::label::ZONE, Some(in_domain.network.zone()));
        if let Some(with_ids) = with_ids(spec, record) {
            edit = edit.spec(spec, &with_ids);
        }
    }
    edit
}

/// The spec with the record's provider ID and VMID, if it lacks either. A provider ID that is set
/// stays as it is written, since the Node has the same bytes.
fn with_ids(spec: &ProxmoxMachineSpec, record: &Record) -> Option<ProxmoxMachineSpec> {
    let provider_id = spec.provider_id.clone();
    let provider_id = provider_id.filter(|id| record::uuid_of(id).is_some());
    let vmid = Some(record.vmid.into());
    (provider_id.is_none() || spec.virtual_machine_id != vmid).then(|| ProxmoxMachineSpec {
        provider_id: provider_id.or_else(|| Some(record.provider_id())),
        virtual_machine_id: vmid,
        ..spec.clone()
    })
}
