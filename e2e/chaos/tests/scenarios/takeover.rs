//! capve continues machines from wherever CAPMOX left them.

use capve_chaos::kubernetes::Owners;
use capve_sim::state::{Effect, Target};

use crate::{
    predecessor::{NAME, Predecessor, Release, SEED_TAG, Step, VMID},
    support::*,
};

const A_MINUTE: Duration = Duration::from_mins(1);

/// Plays a script for each release, on a machine that has come as far as `step`.
fn from(step: Step, script: impl Copy + AsyncFn(&World, &mut Predecessor<'_>) -> Result<()>) {
    for release in [Release::V0_7, Release::V0_9] {
        println!("CAPMOX {release:?} at {step:?}");
        play(async |world| {
            let mut capmox = Predecessor::begin(world, release).await?;
            capmox.go_to(step).await?;
            script(world, &mut capmox).await
        });
    }
}

/// What has been done to VMs since the journal had `skip` entries, but for their labels and seeds.
fn deep_changes(world: &World, skip: usize) -> Vec<String> {
    let mut changes = world.site.journal(skip);
    changes.retain(|it| {
        matches!(it.target, Target::Vm { .. })
            && it.effect != Effect::Booted
            && !["description", "tags", "ide0"].contains(&it.detail.as_str())
    });
    let describe = |it: &capve_sim::state::Change| format!("{:?} {}", it.effect, it.detail);
    changes.iter().map(describe).collect()
}

async fn delete_cluster(world: &World) -> Result<()> {
    world.home.delete(Kind::Cluster, "alpha");
    world.settle().await
}

#[test]
fn a_machine_is_carried_on_from_every_step_of_its_creation() {
    for step in Step::ALL {
        from(step, async |world, capmox| {
            let provider_id = machine(world, NAME)?["spec"].get("providerID").cloned();
            let (address, journal) = (capmox.address(), world.site.journal(0).len());
            capmox.hand_over();
            world.settle().await?;
            world.pass(A_MINUTE).await?;

            let (machine, vm) = (machine(world, NAME)?, vm(world, NAME)?);
            assert_eq!((vm.vmid, vm.starts), (VMID, 1));
            assert!(world.site.state().ended.is_empty());
            assert!(provider_id.is_none_or(|id| id == machine["spec"]["providerID"]));
            assert!(address.is_none_or(|address| internal_ips(&machine) == [address]));
            let claims = world.home.list(Kind::IpAddressClaim);
            assert_eq!(claims.len(), 1);
            assert!(step < Step::Claimed || claims[0].name() == capmox.claim_name());
            assert!(machine.condition("VMProvisioned").is_null());

            let tags: Vec<_> = vm.get("tags").unwrap_or_default().split(';').collect();
            assert!(tags.contains(&"capve") && !tags.contains(&SEED_TAG));
            assert_mentions(vm.get("description").unwrap_or_default(), &[NAME]);
            assert_eq!(vm.get("ide0"), Some("none,media=cdrom"));
            if step >= Step::Started {
                assert_eq!(deep_changes(world, journal), [""; 0]);
            }
            world.stay_quiet(A_MINUTE).await?;
            delete_cluster(world).await
        });
    }
}

#[test]
fn a_machine_is_deleted_from_every_step_of_its_creation() {
    for step in Step::ALL {
        from(step, async |world, capmox| {
            capmox.delete(0).await?;
            capmox.hand_over();
            if step < Step::Configured {
                // Only its name says that the VM is this machine's.
                machine_says(world, NAME, "OwnershipUnsure").await?;
                world.pass(A_MINUTE).await?;
                assert_eq!(proxmox_writes(world), [""; 0]);
                annotate(
                    world,
                    Kind::ProxmoxMachine,
                    NAME,
                    "vm-is-ours",
                    &VMID.to_string(),
                );
            }
            gone(world, Kind::ProxmoxMachine, NAME).await?;
            delete_cluster(world).await
        });
    }
}

#[test]
fn a_deletion_is_finished_from_every_step() {
    for steps in 1..=4 {
        from(Step::Provisioned, async |world, capmox| {
            capmox.delete(steps).await?;
            capmox.hand_over();
            gone(world, Kind::ProxmoxMachine, NAME).await?;
            delete_cluster(world).await
        });
    }
}

#[test]
fn a_deletion_spares_the_vm_that_has_the_id_by_now() {
    from(Step::Provisioned, async |world, capmox| {
        capmox.delete(4).await?;
        world.act(stranger(VMID, HOSTS[0], NAME))?;
        capmox.hand_over();
        gone(world, Kind::ProxmoxMachine, NAME).await?;
        assert!(capmox.vm()?.running);
        assert_eq!(proxmox_writes(world), [""; 0]);
        Ok(())
    });
}

#[test]
fn a_clone_that_failed_is_made_again() {
    for release in [Release::V0_7, Release::V0_9] {
        play(async |world| {
            world.site.inject(on(CLONE, Fault::TaskFails).nth(1));
            let mut capmox = Predecessor::begin(world, release).await?;
            capmox.go_to(Step::Cloning).await?;
            capmox.hand_over();
            world.settle().await?;
            assert_eq!(world.site.state().ended.len(), 1);
            delete_cluster(world).await
        });
    }
}

/// Hands over a VM that the operator has stopped, and checks that it is left so.
async fn stays_stopped(world: &World, capmox: &Predecessor<'_>) -> Result<()> {
    let journal = world.site.journal(0).len();
    capmox.hand_over();
    let machine = machine_says(world, NAME, "VMStopped").await?;
    world.pass(A_MINUTE).await?;
    assert_eq!(deep_changes(world, journal), [""; 0]);
    assert_eq!(internal_ips(&machine), capmox.address().as_slice());
    Ok(())
}

#[test]
fn a_vm_that_was_stopped_after_a_failed_bootstrap_stays_stopped() {
    from(Step::Started, async |world, capmox| {
        capmox.says("VMProvisionFailed");
        world.act(Action::Stop { vmid: VMID })?;
        stays_stopped(world, capmox).await
    });
}

#[test]
fn a_stopped_vm_stays_stopped_though_a_restore_has_dropped_all_status() {
    from(Step::Settled, async |world, capmox| {
        world.act(Action::Stop { vmid: VMID })?;
        world.home.restore(Owners::Kept);
        let is_restored = || {
            machine(world, NAME)
                .ok()
                .filter(|it| it["status"].is_null())
        };
        world.until("the restore", is_restored).await?;
        stays_stopped(world, capmox).await
    });
}

#[test]
fn a_vm_that_is_taken_over_with_other_sizes_keeps_them_and_says_so() {
    from(Step::Settled, async |world, capmox| {
        world.act(Action::SetConfig {
            vmid: VMID,
            key: "memory".into(),
            value: Some("6144".into()),
        })?;
        let journal = world.site.journal(0).len();
        capmox.hand_over();
        let message = condition_says(world, NAME, "SizeApplied", "SizeDiffers").await?;
        assert_mentions(&message, &["6144 MiB where the spec has", "4096 MiB"]);
        assert_eq!(deep_changes(world, journal), [""; 0]);
        Ok(())
    });
}
