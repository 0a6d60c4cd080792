//! With careless users and default flags, nothing is changed or deleted without proof of ownership.

use capve_chaos::world::CREDENTIALS;

use crate::support::*;

const RECORD: &str = "capve.cluster.x-k8s.io/record";

/// Fails if the manager asks Proxmox for any change while this runs, or in the time after it.
async fn changes_nothing(world: &World, script: impl AsyncFnOnce() -> Result<()>) -> Result<()> {
    let before = proxmox_writes(world);
    script().await?;
    world.pass(A_WHILE).await?;
    assert_eq!(proxmox_writes(world), before);
    Ok(())
}

fn edit_record(world: &World, name: &str, patch: &Value) -> Result<()> {
    let record = serde_json::from_str(text(
        &machine(world, name)?["metadata"]["annotations"][RECORD],
    ))?;
    annotate(
        world,
        Kind::ProxmoxMachine,
        name,
        "record",
        &patched(record, patch).to_string(),
    );
    Ok(())
}

fn with_volume(volume: &Value) -> Value {
    json!({ "disks": { "dataVolumes": [volume] } })
}

#[test]
fn a_name_and_a_vmid_are_no_proof_of_a_vm() {
    play(async |world| {
        // The bystander at 100 is called alpha-0.
        changes_nothing(world, async || {
            add_alpha(world, &json!({}), &json!({ "virtualMachineID": 100 }))?;
            machine_says(world, "alpha-0", "OwnershipUnsure").await?;
            world.home.delete(Kind::Machine, "alpha-0");
            gone(world, Kind::ProxmoxMachine, "alpha-0").await
        })
        .await
    });
}

#[test]
fn a_copy_of_a_machine_changes_nothing_even_if_the_operator_confirms_ownership() {
    for has_record in [false, true] {
        play(async |world| {
            let vmid = one_machine(world).await?.vmid;
            let original = machine(world, "alpha-0")?;
            world.home.add_cluster_in("other", "beta", &json!({}))?;
            world.settle().await?;
            changes_nothing(world, async || {
                world.home.add_machine("beta-0", &original["spec"])?;
                if has_record {
                    let record = text(&original["metadata"]["annotations"][RECORD]);
                    annotate(world, Kind::ProxmoxMachine, "beta-0", "record", record);
                }
                annotate(
                    world,
                    Kind::ProxmoxMachine,
                    "beta-0",
                    "vm-is-ours",
                    &vmid.to_string(),
                );
                world.pass(A_WHILE).await?;
                let copy = machine(world, "beta-0")?;
                assert_mentions(
                    &copy["status"].to_string(),
                    &["belongs to ProxmoxMachine team/alpha-0"],
                );
                world.home.delete(Kind::Machine, "beta-0");
                gone(world, Kind::ProxmoxMachine, "beta-0").await
            })
            .await
        });
    }
}

#[test]
fn only_a_file_with_the_machines_seed_name_is_deleted_as_its_seed() {
    play(async |world| {
        one_machine(world).await?;
        let disk = json!({ "host": HOSTS[0], "volume": "ceph:vm-100-disk-0", "shared": true });
        edit_record(
            world,
            "alpha-0",
            &json!({ "seed": disk, "doomedDisks": ["ceph:vm-101-disk-0"] }),
        )?;
        world.pass(A_WHILE).await?;
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await?;
        assert_eq!(count_writes(world, "vm-10"), 0);
        Ok(())
    });
}

#[test]
fn a_copy_of_a_cluster_gets_its_own_id_and_removes_nothing_of_the_originals() {
    play_in(equipped(), async |world| {
        add_alpha(world, &json!({}), &from_image())?;
        world.settle().await?;
        let original = world
            .home
            .find(Kind::ProxmoxCluster, "alpha")
            .context("no cluster")?;
        changes_nothing(world, async || {
            world.home.add_cluster_in("other", "beta", &json!({}))?;
            let mut copied = original["metadata"]["annotations"].clone();
            copied["capve.cluster.x-k8s.io/held-secret"] = Value::Null;
            world.home.merge(
                Kind::ProxmoxCluster,
                "beta",
                &json!({ "metadata": { "annotations": copied } }),
            );
            world.pass(A_WHILE).await?;
            world.home.delete(Kind::Cluster, "beta");
            gone(world, Kind::ProxmoxCluster, "beta").await
        })
        .await
    });
}

#[test]
fn only_a_template_is_cloned() {
    is_refused(
        Layout::default(),
        &json!({ "templateID": 100 }),
        "NotAllowed",
        &["VM 100 is no template"],
    );
}

#[test]
fn the_credentials_secret_outlives_its_cluster_as_it_was() {
    for policy in ["Background", "Foreground"] {
        play(async |world| {
            one_machine(world).await?;
            let secret = || {
                world
                    .home
                    .find(Kind::Secret, CREDENTIALS)
                    .context("the Secret is gone")
            };
            assert_eq!(
                secret()?["metadata"]["labels"]["clusterctl.cluster.x-k8s.io/move"],
                "capve"
            );
            world.home.delete_with(Kind::Cluster, "alpha", policy);
            world.settle().await?;
            assert!(
                !secret()?.is_deleting()
                    && !secret()?["metadata"]
                        .to_string()
                        .contains("cluster.x-k8s.io")
            );
            Ok(())
        });
    }
}

#[test]
fn a_secret_serves_another_namespace_only_once_its_owner_says_so() {
    play(async |world| {
        world.home.add_cluster_in("other", "beta", &json!({}))?;
        add_alpha(
            world,
            &json!({ "credentialsRef": { "namespace": "other" } }),
            &json!({}),
        )?;
        says(world, Kind::ProxmoxCluster, "alpha", "CredentialsNotFound").await?;
        world.pass(A_WHILE).await?;
        assert_eq!(proxmox_writes(world), [""; 0]);
        let allowed =
            json!({ "capve.cluster.x-k8s.io/allowed-namespaces": format!("x, {NAMESPACE}") });
        let secret = Kind::Secret.key("other", CREDENTIALS);
        world
            .home
            .server
            .store()
            .merge(&secret, &json!({ "metadata": { "annotations": allowed } }));
        world.settle().await
    });
}

#[test]
fn a_data_volume_never_takes_the_slot_of_another_disk() {
    play_in(equipped(), async |world| {
        let first = with_volume(&json!({ "disk": "virtio0", "sizeGb": 4 }));
        add_alpha(world, &json!({}), &first)?;
        world.settle().await?;
        let vmid = vm(world, "alpha-0")?.vmid;
        world.act(Action::AttachCsiVolume {
            vmid,
            storage: "ceph".into(),
            name: "pvc-1".into(),
        })?;
        for (volume, cause) in [
            (
                json!({ "disk": "scsi1", "sizeGb": 200 }),
                "pvc-1, which capve did not make",
            ),
            (
                json!({ "disk": "virtio0", "sizeGb": 8, "storage": LOCAL_DISKS }),
                "not on local-lvm",
            ),
        ] {
            edit(
                world,
                Kind::ProxmoxMachine,
                "alpha-0",
                &json!({ "disks": { "dataVolumes": null } }),
            );
            world.pass(A_WHILE).await?;
            changes_nothing(world, async || {
                edit(
                    world,
                    Kind::ProxmoxMachine,
                    "alpha-0",
                    &with_volume(&volume),
                );
                let message =
                    condition_says(world, "alpha-0", "VirtualMachineSynced", "InvalidSpec").await?;
                assert_mentions(&message, &[cause]);
                Ok(())
            })
            .await?;
        }
        Ok(())
    });
}

#[test]
fn a_disk_that_someone_added_holds_the_deletion_until_it_is_taken_away() {
    for lists_disks in [true, false] {
        play_in(with_template(&[("scsi2", "ceph:1")]), async |world| {
            add_alpha(
                world,
                &json!({}),
                &with_volume(&json!({ "disk": "scsi3", "sizeGb": 1 })),
            )?;
            world.settle().await?;
            let vmid = vm(world, "alpha-0")?.vmid;
            if !lists_disks {
                edit_record(world, "alpha-0", &json!({ "disks": [] }))?;
            }
            for (key, number) in [("scsi4", 8), ("unused0", 9)] {
                let volid = format!("ceph:vm-{vmid}-disk-{number}");
                world.act(Action::PutDisk {
                    node: HOSTS[0].into(),
                    volid: volid.clone(),
                })?;
                world.act(Action::SetConfig {
                    vmid,
                    key: key.into(),
                    value: Some(volid),
                })?;
            }
            changes_nothing(world, async || {
                world.home.delete(Kind::Machine, "alpha-0");
                let held = machine_says(world, "alpha-0", "ForeignDisks").await?;
                let slots: Vec<_> = held
                    .message()
                    .split(" at ")
                    .skip(1)
                    .filter_map(|it| it.split(',').next())
                    .collect();
                assert_eq!(slots, ["scsi4", "unused0"]);
                Ok(())
            })
            .await?;
            for key in ["scsi4", "unused0"] {
                world.act(Action::SetConfig {
                    vmid,
                    key: key.into(),
                    value: None,
                })?;
            }
            gone(world, Kind::ProxmoxMachine, "alpha-0").await
        });
    }
}

#[test]
fn a_policy_or_an_annotation_allows_deleting_a_disk_that_the_record_does_not_list() {
    for is_by_policy in [true, false] {
        play_in(with_template(&[("scsi2", "ceph:1")]), async |world| {
            let vmid = one_machine(world).await?.vmid;
            edit_record(world, "alpha-0", &json!({ "disks": ["scsi0"] }))?;
            world.home.delete(Kind::Machine, "alpha-0");
            machine_says(world, "alpha-0", "ForeignDisks").await?;
            if is_by_policy {
                edit(
                    world,
                    Kind::ProxmoxCluster,
                    "alpha",
                    &json!({ "cleanup": { "foreignDisks": "Delete" } }),
                );
            } else {
                annotate(
                    world,
                    Kind::ProxmoxMachine,
                    "alpha-0",
                    "delete-foreign-disks",
                    &vmid.to_string(),
                );
            }
            gone(world, Kind::ProxmoxMachine, "alpha-0").await
        });
    }
}

#[test]
fn a_paused_machine_stays_paused_when_its_cluster_is_gone() {
    play(async |world| {
        one_machine(world).await?;
        set_paused(&world.home, "alpha", true);
        world.pass(A_WHILE).await?;
        changes_nothing(world, async || {
            for (kind, name) in [(Kind::Cluster, "alpha"), (Kind::Machine, "alpha-0")] {
                world
                    .home
                    .merge(kind, name, &json!({ "metadata": { "finalizers": null } }));
                world.home.delete(kind, name);
            }
            Ok(())
        })
        .await?;
        let message = condition_says(world, "alpha-0", "Paused", "Paused").await?;
        assert_mentions(&message, &["resume=true"]);
        annotate(world, Kind::ProxmoxMachine, "alpha-0", "resume", "true");
        gone(world, Kind::ProxmoxMachine, "alpha-0").await
    });
}

#[test]
fn a_host_without_quorum_cannot_prove_that_a_vm_is_gone() {
    play(async |world| {
        add_alpha(world, &json!({ "allowedNodes": ["pve1"] }), &json!({}))?;
        world.settle().await?;
        world.act(Action::Delete {
            vmid: vm(world, "alpha-0")?.vmid,
        })?;
        machine_says(world, "alpha-0", "VMNotFound").await?;
        world.act(Action::HostIsolated {
            node: HOSTS[0].into(),
        })?;
        world.pass(Duration::from_mins(1)).await?;
        world.home.delete(Kind::Machine, "alpha-0");
        machine_says(world, "alpha-0", "NoQuorum").await?;
        world.act(Action::HealAll)?;
        world.settle().await
    });
}

#[test]
fn a_cluster_that_was_handed_to_another_manager_can_still_be_deleted() {
    play(async |world| {
        one_machine(world).await?;
        let handed =
            json!({ "metadata": { "annotations": { "cluster.x-k8s.io/managed-by": "them" } } });
        world.home.merge(Kind::ProxmoxCluster, "alpha", &handed);
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await
    });
}

#[test]
fn a_node_that_someone_has_made_their_own_outlives_the_cluster() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.home.write_off("alpha-0");
        annotate(world, Kind::ProxmoxMachine, "alpha-0", "give-up-vm", "true");
        world.act(Action::Stop { vmid })?;
        for (key, value) in [
            ("name", "kept"),
            ("tags", "mine"),
            ("smbios1", "uuid=00000000-0000-4000-8000-000000000099"),
        ] {
            world.act(Action::SetConfig {
                vmid,
                key: key.into(),
                value: Some(value.into()),
            })?;
        }
        world.home.delete(Kind::Machine, "alpha-0");
        world.pass(A_WHILE).await?;
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        assert!(world.site.vm(vmid).is_some());
        Ok(())
    });
}

#[test]
fn a_disk_that_someone_moved_to_another_storage_is_still_the_machines() {
    play(async |world| {
        let vmid = one_machine(world).await?.vmid;
        world.home.move_disk(vmid, LOCAL_DISKS)?;
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await?;
        assert!(world.site.volumes().iter().all(|it| it.owner != Some(vmid)));
        Ok(())
    });
}

#[test]
fn without_webhooks_nothing_is_made_while_a_deletion_could_still_miss_the_finalizer() {
    let mut layout = Layout::default().with_identities();
    layout.settings.has_webhooks = false;
    play_in(layout, async |world| {
        add_alpha(world, &json!({ "identity": {} }), &json!({}))?;
        world.pass(Duration::from_secs(34)).await?;
        assert_eq!(proxmox_writes(world), [""; 0]);
        world.settle().await?;
        let before = proxmox_writes(world);
        world.home.add_machine("alpha-1", &json!({}))?;
        machine_says(world, "alpha-1", "WaitingForFinalizer").await?;
        world.pass(Duration::from_secs(33)).await?;
        assert_eq!(proxmox_writes(world), before);
        world.settle().await
    });
}
