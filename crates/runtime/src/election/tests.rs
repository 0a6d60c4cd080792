use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::*;
use crate::mock_api::{self, Call, failure};

const TIMING: Timing = Timing {
    lease_duration: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    retry_period: Duration::from_secs(2),
};

#[derive(Clone, Copy, Debug, Default)]
enum Link {
    #[default]
    Up,
    Refusing,
    Hanging,
    LosingWriteReplies,
}

#[derive(Default)]
struct World {
    assigned: Option<Value>,
    version: u64,
    working: Vec<&'static str>,
    most_working: usize,
}

impl World {
    fn answer(&mut self, mut call: Call) -> (u16, Value) {
        let version = |assigned: &Value| assigned["metadata"]["resourceVersion"].clone();
        match (call.method.as_str(), &self.assigned) {
            ("GET", Some(assigned)) => (200, assigned.clone()),
            ("GET" | "PUT", None) => failure(404, "NotFound"),
            ("POST", Some(_)) => failure(409, "AlreadyExists"),
            ("PUT", Some(assigned)) if version(assigned) != version(&call.body) => {
                failure(409, "Conflict")
            }
            _ => {
                self.version += 1;
                call.body["metadata"]["resourceVersion"] = self.version.to_string().into();
                (200, self.assigned.insert(call.body).clone())
            }
        }
    }
}

type Shared = Arc<Mutex<World>>;

struct Working(Shared, &'static str);

impl Drop for Working {
    fn drop(&mut self) {
        self.0.lock().working.retain(|name| *name != self.1);
    }
}

struct Replica {
    link: Arc<Mutex<Link>>,
    stop: CancellationToken,
    outcome: JoinHandle<Result<(), LeadershipLost>>,
}

fn start(world: &Shared, name: &'static str) -> Replica {
    let (link, stop) = (Arc::<Mutex<Link>>::default(), CancellationToken::new());
    let client = mock_api::client({
        let (world, link) = (Arc::clone(world), Arc::clone(&link));
        move |call| match *link.lock() {
            Link::Refusing => Some(failure(503, "ServiceUnavailable")),
            Link::Hanging => None,
            Link::LosingWriteReplies if call.method != "GET" => {
                world.lock().answer(call);
                None
            }
            Link::Up | Link::LosingWriteReplies => Some(world.lock().answer(call)),
        }
    });
    let clock = Clock::Simulated(jiff::Timestamp::UNIX_EPOCH, Instant::now());
    let candidate = Candidate::new(client, "capmox-system", name.to_owned(), TIMING, clock);
    let world = Arc::clone(world);
    let work = async move {
        let _working = Working(Arc::clone(&world), name);
        {
            let mut world = world.lock();
            world.working.push(name);
            world.most_working = world.most_working.max(world.working.len());
        }
        std::future::pending::<()>().await;
    };
    let outcome = tokio::spawn({
        let stop = stop.clone();
        async move { candidate.lead(work, &stop).await }
    });
    Replica {
        link,
        stop,
        outcome,
    }
}

/// Who works once `seconds` of simulated time have passed.
async fn working_after(world: &Shared, seconds: u64) -> Vec<&'static str> {
    sleep(Duration::from_secs(seconds)).await;
    let world = world.lock();
    assert!(world.most_working <= 1, "two leaders worked at once");
    world.working.clone()
}

async fn leader_and_standby() -> (Shared, Replica, Replica) {
    let world = Shared::default();
    let a = start(&world, "a");
    assert_eq!(working_after(&world, 1).await, ["a"]);
    let b = start(&world, "b");
    assert_eq!(working_after(&world, 100).await, ["a"]);
    (world, a, b)
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_before_the_next_starts() {
    for link in [Link::Refusing, Link::Hanging, Link::LosingWriteReplies] {
        let (world, a, _b) = leader_and_standby().await;
        *a.link.lock() = link;
        assert_eq!(working_after(&world, 10).await, [""; 0], "{link:?}");
        assert_eq!(
            a.outcome.await.unwrap(),
            Err(LeadershipLost::Expired(TIMING.renew_deadline))
        );
        assert_eq!(working_after(&world, 20).await, ["b"], "{link:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_changes_nothing() {
    for link in [Link::Refusing, Link::Hanging, Link::LosingWriteReplies] {
        let (world, a, _b) = leader_and_standby().await;
        *a.link.lock() = link;
        working_after(&world, 4).await;
        *a.link.lock() = Link::Up;
        assert_eq!(working_after(&world, 60).await, ["a"], "{link:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_exits_hands_over_at_once() {
    let (world, a, _b) = leader_and_standby().await;
    a.stop.cancel();
    assert_eq!(a.outcome.await.unwrap(), Ok(()));
    assert_eq!(working_after(&world, 3).await, ["b"]);
    assert_eq!(
        world.lock().assigned.as_ref().unwrap()["spec"]["leaseTransitions"],
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_exits_leaves_the_lease_alone() {
    let (world, _a, b) = leader_and_standby().await;
    b.stop.cancel();
    assert_eq!(b.outcome.await.unwrap(), Ok(()));
    assert_eq!(
        world.lock().assigned.as_ref().unwrap()["spec"]["holderIdentity"],
        "a"
    );
}

#[tokio::test(start_paused = true)]
async fn deleting_the_lease_makes_no_second_leader() {
    let (world, _a, _b) = leader_and_standby().await;
    for pause in [3, 60] {
        world.lock().assigned = None;
        assert_eq!(working_after(&world, pause).await, ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_yields_to_another_name_and_a_rival_respects_its_duration() {
    let (world, a, _b) = leader_and_standby().await;
    world.lock().assigned.as_mut().unwrap()["spec"] =
        json!({ "holderIdentity": "capmox", "leaseDurationSeconds": 60 });
    assert_eq!(
        a.outcome.await.unwrap(),
        Err(LeadershipLost::Taken("capmox".to_owned()))
    );
    assert_eq!(working_after(&world, 55).await, [""; 0]);
    assert_eq!(working_after(&world, 10).await, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn of_many_that_start_together_one_leads() {
    let world = Shared::default();
    let _replicas = ["a", "b", "c"].map(|name| start(&world, name));
    assert_eq!(working_after(&world, 60).await.len(), 1);
}
