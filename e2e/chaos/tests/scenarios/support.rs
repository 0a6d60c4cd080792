//! What most scenarios need.

pub use std::{sync::Arc, time::Duration};

pub use anyhow::{Context, Result};
use capve_chaos::world::{Management, Tracing};
pub use capve_chaos::{
    kubernetes::{Kind, Object, items, text},
    wire::{Fate, Peer},
    world::{
        DYNAMIC_BRIDGE, GPU, HOME_TOKEN, HOSTS, Layout, NAMESPACE, World, at_site, from_image,
    },
};
pub use capve_sim::{
    config::{Config, LOCAL_DISKS, Storage, TEMPLATE_VMID, Version, VmSpec},
    faults::{Action, Fault, Rule},
    state::Vm,
};
pub use serde_json::{Value, json};

pub const CLONE: (&str, &str) = ("POST", "/nodes/{node}/qemu/{vmid}/clone");
pub const UPLOAD: (&str, &str) = ("POST", "/nodes/{node}/storage/{storage}/upload");
pub const DESTROY: (&str, &str) = ("DELETE", "/nodes/{node}/qemu/{vmid}");
/// Long enough for any retry, and for a periodic resync.
pub const A_WHILE: Duration = Duration::from_mins(11);

/// Plays a script, and shows the trace if it fails.
pub fn play_in(layout: Layout, script: impl AsyncFnOnce(&Arc<World>) -> Result<()>) {
    let outcome = World::run(layout, Tracing::On, script);
    if let Err(error) = outcome.result {
        panic!("{}\n{error:#}", outcome.trace);
    }
}

pub fn play(script: impl AsyncFnOnce(&Arc<World>) -> Result<()>) {
    play_in(Layout::default(), script);
}

pub fn equipped() -> Layout {
    Layout::default().equipped()
}

/// `base` with a merge patch applied.
pub fn patched(mut base: Value, patch: &Value) -> Value {
    for (key, value) in patch.as_object().into_iter().flatten() {
        base[key] = match base[key].take() {
            inner @ Value::Object(_) if value.is_object() => patched(inner, value),
            _ => value.clone(),
        };
    }
    base
}

/// Changes the spec of an object.
pub fn edit(world: &World, kind: Kind, name: &str, spec: &Value) {
    world.home.merge(kind, name, &json!({ "spec": spec }));
}

pub fn set_paused(management: &Management, cluster: &str, is_paused: bool) {
    let change = json!({ "spec": { "paused": is_paused } });
    management.merge(Kind::Cluster, cluster, &change);
}

/// Takes a privilege from the manager's token.
pub fn lacking(privilege: &str) -> Action {
    Action::Restrict {
        who: HOME_TOKEN.into(),
        privileges: vec![privilege.into()],
    }
}

/// Waits until a machine's condition has this reason, and returns its message.
pub async fn condition_says(world: &World, name: &str, kind: &str, reason: &str) -> Result<String> {
    let probe = || {
        let machine = world.home.find(Kind::ProxmoxMachine, name)?;
        let condition = machine.condition(kind);
        (condition["reason"] == reason).then(|| text(&condition["message"]).to_owned())
    };
    world.until(reason, probe).await
}

/// The hosts of the machines' VMs, sorted.
pub fn hosts(world: &World) -> Vec<String> {
    let mut hosts: Vec<_> = world.home.vms().into_iter().map(|vm| vm.node).collect();
    hosts.sort();
    hosts
}

/// How many of the manager's changes to Proxmox have this in their call.
pub fn count_writes(world: &World, part: &str) -> usize {
    proxmox_writes(world)
        .iter()
        .filter(|call| call.contains(part))
        .count()
}

/// What a machine's guest has made of its seed.
pub fn system(world: &World, machine: &str) -> Result<capve_sim::guests::System> {
    let guest = world.site.guest(vm(world, machine)?.vmid);
    guest
        .and_then(|guest| guest.system)
        .context("the guest has not booted")
}

/// A layout in which machines have only these VMIDs.
pub fn with_vmids(vmids: std::ops::RangeInclusive<u32>) -> Layout {
    Layout {
        vmids: Some(vmids),
        ..Layout::default()
    }
}

pub fn on((method, route): (&str, &str), fault: Fault) -> Rule {
    Rule::new(fault).on(method, route)
}

/// Brings up the cluster `alpha` with one machine, and returns its VM.
pub async fn one_machine(world: &World) -> Result<Vm> {
    world.home.add_cluster_of("alpha", 1)?;
    world.settle().await?;
    vm(world, "alpha-0")
}

/// Creates the cluster `alpha` and its machine `alpha-0`, with these patches to their specs.
pub fn add_alpha(world: &World, cluster: &Value, machine: &Value) -> Result<()> {
    world.home.add_cluster("alpha", cluster)?;
    world.home.add_machine("alpha-0", machine)
}

pub fn vm(world: &World, machine: &str) -> Result<Vm> {
    world
        .home
        .vm_of(machine)
        .with_context(|| format!("{machine} has no VM"))
}

pub fn machine(world: &World, name: &str) -> Result<Object> {
    world
        .home
        .find(Kind::ProxmoxMachine, name)
        .with_context(|| format!("{name} is gone"))
}

/// Waits until an object's `Ready` has this reason.
pub async fn says(world: &World, kind: Kind, name: &str, reason: &str) -> Result<Object> {
    world
        .until(reason, || {
            world
                .home
                .find(kind, name)
                .filter(|it| it.reason() == reason)
        })
        .await
}

pub async fn machine_says(world: &World, name: &str, reason: &str) -> Result<Object> {
    says(world, Kind::ProxmoxMachine, name, reason).await
}

pub async fn gone(world: &World, kind: Kind, name: &str) -> Result<()> {
    world
        .until("the deletion", || {
            world.home.find(kind, name).is_none().then_some(())
        })
        .await
}

/// The calls that asked Proxmox for a change.
pub fn proxmox_writes(world: &World) -> Vec<String> {
    let calls = world
        .home
        .wire
        .calls(|call| call.peer == Peer::Proxmox && call.is_write());
    calls.iter().map(ToString::to_string).collect()
}

/// The notes of all events, after their reasons.
pub fn events(world: &World) -> Vec<String> {
    let events = world.home.list(Kind::Event);
    events
        .iter()
        .map(|it| format!("{}: {}", text(&it["reason"]), text(&it["note"])))
        .collect()
}

/// The ISO images that the provider uploaded and that still exist.
pub fn seeds(world: &World) -> Vec<String> {
    let volumes = world.site.volumes().into_iter();
    volumes
        .filter(|it| it.content == "iso" && it.created.caller == HOME_TOKEN)
        .map(|it| it.volid)
        .collect()
}

pub fn internal_ips(machine: &Object) -> Vec<&str> {
    let addresses = items(&machine["status"]["addresses"]).iter();
    addresses
        .filter(|it| it["type"] == "InternalIP")
        .map(|it| text(&it["address"]))
        .collect()
}

pub fn annotate(world: &World, kind: Kind, name: &str, key: &str, value: &str) {
    let key = format!("capve.cluster.x-k8s.io/{key}");
    world.home.merge(
        kind,
        name,
        &json!({ "metadata": { "annotations": { key: value } } }),
    );
}

/// A running VM that someone else made.
pub fn stranger(vmid: u32, host: &str, name: &str) -> Action {
    Action::Create {
        vm: VmSpec {
            running: true,
            ..VmSpec::new(vmid, host, name)
        },
    }
}

/// Removes a machine without the provider's cleanup, which orphans its VM.
pub fn abandon(world: &World, name: &str) {
    world.home.abandon(name);
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{text:?} does not mention {part:?}");
    }
}

/// Creates a ProxmoxMachineTemplate of the cluster `alpha`.
pub fn add_template(world: &World, name: &str, spec: &Value) -> Result<()> {
    let metadata = json!({ "labels": { "cluster.x-k8s.io/cluster-name": "alpha" } });
    let fields = json!({ "metadata": metadata, "spec": { "template": { "spec": spec } } });
    world
        .home
        .create(&Kind::ProxmoxMachineTemplate.key(NAMESPACE, name), fields)
}

/// Marks a Machine as one that a rollout is going to replace.
pub fn outdate(world: &World, name: &str) {
    let outdated = json!({
        "type": "UpToDate", "status": "False", "reason": "NotUpToDate", "message": "",
        "lastTransitionTime": "2027-01-01T00:00:00Z",
    });
    world.home.merge(
        Kind::Machine,
        name,
        &json!({ "status": { "conditions": [outdated] } }),
    );
}

/// Waits until a cluster has this phase.
pub async fn in_phase(world: &World, name: &str, phase: &str) -> Result<Object> {
    let probe = || {
        world
            .home
            .find(Kind::ProxmoxCluster, name)
            .filter(|it| it["status"]["phase"] == phase)
    };
    world.until(phase, probe).await
}

/// A layout whose template has these further settings.
pub fn with_template(settings: &[(&str, &str)]) -> Layout {
    let mut layout = Layout::default();
    let pairs = settings
        .iter()
        .map(|&(key, value)| (key.into(), value.into()));
    layout.site.vms[0].config.extend(pairs);
    layout
}

/// A site with only each host's own storages, and one template, on `storage` of the first host.
pub fn with_local_template(storage: &str, further: &[Storage]) -> Layout {
    let mut layout = Layout::default();
    layout.site = Config {
        timing: layout.site.timing,
        vms: vec![VmSpec::template(TEMPLATE_VMID, HOSTS[0], storage)],
        ..Config::local_only()
    };
    layout.site.storages.extend_from_slice(further);
    layout.equipped()
}

/// Brings up the cluster `alpha` with this many workers, whose spec `changes` patches.
pub async fn workers(world: &World, count: usize, changes: &Value) -> Result<()> {
    world.home.add_cluster("alpha", &json!({}))?;
    (1..=count)
        .try_for_each(|number| world.home.add_machine(&format!("alpha-{number}"), changes))?;
    world.settle().await
}

/// Checks that a machine with this patch says why it cannot work, and that nothing is made for it.
pub fn is_refused(layout: Layout, changes: &Value, reason: &str, parts: &[&str]) {
    play_in(layout, async |world| {
        add_alpha(world, &json!({}), changes)?;
        assert_mentions(
            machine_says(world, "alpha-0", reason).await?.message(),
            parts,
        );
        assert_eq!(proxmox_writes(world), [""; 0]);
        Ok(())
    });
}

/// The patch for a machine's one network device.
pub fn with_device(fields: &Value) -> Value {
    let device = patched(json!({ "name": "net0", "bridge": "vmbr0" }), fields);
    json!({ "network": { "networkDevices": [device] } })
}

/// Takes a storage down on one host, or on all.
pub fn storage_down(storage: &str, host: Option<&str>) -> Action {
    Action::StorageDown {
        storage: storage.into(),
        node: host.map(Into::into),
        on: true,
    }
}
