//! Errors of hurried users and operators. An object that cannot work is deleted a little later.

use std::time::Duration;

use anyhow::Result;
use capve_manager::controllers::OrphanPolicy;
use capve_sim::{
    config::{IMAGE_STORAGE, LOCAL_DISKS, VM_POOL, VmSpec},
    faults::Action,
    state::Vm,
};
use serde_json::{Value, json};

use super::{
    Happening, Storm,
    by_hand::COPIES,
    fired,
    workload::{cluster_changes, living},
};
use crate::{
    check::{GIVE_UP, INTRUDER, USERS_SECRET},
    kubernetes::{Kind, Object, items, text},
    world::{HOSTS, NAMESPACE, Reach},
};

const RECORD: &str = "capve.cluster.x-k8s.io/record";

pub(super) const FAULTS: &[Happening] = &[
    add_a_disk,
    move_a_disk,
    give_up_a_vm,
    name_a_namesake,
    copy_a_machine,
    copy_a_cluster,
    name_the_wrong_secret,
    reuse_a_range,
    strip_finalizers,
    edit_a_record,
    list_a_csi_volume,
    borrow_credentials,
    borrow_a_pool,
];

/// A machine that has started, with its VM.
fn started(storm: &mut Storm) -> Option<(Object, Vm)> {
    let machine = living(storm, Kind::ProxmoxMachine).filter(Object::is_provisioned)?;
    let home = &storm.world.home;
    home.find(Kind::Machine, machine.name())
        .filter(|it| !it.is_deleting())?;
    let vm = home
        .vm_of(machine.name())
        .filter(|vm| vm.get("lock").is_none())?;
    Some((machine, vm))
}

fn annotate(storm: &Storm, kind: Kind, name: &str, annotations: &Value) {
    let patch = json!({ "metadata": { "annotations": annotations } });
    storm.world.home.merge(kind, name, &patch);
}

fn set(storm: &Storm, vmid: u32, key: &str, value: String) -> Option<()> {
    let (key, value) = (key.to_owned(), Some(value));
    storm.world.act(Action::SetConfig { vmid, key, value }).ok()
}

fn delete_later(storm: &mut Storm, kind: Kind, name: String) {
    storm.later(move |world| world.home.delete(kind, &name));
}

/// Adds a machine that is deleted later.
fn try_a_machine(storm: &mut Storm, name: &str, spec: &Value) -> Option<()> {
    storm.world.home.add_machine(name, spec).ok()?;
    delete_later(storm, Kind::Machine, name.to_owned());
    Some(())
}

/// Adds a cluster that is deleted later, in a namespace of its own, and returns its name.
fn try_a_cluster(storm: &mut Storm, prefix: &str, spec: &Value) -> Option<String> {
    let name = format!("{prefix}{}", storm.next_serial());
    let mut changes = cluster_changes(storm);
    for (field, value) in spec.as_object()? {
        changes[field] = value.clone();
    }
    storm
        .world
        .home
        .add_cluster_in(&name, &name, &changes)
        .ok()?;
    delete_later(storm, Kind::Cluster, name.clone());
    Some(name)
}

/// A name for a machine in a cluster that has credentials. Without credentials, a machine that
/// names a VM cannot verify that it owns the VM, so its deletion correctly waits.
fn new_name(storm: &mut Storm) -> Option<String> {
    let cluster = living(storm, Kind::ProxmoxCluster).filter(Object::is_provisioned)?;
    let cluster = storm
        .world
        .home
        .find(Kind::Cluster, cluster.name())
        .filter(|it| !it.is_deleting())?;
    Some(format!("{}-{}", cluster.name(), storm.next_serial()))
}

/// An administrator adds a disk, and may detach it again.
fn add_a_disk(storm: &mut Storm) -> Option<()> {
    // With that policy, the operator allows an orphan to be deleted with all its disks.
    if storm.world.layout().settings.orphan_policy == OrphanPolicy::Delete {
        return None;
    }
    let (_, vm) = started(storm)?;
    let key = storm
        .pick(&["virtio9", "unused9"])
        .filter(|key| vm.get(key).is_none())?;
    let volid = format!(
        "{IMAGE_STORAGE}:vm-{}-disk-{}",
        vm.vmid,
        storm.next_serial()
    );
    let (node, name) = (vm.node.clone(), volid.clone());
    storm.world.act(Action::PutDisk { node, volid }).ok()?;
    fired("Administrator: adds a disk");
    set(storm, vm.vmid, key, name)
}

fn move_a_disk(storm: &mut Storm) -> Option<()> {
    let layout = storm.world.layout();
    let may_use_it = layout.reach == Reach::Site || layout.is_equipped;
    let (_, vm) = started(storm).filter(|(machine, _)| may_use_it && is_plain(machine))?;
    storm.world.home.move_disk(vm.vmid, LOCAL_DISKS).ok()
}

/// Whether the machine's VM, if orphaned, would tie up no template, device or HA rule.
fn is_plain(machine: &Object) -> bool {
    machine["spec"]["image"].is_null() && machine["spec"]["highAvailability"].is_null()
}

/// Whether a VM may be orphaned. A copy of its machine would correctly adopt it.
fn may_leave(storm: &mut Storm, machine: &Object) -> Option<()> {
    (is_plain(machine) && !storm.copied.contains(machine.name())).then_some(())?;
    storm.take_spare_vmid()
}

/// An administrator takes over a node, and leaves the mark in its notes.
fn give_up_a_vm(storm: &mut Storm) -> Option<()> {
    let (machine, Vm { vmid, serial, .. }) = started(storm)?;
    may_leave(storm, &machine)?;
    fired("Administrator: gives up a VM and keeps it");
    let home = storm.world.home.clone();
    home.write_off(machine.name());
    home.checker.lock().people.kept_vms.insert(serial);
    annotate(
        storm,
        Kind::ProxmoxMachine,
        machine.name(),
        &json!({ GIVE_UP: vmid.to_string() }),
    );
    home.delete(Kind::Machine, machine.name());
    storm.world.act(Action::Stop { vmid }).ok()?;
    set(storm, vmid, "name", "kept".to_owned())?;
    set(
        storm,
        vmid,
        "smbios1",
        format!("uuid=00000000-0000-4000-8000-{serial:012}"),
    )
}

/// A user names the VMID of an administrator's VM, which has the new machine's name.
fn name_a_namesake(storm: &mut Storm) -> Option<()> {
    let (name, vmid) = (new_name(storm)?, COPIES + storm.next_serial());
    let vm = VmSpec {
        running: storm.rng.bool(),
        pool: Some(VM_POOL.to_owned()),
        ..VmSpec::new(vmid, HOSTS[0], &name).with("scsi0", "ceph:10")
    };
    storm.world.act(Action::Create { vm }).ok()?;
    fired("User: names an administrator's VM");
    try_a_machine(storm, &name, &json!({ "virtualMachineID": vmid }))
}

/// A user reapplies `kubectl get -o yaml` under another name, and does as the condition says.
fn copy_a_machine(storm: &mut Storm) -> Option<()> {
    let ((original, vm), name) = (started(storm)?, new_name(storm)?);
    try_a_machine(storm, &name, &original["spec"])?;
    fired("User: copies a ProxmoxMachine");
    storm.copied.insert(original.name().to_owned());
    let mut annotations = json!({ "capve.cluster.x-k8s.io/vm-is-ours": vm.vmid.to_string() });
    if storm.rng.bool() {
        annotations[RECORD] = original["metadata"]["annotations"][RECORD].clone();
    }
    annotate(storm, Kind::ProxmoxMachine, &name, &annotations);
    Some(())
}

fn copy_a_cluster(storm: &mut Storm) -> Option<()> {
    let original = living(storm, Kind::ProxmoxCluster).filter(Object::is_provisioned)?;
    let name = try_a_cluster(storm, "copy", &json!({}))?;
    fired("User: copies a ProxmoxCluster");
    annotate(
        storm,
        Kind::ProxmoxCluster,
        &name,
        &original["metadata"]["annotations"],
    );
    Some(())
}

fn name_the_wrong_secret(storm: &mut Storm) -> Option<()> {
    let spec = json!({ "siteRef": null, "credentialsRef": { "name": USERS_SECRET } });
    let namespace = try_a_cluster(storm, "typo", &spec)?;
    fired("User: names the wrong Secret");
    let key = Kind::Secret.key(&namespace, USERS_SECRET);
    storm.world.home.create(&key, json!({ "data": {} })).ok()
}

/// A user makes a second cluster from the first one's variables.
fn reuse_a_range(storm: &mut Storm) -> Option<()> {
    let first = living(storm, Kind::ProxmoxCluster)?;
    let mut spec = json!({ "ipv4Config": first["spec"]["ipv4Config"] });
    if first["spec"]["controlPlaneEndpointPoolRef"].is_null() && storm.rng.bool() {
        spec["controlPlaneEndpoint"] = first["spec"]["controlPlaneEndpoint"].clone();
    }
    let name = try_a_cluster(storm, "twin", &spec)?;
    fired("User: reuses a range");
    storm
        .world
        .home
        .add_machine(&format!("{name}-0"), &json!({}))
        .ok()
}

/// A user strips the finalizers of a machine whose VM exists or is still being cloned.
fn strip_finalizers(storm: &mut Storm) -> Option<()> {
    let machine = storm.pick(&storm.world.home.list(Kind::ProxmoxMachine))?;
    storm.world.home.vm_of(machine.name())?;
    may_leave(storm, &machine)?;
    fired("User: strips a machine's finalizers");
    storm.world.home.abandon(machine.name());
    Some(())
}

/// A user edits a record to name a bystander's disk as its seed, and another disk as its own.
fn edit_a_record(storm: &mut Storm) -> Option<()> {
    let (machine, _) = started(storm)?;
    let mut record: Value =
        serde_json::from_str(text(&machine["metadata"]["annotations"][RECORD])).ok()?;
    let mut seeds = items(&record["oldSeeds"]).to_vec();
    seeds.push(json!({ "host": HOSTS[0], "volume": "ceph:vm-100-disk-0", "shared": true }));
    (record["oldSeeds"], record["doomedDisks"]) = (seeds.into(), json!(["ceph:vm-101-disk-0"]));
    fired("User: edits a record");
    annotate(
        storm,
        Kind::ProxmoxMachine,
        machine.name(),
        &json!({ RECORD: record.to_string() }),
    );
    Some(())
}

/// The CSI plugin attaches a volume, and a user asks for a data volume in the same slot.
fn list_a_csi_volume(storm: &mut Storm) -> Option<()> {
    let (machine, Vm { vmid, .. }) = started(storm)?;
    let (storage, name) = (
        IMAGE_STORAGE.to_owned(),
        format!("pvc-{}", storm.next_serial()),
    );
    let volume = format!("-{name},");
    storm
        .world
        .act(Action::AttachCsiVolume {
            vmid,
            storage,
            name,
        })
        .ok()?;
    let mut drives = storm.world.site.vm(vmid)?.config.into_iter();
    let (slot, _) = drives.find(|(_, drive)| drive.contains(&volume))?;
    fired("User: lists a data volume in a CSI volume's slot");
    let list = move |world: &crate::world::World, is_listed: bool| {
        let machine = world.home.find(Kind::ProxmoxMachine, machine.name())?;
        let mut volumes = items(&machine["spec"]["disks"]["dataVolumes"]).to_vec();
        volumes.retain(|volume| volume["disk"] != slot);
        volumes.extend(is_listed.then(|| json!({ "disk": slot, "sizeGb": 200 })));
        let disks = json!({ "spec": { "disks": { "dataVolumes": volumes } } });
        world
            .home
            .merge(Kind::ProxmoxMachine, machine.name(), &disks);
        Some(())
    };
    list(&storm.world, true)?;
    storm.later(move |world| list(world, false).unwrap_or_default());
    Some(())
}

/// A second tenant names the first one's Secret.
fn borrow_credentials(storm: &mut Storm) -> Option<()> {
    let spec = json!({ "siteRef": null, "credentialsRef": { "name": crate::world::CREDENTIALS, "namespace": NAMESPACE } });
    let name = try_a_cluster(storm, "guest", &spec)?;
    fired("Second tenant: names another's Secret");
    storm
        .world
        .home
        .add_machine(&format!("{name}-{INTRUDER}"), &json!({}))
        .ok()
}

/// A second tenant names a global pool that belongs to the first.
fn borrow_a_pool(storm: &mut Storm) -> Option<()> {
    let pool = json!({
        "metadata": { "annotations": { "capve.cluster.x-k8s.io/allowed-namespaces": NAMESPACE } },
        "spec": { "addresses": ["10.1.0.10-10.1.0.99"], "prefix": 24 },
    });
    let key = Kind::GlobalInClusterIpPool.key("", "ours");
    storm.world.home.server.store().ensure(&key, pool);
    let name = try_a_cluster(storm, "guest", &json!({}))?;
    fired("Second tenant: names another's address pool");
    let pools = json!([{ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "GlobalInClusterIPPool", "name": "ours" }]);
    let devices = json!([{ "name": "net0", "bridge": "vmbr0" }, { "name": "net1", "bridge": "vmbr0", "ipPoolRef": pools }]);
    let spec = json!({ "network": { "networkDevices": devices } });
    storm
        .world
        .home
        .add_machine(&format!("{name}-{INTRUDER}"), &spec)
        .ok()
}

impl Storm {
    /// An administrator restores a node's backup at another VMID, starts it, and destroys the node.
    /// This happens between storms, since no client can find a VM that Proxmox's list hides.
    pub async fn restore_elsewhere(&mut self) -> Result<()> {
        let Some((machine, Vm { vmid, .. })) = started(self).filter(|(it, _)| is_plain(it)) else {
            return Ok(());
        };
        let (world, new_vmid) = (self.world.clone(), COPIES + self.next_serial());
        fired("Administrator: restores a backup at another VMID");
        world.act(Action::Copy {
            vmid,
            new_vmid,
            keep_uuid: true,
        })?;
        world.act(Action::Start { vmid: new_vmid })?;
        world
            .home
            .checker
            .lock()
            .people
            .restored
            .insert(machine.name().to_owned(), new_vmid);
        world.pass(Duration::from_secs(30)).await?;
        world.act(Action::Delete { vmid })?;
        world.settle().await
    }
}
