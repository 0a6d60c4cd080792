use std::collections::BTreeSet;

use capve_proxmox::VmRow;

use super::*;
use crate::{
    fixtures::{HOST_MIB, candidate, inventory, mark, row, storage, vmid},
    scheduler::Group,
};

fn requirements(memory_mib: u64, hosts: &[&str]) -> Requirements {
    Requirements {
        group: Group {
            cluster: mark().cluster,
            role: Role::Worker,
            deployment: None,
        },
        site: None,
        outgoing: BTreeSet::new(),
        failed_hosts: BTreeSet::new(),
        hints: SchedulerHints::default(),
        candidates: hosts
            .iter()
            .map(|name| Ok(candidate(name, memory_mib)))
            .collect(),
    }
}

fn each_candidate(mut requirements: Requirements, change: impl Fn(&mut Candidate)) -> Requirements {
    requirements
        .candidates
        .iter_mut()
        .flatten()
        .for_each(change);
    requirements
}

fn guest(id: u32, on: &str, memory_mib: u64) -> VmRow {
    VmRow {
        memory_bytes: Some(memory_mib << 20),
        ..row(id, on)
    }
}

/// Places machines one after another while the inventory shows none of them.
fn fill(
    requirements: &Requirements,
    inventory: &Inventory,
    count: u32,
) -> (Vec<String>, Option<Cause>) {
    let mut reservations = Vec::new();
    let mut refusal = None;
    for number in 0..count {
        match place(requirements, inventory, reservations.iter(), None) {
            Ok(candidate) => reservations.push(Reservation::tentative(
                vmid(500 + number),
                candidate,
                requirements,
            )),
            Err(cause) => refusal = Some(cause),
        }
    }
    (
        reservations
            .iter()
            .map(|reservation| reservation.host.to_string())
            .collect(),
        refusal,
    )
}

#[test]
fn spreads_first_and_then_prefers_free_memory() {
    let busy = inventory([guest(100, "pve1", 4096)]);
    let (hosts, _) = fill(&requirements(1024, &["pve1", "pve2", "pve3"]), &busy, 4);
    assert_eq!(hosts, ["pve2", "pve3", "pve1", "pve2"]);
}

#[test]
fn reservations_never_overcommit_a_host() {
    let (hosts, refusal) = fill(&requirements(HOST_MIB / 2, &["pve1"]), &inventory([]), 3);
    assert_eq!(hosts.len(), 2);
    let refusal = refusal.unwrap();
    assert_eq!(refusal.reason, Reason::InsufficientMemory);
    assert!(
        refusal
            .message
            .contains("guests have 16384 MiB of the 16384 MiB")
    );
    assert!(refusal.message.contains("memoryAdjustment"));
}

#[test]
fn the_adjustment_scales_the_limit_and_zero_lifts_it() {
    let placed = |memory_adjustment| {
        let requirements = Requirements {
            hints: SchedulerHints {
                memory_adjustment: Some(memory_adjustment),
                ..SchedulerHints::default()
            },
            ..requirements(HOST_MIB / 2, &["pve1"])
        };
        fill(&requirements, &inventory([]), 10).0.len()
    };
    assert_eq!([50, 300, 0].map(placed), [1, 6, 10]);
}

#[test]
fn templates_take_no_memory() {
    let template = VmRow {
        is_template: true,
        ..guest(100, "pve1", 2 * HOST_MIB)
    };
    assert_eq!(
        fill(&requirements(1024, &["pve1"]), &inventory([template]), 1).0,
        ["pve1"]
    );
}

#[test]
fn each_deployment_is_spread_whatever_the_others_do() {
    let (mut requirements, inventory) = (requirements(512, &["pve1", "pve2"]), inventory([]));
    let others = [500, 501]
        .map(|id| Reservation::tentative(vmid(id), &candidate("pve1", 512), &requirements));
    requirements.group.deployment = Some("gpu".into());
    let own = Reservation::tentative(vmid(502), &candidate("pve2", 512), &requirements);
    let chosen = place(&requirements, &inventory, others.iter().chain([&own]), None).unwrap();
    assert_eq!(chosen.host.as_str(), "pve1");
}

#[test]
fn domains_are_filled_evenly_however_many_hosts_they_have() {
    let in_domains = each_candidate(requirements(512, &["pve1", "pve2", "pve3"]), |candidate| {
        candidate.domain = Some(
            if candidate.host.as_str() == "pve3" {
                "small"
            } else {
                "large"
            }
            .into(),
        );
    });
    assert_eq!(
        fill(&in_domains, &inventory([]), 4).0,
        ["pve1", "pve3", "pve2", "pve3"]
    );
}

#[test]
fn balancing_cpus_keeps_vcpus_for_each_core_close() {
    let mut inventory = inventory([]);
    inventory.resources.nodes[0].cpus = Some(16);
    inventory.resources.nodes[1].memory_bytes = Some(1 << 40);
    let mut requirements = requirements(256, &["pve1", "pve2", "pve3"]);
    requirements.hints.balance = Some(Balance::Cpu);
    let hosts = fill(&requirements, &inventory, 32).0;
    let counts =
        ["pve1", "pve2", "pve3"].map(|name| hosts.iter().filter(|host| *host == name).count());
    assert_eq!(counts, [16, 8, 8]);
}

#[test]
fn cpus_limit_a_host_by_the_adjustment_and_a_vm_by_their_number() {
    let mut limited = each_candidate(requirements(256, &["pve1"]), |candidate| {
        candidate.sizes.cores = 4;
    });
    limited.hints.cpu_adjustment = Some(150);
    let (hosts, refusal) = fill(&limited, &inventory([]), 5);
    assert_eq!(
        (hosts.len(), refusal.unwrap().reason),
        (3, Reason::InsufficientCPU)
    );
    let huge = each_candidate(requirements(256, &["pve1"]), |candidate| {
        candidate.sizes.cores = 9;
    });
    assert_eq!(
        fill(&huge, &inventory([]), 1).1.unwrap().reason,
        Reason::InsufficientCPU
    );
}

#[test]
fn shared_space_is_counted_over_all_hosts_and_local_space_on_each() {
    for (is_shared, fitting) in [(true, 2), (false, 4)] {
        let disks = capve_proxmox::Storage {
            available_bytes: Some(25),
            ..storage("disks", "images", is_shared)
        };
        let requirements = each_candidate(requirements(256, &["pve1", "pve2"]), |candidate| {
            candidate.space = vec![(disks.clone(), 10)];
        });
        let (hosts, refusal) = fill(&requirements, &inventory([]), 5);
        assert_eq!(
            (hosts.len(), refusal.unwrap().reason),
            (fitting, Reason::StorageFull)
        );
    }
}

#[test]
fn with_no_device_left_each_host_has_a_line() {
    let requirements = each_candidate(requirements(256, &["pve1", "pve2"]), |candidate| {
        candidate.devices = vec!["gpu".into(); 2];
        candidate.devices_on_host = [("gpu".into(), Supply::Total(3))].into();
    });
    let (hosts, refusal) = fill(&requirements, &inventory([]), 3);
    let refusal = refusal.unwrap();
    assert_eq!(
        (hosts.len(), refusal.reason),
        (2, Reason::InsufficientDevices)
    );
    let starts: Vec<_> = refusal.message.lines().map(|line| &line[..4]).collect();
    assert_eq!(starts, ["pve1", "pve2"]);
}

#[test]
fn required_anti_affinity_ignores_only_machines_that_are_being_replaced() {
    let mut requirements = requirements(256, &["pve1", "pve2"]);
    requirements.group.role = Role::ControlPlane;
    assert_eq!(fill(&requirements, &inventory([]), 3).0.len(), 3);
    requirements.hints.control_plane_anti_affinity = Some(AntiAffinity::Required);
    assert_eq!(
        fill(&requirements, &inventory([]), 3).1.unwrap().reason,
        Reason::AntiAffinityUnmet
    );
    requirements.outgoing.insert(vmid(501));
    assert_eq!(
        fill(&requirements, &inventory([]), 4).0,
        ["pve1", "pve2", "pve2"]
    );
}

#[test]
fn a_vm_may_grow_into_the_room_that_the_others_leave() {
    let inventory = inventory([guest(100, "pve1", HOST_MIB / 2), guest(500, "pve1", 1024)]);
    let fits = |memory_mib| {
        let from = candidate("pve1", 1024);
        let to = Sizes {
            memory_mib,
            ..from.sizes
        };
        let growth = Growth {
            vmid: vmid(500),
            host: from.host,
            from: from.sizes,
            to,
            disk_gib: 0,
            hints: SchedulerHints::default(),
        };
        check_growth(&growth, &inventory, [].iter()).is_ok()
    };
    assert_eq!([HOST_MIB / 2, HOST_MIB / 2 + 8].map(fits), [true, false]);
}
