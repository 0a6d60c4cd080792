//! ProxmoxQuotas.

use crate::support::*;

fn add_workers(world: &World, numbers: std::ops::RangeInclusive<u32>) -> Result<()> {
    numbers.into_iter().try_for_each(|number| {
        world
            .home
            .add_machine(&format!("alpha-{number}"), &json!({}))
    })
}

fn quota_status(world: &World) -> Result<Value> {
    Ok(world
        .home
        .find(Kind::ProxmoxQuota, NAMESPACE)
        .context("no quota")?["status"]
        .clone())
}

fn held(world: &World) -> Vec<Object> {
    let mut machines = world.home.list(Kind::ProxmoxMachine);
    machines.retain(|it| it.reason() == "QuotaExceeded");
    machines
}

/// Orders a cluster whose one pool has machines of the template's sizes: 2 cores, 2 GiB and 10 GiB.
fn order(world: &World, cluster: &str, replicas: u32) -> Result<()> {
    world.home.add_cluster(cluster, &json!({}))?;
    let network = json!({ "networkDevices": [{ "name": "net0" }] });
    add_template(
        world,
        cluster,
        &json!({ "sourceNode": "pve1", "templateID": TEMPLATE_VMID, "network": network }),
    )?;
    let machine =
        json!({ "infrastructureRef": { "kind": "ProxmoxMachineTemplate", "name": cluster } });
    let spec =
        json!({ "clusterName": cluster, "replicas": replicas, "template": { "spec": machine } });
    world.home.create(
        &Kind::MachineDeployment.key(NAMESPACE, cluster),
        json!({ "spec": spec }),
    )
}

fn inherited() -> Value {
    json!({ "numSockets": null, "numCores": null, "memoryMiB": null, "disks": null })
}

#[test]
fn fifty_machines_at_once_and_restarts_never_overshoot() {
    play(async |world| {
        world.home.add_quota(NAMESPACE, &json!({ "machines": 7 }))?;
        world.home.add_cluster("alpha", &json!({}))?;
        add_workers(world, 1..=50)?;
        world.until("a clone", || world.home.vms().pop()).await?;
        for _ in 0..3 {
            world.home.wire.crash();
            world.pass(Duration::from_secs(40)).await?;
        }
        world.pass(A_WHILE).await?;
        assert_eq!((world.home.vms().len(), held(world).len()), (7, 43));
        assert_eq!(
            quota_status(world)?["summary"],
            json!({ "machines": "7/7", "vcpus": "28", "memoryMiB": "28672", "diskGiB": "140" })
        );
        in_phase(world, "alpha", "OverQuota").await.map(drop)
    });
}

#[test]
fn inherited_sizes_count_and_a_held_machine_starts_as_soon_as_there_is_room() {
    for (resource, limit, each) in [
        ("vcpus", 5, 2),
        ("memoryMiB", 5000, 2048),
        ("diskGiB", 25, 10),
    ] {
        play(async |world| {
            world
                .home
                .add_quota(NAMESPACE, &json!({ resource: limit }))?;
            add_alpha(world, &json!({}), &inherited())?;
            world.home.add_machine("alpha-1", &inherited())?;
            world.settle().await?;
            world.home.add_machine("alpha-2", &inherited())?;
            let figures = format!(
                "{resource} {each} with room for {} of {limit}",
                limit - 2 * each
            );
            assert_mentions(
                machine_says(world, "alpha-2", "QuotaExceeded")
                    .await?
                    .message(),
                &[&figures],
            );
            // By now the backoff has grown, so the controller retries only every few minutes.
            world.pass(A_WHILE).await?;
            world.home.delete(Kind::Machine, "alpha-0");
            gone(world, Kind::ProxmoxMachine, "alpha-0").await?;
            world.pass(Duration::from_secs(1)).await?;
            assert_eq!(machine(world, "alpha-2")?.reason(), "Cloning");
            Ok(())
        });
    }
}

#[test]
fn lowering_a_quota_touches_no_machine() {
    play(async |world| {
        world.home.add_cluster_of("alpha", 3)?;
        world.settle().await?;
        let writes = proxmox_writes(world);
        world.home.add_quota(NAMESPACE, &json!({ "machines": 1 }))?;
        says(world, Kind::ProxmoxQuota, NAMESPACE, "QuotaExceeded").await?;
        world.pass(A_WHILE).await?;
        world.settle().await?;
        assert_eq!(proxmox_writes(world), writes);
        assert_mentions(
            &world.home.metrics(),
            &[r#"capve_quota_used{quota="team",tenant="team",resource="machines"} 3"#],
        );
        Ok(())
    });
}

#[test]
fn only_a_rollouts_extra_machine_may_use_the_allowance() {
    play(async |world| {
        world.home.add_quota(NAMESPACE, &json!({ "machines": 3 }))?;
        world.home.add_cluster_of("alpha", 3)?;
        world.settle().await?;
        add_workers(world, 3..=4)?;
        // The control plane's rollout does not allow more workers.
        outdate(world, "alpha-0");
        world.pass(A_WHILE).await?;
        assert_eq!(held(world).len(), 2);
        for name in ["alpha-1", "alpha-2"] {
            outdate(world, name);
        }
        world.pass(A_WHILE).await?;
        assert_eq!((world.home.vms().len(), held(world).len()), (4, 1));
        for name in ["alpha-1", "alpha-2"] {
            world.home.delete(Kind::Machine, name);
        }
        world.settle().await
    });
}

#[test]
fn a_resize_counts_and_frees_nothing_until_it_has_taken_effect() {
    play(async |world| {
        world
            .home
            .add_quota(NAMESPACE, &json!({ "vcpus": 8, "diskGiB": 45 }))?;
        world.home.add_cluster_of("alpha", 2)?;
        world.settle().await?;
        edit(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            &json!({ "numCores": 2 }),
        );
        condition_says(world, "alpha-0", "SizeApplied", "RestartPending").await?;
        edit(
            world,
            Kind::ProxmoxMachine,
            "alpha-1",
            &json!({ "numCores": 6 }),
        );
        let message =
            condition_says(world, "alpha-1", "VirtualMachineSynced", "QuotaExceeded").await?;
        assert_mentions(&message, &["the resize needs vcpus 2 with room for 0 of 8"]);
        let vmid = vm(world, "alpha-0")?.vmid;
        world.act(Action::Stop { vmid })?;
        world.act(Action::Start { vmid })?;
        condition_says(world, "alpha-1", "SizeApplied", "RestartPending").await?;

        edit(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            &json!({ "disks": { "bootVolume": { "sizeGb": 26 } } }),
        );
        condition_says(world, "alpha-0", "VirtualMachineSynced", "QuotaExceeded").await?;
        assert_mentions(&vm(world, "alpha-0")?.config["scsi0"], &["size=20G"]);
        Ok(())
    });
}

#[test]
fn an_edit_while_the_vm_is_being_cloned_is_held_to_the_quota_too() {
    play(async |world| {
        world.home.add_quota(NAMESPACE, &json!({ "vcpus": 4 }))?;
        add_alpha(world, &json!({}), &json!({}))?;
        machine_says(world, "alpha-0", "Cloning").await?;
        edit(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            &json!({ "numCores": 32 }),
        );
        machine_says(world, "alpha-0", "QuotaExceeded")
            .await
            .map(drop)
    });
}

#[test]
fn a_quota_for_one_site_counts_only_the_machines_there() {
    play(async |world| {
        world.add_site("east", &json!([{ "namespaces": ["*"] }]))?;
        world.home.add_quota(NAMESPACE, &json!({ "machines": 1 }))?;
        edit(
            world,
            Kind::ProxmoxQuota,
            NAMESPACE,
            &json!({ "siteRef": { "name": "east" } }),
        );
        world.home.add_cluster_of("beta", 2)?;
        add_alpha(world, &at_site("east"), &json!({}))?;
        world.settle().await?;
        add_workers(world, 1..=1)?;
        machine_says(world, "alpha-1", "QuotaExceeded").await?;
        assert_eq!(quota_status(world)?["used"]["machines"], 1);
        Ok(())
    });
}

#[test]
fn of_two_new_clusters_that_do_not_both_fit_one_is_admitted_whole_and_the_other_makes_nothing() {
    play(async |world| {
        world.home.add_quota(NAMESPACE, &json!({ "vcpus": 10 }))?;
        for cluster in ["alpha", "beta"] {
            order(world, cluster, 3)?;
            world
                .home
                .add_machine(&format!("{cluster}-1"), &inherited())?;
        }
        world.pass(Duration::from_mins(1)).await?;
        world.home.wire.crash();
        world.pass(A_WHILE).await?;
        let (refused, admitted): (Vec<_>, Vec<_>) = world
            .home
            .list(Kind::ProxmoxCluster)
            .into_iter()
            .partition(|it| !it.is_provisioned());
        let ([refused], [admitted]) = (&refused[..], &admitted[..]) else {
            anyhow::bail!("{} clusters were admitted", admitted.len());
        };
        assert_eq!(
            (&refused["status"]["phase"], world.home.vms().len()),
            (&json!("OverQuota"), 1)
        );
        assert_mentions(
            refused.message(),
            &["the cluster needs vcpus 6 with room for 4 of 10"],
        );
        assert_eq!(quota_status(world)?["reserved"]["vcpus"], 4);

        edit(
            world,
            Kind::MachineDeployment,
            admitted.name(),
            &json!({ "replicas": 2 }),
        );
        world.settle().await
    });
}

#[test]
fn room_that_is_kept_for_a_new_cluster_is_not_for_an_older_ones_machines() {
    play(async |world| {
        world.home.add_quota(NAMESPACE, &json!({ "machines": 3 }))?;
        one_machine(world).await?;
        order(world, "beta", 2)?;
        says(world, Kind::ProxmoxCluster, "beta", "Ready").await?;
        add_workers(world, 1..=1)?;
        machine_says(world, "alpha-1", "QuotaExceeded").await?;
        for name in ["beta-1", "beta-2"] {
            world.home.add_machine(name, &inherited())?;
            machine_says(world, name, "Ready").await?;
        }
        world.pass(Duration::from_mins(1)).await?;
        let beta = world
            .home
            .find(Kind::ProxmoxCluster, "beta")
            .context("no cluster")?;
        assert!(beta["metadata"]["annotations"]["capve.cluster.x-k8s.io/admitted"].is_null());
        Ok(())
    });
}

#[test]
fn a_record_that_cannot_be_read_frees_no_quota() {
    play(async |world| {
        world.home.add_quota(NAMESPACE, &json!({ "machines": 1 }))?;
        one_machine(world).await?;
        annotate(world, Kind::ProxmoxMachine, "alpha-0", "record", "{");
        world.home.wire.crash();
        world.home.add_machine("alpha-1", &json!({}))?;
        assert_mentions(
            machine_says(world, "alpha-1", "QuotaExceeded")
                .await?
                .message(),
            &["team/alpha-0"],
        );
        Ok(())
    });
}
