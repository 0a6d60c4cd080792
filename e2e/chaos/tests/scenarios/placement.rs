//! Where machines go.

use crate::support::*;

/// A site whose hosts have 8 GiB and no guests.
fn small_hosts() -> Layout {
    let mut layout = Layout::default();
    layout.site.vms.retain(|vm| vm.vmid == TEMPLATE_VMID);
    layout
        .site
        .nodes
        .iter_mut()
        .for_each(|host| host.memory_mib = 8192);
    layout
}

#[test]
fn a_full_host_reports_its_memory_use_and_takes_the_machine_once_there_is_room() {
    let makes_room: [fn(&World); 2] = [
        |world| world.act(Action::Delete { vmid: 500 }).unwrap(),
        |world| {
            let hints = json!({ "spec": { "schedulerHints": { "memoryAdjustment": 200 } } });
            world.home.merge(Kind::ProxmoxCluster, "alpha", &hints);
        },
    ];
    for make_room in makes_room {
        let mut layout = small_hosts();
        layout
            .site
            .vms
            .push(VmSpec::new(500, "pve2", "idle").with("memory", "8192"));
        play_in(layout, async |world| {
            add_alpha(world, &json!({ "allowedNodes": ["pve2"] }), &json!({}))?;
            let blocked = machine_says(world, "alpha-0", "InsufficientMemory").await?;
            assert_mentions(blocked.message(), &["pve2", "8192", "memoryAdjustment"]);
            assert_eq!(proxmox_writes(world), [""; 0]);
            make_room(world);
            world.settle().await
        });
    }
}

#[test]
fn a_templates_memory_is_not_counted() {
    let mut layout = small_hosts();
    layout.site.vms[0]
        .config
        .insert("memory".to_owned(), "65536".to_owned());
    play_in(layout, async |world| {
        add_alpha(
            world,
            &json!({ "allowedNodes": ["pve1"] }),
            &json!({ "memoryMiB": 1024 }),
        )?;
        world.settle().await?;
        assert_eq!(vm(world, "alpha-0")?.memory_mib(), 1024);
        Ok(())
    });
}

#[test]
fn machines_created_in_the_same_moment_are_spread() {
    play(async |world| {
        world.home.add_cluster("alpha", &json!({}))?;
        for number in 1..=6 {
            world
                .home
                .add_machine(&format!("alpha-{number}"), &json!({}))?;
        }
        world.settle().await?;
        assert_eq!(
            hosts(world),
            ["pve1", "pve1", "pve2", "pve2", "pve3", "pve3"]
        );
        Ok(())
    });
}

#[test]
fn machines_being_created_count_against_a_hosts_memory() {
    play_in(small_hosts(), async |world| {
        world.home.add_cluster_of("alpha", 7)?;
        world.pass(Duration::from_secs(10)).await?;
        world.home.wire.crash();
        world.pass(A_WHILE).await?;
        assert_eq!(
            hosts(world),
            ["pve1", "pve1", "pve2", "pve2", "pve3", "pve3"]
        );
        Ok(())
    });
}

#[test]
fn machines_avoid_a_host_that_is_off() {
    play(async |world| {
        world.act(Action::HostDown {
            node: "pve3".to_owned(),
        })?;
        world.home.add_cluster_of("alpha", 4)?;
        world.settle().await?;
        assert!(hosts(world).iter().all(|host| host != "pve3"));
        Ok(())
    });
}

#[test]
fn hosts_in_maintenance_get_no_machine_and_each_says_why() {
    play(async |world| {
        world.act(Action::Maintenance {
            node: "pve2".into(),
            on: true,
        })?;
        world.act(Action::HostDown {
            node: "pve3".into(),
        })?;
        add_alpha(world, &json!({ "maintenanceNodes": ["pve1"] }), &json!({}))?;
        let blocked = world
            .until("three lines", || {
                machine(world, "alpha-0")
                    .ok()
                    .filter(|it| it.message().contains("pve3 is offline"))
            })
            .await?;
        assert_eq!(
            (blocked.reason(), blocked.message().lines().count()),
            ("HostInMaintenance", 3)
        );
        world.act(Action::Maintenance {
            node: "pve2".into(),
            on: false,
        })?;
        world.settle().await?;
        assert_eq!(hosts(world), ["pve2"]);
        Ok(())
    });
}

#[test]
fn required_anti_affinity_blocks_a_machine_until_the_other_is_being_replaced() {
    play(async |world| {
        let hints = json!({ "controlPlaneAntiAffinity": "Required" });
        add_alpha(
            world,
            &json!({ "allowedNodes": ["pve2"], "schedulerHints": hints }),
            &json!({}),
        )?;
        world.settle().await?;
        world.home.add_machine("alpha-1", &json!({}))?;
        let label = json!({ "metadata": { "labels": { "cluster.x-k8s.io/control-plane": "" } } });
        world.home.merge(Kind::ProxmoxMachine, "alpha-1", &label);
        machine_says(world, "alpha-1", "AntiAffinityUnmet").await?;
        outdate(world, "alpha-0");
        world.settle().await
    });
}

#[test]
fn balancing_cpus_fills_hosts_by_their_cores_and_not_their_memory() {
    let mut layout = small_hosts();
    for (host, (cores, memory_mib)) in
        layout
            .site
            .nodes
            .iter_mut()
            .zip([(32, 1 << 20), (64, 1 << 17), (32, 1 << 17)])
    {
        (host.cores, host.memory_mib) = (cores, memory_mib);
    }
    play_in(layout, async |world| {
        world
            .home
            .add_cluster("alpha", &json!({ "schedulerHints": { "balance": "CPU" } }))?;
        (1..=12).try_for_each(|number| {
            world
                .home
                .add_machine(&format!("alpha-{number}"), &json!({}))
        })?;
        world.settle().await?;
        let counts = HOSTS.map(|name| hosts(world).iter().filter(|host| *host == name).count());
        assert_eq!(counts, [3, 6, 3]);
        Ok(())
    });
}
