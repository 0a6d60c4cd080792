use super::*;

fn deleting() -> Case {
    Case::at(Stage::Started).deleted()
}

#[test]
fn a_machine_that_has_no_vmid_finishes_without_a_query() {
    let mut case = Case::new().deleted();
    case.answers = Answers::default();
    assert_eq!(case.action(), Action::Finish(Vec::new()));
}

#[test]
fn deletion_undoes_the_steps_of_creation_in_reverse() {
    assert!(
        matches!(deleting().with_our_vm(&[]).running().action(), Action::Change(_, VmChange::Shutdown(timeout)) if timeout.as_secs() == 60)
    );
    assert!(matches!(
        deleting().with_our_vm(&[]).action(),
        Action::Destroy(_)
    ));
    let Action::DeleteFile(seed) = deleting().action() else {
        panic!("expected the seed's deletion")
    };
    assert_eq!(
        deleting()
            .after(Job::Delete(File::clone(&seed)), &DONE)
            .action(),
        Action::Finish(vec!["web-1-net0-00-inet".into()])
    );
}

#[test]
fn a_guest_that_will_not_stop_is_forced_after_its_time() {
    let mut case = deleting().with_our_vm(&[]).running();
    case.state.began(Job::PowerOff, upid("hastop"), NOW);
    case.state.task_ended(&upid("hastop"), &DONE, NOW);
    assert_eq!(case.reason(), Reason::ShuttingDown);
    assert!(matches!(
        case.later(61).action(),
        Action::Change(_, VmChange::Stop { .. })
    ));
}

#[test]
fn a_vm_that_has_reused_the_id_is_left_alone() {
    assert!(matches!(
        deleting().with_strangers_vm().running().action(),
        Action::DeleteFile(_)
    ));
}

#[test]
fn what_is_not_known_to_be_gone_keeps_the_finalizer() {
    let mut hidden = deleting();
    hidden.answers.occupant = Some(Occupant::Hidden);
    let mut elsewhere = deleting();
    elsewhere.inventory.installation = "another".into();
    for (mut case, reason) in [
        (hidden, Reason::OwnershipUnsure),
        (elsewhere, Reason::WrongInstallation),
        (
            deleting().with_our_vm(&[("protection", "1")]),
            Reason::VMProtected,
        ),
        (
            deleting().with_our_vm(&[("lock", "backup")]),
            Reason::VMLocked,
        ),
        (Case::at(Stage::Creating).deleted(), Reason::Cloning),
    ] {
        assert_eq!(case.reason(), reason);
        case = case.annotated(annotation::GIVE_UP_VM, "501");
        assert_eq!(
            case.reason(),
            reason,
            "giving up another VM changes nothing"
        );
        case = case.annotated(annotation::GIVE_UP_VM, "500");
        if reason != Reason::WrongInstallation {
            let Action::DeleteFile(seed) = case.action() else {
                panic!("a seed that no VM has attached must go");
            };
            case = case.after(Job::Delete(File::clone(&seed)), &DONE);
        }
        assert!(matches!(case.action(), Action::Finish(_)));
    }
}

#[test]
fn the_disks_that_a_destroy_may_have_left_go_on_the_clusters_list() {
    use crate::teardown::Unfreed;
    let disks = [
        "ceph:vm-500-disk-0",
        "ceph:vm-500-disk-1",
        "ceph:vm-100-disk-0",
    ];
    let disks = disks.map(|name| name.parse::<capve_proxmox::VolumeId>().unwrap());
    let listed = |unfreed| {
        let mut case = deleting().after(Job::Destroy, &DONE);
        case.record.as_mut().unwrap().doomed_disks = disks.to_vec();
        case.state.vm.unfreed = Some(unfreed);
        match case.action() {
            Action::ListLeftovers(entries) => crate::list(entries),
            _ => String::new(),
        }
    };
    assert_eq!(listed(Unfreed::Only(Vec::new())), "");
    assert_eq!(
        listed(Unfreed::Only(disks[1..].to_vec())),
        "disk ceph:vm-500-disk-1 on pve1"
    );
    assert_eq!(
        listed(Unfreed::Unknown),
        "disk ceph:vm-500-disk-0 on pve1, disk ceph:vm-500-disk-1 on pve1"
    );
}

#[test]
fn a_volume_of_another_vmid_is_not_recorded_for_removal() {
    let mut case = deleting().with_our_vm(&[
        ("scsi0", "ceph:vm-500-disk-0"),
        ("scsi1", "ceph:vm-9999-pvc-1"),
    ]);
    case.work().ok();
    assert_eq!(
        case.record.unwrap().doomed_disks,
        ["ceph:vm-500-disk-0".parse().unwrap()]
    );
}

#[test]
fn a_given_up_vm_keeps_the_seed_that_it_needs_to_start() {
    let seed = deleting().record.unwrap().seed.unwrap();
    let attached = format!("{},media=cdrom", seed.volume);
    let case = deleting().with_our_vm(&[("ide0", &attached)]);
    let action = case.annotated(annotation::GIVE_UP_VM, "500").action();
    assert!(matches!(action, Action::Finish(_)));
}

#[test]
fn giving_up_one_vm_waits_out_an_outage_and_giving_up_all_does_not() {
    let outage = crate::Cause::new(Reason::ProxmoxUnreachable, "no answer");
    let step = |value| {
        let case = deleting().annotated(annotation::GIVE_UP_VM, value);
        case.plan_with(|input| {
            decide(&PlanningInput {
                inventory: Err(&outage),
                ..*input
            })
        })
    };
    assert!(
        matches!(step("500"), Err(Pending::Wait(cause, _)) if cause.message.ends_with("give-up-vm=true"))
    );
    assert!(matches!(step("true"), Ok(Act(Action::Finish(_)))));
}
