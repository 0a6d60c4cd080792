//! A machine is removed only after its VM.

use crate::support::*;

const PRE_TERMINATE_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/test";

#[test]
fn a_failed_destroy_keeps_the_finalizer_and_the_address_until_one_succeeds() {
    play(async |world| {
        let old = one_machine(world).await?;
        let address = internal_ips(&machine(world, "alpha-0")?).concat();
        // Someone starts the VM again each time, just before the destroy is served.
        world.site.inject(on(
            DESTROY,
            Fault::Before {
                action: Action::Start { vmid: old.vmid },
            },
        ));
        world.home.delete(Kind::Machine, "alpha-0");
        let failing = machine_says(world, "alpha-0", "DeletionFailed").await?;
        assert_mentions(failing.message(), &["is running"]);

        world.home.add_machine("alpha-1", &json!({}))?;
        let replacement = machine_says(world, "alpha-1", "Ready").await?;
        assert_ne!(internal_ips(&replacement).concat(), address);
        assert_ne!(vm(world, "alpha-1")?.vmid, old.vmid);
        assert!(machine(world, "alpha-0")?.is_deleting());
        world.site.clear_rules();
        world.settle().await
    });
}

#[test]
fn a_machine_without_a_vmid_goes_at_once_and_asks_proxmox_nothing() {
    play(async |world| {
        add_alpha(world, &json!({}), &json!({ "allowedNodes": ["pve9"] }))?;
        assert!(
            machine_says(world, "alpha-0", "HostNotFound").await?["spec"]["virtualMachineID"]
                .is_null()
        );
        let about_vms = || {
            world
                .home
                .wire
                .calls(|call| call.path.contains("/qemu/") || call.path.contains("vmid="))
                .len()
        };
        let before = about_vms();
        world.home.delete(Kind::Machine, "alpha-0");
        world.pass(Duration::from_secs(2)).await?;
        assert!(world.home.find(Kind::Machine, "alpha-0").is_none());
        assert_eq!(about_vms(), before);
        Ok(())
    });
}

#[test]
fn a_waiting_machine_has_a_finalizer_and_gets_no_vm_once_its_owner_is_being_deleted() {
    play(async |world| {
        add_alpha(world, &json!({}), &json!({ "allowedNodes": ["pve9"] }))?;
        let waiting = machine_says(world, "alpha-0", "HostNotFound").await?;
        assert_eq!(waiting.finalizers().count(), 1);

        let hook = |value| json!({ "metadata": { "annotations": { PRE_TERMINATE_HOOK: value } } });
        world.home.merge(Kind::Machine, "alpha-0", &hook(json!("")));
        world.home.delete(Kind::Machine, "alpha-0");
        world.pass(Duration::from_secs(1)).await?;
        edit(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            &json!({ "allowedNodes": null }),
        );
        let going = machine_says(world, "alpha-0", "Deleting").await?;
        assert_mentions(going.message(), &["the Machine is being deleted"]);
        world
            .home
            .merge(Kind::Machine, "alpha-0", &hook(Value::Null));
        world.settle().await?;
        assert_eq!(proxmox_writes(world), [""; 0]);
        Ok(())
    });
}

#[test]
fn an_error_does_not_prove_that_a_vm_is_gone() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        let mut rule = on(
            ("GET", "/nodes/{node}/qemu/{vmid}/config"),
            Fault::FailBefore { status: 500 },
        );
        rule.vmid = Some(vmid);
        world.site.inject(rule);
        world.act(Action::HideRow { vmid, on: true })?;
        world.home.delete(Kind::Machine, "alpha-0");
        world.pass(A_WHILE).await?;
        assert!(machine(world, "alpha-0")?.is_deleting());

        world.act(Action::Delete { vmid })?;
        world.settle().await?;
        assert!(
            !world
                .home
                .wire
                .calls(|call| call.path.ends_with(&format!("nextid?vmid={vmid}")))
                .is_empty()
        );
        Ok(())
    });
}

#[test]
fn a_vm_under_ha_is_removed_with_its_entry() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::Ha { vmid, on: true })?;
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await?;
        let destroys = world
            .home
            .wire
            .calls(|call| call.method == "DELETE" && call.path.contains("/qemu/"));
        assert_mentions(&destroys.last().context("no destroy")?.path, &["purge=1"]);
        Ok(())
    });
}

#[test]
fn a_guest_is_asked_to_shut_down_and_forced_after_the_set_time() {
    play(async |world| {
        add_alpha(world, &json!({}), &json!({ "shutdownTimeoutSeconds": 200 }))?;
        world.settle().await?;
        let vmid = vm(world, "alpha-0")?.vmid;
        world.act(Action::SetGuest {
            vmid: Some(vmid),
            behaviour: capve_sim::guests::Behaviour::IgnoresShutdown,
        })?;
        world.home.delete(Kind::Machine, "alpha-0");
        world.pass(Duration::from_secs(190)).await?;
        assert!(vm(world, "alpha-0")?.running);
        assert_eq!(machine(world, "alpha-0")?.reason(), "ShuttingDown");
        world.pass(Duration::from_secs(40)).await?;
        assert!(world.site.vm(vmid).is_none());
        world.settle().await
    });
}

#[test]
fn a_protected_vm_keeps_running_until_the_operator_lifts_the_protection() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::Protect { vmid, on: true })?;
        world.home.delete(Kind::Machine, "alpha-0");
        machine_says(world, "alpha-0", "VMProtected").await?;
        world.pass(A_WHILE).await?;
        assert!(vm(world, "alpha-0")?.running);
        world.act(Action::Protect { vmid, on: false })?;
        world.settle().await
    });
}

/// Brings up a machine on `pve2`, cuts that host off, and deletes the machine.
async fn delete_on_a_dead_host(world: &World) -> Result<Vm> {
    add_alpha(world, &json!({ "allowedNodes": ["pve2"] }), &json!({}))?;
    world.settle().await?;
    world.act(Action::HostUnreachable {
        node: "pve2".to_owned(),
    })?;
    world.home.delete(Kind::Machine, "alpha-0");
    world.pass(A_WHILE).await?;
    assert_mentions(
        machine_says(world, "alpha-0", "HostOffline")
            .await?
            .message(),
        &["pve2"],
    );
    vm(world, "alpha-0")
}

#[test]
fn a_deletion_waits_for_a_dead_host() {
    play(async |world| {
        delete_on_a_dead_host(world).await?;
        world.act(Action::HealAll)?;
        world.settle().await
    });
}

#[test]
fn the_operator_can_give_up_a_vm_and_finish_the_deletion() {
    play(async |world| {
        let vmid = delete_on_a_dead_host(world).await?.vmid;
        world.home.write_off("alpha-0");
        annotate(world, Kind::ProxmoxMachine, "alpha-0", "give-up-vm", "true");
        world.settle().await?;
        assert!(world.site.vm(vmid).is_some_and(|vm| vm.running));
        Ok(())
    });
}

#[test]
fn foreground_deletion_does_not_free_the_address_of_a_running_vm() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::Protect { vmid, on: true })?;
        world
            .home
            .delete_with(Kind::Machine, "alpha-0", "Foreground");
        machine_says(world, "alpha-0", "VMProtected").await?;
        world.pass(A_WHILE).await?;
        assert_eq!(world.home.list(Kind::IpAddress).len(), 1);
        world.act(Action::Protect { vmid, on: false })?;
        world.settle().await
    });
}

#[test]
fn a_csi_volume_outlives_the_machine_that_it_is_attached_to() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.act(Action::AttachCsiVolume {
            vmid,
            storage: "ceph".to_owned(),
            name: "pvc-1".to_owned(),
        })?;
        world.site.inject(on(DESTROY, Fault::DisksLeak));
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        assert!(
            world
                .site
                .volumes()
                .iter()
                .any(|it| it.volid == "ceph:vm-9999-pvc-1")
        );
        Ok(())
    });
}

#[test]
fn a_claims_deletion_that_is_seen_before_its_machines_frees_no_address() {
    play(async |world| {
        world.site.inject(on(
            ("PUT", "/nodes/{node}/qemu/{vmid}/resize"),
            Fault::TaskSlow {
                duration: Duration::from_mins(1),
            },
        ));
        world.home.add_cluster_of("alpha", 1)?;
        machine_says(world, "alpha-0", "WaitingForDiskReconciliation").await?;
        world
            .home
            .server
            .stall_watches(Kind::ProxmoxMachine, Duration::from_mins(1));
        world
            .home
            .delete_with(Kind::Machine, "alpha-0", "Foreground");
        world.settle().await
    });
}

#[test]
fn no_path_has_an_escape_for_a_reverse_proxy_to_refuse() {
    play_in(equipped(), async |world| {
        let escaped = Arc::new(std::sync::Mutex::new(Vec::new()));
        let seen = escaped.clone();
        world.home.wire.intercept(move |call| {
            let path = call.path.split('?').next().unwrap_or_default();
            seen.lock()
                .ok()?
                .extend(path.contains('%').then(|| path.to_owned()));
            None
        });
        add_alpha(world, &json!({}), &json!({ "highAvailability": true }))?;
        world.settle().await?;
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        assert_eq!(*escaped.lock().unwrap(), [""; 0]);
        Ok(())
    });
}
