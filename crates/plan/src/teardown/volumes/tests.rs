use capve_proxmox::{NodeState, StorageRow};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{host, inventory, row};

const UID: &str = "00000000-0000-4000-8000-000000000001";

fn provisioned(uid: &str) -> Value {
    json!({
        "metadata": { "name": format!("pvc-{uid}"), "annotations": { PROVISIONED_BY: DRIVER } },
        "spec": {
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": { "driver": DRIVER, "volumeHandle": format!("east//ceph/vm-9999-pvc-{uid}") },
        },
    })
}

fn changed(pointer: &str, value: Value) -> Value {
    let mut volume = provisioned(UID);
    *volume.pointer_mut(pointer).unwrap() = value;
    volume
}

fn workload(volumes: impl IntoIterator<Item = Value>) -> Workload {
    let mentions = volumes
        .into_iter()
        .filter_map(|volume| Mention::of(&serde_json::from_value(volume).unwrap()));
    Workload {
        volumes: (0..).map(|n: u32| n.to_string()).zip(mentions).collect(),
        claims: [UID.into()].into(),
        regions: [("ours", "east"), ("theirs", "west")]
            .map(|(node, region)| (node.into(), region.into()))
            .into(),
    }
}

fn nodes() -> BTreeMap<String, String> {
    [("ours".into(), "site".into())].into()
}

fn recorded(workload: &Workload) -> VolumeRecord {
    let mut record = VolumeRecord::default();
    record.admit(workload, &nodes()).unwrap();
    record
}

fn read(text: &str) -> Result<VolumeRecord, Cause> {
    VolumeRecord::of(&ObjectMeta {
        annotations: Some([(annotation::CSI_VOLUMES.into(), text.into())].into()),
        ..ObjectMeta::default()
    })
}

#[test]
fn only_what_the_plugin_made_for_a_claim_of_this_cluster_is_recorded() {
    assert_eq!(recorded(&workload([provisioned(UID)])).volumes.len(), 1);
    let west = format!("west//ceph/vm-9999-pvc-{UID}");
    for volume in [
        changed("/spec/persistentVolumeReclaimPolicy", json!("Retain")),
        changed("/spec/csi/driver", json!("rbd.csi.ceph.com")),
        changed("/metadata/annotations", json!({})),
        changed("/metadata/name", json!("by-hand")),
        changed("/spec/csi/volumeHandle", json!("east//ceph/vm-100-disk-0")),
        changed("/spec/csi/volumeHandle", json!(west)),
        provisioned("00000000-0000-4000-8000-00000000000f"),
    ] {
        let record = recorded(&workload([volume.clone()]));
        assert_eq!(record.to_annotation(), None, "{volume}");
    }
}

#[test]
fn a_volume_leaves_the_record_only_with_its_persistent_volume_or_to_be_kept() {
    let stays = |later: &Workload| {
        let mut record = recorded(&workload([provisioned(UID)]));
        record.withdraw(later);
        !record.volumes.is_empty()
    };
    assert!(stays(&Workload {
        volumes: workload([provisioned(UID)]).volumes,
        ..Workload::default()
    }));
    let retained = changed("/spec/persistentVolumeReclaimPolicy", json!("Retain"));
    let second = changed("/metadata/name", json!("by-hand"));
    for volumes in [vec![], vec![retained], vec![provisioned(UID), second]] {
        assert!(!stays(&workload(volumes)));
    }
}

#[test]
fn each_region_has_the_installation_of_its_nodes_and_follows_a_renewed_ca() {
    let west = changed(
        "/spec/csi/volumeHandle",
        json!(format!("west//lvm/vm-9999-pvc-{UID}")),
    );
    let (workload, mut record) = (workload([provisioned(UID), west]), VolumeRecord::default());
    for installations in [["first", "second"], ["renewed", "second"]] {
        let nodes = ["ours", "theirs"].map(String::from).into_iter();
        let nodes = nodes.zip(installations.map(String::from)).collect();
        record.admit(&workload, &nodes).unwrap();
        record = read(&record.to_annotation().unwrap()).unwrap();
        let found: Vec<_> = record
            .volumes
            .iter()
            .map(|it| record.installation_of(it))
            .collect();
        assert_eq!(found, installations);
    }
}

#[test]
fn a_full_record_says_so_and_keeps_what_it_has() {
    let uids: Vec<_> = (0..3000)
        .map(|n| uuid::Uuid::from_u128(n).to_string())
        .collect();
    let mut many = workload(uids.iter().map(|uid| provisioned(uid)));
    many.claims.extend(uids);
    let mut record = recorded(&workload([provisioned(UID)]));
    let first = record.volumes.clone();
    let full = record.admit(&many, &nodes()).unwrap_err();
    assert_eq!(full.reason, Reason::TooManyVolumes);
    assert!(record.volumes.is_superset(&first));
    let bytes = record.to_annotation().unwrap().len();
    assert!(bytes.abs_diff(MAX_RECORD_BYTES) < 256, "{bytes}");
}

#[test]
fn format_1_opens_and_a_later_one_is_not_taken_for_empty() {
    let text = r#"{"format":"1","installation":"site","volumes":["east/pve1/local/9999/vm-9999-pvc-1.raw"]}"#;
    let record = read(text).unwrap();
    let volume = record.volumes.first().unwrap().volume();
    assert_eq!(volume.as_str(), "local:9999/vm-9999-pvc-1.raw");
    assert_eq!(read(&record.to_annotation().unwrap()), Ok(record));
    let later = read(&text.replace(r#""1""#, r#""2""#));
    assert_eq!(later.unwrap_err().reason, Reason::RecordUnreadable);
}

#[test]
fn a_handle_can_name_nothing_but_a_disk() {
    for text in [
        "east//isos/iso/vm-9999-pvc-1.iso",
        "east//ceph/base-9000-disk-0",
        "east//ceph/base-9000-disk-0/vm-100-disk-0",
        "east//nfs/100/vm-9999-pvc-1.raw",
        "east//nfs/9999/vm-9999-../100/vm-100-disk-0.raw",
        "east//ceph:x/vm-9999-pvc-1",
        "east/ceph/vm-9999-pvc-1",
    ] {
        assert!(text.parse::<Handle>().is_err(), "{text}");
    }
}

#[test]
fn a_volume_is_reached_through_a_host_that_is_up_and_has_it() {
    let mut site = inventory([]);
    site.resources.nodes[0].state = NodeState::Offline;
    for node in ["pve1", "pve2"] {
        let rows = [("ceph", true), ("zfs", false)].map(|(id, is_shared)| StorageRow {
            id: id.parse().unwrap(),
            node: host(node),
            is_available: true,
            is_shared,
            content: BTreeSet::new(),
            total_bytes: None,
            used_bytes: None,
        });
        site.resources.storages.extend(rows);
    }
    let find = |at: &str| place(&format!("east/{at}/vm-9999-a").parse().unwrap(), &site);
    for (at, is_in_reach_of_pve3) in [("/ceph", true), ("pve1/ceph", true), ("pve2/zfs", false)] {
        let Ok(Place::At(file)) = find(at) else {
            panic!("{at} has no place");
        };
        assert_eq!(file.host, host("pve2"));
        assert_eq!(may_attach(&row(100, "pve3"), &file), is_in_reach_of_pve3);
    }
    assert_eq!(find("pve1/zfs").unwrap_err().reason, Reason::HostOffline);
    for at in ["/zfs", "pve3/zfs", "/gone"] {
        assert!(matches!(find(at), Ok(Place::Nowhere(_))), "{at}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_handle_that_is_read_prints_as_it_was(
        text in "[aé/]{1,2}/(pve1)?/[a:]{1,2}/(9999/|0100/)?vm-(9999|0100)-[a/.é]{0,3}(\\.raw)?"
    ) {
        if let Ok(handle) = text.parse::<Handle>() {
            prop_assert_eq!(handle.to_string(), text);
        }
    }
}
