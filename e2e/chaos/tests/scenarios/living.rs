//! Outside changes to a running machine are reported, and not reverted.

use crate::support::*;

/// One period of Proxmox's statistics and two of the inventory.
const NOTICE: Duration = Duration::from_secs(25);

#[test]
fn a_migrated_vm_is_followed() {
    play(async |world| {
        add_alpha(world, &json!({ "allowedNodes": ["pve2"] }), &json!({}))?;
        world.settle().await?;
        world.act(Action::Migrate {
            vmid: vm(world, "alpha-0")?.vmid,
            target: "pve3".to_owned(),
        })?;
        world.pass(NOTICE).await?;
        let moved = machine(world, "alpha-0")?;
        assert!(moved.is_ready());
        assert_eq!(moved["status"]["proxmoxNode"], "pve3");
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await
    });
}

#[test]
fn a_vanished_vm_is_reported_and_never_made_again() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::Delete { vmid })?;
        world.pass(NOTICE).await?;
        assert_eq!(machine(world, "alpha-0")?.reason(), "VMNotFound");
        world
            .home
            .merge(Kind::ProxmoxMachine, "alpha-0", &json!({ "status": null }));
        world.home.wire.crash();
        world.pass(A_WHILE).await?;
        assert_eq!(
            machine_says(world, "alpha-0", "VMNotFound")
                .await?
                .condition("Ready")["status"],
            "False"
        );
        assert!(world.home.vms().is_empty());
        Ok(())
    });
}

#[test]
fn a_stopped_vm_is_reported_and_left_stopped() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        assert_eq!(
            machine(world, "alpha-0")?["status"]["powerState"],
            "Running"
        );
        world.act(Action::Stop { vmid })?;
        world.pass(NOTICE).await?;
        let stopped = machine(world, "alpha-0")?;
        assert_eq!(
            (stopped.reason(), text(&stopped["status"]["powerState"])),
            ("VMStopped", "Stopped")
        );
        world.pass(A_WHILE).await?;
        assert!(!vm(world, "alpha-0")?.running);
        world.act(Action::Start { vmid })?;
        world.settle().await
    });
}

#[test]
fn a_rename_a_backup_a_hidden_row_or_an_outage_does_not_make_a_machine_unready() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        let upsets = [
            Action::Rename {
                vmid,
                name: "renamed".to_owned(),
            },
            Action::Lock {
                vmid,
                lock: "backup".to_owned(),
            },
            Action::HideRow { vmid, on: true },
            Action::HostUnreachable {
                node: HOSTS[0].to_owned(),
            },
        ];
        for upset in upsets {
            world.act(upset)?;
            world.pass(Duration::from_mins(2)).await?;
            assert_ne!(
                machine(world, "alpha-0")?.condition("Ready")["status"],
                "False"
            );
        }
        Ok(())
    });
}

#[test]
fn settled_machines_cost_no_call_of_their_own() {
    play(async |world| {
        world.home.add_cluster_of("alpha", 3)?;
        world.settle().await?;
        world.pass(Duration::from_mins(2)).await?;
        let about_vms = || {
            world
                .home
                .wire
                .calls(|call| call.path.contains("/qemu/"))
                .len()
        };
        let before = about_vms();
        world.stay_quiet(A_WHILE * 2).await?;
        assert_eq!(about_vms(), before);
        Ok(())
    });
}
