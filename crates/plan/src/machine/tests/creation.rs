use super::*;
use crate::mark::Marking;

#[test]
fn the_clone_has_the_mark_of_the_record_that_is_stored_first() {
    let mut case = Case::new();
    case.machine["spec"]["description"] = json!("the shop's front");
    let CloneOrder {
        record,
        call,
        request,
    } = case.clone_order();
    assert_eq!(
        (record.stage, record.vmid, record.clone_call.as_ref()),
        (Stage::Creating, vmid(600), Some(&call))
    );
    let description = request.description.unwrap();
    assert!(description.starts_with("the shop's front\n"));
    let expected = crate::mark::Mark {
        is_unconfigured: true,
        ..record.mark(mark().machine)
    };
    assert_eq!(Marking::of(&description), Marking::Mark(expected));
}

#[test]
fn an_error_names_the_field_the_value_and_what_exists() {
    for (change, expected) in [
        (
            json!({"sourceNode": "pve9"}),
            "spec.sourceNode: host pve9 does not exist; there are pve1, pve2, pve3",
        ),
        (
            json!({"allowedNodes": ["pve9"]}),
            "spec.allowedNodes: host pve9 does not exist",
        ),
        (
            json!({"storage": "fast"}),
            "spec.storage: storage fast is not on pve1 or lacks the content type images; it has ceph, lvm",
        ),
        (
            json!({"storage": "lvm", "allowedNodes": ["pve2"]}),
            "can only be cloned on pve1; moving the clone to pve2 needs VM.Migrate",
        ),
        (
            json!({"snapName": "v2"}),
            "spec.snapName: template 9000 has no snapshot v2; it has none",
        ),
        (
            json!({"disks": {"bootVolume": {"disk": "sata0", "sizeGb": 20}}}),
            "has no disk sata0; it has scsi0",
        ),
        (
            json!({"disks": {"bootVolume": {"disk": "scsi0", "sizeGb": 5}}}),
            "5 is less than the 10 GiB",
        ),
        (
            json!({"network": {"networkDevices": [{"name": "net0", "bridge": "vmbr9"}]}}),
            "bridge vmbr9 is not on pve1; it has vmbr0, vmbr1",
        ),
        (
            json!({"network": {"zone": "dmz", "networkDevices": [{"name": "net0", "bridge": "vmbr0"}]}}),
            "has no zone dmz; it has default",
        ),
    ] {
        let mut case = Case::new();
        let bridge = "/sdn/zones/localnetwork/vmbr9".to_owned();
        (case.answers.privileges).insert(bridge, capve_proxmox::Permissions::default());
        for (field, value) in change.as_object().unwrap() {
            case.machine["spec"][field] = value.clone();
        }
        let step = case.step();
        assert!(
            matches!(&step, Err(Pending::Block(blocked)) if blocked.message.contains(expected)),
            "{change}: {step:?}"
        );
    }
}

#[test]
fn a_free_vmid_is_not_trusted_while_a_clone_may_still_run() {
    assert_eq!(Case::at(Stage::Creating).reason(), Reason::Cloning);
    let mut still_running = Case::at(Stage::Creating).later(200);
    still_running.answers.clone_running = Some(true);
    assert_eq!(still_running.reason(), Reason::Cloning);
    assert_eq!(
        Case::at(Stage::Creating)
            .later(200)
            .clone_order()
            .record
            .uuid,
        mark().uuid
    );
}

#[test]
fn the_tasks_are_read_before_the_id() {
    let mut case = Case::at(Stage::Creating).later(200);
    (case.answers.clone_running, case.answers.occupant) = (None, None);
    assert!(
        matches!(case.step(), Err(Pending::Observe(queries)) if matches!(queries[..], [Query::Proxmox(ProxmoxQuery::CloneRunning(_))]))
    );
}

#[test]
fn the_loser_of_a_race_asks_for_another_id() {
    let lost = CallOutcome::Failed(failure(
        "unable to create VM 500: config file already exists",
    ));
    for occupant in [
        Occupant::Hidden,
        Occupant::Container,
        Occupant::Vm(host("pve1"), config(&[("lock", "clone")])),
    ] {
        let mut case = Case::at(Stage::Creating).after_clone(&lost);
        (case.answers.occupant, case.answers.assignment) = (Some(occupant), None);
        let step = case.step();
        assert!(
            matches!(&step, Err(Pending::Observe(queries)) if matches!(&queries[..], [Query::Management(ManagementQuery::Assignment(assignment))] if assignment.keep.is_none())),
            "{step:?}"
        );
    }
}

#[test]
fn what_a_failed_clone_left_is_destroyed_and_not_started() {
    let failed = CallOutcome::Failed(failure("clone failed: cannot join the pool"));
    let mut case = Case::at(Stage::Creating)
        .after_clone(&failed)
        .with_our_vm(&[("smbios1", "")]);
    assert!(matches!(case.action(), Action::Destroy(_)));
}

#[test]
fn a_vm_that_may_have_run_is_never_made_again() {
    for stage in [Stage::Starting, Stage::Started] {
        assert_eq!(Case::at(stage).reason(), Reason::VMNotFound);
        assert_eq!(
            Case::at(stage).with_strangers_vm().reason(),
            Reason::VMNotFound
        );
    }
}

#[test]
fn the_claim_and_the_seed_are_made_while_the_clone_runs() {
    let mut case = Case::at(Stage::Creating);
    case.state.began(Job::Clone(NOW - 10), upid("qmclone"), NOW);
    assert!(matches!(case.step(), Ok(Act(Action::UploadSeed(_)))));
    (case.claims, case.addresses) = (Vec::new(), Vec::new());
    assert!(
        matches!(case.action(), Action::Claim(slots) if slots[0].claim == "web-1-net0-00-inet")
    );
}

#[test]
fn one_call_configures_the_clone_and_keeps_the_templates_other_settings() {
    let mut case = Case::at(Stage::Creating).after_clone(&DONE).with_our_vm(&[
        (
            "smbios1",
            "uuid=00000000-0000-4000-8000-000000000099,sku=big",
        ),
        ("net0", "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1"),
        ("ide0", "ceph:vm-500-disk-1,size=1G"),
        ("ide2", "ceph:vm-500-cloudinit,media=cdrom"),
        ("tags", "base"),
    ]);
    case.machine["spec"]["numCores"] = json!(4);
    let update = case.update();
    assert_eq!(
        update.set.keys().collect::<Vec<_>>(),
        ["cores", "ide1", "net0", "smbios1", "tags"]
    );
    assert_eq!(update.delete.iter().collect::<Vec<_>>(), ["ide2"]);
    assert!(update.set["net0"].contains("firewall=1") && update.set["net0"].contains("virtio=02:"));
    assert!(update.set["smbios1"].contains("sku=big"));
    assert_eq!(
        update.set["tags"],
        "base;capve;ip_net0_192.0.2.10;tenant.team"
    );
}

#[test]
fn no_tags_are_written_once_proxmox_objects_to_one_that_the_vm_seems_to_have() {
    let refusal = failure("Permission check failed (/, Sys.Modify for modifying tag 'pending')");
    let refused = |case: Case| {
        let case = case.after(Job::Configure, &CallOutcome::Refused(refusal.clone()));
        case.with_our_vm(&[("tags", "pending")])
    };
    let mut case = refused(Case::at(Stage::Creating).after_clone(&DONE));
    assert!(case.update().set["tags"].contains("pending"));
    assert!(!refused(case).update().set.contains_key("tags"));
}

#[test]
fn inherited_protection_ends_in_a_call_of_its_own() {
    let mut case = Case::at(Stage::Creating).after_clone(&DONE).with_our_vm(&[
        ("smbios1", "uuid=00000000-0000-4000-8000-000000000099"),
        ("ide2", "ceph:vm-500-cloudinit,media=cdrom"),
        ("protection", "1"),
    ]);
    let update = case.update();
    assert!(update.set.is_empty(), "{update:?}");
    assert_eq!(update.delete.iter().collect::<Vec<_>>(), ["protection"]);
}

#[test]
fn the_start_is_recorded_before_it_is_asked_for() {
    let mut case = Case::at(Stage::Creating)
        .after_clone(&DONE)
        .with_our_vm(&[]);
    let update = case.update();
    case.answers.written.push(update);
    assert!(matches!(case.action(), Action::Change(_, VmChange::Start)));
    let record = case.record.unwrap();
    assert_eq!((record.stage, record.addresses.len()), (Stage::Starting, 1));
}

#[test]
fn a_network_that_cannot_work_is_refused_before_the_clone() {
    let mut case = Case::new();
    case.answers.pool.as_mut().unwrap().gateway = Gateway::None;
    assert_eq!(case.reason(), Reason::InvalidNetwork);
    case.answers.pool.as_mut().unwrap().gateway = Gateway::At([192, 0, 2, 1].into());
    assert!(matches!(case.action(), Action::Clone(_)));
    case.machine["spec"]["network"]["networkDevices"][0]["routes"] =
        json!([{"to": "default", "via": "192.0.2.2"}]);
    assert_eq!(case.reason(), Reason::InvalidNetwork);
}

#[test]
fn the_status_names_the_task_that_failed() {
    let (mut case, task) = (Case::at(Stage::Starting), upid("qmstart"));
    case.state.began(Job::Start, task.clone(), NOW);
    let failed = (case.state).task_ended(&task, &CallOutcome::Failed(failure("no memory")), NOW);
    let report = |input: &PlanningInput<'_>| {
        status(input, failed.as_ref(), None, jiff::Timestamp::UNIX_EPOCH)
    };
    let status = case.with_input(&Observations::default(), report);
    assert_eq!(status.task_ref, Some(task.to_string()));
}
