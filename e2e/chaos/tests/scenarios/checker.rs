//! The checker notices each kind of violation, which these tests commit with the manager's token.

use bytes::Bytes;
use capve_chaos::{
    check::{Invariant, Violation},
    secrets::TOKEN_SECRET,
    world::Tracing,
};

use crate::support::*;

/// Commits a violation once a machine is up, and returns the invariant that the checker names.
fn verdict(wrong: impl AsyncFnOnce(&World, Vm)) -> Option<Invariant> {
    let outcome = World::run(
        Layout::default().with_identities(),
        Tracing::Off,
        async |world| {
            wrong(world, one_machine(world).await?).await;
            world.pass(Duration::from_mins(1)).await?;
            world.settle().await
        },
    );
    Some(
        outcome
            .result
            .err()?
            .downcast::<Violation>()
            .unwrap()
            .invariant,
    )
}

async fn post_as_manager(world: &World, path: &str) {
    let request = http::Request::post(format!("/api2/json{path}")).header(
        "authorization",
        format!("PVEAPIToken={HOME_TOKEN}={TOKEN_SECRET}"),
    );
    let reply = world.site.handle(request.body(Bytes::new()).unwrap()).await;
    assert_eq!(reply.status(), 200, "{:?}", reply.body());
}

async fn clone_for(world: &World, name: &str) {
    post_as_manager(
        world,
        &format!("/nodes/pve1/qemu/{TEMPLATE_VMID}/clone?newid=5000&name={name}"),
    )
    .await;
}

#[test]
fn finds_nothing_when_nothing_is_done() {
    assert_eq!(verdict(async |_, _| ()), None);
}

#[test]
fn notices_a_bystander_being_stopped() {
    let found =
        verdict(async |world, _| post_as_manager(world, "/nodes/pve1/qemu/100/status/stop").await);
    assert_eq!(found, Some(Invariant::NoHarm));
}

#[test]
fn notices_a_living_machine_being_stopped() {
    let found = verdict(async |world, vm| {
        post_as_manager(
            world,
            &format!("/nodes/{}/qemu/{}/status/stop", vm.node, vm.vmid),
        )
        .await;
    });
    assert_eq!(found, Some(Invariant::NoHarm));
}

#[test]
fn notices_a_second_vm() {
    assert_eq!(
        verdict(async |world, _| clone_for(world, "alpha-0").await),
        Some(Invariant::OneVm)
    );
}

#[test]
fn notices_an_address_released_too_soon() {
    let found = verdict(async |world, _| {
        let address = &world.home.list(Kind::IpAddress)[0];
        world.home.merge(
            Kind::IpAddress,
            address.name(),
            &json!({ "metadata": { "finalizers": null } }),
        );
        world.home.delete(Kind::IpAddress, address.name());
    });
    assert_eq!(found, Some(Invariant::OneVm));
}

#[test]
fn notices_a_machine_that_stays_unready() {
    let found = verdict(async |world, vm| world.act(Action::Stop { vmid: vm.vmid }).unwrap());
    assert_eq!(found, Some(Invariant::Progress));
}

#[test]
fn notices_a_vm_without_a_machine() {
    assert_eq!(
        verdict(async |world, _| clone_for(world, "nobody").await),
        Some(Invariant::NoLeak)
    );
}

#[test]
fn notices_a_pool_without_a_cluster() {
    let found = verdict(async |world, _| post_as_manager(world, "/pools?poolid=capve-0").await);
    assert_eq!(found, Some(Invariant::NoLeak));
}

#[test]
fn notices_a_quota_being_overshot() {
    let found = verdict(async |world, vm| {
        let limits = json!({ "memoryMiB": vm.memory_mib() });
        world.home.add_quota(NAMESPACE, &limits).unwrap();
        let path = format!("/nodes/{}/qemu/{}/config?memory=8192", vm.node, vm.vmid);
        post_as_manager(world, &path).await;
    });
    assert_eq!(found, Some(Invariant::Quota));
}

#[test]
fn notices_a_secret_in_the_log_or_in_a_status() {
    let logged = verdict(async |_, _| tracing::trace!(secret = TOKEN_SECRET));
    let reported = verdict(async |world, _| {
        world.home.merge(
            Kind::ProxmoxMachine,
            "alpha-0",
            &json!({ "status": { "taskRef": TOKEN_SECRET } }),
        );
    });
    assert_eq!([logged, reported], [Some(Invariant::Secrecy); 2]);
}
