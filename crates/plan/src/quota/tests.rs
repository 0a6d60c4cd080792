use serde_json::json;

use super::*;
use crate::{annotation, scheduler::Role};

fn machines(count: u64) -> Usage {
    Usage {
        machines: count,
        ..Usage::default()
    }
}

#[test]
fn a_control_planes_odd_machine_may_go_to_any_of_its_sites() {
    let mut order = Order::default();
    order.add(
        3,
        &[(Some("east"), machines(1)), (Some("west"), machines(1))],
    );
    order.add(
        1,
        &[(Some("east"), machines(1)), (Some("east"), machines(1))],
    );
    assert_eq!(
        [None, Some("east"), Some("west"), Some("north")].map(|site| order.need(site).machines),
        [4, 3, 2, 0]
    );
}

#[test]
fn of_orders_that_together_exceed_the_quota_the_earlier_goes_first() {
    let quota =
        json!({ "metadata": {}, "spec": { "tenant": "blue", "limits": { "machines": 2 } } });
    let orders = [10, 20].map(|at| Order {
        at,
        total: machines(2),
        ..Order::default()
    });
    let account = Account {
        uncounted: None,
        quotas: &[Arc::new(serde_json::from_value(quota).unwrap())],
        charges: Vec::new(),
        orders: vec![(ClusterId(2), &orders[0]), (ClusterId(1), &orders[1])],
    };
    let fits = |cluster| {
        let group = Group {
            cluster: ClusterId(cluster),
            role: Role::Worker,
            deployment: None,
        };
        account
            .admit_machine(
                &Charge {
                    site: None,
                    group: &group,
                    usage: machines(1),
                    is_outgoing: false,
                },
                None,
            )
            .is_ok()
    };
    assert_eq!([1, 2, 3].map(fits), [false, true, false]);
}

#[test]
fn format_1_is_read_and_written_unchanged() {
    let usage = json!({ "machines": 1, "vcpus": 2, "memoryMiB": 3, "diskGiB": 4 });
    let stored = json!({ "format": "1", "at": 1000, "total": usage, "sites": { "east": usage } })
        .to_string();
    let metadata =
        serde_json::from_value(json!({ "annotations": { annotation::ADMITTED: stored } })).unwrap();
    assert_eq!(Order::of(&metadata).unwrap().to_annotation(), stored);
}
