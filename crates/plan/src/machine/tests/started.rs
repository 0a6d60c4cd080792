use capve_proxmox::{Tags, VmRow};

use super::*;
use crate::{conditions, fixtures::row};

fn settled() -> Case {
    let mut case = Case::at(Stage::Started).with_our_vm(&[]).running();
    let row = VmRow {
        name: Some("web-1".into()),
        tags: Tags::from_list("capve"),
        power: PowerState::Running,
        cpus: Some(1),
        memory_bytes: Some(512 << 20),
        ..row(500, "pve1")
    };
    case.inventory = inventory([row]);
    assert_eq!(case.work(), Ok(Done(None)));
    case
}

fn ready(case: &Case) -> (String, String) {
    let status = case.with_input(&Observations::default(), |input| {
        status(input, None, None, jiff::Timestamp::UNIX_EPOCH)
    });
    let ready = conditions::find(&status.conditions, conditions::READY).unwrap();
    (ready.status.clone(), ready.reason.clone())
}

#[test]
fn a_settled_machine_makes_no_query() {
    let mut case = settled().later(86_400);
    case.record.as_mut().unwrap().seed = None;
    case.answers = Answers::default();
    assert_eq!(case.step(), Ok(Done(None)));
    assert_eq!(ready(&case), ("True".into(), "Ready".into()));
}

#[test]
fn a_stopped_vm_is_reported_and_not_started() {
    let mut case = settled().later(60);
    case.inventory.resources.vms[0].power = PowerState::Stopped;
    case.answers.power = Some(power(PowerState::Stopped));
    assert_eq!(case.work(), Ok(Done(None)));
    assert_eq!(ready(&case), ("False".into(), "VMStopped".into()));
}

#[test]
fn giving_up_what_cannot_be_read_reports_the_vm_gone() {
    let hidden = |mut case: Case| {
        case.inventory = inventory([]);
        case.answers.occupant = Some(Occupant::Hidden);
        case.reason()
    };
    let vmid = settled().record.unwrap().vmid.to_string();
    let given_up = settled().annotated(crate::annotation::GIVE_UP_VM, &vmid);
    assert_eq!(hidden(settled().later(60)), Reason::OwnershipUnsure);
    assert_eq!(hidden(given_up.later(60)), Reason::VMNotFound);
}

#[test]
fn a_vm_missing_from_the_inventory_is_read_directly() {
    let mut case = settled().later(60);
    case.inventory = inventory([]);
    case.work().ok();
    assert_eq!(ready(&case).0, "True");
}

#[test]
fn the_seed_is_ejected_before_it_is_deleted_and_only_after_the_join() {
    let mut case = settled();
    let seed = case.record.clone().unwrap().seed.unwrap();
    case = case.with_our_vm(&[("ide0", &format!("{},media=cdrom", seed.volume))]);
    assert_eq!(case.work(), Ok(Done(None)));
    case.owner["status"] = json!({"nodeRef": {"name": "web-1"}});
    assert_eq!(
        case.update().set,
        [("ide0".into(), "none,media=cdrom".into())].into()
    );
    assert!(matches!(case.with_our_vm(&[]).action(), Action::DeleteFile(file) if *file == seed));
}

#[test]
fn a_lost_claim_is_made_again_only_for_the_address_that_it_had() {
    let mut case = settled();
    case.claims.clear();
    assert!(
        matches!(case.action(), Action::Claim(slots) if slots[0].claim == "web-1-net0-00-inet")
    );
    case.addresses.clear();
    assert_eq!(case.reason(), Reason::AddressClaimLost);
}

#[test]
fn a_renewed_root_ca_is_followed_though_the_vms_row_has_not_changed() {
    let mut case = Case::at(Stage::Started).with_our_vm(&[]).running();
    case.inventory = inventory([capve_proxmox::VmRow {
        tags: capve_proxmox::Tags::from_list("capve"),
        ..crate::fixtures::row(500, "pve1")
    }]);
    case.work().ok();
    case.inventory.installation = "renewed".into();
    case.work().ok();
    assert_eq!(case.record.unwrap().installation, "renewed");
}
