//! Property tests of the mark's parser.

use capve_proxmox::Vmid;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use uuid::Uuid;

use crate::{
    Key, fixtures,
    mark::{ClusterId, Mark, Marking},
};

fn marks() -> impl Strategy<Value = Mark> {
    let names = ("[a-z0-9-]{1,8}", "[a-z0-9.-]{1,12}");
    let numbers = (any::<(u128, u64, bool)>(), 100..=999_999_999_u32);
    (names, numbers).prop_map(|((namespace, name), ((uuid, cluster, stage), vmid))| {
        let mut mark = fixtures::mark();
        mark.uuid = Uuid::from_u128(uuid);
        mark.vmid = vmid.to_string().parse::<Vmid>().unwrap();
        mark.machine = Key::new(&namespace, &name);
        mark.cluster = ClusterId(cluster);
        mark.is_unconfigured = stage;
        mark
    })
}

#[test]
fn a_mark_whose_machine_has_no_namespace_is_unreadable() {
    let damaged = fixtures::mark().to_string().replace("=team/", "=/");
    assert_eq!(Marking::of(&damaged), Marking::Unreadable);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mark_reads_back_as_itself(mark in marks()) {
        prop_assert_eq!(Marking::of(&mark.to_string()), Marking::Mark(mark));
    }

    #[test]
    fn a_damaged_mark_is_unreadable_or_can_be_written_back(
        mark in marks(),
        (at, cut) in (any::<Index>(), 0..20_usize),
        noise in "([ =/+0aF\r\n]|machine=|vmid=|\\PC){0,3}",
    ) {
        let whole = mark.to_string();
        // The damage spares "capve-mark v1", without which the line is no mark at all.
        let (prefix, fields) = whole.split_at(whole.find("uuid=").unwrap());
        let (before, after) = fields.split_at(at.index(fields.len()));
        let damaged = format!("{prefix}{before}{noise}{}", after.get(cut..).unwrap_or(""));
        match Marking::of(&damaged) {
            Marking::None => prop_assert!(false, "{damaged:?} was taken for no mark"),
            Marking::Unreadable => {}
            Marking::Mark(read) => prop_assert_eq!(Marking::of(&read.to_string()), Marking::Mark(read)),
        }
    }
}
