//! Edits of a started machine's sizes.

use capve_sim::guests::Behaviour;

use crate::support::*;

const APPLIED: &str = "SizeApplied";

fn resize(world: &World, sizes: &Value) {
    edit(world, Kind::ProxmoxMachine, "alpha-0", sizes);
}

#[test]
fn disks_and_hot_plugged_memory_grow_at_once() {
    play(async |world| {
        let data = |sizes: &[u32]| -> Vec<Value> {
            (1..)
                .zip(sizes)
                .map(|(number, gib)| json!({ "disk": format!("scsi{number}"), "sizeGb": gib }))
                .collect()
        };
        add_alpha(
            world,
            &json!({}),
            &json!({ "memoryHotplug": true, "disks": { "dataVolumes": data(&[4]) } }),
        )?;
        world.settle().await?;
        resize(
            world,
            &json!({ "memoryMiB": 8192, "disks": { "bootVolume": { "sizeGb": 30 }, "dataVolumes": data(&[5, 6]) } }),
        );
        condition_says(world, "alpha-0", APPLIED, "Resizing").await?;
        condition_says(world, "alpha-0", APPLIED, "Synced").await?;
        let vm = vm(world, "alpha-0")?;
        assert_eq!((vm.memory_mib(), vm.starts, vm.pending.len()), (8192, 1, 0));
        for (disk, size) in [
            ("scsi0", "size=30G"),
            ("scsi1", "size=5G"),
            ("scsi2", "size=6G"),
        ] {
            assert_mentions(&vm.config[disk], &[size]);
        }
        world.stay_quiet(A_WHILE).await
    });
}

#[test]
fn what_cannot_be_hot_plugged_waits_for_the_operator_to_restart_the_vm() {
    // The second edit leaves the VM's row in the inventory unchanged.
    for sizes in [
        json!({ "numCores": 6, "memoryMiB": 2048 }),
        json!({ "numSockets": 2, "numCores": 2 }),
    ] {
        play(async |world| {
            let vmid = one_machine(world).await?.vmid;
            resize(world, &sizes);
            let message = condition_says(world, "alpha-0", APPLIED, "RestartPending").await?;
            assert_mentions(&message, &["runs with 1x4 cores and 4096 MiB"]);
            world.home.wire.crash();
            world.stay_quiet(A_WHILE).await?;
            assert_eq!(vm(world, "alpha-0")?.starts, 1);
            world.act(Action::Stop { vmid })?;
            world.act(Action::Start { vmid })?;
            condition_says(world, "alpha-0", APPLIED, "Synced").await?;
            assert_eq!(
                vm(world, "alpha-0")?.config["cores"],
                sizes["numCores"].to_string()
            );
            Ok(())
        });
    }
}

#[test]
fn a_change_made_in_proxmox_is_reported_and_survives_an_edit_of_something_else() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::SetConfig {
            vmid,
            key: "memory".into(),
            value: Some("6144".into()),
        })?;
        let message = condition_says(world, "alpha-0", APPLIED, "SizeDiffers").await?;
        assert_mentions(&message, &["6144 MiB where the spec has", "4096 MiB"]);
        world.stay_quiet(A_WHILE).await?;
        resize(world, &json!({ "numCores": 2 }));
        condition_says(world, "alpha-0", APPLIED, "RestartPending").await?;
        let vm = vm(world, "alpha-0")?;
        assert_eq!(
            (vm.memory_mib(), vm.pending.keys().collect::<Vec<_>>()),
            (6144, vec![&"cores".to_owned()])
        );
        Ok(())
    });
}

#[test]
fn growth_never_overbooks_a_host() {
    play(async |world| {
        world
            .home
            .add_cluster("alpha", &json!({ "allowedNodes": ["pve3"] }))?;
        let names = ["alpha-0", "alpha-1"];
        names
            .iter()
            .try_for_each(|name| world.home.add_machine(name, &json!({})))?;
        world.settle().await?;
        for name in names {
            edit(
                world,
                Kind::ProxmoxMachine,
                name,
                &json!({ "memoryMiB": 200 * 1024 }),
            );
        }
        world.pass(A_WHILE).await?;
        let mut outcomes = Vec::new();
        for name in names {
            let reason =
                text(&machine(world, name)?.condition("VirtualMachineSynced")["reason"]).to_owned();
            outcomes.push((reason, vm(world, name)?.pending.len()));
        }
        outcomes.sort();
        assert_eq!(
            outcomes,
            [("InsufficientMemory".into(), 0), ("Synced".into(), 1)]
        );
        Ok(())
    });
}

#[test]
fn a_disk_that_cannot_be_plugged_in_waits_for_a_restart_and_then_grows() {
    for (settings, key) in [(&[][..], "sata1"), (&[("hotplug", "0")], "scsi1")] {
        play_in(with_template(settings), async |world| {
            let vmid = one_machine(world).await?.vmid;
            for gib in [4, 6] {
                resize(
                    world,
                    &json!({ "disks": { "dataVolumes": [{ "disk": key, "sizeGb": gib }] } }),
                );
                world.pass(A_WHILE).await?;
                let message = condition_says(world, "alpha-0", APPLIED, "RestartPending").await?;
                assert_mentions(&message, &[&format!("gets {key} at its next start")]);
            }
            world.act(Action::Stop { vmid })?;
            world.act(Action::Start { vmid })?;
            condition_says(world, "alpha-0", APPLIED, "Synced").await?;
            assert_mentions(&vm(world, "alpha-0")?.config[key], &["size=6G"]);
            Ok(())
        });
    }
}

#[test]
fn memory_that_a_failed_update_left_pending_is_sent_again() {
    play(async |world| {
        add_alpha(world, &json!({}), &json!({ "memoryHotplug": true }))?;
        world.settle().await?;
        let vmid = vm(world, "alpha-0")?.vmid;
        let set_guest = |behaviour| {
            world.act(Action::SetGuest {
                vmid: Some(vmid),
                behaviour,
            })
        };
        set_guest(Behaviour::KeepsMemory)?;
        resize(world, &json!({ "memoryMiB": 2048 }));
        world.pass(A_WHILE).await?;
        assert_eq!(
            machine(world, "alpha-0")?.condition(APPLIED)["status"],
            "False"
        );
        set_guest(Behaviour::Ok)?;
        condition_says(world, "alpha-0", APPLIED, "Synced").await?;
        let vm = vm(world, "alpha-0")?;
        assert_eq!((vm.memory_mib(), vm.starts), (2048, 1));
        Ok(())
    });
}

#[test]
fn a_vm_that_has_fewer_vcpus_than_its_spec_says_so_until_its_cores_are_edited() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::SetConfig {
            vmid,
            key: "vcpus".into(),
            value: Some("2".into()),
        })?;
        let message = condition_says(world, "alpha-0", APPLIED, "SizeDiffers").await?;
        assert_mentions(&message, &["limited to 2 CPUs"]);
        resize(world, &json!({ "numCores": 6 }));
        condition_says(world, "alpha-0", APPLIED, "RestartPending").await?;
        world.act(Action::Stop { vmid })?;
        assert_eq!(vm(world, "alpha-0")?.cpus(), 6);
        Ok(())
    });
}
