//! The link from a manager to Kubernetes and Proxmox, on which calls are delayed, lost and counted.

use std::{fmt, future, sync::Arc, time::Duration};

use bytes::Bytes;
use http::Method;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::recorder;

/// The server that a manager calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// The manager's API server.
    Kubernetes,
    /// Proxmox.
    Proxmox,
}

/// One call of a manager.
#[derive(Clone, Debug)]
pub struct Call {
    /// The server that receives the call.
    pub peer: Peer,
    /// The HTTP method.
    pub method: Method,
    /// The path, with the query for Proxmox.
    pub path: String,
    /// The request body.
    pub body: Bytes,
    /// When the call was served or dropped.
    ended: Option<Instant>,
}

impl Call {
    pub(crate) fn new(peer: Peer, method: &Method, path: &str, body: &Bytes) -> Self {
        Self {
            peer,
            method: method.clone(),
            path: path.to_owned(),
            body: body.clone(),
            ended: None,
        }
    }

    /// Whether the call asks for a change. Guest agent queries are POSTs, but change nothing.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.path.contains("/agent/")
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

/// What can happen to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The call fails and has no effect.
    Fails,
    /// Kubernetes answers that the object has changed.
    Conflicts,
    /// The call takes effect, and the reply is lost.
    LosesReply,
    /// The call is dropped, and no reply ever comes.
    Hangs,
    /// The call is delayed, and arrives even if the manager has died by then.
    Delayed(Duration),
    /// The connection breaks at once, but the call still arrives after this time.
    Lingers(Duration),
    /// The manager dies just before making the call.
    CrashBefore,
    /// The call takes effect, and the manager dies before the reply arrives.
    CrashAfter,
}

impl Fate {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fails => "fails",
            Self::Conflicts => "conflicts",
            Self::LosesReply => "loses its reply",
            Self::Hangs => "hangs",
            Self::Delayed(_) => "is delayed",
            Self::Lingers(_) => "arrives after its connection broke",
            Self::CrashBefore => "crash before",
            Self::CrashAfter => "crash after",
        }
    }
}

/// Why a call has no reply. The number selects one of the forms that the error can take.
pub(crate) enum Mishap {
    Failed(u8),
    Lost(u8),
    Conflict,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fate> + Send>;

/// Everything that the successive managers of one management cluster send.
#[derive(Clone)]
pub struct Wire(Arc<Shared>);

struct Shared {
    label: &'static str,
    state: Mutex<State>,
    crashed: Notify,
}

struct State {
    rng: fastrand::Rng,
    rules: Vec<Rule>,
    calls: Vec<Call>,
    /// The number of crashes so far. Only a line opened since the last one carries calls.
    life: u64,
}

impl Wire {
    pub(crate) fn new(label: &'static str, rng: fastrand::Rng) -> Self {
        let state = Mutex::new(State {
            rng,
            rules: Vec::new(),
            calls: Vec::new(),
            life: 0,
        });
        Self(Arc::new(Shared {
            label,
            state,
            crashed: Notify::new(),
        }))
    }

    /// Lets `rule` decide the fate of each call that no older rule has claimed.
    pub fn intercept(&self, rule: impl FnMut(&Call) -> Option<Fate> + Send + 'static) {
        self.0.state.lock().rules.push(Box::new(rule));
    }

    /// Removes every rule.
    pub fn heal(&self) {
        self.0.state.lock().rules.clear();
    }

    /// The calls so far that pass `filter`.
    pub fn calls(&self, filter: impl Fn(&Call) -> bool) -> Vec<Call> {
        self.0
            .state
            .lock()
            .calls
            .iter()
            .filter(|call| filter(call))
            .cloned()
            .collect()
    }

    /// Whether a call about this VMID is under way, or ended less than `margin` ago.
    pub(crate) fn is_busy_with(&self, vmid: u32, margin: Duration) -> bool {
        let path = format!("/qemu/{vmid}");
        let is_recent = |call: &&Call| call.ended.is_none_or(|end| end.elapsed() < margin);
        self.0
            .state
            .lock()
            .calls
            .iter()
            .filter(is_recent)
            .any(|call| call.path.contains(&path))
    }

    /// Kills the manager. The calls that it has sent still arrive.
    pub fn crash(&self) {
        recorder::note(|| format!("{} crashes", self.0.label));
        self.0.state.lock().life += 1;
        self.0.crashed.notify_waiters();
    }

    pub(crate) fn open(&self) -> Line {
        Line {
            wire: self.clone(),
            life: self.0.state.lock().life,
        }
    }
}

/// One manager process's connection to a [`Wire`].
#[derive(Clone)]
pub(crate) struct Line {
    wire: Wire,
    life: u64,
}

impl Line {
    fn is_alive(&self) -> bool {
        self.wire.0.state.lock().life == self.life
    }

    pub async fn crashed(&self) {
        while self.is_alive() {
            self.wire.0.crashed.notified().await;
        }
    }

    /// Takes a call to its peer, where `serve` answers it, and brings the reply back.
    pub async fn carry<R: Send + 'static>(
        &self,
        call: Call,
        serve: impl Future<Output = R> + Send + 'static,
        summary: fn(&R) -> String,
    ) -> Result<R, Mishap> {
        if !self.is_alive() {
            return future::pending().await;
        }
        let (fate, index, dice) = {
            let mut state = self.wire.0.state.lock();
            let fate = state.rules.iter_mut().find_map(|rule| rule(&call));
            state.calls.push(call.clone());
            (fate, state.calls.len() - 1, state.rng.u8(..))
        };
        if let Some(fate) = fate {
            recorder::count(&format!("{:?} call: {}", call.peer, fate.name()), 1);
            recorder::note(|| format!("{} FAULT {call}: {}", self.wire.0.label, fate.name()));
        }
        if fate == Some(Fate::CrashBefore) {
            self.wire.crash();
        }
        // The call runs in its own task, because a peer serves it even if the caller has given up.
        let journey = tokio::spawn(self.clone().travel(call, fate, index, dice, serve, summary));
        if let Some(Fate::Lingers(_)) = fate {
            return Err(Mishap::Lost(dice));
        }
        let reply = journey.await.ok().flatten();
        match (fate, reply) {
            _ if !self.is_alive() => future::pending().await,
            (Some(Fate::Hangs), _) => future::pending().await,
            (Some(Fate::Conflicts), _) => Err(Mishap::Conflict),
            (Some(Fate::LosesReply), _) => Err(Mishap::Lost(dice)),
            (_, None) => Err(Mishap::Failed(dice)),
            (_, Some(reply)) => Ok(reply),
        }
    }

    async fn travel<R>(
        self,
        call: Call,
        fate: Option<Fate>,
        index: usize,
        dice: u8,
        serve: impl Future<Output = R>,
        summary: fn(&R) -> String,
    ) -> Option<R> {
        sleep(Duration::from_millis(1 + u64::from(dice / 32))).await;
        if let Some(Fate::Delayed(delay) | Fate::Lingers(delay)) = fate {
            sleep(delay).await;
        }
        let reply = match fate {
            Some(Fate::Fails | Fate::Conflicts | Fate::Hangs | Fate::CrashBefore) => None,
            _ => Some(serve.await),
        };
        self.wire.0.state.lock().calls[index].ended = Some(Instant::now());
        if let Some(reply) = &reply {
            recorder::note(|| format!("{} {call} -> {}", self.wire.0.label, summary(reply)));
        }
        if fate == Some(Fate::CrashAfter) && self.is_alive() {
            self.wire.crash();
        }
        reply
    }
}
