//! Opens what earlier releases stored. `make e2e-upgrade` captured the files from those releases'
//! own managers, so they are never edited.

#![cfg(test)]

use capve_api::v1alpha2::ProxmoxCluster;
use capve_plan::{
    Key, annotation, cluster, credentials,
    identity::{self, Generations, Minted, Owner},
    image::{self, Build, Builds},
    mark::{ClusterId, Marking},
    ownership::{self, Occupant, Verdict},
    record::{Record, Stage},
    teardown::volumes::VolumeRecord,
};
use capve_proxmox::{VmConfig, Vmid};
use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const PLAIN: &str = include_str!("v0.10.0/plain.json");
const CLASS: &str = include_str!("v0.10.0/class.json");
const IMAGE: &str = include_str!("v0.10.0/image.json");
const VOLUMES: &str = include_str!("v0.10.0/volumes.json");
const IDENTITY: &str = include_str!("v0.10.0/identity.json");

/// What was stored about one cluster.
struct Fixture(Value);

impl Fixture {
    fn new(text: &str) -> Self {
        Self(serde_json::from_str(text).unwrap())
    }

    fn get<T: DeserializeOwned>(&self, pointer: &str) -> T {
        T::deserialize(self.0.pointer(pointer).expect(pointer)).unwrap()
    }

    fn cluster(&self) -> ObjectMeta {
        self.get("/cluster")
    }

    fn cluster_id(&self) -> ClusterId {
        let mut cluster = ProxmoxCluster::new("", serde_json::from_value(json!({})).unwrap());
        cluster.metadata = self.cluster();
        cluster::id_of(&cluster).unwrap()
    }

    fn record(&self, vmid: u32) -> Record {
        let machines = self.get::<Vec<ObjectMeta>>("/machines").into_iter();
        let mut records = machines.map(|machine| Record::of(&machine).unwrap().unwrap());
        records.find(|it| u32::from(it.vmid) == vmid).unwrap()
    }

    fn vm(&self, vmid: Vmid) -> VmConfig {
        let values = self.get(&format!("/vms/{vmid}"));
        VmConfig { values }
    }
}

/// Writing an annotation back gives the same JSON only if no part of it was passed over.
#[track_caller]
fn assert_whole(object: &ObjectMeta, key: &str, written: &str) {
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(json(written), json(annotation::get(object, key).unwrap()));
}

#[test]
fn every_record_opens_whole_and_proves_its_vm() {
    for fixture in [PLAIN, CLASS, IMAGE, VOLUMES, IDENTITY].map(Fixture::new) {
        for machine in fixture.get::<[ObjectMeta; 3]>("/machines") {
            let record = Record::of(&machine).unwrap().unwrap();
            assert_whole(&machine, annotation::RECORD, &record.to_annotation());
            assert_eq!(record.cluster, fixture.cluster_id());
            assert_eq!(
                record.seeds().count(),
                usize::from(record.stage != Stage::Started)
            );

            let (mark, vm) = (record.mark(Key::of(&machine)), fixture.vm(record.vmid));
            assert_eq!(Marking::of(vm.description()), Marking::Mark(mark.clone()));
            let proof = match record.stage {
                Stage::Creating => ownership::Proof::Mark,
                _ => ownership::Proof::Uuid,
            };
            let verdict = ownership::judge(&mark, proof, &Occupant::Vm(record.host, vm));
            assert!(matches!(verdict, Verdict::Ours(_)), "{verdict:?}");
        }
    }
}

#[test]
fn a_running_machine_keeps_its_place_sizes_and_address() {
    let record = Fixture::new(VOLUMES).record(495);
    assert_eq!(record.stage, Stage::Started);
    assert_eq!(
        record.provider_id(),
        "proxmox://f219c40b-4041-4489-bf43-32948f9d26c1"
    );
    assert_eq!(record.cluster, ClusterId(0xb9b4_d645_bb1b_d1b7));
    assert_eq!(record.host.as_str(), "pve2");
    assert_eq!(record.sizes.to_string(), "1x2 cores and 2048 MiB");
    assert_eq!(record.disk_gib, 25);
    assert_eq!(
        record.asked.disks,
        [("scsi0".into(), 20), ("scsi1".into(), 5)].into()
    );
    let address = &record.addresses[0];
    assert_eq!(address.address.to_string(), "127.100.4.11");
    assert_eq!(
        address.claim.as_deref(),
        Some("test-workers-frnnq-hmpnm-net0-00-inet")
    );
    assert!(address.primary && !address.dynamic);
    // 0.10.0 listed no disks, and wrote no machine's name.
    assert!(record.disks.is_empty() && record.machine.is_none());
}

#[test]
fn a_machine_in_mid_creation_keeps_its_stage_clone_call_and_seed() {
    assert_eq!(Fixture::new(VOLUMES).record(627).stage, Stage::Starting);
    let record = Fixture::new(IMAGE).record(776);
    assert_eq!(record.stage, Stage::Creating);
    assert_eq!(record.domain.as_deref(), Some("pve3"));
    assert_eq!(record.transit.unwrap().storage, None);
    assert_eq!(
        record.space,
        [("local-lvm".parse().unwrap(), 2 << 30)].into()
    );
    let call = record.clone_call.unwrap();
    assert_eq!(
        (call.at, call.host.as_str(), u32::from(call.template)),
        (1_798_593_012, "pve1", 202)
    );
    let seed = record.seed.unwrap();
    assert_eq!((seed.host.as_str(), seed.shared), ("pve3", false));
    let name = seed.volume.iso_file_name().unwrap();
    assert_eq!(record.cluster.seed_owner(name), Some(record.uuid));
}

#[test]
fn a_template_is_found_by_its_annotation_its_mark_and_its_image() {
    let fixture = Fixture::new(IMAGE);
    let builds = Builds::of(&fixture.cluster()).unwrap();
    assert_whole(
        &fixture.cluster(),
        annotation::IMAGES,
        &builds.to_annotation().unwrap(),
    );
    let build = &builds.0[0];
    let vmid = build.vmid.unwrap();
    assert_eq!(
        (u32::from(vmid), build.host.as_str(), build.is_ready),
        (202, "pve1", true)
    );
    assert_eq!(build.image, "0eb98bb6f909");
    // Under another name, the same image would be built again.
    assert_eq!(
        image::name_of(&fixture.get("/machineSpec")).unwrap(),
        build.image
    );

    let (id, template) = (fixture.cluster_id(), fixture.vm(vmid));
    let mut found =
        Build::from_template(id, &build.installation, (&build.host, vmid), &template).unwrap();
    // The mark does not say whether the template is finished.
    found.is_ready = true;
    assert_eq!(found, *build);
}

#[test]
fn an_identity_keeps_its_names_marks_and_token() {
    let fixture = Fixture::new(IDENTITY);
    let (id, key) = (fixture.cluster_id(), Key::of(&fixture.cluster()));
    let owner = Owner { id, key };
    let (pool, user) = (&fixture.0["pools"][1], &fixture.0["user"]);
    assert_eq!(pool["poolid"], identity::pool(id, None).unwrap().as_str());
    assert_eq!(pool["comment"], owner.mark());
    assert_eq!(user["userid"], owner.user());
    assert_eq!(user["comment"], owner.mark());

    let token = Minted {
        name: "t1-e3b0c442-607c703b".into(),
        value: String::new(),
    };
    let notes = &user["tokens"][&token.name]["comment"];
    assert_eq!(*notes, owner.token_mark(identity::region(None)));
    let ledger = Generations::of(&fixture.cluster());
    assert_whole(
        &fixture.cluster(),
        annotation::IDENTITY,
        &ledger.to_string(),
    );
    assert_eq!((ledger.get(None), token.generation()), (Some(1), 1));
}

#[test]
fn a_csi_volume_stays_the_clusters() {
    let fixture = Fixture::new(VOLUMES);
    let proof = VolumeRecord::of(&fixture.cluster()).unwrap();
    assert_whole(
        &fixture.cluster(),
        annotation::CSI_VOLUMES,
        &proof.to_annotation().unwrap(),
    );
    assert_eq!(proof.installation, fixture.record(495).installation);
    let volumes: Vec<_> = proof
        .volumes
        .iter()
        .map(|it| it.volume().to_string())
        .collect();
    assert_eq!(
        volumes,
        ["ceph:vm-9999-pvc-51efa8e2-26e0-4c6e-87f6-4fc2d1bb587f"]
    );
}

#[test]
fn a_secret_in_another_namespace_and_its_cluster_name_each_other() {
    let fixture = Fixture::new(VOLUMES);
    let (cluster, metadata) = (fixture.cluster(), fixture.get("/secret"));
    let secret = Secret {
        metadata,
        ..Secret::default()
    };
    assert_eq!(
        credentials::holders(&secret),
        [Key::new("upgrade-4", "test")].into()
    );
    let held = annotation::get(&cluster, annotation::HELD_SECRET).unwrap();
    assert_eq!(held.parse().ok(), Some(Key::new("lender", "proxmox")));
}
