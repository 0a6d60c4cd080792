//! What users do to a management cluster, at any moment.

use anyhow::Result;
use capve_sim::config::LOCAL_DISKS;
use serde_json::{Value, json};

use super::{Happening, Storm, by_hand, fired};
use crate::{
    kubernetes::{Kind, Object, Owners, items},
    world::{CREDENTIALS, NAMESPACE, PLATFORM, from_image, self_contained, with_extras},
};

const MAX_MACHINES: usize = 6;
const MAX_CLUSTERS: usize = 3;
const SITE: &str = "east";

/// What happens while clusters are in use. The commoner steps are listed more often.
pub(super) const STEPS: &[Happening] = &[
    add_machine,
    add_machine,
    add_machine,
    add_machine,
    add_cluster,
    delete_machine,
    delete_machine,
    delete_machine,
    |storm| {
        let kind = storm.pick(&[Kind::Cluster, Kind::Namespace])?;
        delete_one(storm, kind)
    },
    resize,
    add_cold_disk,
    rotate,
    pause,
    wipe_status,
    restore,
    by_hand::COPY,
    by_hand::ATTACH_CSI_VOLUME,
    scale_neighbour,
];

/// What can also happen while clusters are being deleted.
pub(super) const UPSETS: &[Happening] = &[
    pause,
    wipe_status,
    restore,
    by_hand::COPY,
    by_hand::ATTACH_CSI_VOLUME,
    scale_neighbour,
];

/// Creates a cluster, and one of the same namespace and names in the other management cluster.
pub(super) fn begin(storm: &mut Storm) -> Result<()> {
    if storm.world.layout().settings.credentials.is_strict {
        storm
            .world
            .add_site(SITE, &json!([{ "namespaces": ["*"] }]))?;
        let machines = storm.rng.u8(2..=4);
        let limits = json!({ "machines": machines, "vcpus": machines * 4 + 2, "memoryMiB": u32::from(machines) * 5000 });
        storm.world.home.add_quota(NAMESPACE, &limits)?;
    }
    let changes = cluster_changes(storm);
    storm.world.home.add_cluster("alpha", &changes)?;
    for number in 0..storm.rng.usize(1..=3) {
        let changes = machine_changes(storm);
        storm
            .world
            .home
            .add_machine(&format!("alpha-{number}"), &changes)?;
    }
    storm.world.neighbour().add_cluster_of("alpha", 1)
}

pub(super) fn delete_everything(storm: &mut Storm) {
    by_hand::COPY(storm);
    by_hand::ATTACH_CSI_VOLUME(storm);
    let kind = if storm.rng.u8(..3) == 0 {
        Kind::Namespace
    } else {
        Kind::Cluster
    };
    for object in storm
        .world
        .home
        .list(kind)
        .into_iter()
        .filter(|it| it.name() != PLATFORM)
    {
        delete(storm, &object);
    }
}

pub(super) fn living(storm: &mut Storm, kind: Kind) -> Option<Object> {
    let mut objects = storm.world.home.list(kind);
    objects.retain(|object| !object.is_deleting() && object.name() != PLATFORM);
    storm.pick(&objects)
}

fn add_machine(storm: &mut Storm) -> Option<()> {
    new_machine(storm).map(drop)
}

/// Adds a machine to one of the clusters, and returns its name.
pub(super) fn new_machine(storm: &mut Storm) -> Option<String> {
    if storm.world.home.list(Kind::Machine).len() >= MAX_MACHINES {
        return None;
    }
    let name = format!(
        "{}-{}",
        living(storm, Kind::Cluster)?.name(),
        storm.next_serial()
    );
    let changes = machine_changes(storm);
    storm.world.home.add_machine(&name, &changes).ok()?;
    Some(name)
}

fn machine_changes(storm: &mut Storm) -> Value {
    let mut choices = vec![
        json!({}),
        json!({ "full": false }),
        json!({ "memoryHotplug": true }),
        json!({ "disks": null, "description": "Mine.\nReally.", "tags": ["worker"] }),
    ];
    if storm.world.layout().is_equipped {
        choices.extend([
            from_image(),
            from_image(),
            with_extras(),
            with_extras(),
            json!({ "storage": LOCAL_DISKS }),
        ]);
    }
    storm.pick(&choices).unwrap_or_default()
}

pub(super) fn cluster_changes(storm: &mut Storm) -> Value {
    let layout = storm.world.layout();
    let mut changes = if layout.is_equipped && storm.rng.u8(..4) > 0 {
        self_contained()
    } else {
        json!({})
    };
    if layout.settings.credentials.is_strict {
        (changes["credentialsRef"], changes["siteRef"]) = (Value::Null, json!({ "name": SITE }));
    }
    if layout.has_identities {
        changes["identity"] = json!({});
    }
    changes
}

fn rotate(storm: &mut Storm) -> Option<()> {
    let cluster =
        living(storm, Kind::ProxmoxCluster).filter(|it| !it["spec"]["identity"].is_null())?;
    fired("User: asks for a new token");
    let rotation =
        json!({ "spec": { "identity": { "rotation": storm.next_serial().to_string() } } });
    storm
        .world
        .home
        .merge(Kind::ProxmoxCluster, cluster.name(), &rotation);
    Some(())
}

fn resize(storm: &mut Storm) -> Option<()> {
    let machine = living(storm, Kind::ProxmoxMachine)?;
    fired("User: resizes a machine");
    let serial = storm.next_serial();
    let sizes = json!({ "spec": {
        "numCores": storm.rng.u8(2..=8), "memoryMiB": 1024 * storm.rng.u32(2..=8),
        "disks": { "bootVolume": { "disk": "scsi0", "sizeGb": 20 + serial } },
    } });
    storm
        .world
        .home
        .merge(Kind::ProxmoxMachine, machine.name(), &sizes);
    Some(())
}

/// A running VM cannot take a disk on SATA, so the change stays pending.
fn add_cold_disk(storm: &mut Storm) -> Option<()> {
    let machine = living(storm, Kind::ProxmoxMachine)?;
    fired("User: adds or grows a disk on SATA");
    let mut volumes = items(&machine["spec"]["disks"]["dataVolumes"]).to_vec();
    volumes.retain(|volume| volume["disk"] != "sata3");
    volumes.push(json!({ "disk": "sata3", "sizeGb": storm.next_serial() }));
    let disks = json!({ "spec": { "disks": { "dataVolumes": volumes } } });
    storm
        .world
        .home
        .merge(Kind::ProxmoxMachine, machine.name(), &disks);
    Some(())
}

fn add_cluster(storm: &mut Storm) -> Option<()> {
    if storm.world.home.list(Kind::Cluster).len() >= MAX_CLUSTERS {
        return None;
    }
    let name = format!("beta{}", storm.next_serial());
    // A Secret that is being deleted accepts no finalizer, so a new cluster would lose it.
    let secrets = storm.world.home.list(Kind::Secret);
    let is_going = |it: &Object| it.name() == CREDENTIALS && it.is_deleting();
    let may_share = storm.rng.bool() && !secrets.iter().any(is_going);
    let namespace = if may_share { NAMESPACE } else { &name };
    let changes = cluster_changes(storm);
    storm
        .world
        .home
        .add_cluster_in(namespace, &name, &changes)
        .ok()?;
    add_machine(storm)
}

fn delete_machine(storm: &mut Storm) -> Option<()> {
    delete_one(storm, Kind::Machine)
}

fn delete_one(storm: &mut Storm, kind: Kind) -> Option<()> {
    living(storm, kind).map(|object| delete(storm, &object))
}

fn delete(storm: &mut Storm, object: &Object) {
    let kind = object.key().kind;
    let policy = if kind != Kind::Namespace && storm.rng.u8(..3) == 0 {
        "Foreground"
    } else {
        "Background"
    };
    fired(&format!("User: deletes a {} ({policy})", kind.name()));
    storm.world.home.delete_with(kind, object.name(), policy);
}

fn pause(storm: &mut Storm) -> Option<()> {
    let cluster = storm.pick(&storm.world.home.list(Kind::Cluster))?;
    fired("User: pauses a Cluster");
    let paused = |paused: bool| json!({ "spec": { "paused": paused } });
    storm
        .world
        .home
        .merge(Kind::Cluster, cluster.name(), &paused(true));
    storm.later(move |world| {
        world
            .home
            .merge(Kind::Cluster, cluster.name(), &paused(false));
    });
    Some(())
}

fn wipe_status(storm: &mut Storm) -> Option<()> {
    let kind = storm.pick(&[Kind::ProxmoxMachine, Kind::ProxmoxCluster])?;
    fired("User: wipes status");
    for object in storm.world.home.list(kind) {
        storm
            .world
            .home
            .merge(kind, object.name(), &json!({ "status": Value::Null }));
    }
    Some(())
}

fn restore(storm: &mut Storm) -> Option<()> {
    let owners = storm.pick(&[Owners::Kept, Owners::Lost])?;
    fired("User: restores a backup");
    storm.world.home.restore(owners);
    Some(())
}

/// Adds or deletes a neighbour's machine, which takes and frees VMIDs in the same range.
fn scale_neighbour(storm: &mut Storm) -> Option<()> {
    let neighbour = storm.world.neighbour().clone();
    match neighbour.list(Kind::Machine).get(1) {
        Some(machine) => neighbour.delete(Kind::Machine, machine.name()),
        None => neighbour
            .add_machine(&format!("alpha-{}", storm.next_serial()), &json!({}))
            .ok()?,
    }
    Some(())
}
