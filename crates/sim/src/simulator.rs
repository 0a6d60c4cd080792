use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
    time::Instant,
};

use crate::{
    Config, Error, Server, api, control,
    faults::{Action, Rule},
    guests::{Guest, Hardware, System},
    server::Identity,
    state::{CallCount, Change, State, Vm, Volume},
    wire,
    world::World,
};

/// One simulated installation. Clones share it.
#[derive(Clone)]
pub struct Simulator(Arc<Shared>);

/// The extension of a response that was never sent, because the connection closed. An in-process
/// transport should turn such a response into an I/O error.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionDropped;

struct Shared {
    started: Instant,
    world: Mutex<World>,
    /// Notifies the driver that the next event is earlier than it expected.
    sooner: Arc<Notify>,
    driver: Mutex<Option<JoinHandle<()>>>,
    identity: Mutex<Option<Identity>>,
}

impl Simulator {
    /// Sets up an installation, whose clock starts now.
    pub fn new(config: Config) -> Result<Self, Error> {
        Ok(Self(Arc::new(Shared {
            world: Mutex::new(World::new(config)?),
            started: Instant::now(),
            sooner: Arc::default(),
            driver: Mutex::default(),
            identity: Mutex::default(),
        })))
    }

    /// Answers a request for `/api2/json/` or `/sim/`.
    ///
    /// The reason phrase is a [`hyper::ext::ReasonPhrase`] extension; see also
    /// [`ConnectionDropped`]. Once polled, the call goes ahead even if the future is dropped.
    pub async fn handle(&self, request: Request<Bytes>) -> Response<Bytes> {
        self.answer(0, request).await
    }

    /// Like [`Self::handle`], for a request that arrives at this host instead of the first. The
    /// connection drops if the host is down or unknown.
    pub async fn handle_at(&self, host: &str, request: Request<Bytes>) -> Response<Bytes> {
        match self.with(|world| world.host_index(host)) {
            Ok(host) => self.answer(host, request).await,
            Err(_) => wire::dropped(),
        }
    }

    pub(crate) async fn answer(&self, host: usize, request: Request<Bytes>) -> Response<Bytes> {
        if request.uri().path().starts_with("/sim/") {
            return control::handle(self, &request);
        }
        let reply = self.with(|world| api::receive(world, host, &request));
        reply.await.unwrap_or_else(|_| wire::dropped())
    }

    /// Serves HTTPS on a loopback address (port 0 picks one) until the [`Server`] is dropped. The
    /// first host answers.
    pub async fn serve(&self, address: SocketAddr) -> Result<Server, Error> {
        self.listen(0, address).await
    }

    /// Like [`Self::serve`], as this host. Each host has a certificate of its own, from one CA.
    pub async fn serve_host(&self, host: &str, address: SocketAddr) -> Result<Server, Error> {
        let host = self.with(|world| world.host_index(host));
        self.listen(
            host.map_err(|failure| Error::Config(failure.message))?,
            address,
        )
        .await
    }

    async fn listen(&self, host: usize, address: SocketAddr) -> Result<Server, Error> {
        let hosts = self.with(|world| world.hosts.len());
        let identity = {
            let mut slot = self.0.identity.lock();
            match &*slot {
                Some(identity) => identity.clone(),
                None => slot.insert(Identity::generate(hosts)?).clone(),
            }
        };
        let idle = self.with(|world| {
            world.certificates = identity.certificates.clone();
            world.timing.idle
        });
        Server::start(self.clone(), host, address, identity, idle).await
    }

    /// Waits, without a call, until a task ends. Returns its exit status, or `None` if it is
    /// unknown.
    pub async fn task_end(&self, upid: &str) -> Option<String> {
        self.with(|world| world.watch_task(upid))?.await.ok()
    }

    /// Adds a fault rule.
    pub fn inject(&self, rule: Rule) {
        self.with(|world| world.faults.add(rule));
    }

    /// The fault rules in force.
    pub fn rules(&self) -> Vec<Rule> {
        self.with(|world| world.faults.rules())
    }

    /// Removes every fault rule.
    pub fn clear_rules(&self) {
        self.with(|world| world.faults.clear_rules());
    }

    /// Acts as an operator.
    pub fn act(&self, action: Action) -> Result<(), Error> {
        self.with(|world| world.act(action))
            .map_err(|failure| Error::Action(failure.message))
    }

    /// The time since the start. The Unix time is [`Config::epoch`] plus this.
    pub fn now(&self) -> Duration {
        self.0.started.elapsed()
    }

    /// A copy of the whole state. The methods below are cheaper.
    pub fn state(&self) -> State {
        self.with(|world| world.state())
    }

    /// The VMs, templates and containers that exist.
    pub fn vms(&self) -> Vec<Vm> {
        self.with(|world| world.vm_records())
    }

    /// What is at a VMID.
    pub fn vm(&self, vmid: u32) -> Option<Vm> {
        self.with(|world| world.vms.get(&vmid).map(|vm| vm.record.clone()))
    }

    /// The disks and ISO images.
    pub fn volumes(&self) -> Vec<Volume> {
        self.with(|world| world.volume_records())
    }

    /// The content of an uploaded file.
    pub fn file(&self, volid: &str) -> Option<Bytes> {
        self.with(|world| world.file(volid))
    }

    /// The guests of the running VMs that have tried their seeds.
    pub fn guests(&self) -> Vec<Guest> {
        self.with(|world| world.guests())
    }

    /// The guest at a VMID.
    pub fn guest(&self, vmid: u32) -> Option<Guest> {
        self.with(|world| world.vms.get(&vmid)?.guest())
    }

    /// The virtual hardware of the VM at a VMID, while it runs.
    pub fn hardware(&self, vmid: u32) -> Option<Hardware> {
        self.with(|world| world.hardware(vmid))
    }

    /// Reports that an [external](crate::guests::Behaviour::External) guest has bootstrapped, and
    /// what is in it. Its agent answers from `system` until it stops or reboots.
    pub fn report_boot(&self, vmid: u32, system: System) -> Result<(), Error> {
        self.with(|world| world.report_boot(vmid, system))
            .map_err(|failure| Error::Action(failure.message))
    }

    /// The calls so far, by caller and route.
    pub fn calls(&self) -> Vec<CallCount> {
        self.with(|world| world.call_counts())
    }

    /// How often each kind of fault and action has happened.
    pub fn fired(&self) -> BTreeMap<String, u64> {
        self.with(|world| world.faults.fired.clone())
    }

    /// The journal, without its first `skip` entries.
    pub fn journal(&self, skip: usize) -> Vec<Change> {
        self.with(|world| world.journal.get(skip..).unwrap_or_default().to_vec())
    }

    /// The journal's length, to wait for changes on. Tokio wakes several waiters in a random
    /// order, so a run that must replay has only one.
    pub fn changes(&self) -> watch::Receiver<usize> {
        self.with(|world| world.journal_length.subscribe())
    }

    /// Advances the world to the current time, and runs `work` on it.
    fn with<T>(&self, work: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.0.world.lock();
        let now = self.now();
        world.advance(now);
        let before = world.next_event();
        let result = work(&mut world);
        world.advance(now);
        let after = world.next_event();
        drop(world);
        if after.is_some() {
            self.ensure_driver();
            if after != before {
                self.0.sooner.notify_one();
            }
        }
        result
    }

    /// Starts the driver. Without a runtime nothing can be waiting, and the next access catches up.
    fn ensure_driver(&self) {
        let mut driver = self.0.driver.lock();
        if driver.as_ref().is_none_or(JoinHandle::is_finished)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            *driver = Some(runtime.spawn(drive(Arc::downgrade(&self.0), self.0.sooner.clone())));
        }
    }
}

/// Runs events as they fall due, so that waiting callers resume.
async fn drive(shared: Weak<Shared>, sooner: Arc<Notify>) {
    while let Some(next) = shared.upgrade().map(|shared| shared.catch_up()) {
        match next {
            Some(due) => drop(tokio::time::timeout_at(due, sooner.notified()).await),
            None => sooner.notified().await,
        }
    }
}

impl Shared {
    fn catch_up(&self) -> Option<Instant> {
        let mut world = self.world.lock();
        world.advance(self.started.elapsed());
        world
            .next_event()
            .and_then(|due| self.started.checked_add(due))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.sooner.notify_one();
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Simulator").finish_non_exhaustive()
    }
}
