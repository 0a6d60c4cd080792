//! Faults that strike calls, tasks, watches and the manager's process.

use std::time::Duration;

use capve_sim::faults::{Fault, Rule};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::{Happening, Storm, fired, workload};
use crate::{
    kubernetes::Kind,
    recorder,
    wire::{Fate, Peer},
    world::HOME_TOKEN,
};

/// No call is held up for longer than Proxmox's proxy would hold it.
const MAX_DELAY: Duration = Duration::from_secs(30);

/// How long a client must wait before it can tell a dead watch from a quiet one.
const SILENT_WATCH: Duration = Duration::from_mins(5);

type Route = (&'static str, &'static str);

const CLONE: Route = ("POST", "/nodes/{node}/qemu/{vmid}/clone");
const START: Route = ("POST", "/nodes/{node}/qemu/{vmid}/status/start");
const DESTROY: Route = ("DELETE", "/nodes/{node}/qemu/{vmid}");
/// The calls that start tasks. The clone, where most can go wrong, counts twice.
const TASKS: [Route; 8] = [
    CLONE,
    CLONE,
    DESTROY,
    ("PUT", "/nodes/{node}/qemu/{vmid}/resize"),
    START,
    ("POST", "/nodes/{node}/qemu/{vmid}/status/shutdown"),
    ("POST", "/nodes/{node}/storage/{storage}/upload"),
    ("DELETE", "/nodes/{node}/storage/{storage}/content/{volume}"),
];

/// The task calls that are made only on an equipped site.
const FURTHER_TASKS: [Route; 4] = [
    ("POST", "/nodes/{node}/storage/{storage}/download-url"),
    ("POST", "/nodes/{node}/qemu"),
    ("POST", "/nodes/{node}/qemu/{vmid}/template"),
    ("POST", "/nodes/{node}/qemu/{vmid}/migrate"),
];

pub(super) const FAULTS: &[Happening] = &[
    |storm| {
        any_call(storm, |rng| Fault::FailBefore {
            status: if rng.bool() { 500 } else { 595 },
        })
    },
    |storm| {
        any_call(storm, |rng| Fault::FailAfter {
            status: rng.u16(596..=599),
        })
    },
    |storm| any_call(storm, |_| Fault::FailAfter { status: 500 }),
    |storm| {
        any_call(storm, |rng| Fault::Drop {
            takes_effect: rng.bool(),
        })
    },
    |storm| {
        any_call(storm, |_| Fault::Garble {
            body: "<html>Bad Gateway".to_owned(),
        })
    },
    |storm| {
        any_call(storm, |rng| Fault::Hang {
            duration: Duration::from_secs(rng.u64(1..90)),
            takes_effect: rng.bool(),
        })
    },
    |storm| task(storm, &TASKS, Fault::TaskFails),
    |storm| task(storm, &TASKS, Fault::TaskKilled),
    |storm| task(storm, &TASKS, Fault::TaskWarns),
    |storm| task(storm, &TASKS, Fault::LockTimeout),
    |storm| task(storm, &[START], Fault::QemuExits),
    |storm| task(storm, &[START], Fault::LateCleanup),
    leak_disks,
    strand_a_clone,
    |storm| {
        let duration = storm.up_to(Duration::from_mins(6));
        task(storm, &TASKS, Fault::TaskSlow { duration })
    },
    |storm| {
        storm
            .take_spare_vmid()
            .and_then(|()| task(storm, &[CLONE], Fault::VmidTaken))
    },
    |storm| {
        storm
            .take_spare_vmid()
            .and_then(|()| task(storm, &[CLONE], Fault::VmidTakenInTask))
    },
    |storm| on_the_wire(storm, Peer::Proxmox, Fate::CrashBefore),
    |storm| on_the_wire(storm, Peer::Proxmox, Fate::CrashAfter),
    |storm| delay(storm, Peer::Proxmox),
    |storm| on_the_wire(storm, Peer::Kubernetes, Fate::CrashBefore),
    |storm| on_the_wire(storm, Peer::Kubernetes, Fate::CrashAfter),
    |storm| on_the_wire(storm, Peer::Kubernetes, Fate::Fails),
    |storm| on_the_wire(storm, Peer::Kubernetes, Fate::Conflicts),
    |storm| on_the_wire(storm, Peer::Kubernetes, Fate::LosesReply),
    |storm| {
        storm.aftermath = SILENT_WATCH;
        on_the_wire(storm, Peer::Kubernetes, Fate::Hangs)
    },
    |storm| delay(storm, Peer::Kubernetes),
    |storm| {
        fired("Manager: killed");
        storm.world.home.wire.crash();
        Some(())
    },
    |storm| lag(storm).map(|()| fired("Kubernetes: a watch lags")),
    |storm| {
        lag(storm)?;
        fired("Kubernetes: a watch misses events");
        storm.later(|world| world.home.server.compact());
        Some(())
    },
    |storm| {
        fired("Kubernetes: away");
        let ends = Instant::now() + storm.up_to(Duration::from_mins(2));
        let is_away = move |peer| peer == Peer::Kubernetes && Instant::now() < ends;
        storm
            .world
            .home
            .wire
            .intercept(move |call| is_away(call.peer).then_some(Fate::Fails));
        storm.world.home.server.cut_watches();
        Some(())
    },
];

fn inject(storm: &Storm, rule: Rule) {
    recorder::note(|| format!("RULE {:?} on {:?}", rule.fault, rule.route));
    storm.world.site.inject(rule.by(HOME_TOKEN));
}

/// Strikes either one call that starts a task, or a few calls of any kind.
fn any_call(storm: &mut Storm, fault: fn(&mut fastrand::Rng) -> Fault) -> Option<()> {
    let fault = fault(&mut storm.rng);
    if storm.rng.bool() {
        return task(storm, &TASKS, fault);
    }
    let rule = Rule::new(fault)
        .chance(storm.rng.f64())
        .times(storm.rng.u64(1..12));
    inject(storm, rule);
    Some(())
}

fn task(storm: &mut Storm, routes: &[Route], fault: Fault) -> Option<()> {
    let is_further = routes == TASKS && storm.world.layout().is_equipped && storm.rng.bool();
    let (method, route) = storm.pick(if is_further { &FURTHER_TASKS } else { routes })?;
    let rule = Rule::new(fault).on(method, route).nth(storm.rng.u64(1..=2));
    inject(storm, rule);
    Some(())
}

/// Applies `fate` to a few of the next calls, more often to writes than to reads.
fn on_the_wire(storm: &mut Storm, peer: Peer, fate: Fate) -> Option<()> {
    let mut left = storm.pick(&[1, 1, 2, 5])?;
    let mut rng = storm.rng.fork();
    storm.world.home.wire.intercept(move |call| {
        let odds = if call.is_write() { 4 } else { 20 };
        // A conflict on a create or a delete would falsely say that another object exists.
        let applies = call.peer == peer && (call.method == "PATCH" || fate != Fate::Conflicts);
        (applies && left > 0 && rng.u8(..odds) == 0).then(|| {
            left -= 1;
            fate
        })
    });
    Some(())
}

fn delay(storm: &mut Storm, peer: Peer) -> Option<()> {
    let delay = MAX_DELAY.mul_f64(storm.rng.f64());
    on_the_wire(storm, peer, Fate::Delayed(delay))
}

fn lag(storm: &mut Storm) -> Option<()> {
    let (kind, time) = (storm.pick(&Kind::ALL)?, storm.up_to(Duration::from_mins(2)));
    recorder::note(|| format!("the watches of {kind:?} stall for {time:?}"));
    storm.world.home.server.stall_watches(kind, time);
    Some(())
}

/// Leaks disks, but only where the provider can clean them up. A pool's token cannot see them, and
/// in a tight range a new VM soon has disks of the same names.
fn leak_disks(storm: &mut Storm) -> Option<()> {
    let has_room = storm.world.layout().vmids.is_none();
    has_room.then(|| task(storm, &[DESTROY], Fault::DisksLeak))?
}

/// Holds up a new machine's clone call, breaks its connection or kills the manager meanwhile, and
/// deletes the machine. Chance alone seldom brings the three together.
fn strand_a_clone(storm: &mut Storm) -> Option<()> {
    let name = workload::new_machine(storm)?;
    let (home, delay) = (storm.world.home.clone(), MAX_DELAY.mul_f64(storm.rng.f64()));
    let crashes = storm.rng.u8(..3) == 0;
    let fate = if crashes {
        Fate::Delayed(delay)
    } else {
        Fate::Lingers(delay)
    };
    let (sent, on_its_way) = oneshot::channel();
    let (mut sent, parameter) = (Some(sent), format!("name={name}"));
    home.wire.intercept(move |call| {
        let is_it = call.path.ends_with("/clone")
            && String::from_utf8_lossy(&call.body).contains(&parameter);
        sent.take_if(|_| is_it)?.send(()).ok()?;
        Some(fate)
    });
    storm.endings.spawn(async move {
        if let Ok(Ok(())) = timeout(MAX_DELAY, on_its_way).await {
            fired("User: deletes a Machine whose clone call is on its way");
            if crashes {
                home.wire.crash();
            }
            home.delete(Kind::Machine, &name);
        }
    });
    Some(())
}
