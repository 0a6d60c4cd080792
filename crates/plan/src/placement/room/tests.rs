use capve_proxmox::VmRow;

use super::*;
use crate::fixtures::{HOST_MIB, berth, inventory, mark, row, storage, vmid};

fn demand(memory_mib: u64, hosts: &[&str]) -> Demand {
    Demand {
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
            .map(|name| Ok(berth(name, memory_mib)))
            .collect(),
    }
}

fn each_berth(mut demand: Demand, change: impl Fn(&mut Berth)) -> Demand {
    demand.candidates.iter_mut().flatten().for_each(change);
    demand
}

fn guest(id: u32, on: &str, memory_mib: u64) -> VmRow {
    VmRow {
        memory_bytes: Some(memory_mib << 20),
        ..row(id, on)
    }
}

/// Places machines one after another while the inventory shows none of them.
fn fill(demand: &Demand, inventory: &Inventory, count: u32) -> (Vec<String>, Option<Why>) {
    let mut bookings = Vec::new();
    let mut refusal = None;
    for number in 0..count {
        match place(demand, inventory, bookings.iter(), None) {
            Ok(berth) => bookings.push(Booking::tentative(vmid(500 + number), berth, demand)),
            Err(why) => refusal = Some(why),
        }
    }
    (
        bookings
            .iter()
            .map(|booking| booking.host.to_string())
            .collect(),
        refusal,
    )
}

#[test]
fn spreads_first_and_then_prefers_free_memory() {
    let busy = inventory([guest(100, "pve1", 4096)]);
    let (hosts, _) = fill(&demand(1024, &["pve1", "pve2", "pve3"]), &busy, 4);
    assert_eq!(hosts, ["pve2", "pve3", "pve1", "pve2"]);
}

#[test]
fn machines_on_their_way_never_overbook_a_host() {
    let (hosts, refusal) = fill(&demand(HOST_MIB / 2, &["pve1"]), &inventory([]), 3);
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
        let demand = Demand {
            hints: SchedulerHints {
                memory_adjustment: Some(memory_adjustment),
                ..SchedulerHints::default()
            },
            ..demand(HOST_MIB / 2, &["pve1"])
        };
        fill(&demand, &inventory([]), 10).0.len()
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
        fill(&demand(1024, &["pve1"]), &inventory([template]), 1).0,
        ["pve1"]
    );
}

#[test]
fn each_deployment_is_spread_whatever_the_others_do() {
    let (mut demand, inventory) = (demand(512, &["pve1", "pve2"]), inventory([]));
    let others = [500, 501].map(|id| Booking::tentative(vmid(id), &berth("pve1", 512), &demand));
    demand.group.deployment = Some("gpu".into());
    let own = Booking::tentative(vmid(502), &berth("pve2", 512), &demand);
    let chosen = place(&demand, &inventory, others.iter().chain([&own]), None).unwrap();
    assert_eq!(chosen.host.as_str(), "pve1");
}

#[test]
fn domains_are_filled_evenly_however_many_hosts_they_have() {
    let in_domains = each_berth(demand(512, &["pve1", "pve2", "pve3"]), |berth| {
        berth.domain = Some(
            if berth.host.as_str() == "pve3" {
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
    let mut demand = demand(256, &["pve1", "pve2", "pve3"]);
    demand.hints.balance = Some(Balance::Cpu);
    let hosts = fill(&demand, &inventory, 32).0;
    let counts =
        ["pve1", "pve2", "pve3"].map(|name| hosts.iter().filter(|host| *host == name).count());
    assert_eq!(counts, [16, 8, 8]);
}

#[test]
fn cpus_limit_a_host_by_the_adjustment_and_a_vm_by_their_number() {
    let mut limited = each_berth(demand(256, &["pve1"]), |berth| berth.sizes.cores = 4);
    limited.hints.cpu_adjustment = Some(150);
    let (hosts, refusal) = fill(&limited, &inventory([]), 5);
    assert_eq!(
        (hosts.len(), refusal.unwrap().reason),
        (3, Reason::InsufficientCPU)
    );
    let huge = each_berth(demand(256, &["pve1"]), |berth| berth.sizes.cores = 9);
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
        let demand = each_berth(demand(256, &["pve1", "pve2"]), |berth| {
            berth.space = vec![(disks.clone(), 10)];
        });
        let (hosts, refusal) = fill(&demand, &inventory([]), 5);
        assert_eq!(
            (hosts.len(), refusal.unwrap().reason),
            (fitting, Reason::StorageFull)
        );
    }
}

#[test]
fn with_no_device_left_each_host_has_a_line() {
    let demand = each_berth(demand(256, &["pve1", "pve2"]), |berth| {
        berth.devices = vec!["gpu".into(); 2];
        berth.devices_on_host = [("gpu".into(), Supply::Total(3))].into();
    });
    let (hosts, refusal) = fill(&demand, &inventory([]), 3);
    let refusal = refusal.unwrap();
    assert_eq!(
        (hosts.len(), refusal.reason),
        (2, Reason::InsufficientDevices)
    );
    let starts: Vec<_> = refusal.message.lines().map(|line| &line[..4]).collect();
    assert_eq!(starts, ["pve1", "pve2"]);
}

#[test]
fn a_required_distance_yields_only_to_machines_that_are_being_replaced() {
    let mut demand = demand(256, &["pve1", "pve2"]);
    demand.group.role = Role::ControlPlane;
    assert_eq!(fill(&demand, &inventory([]), 3).0.len(), 3);
    demand.hints.control_plane_anti_affinity = Some(AntiAffinity::Required);
    assert_eq!(
        fill(&demand, &inventory([]), 3).1.unwrap().reason,
        Reason::AntiAffinityUnmet
    );
    demand.outgoing.insert(vmid(501));
    assert_eq!(fill(&demand, &inventory([]), 4).0, ["pve1", "pve2", "pve2"]);
}

#[test]
fn a_vm_may_grow_into_the_room_that_the_others_leave() {
    let inventory = inventory([guest(100, "pve1", HOST_MIB / 2), guest(500, "pve1", 1024)]);
    let fits = |memory_mib| {
        let from = berth("pve1", 1024);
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
