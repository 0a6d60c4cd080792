use super::*;

/// As CAPMOX leaves it: a VMID and a reason, and an unmarked VM.
fn made_by_capmox(reason: &str, has_provider_id: bool) -> Case {
    let mut case = Case::new().with_our_vm(&[
        ("description", ""),
        ("tags", "go-proxmox+cloud-init"),
        ("ide0", "local:iso/user-data-500.iso,media=cdrom"),
    ]);
    case.machine["spec"]["virtualMachineID"] = json!(500);
    if has_provider_id {
        case.machine["spec"]["providerID"] = json!(format!("proxmox://{}", mark().uuid));
    }
    case.machine["status"] = json!({"proxmoxNode": "pve1", "conditions": [{
        "type": "VirtualMachineProvisioned", "status": "False", "reason": reason,
        "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]});
    case
}

#[track_caller]
fn record(case: &Case) -> Record {
    match &case.step() {
        Ok(Act(Action::Persist(record))) => record.clone(),
        other => panic!("expected a record, not {other:?}"),
    }
}

#[test]
fn a_stopped_vm_is_started_only_if_capmox_had_not_started_it() {
    assert_eq!(
        record(&made_by_capmox("WaitingForVMPowerUp", true)).stage,
        Stage::Creating
    );
    assert_eq!(
        record(&made_by_capmox("WaitingForVMPowerUp", true).running()).stage,
        Stage::Started
    );
    assert_eq!(
        record(&made_by_capmox("WaitingForCloudInit", true)).stage,
        Stage::Started
    );
}

#[test]
fn the_old_seed_and_a_claim_of_the_old_name_are_carried_on() {
    let record = record(&made_by_capmox("Provisioned", true).with_claim("web-1-net0-inet"));
    assert_eq!(
        record.old_seeds[0].volume.as_str(),
        "local:iso/user-data-500.iso"
    );
    let assigned = &record.addresses[0];
    assert_eq!(
        (assigned.claim.as_deref(), assigned.primary),
        (Some("web-1-net0-inet"), true)
    );
}

#[test]
fn a_name_is_enough_to_adopt_by_but_not_to_destroy_by() {
    assert_eq!(record(&made_by_capmox("Cloning", false)).uuid, mark().uuid);
    let mut deleting = made_by_capmox("Cloning", false).deleted();
    assert_eq!(deleting.reason(), Reason::OwnershipUnsure);
    assert_eq!(
        record(&deleting.annotated(annotation::VM_IS_OURS, "500")).uuid,
        mark().uuid
    );
}

#[test]
fn a_missing_vm_is_made_only_if_capmoxs_clone_came_to_nothing() {
    let without_vm = |reason, has_provider_id| {
        made_by_capmox(reason, has_provider_id).with_vm(&[("name", "theirs")])
    };
    assert_eq!(
        without_vm("CloningFailed", false).clone_order().record.vmid,
        vmid(600)
    );
    // The operator wrote this VMID, and CAPMOX made no call for it.
    let mut preset = without_vm("Cloning", false);
    preset.machine["status"]["proxmoxNode"] = Value::Null;
    assert_eq!(preset.reason(), Reason::VMNotFound);
    assert_eq!(without_vm("Cloning", true).reason(), Reason::VMNotFound);
}
