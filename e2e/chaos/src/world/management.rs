//! One management cluster: its API server, its manager and the controllers around it.

use std::{
    ops::RangeInclusive,
    sync::{Arc, atomic::AtomicU8},
    time::Duration,
};

use capve_manager::controllers::{self, Metrics, Platform, Settings};
use capve_runtime::Clock;
use capve_sim::{Simulator, faults::Action, state::Vm};
use parking_lot::Mutex;
use prometheus_client::{encoding::text::encode, registry::Registry};
use serde_json::json;
use tokio::time::sleep;

use super::{Layout, Reach, transport};
use crate::{
    actors,
    check::{Checker, Violation, is_from_image},
    kubernetes::{ApiServer, Kind, Owners},
    recorder,
    wire::Wire,
};

/// How long a dead manager stays away, at most.
const MAX_DOWNTIME: Duration = Duration::from_secs(30);

/// A management cluster with a running manager.
pub struct Management {
    /// The cluster's API server.
    pub server: ApiServer,
    /// The manager's calls.
    pub wire: Wire,
    /// The cluster's IPAM provider.
    pub ipam: actors::Ipam,
    pub(crate) label: &'static str,
    pub(crate) token: &'static str,
    pub(crate) reach: Reach,
    pub(crate) site: Simulator,
    pub(crate) checker: Mutex<Checker>,
    pub(super) vmids: Option<RangeInclusive<u32>>,
    pub(super) subnets: Arc<AtomicU8>,
    registry: Mutex<Registry>,
    restore: Mutex<Option<Owners>>,
}

/// What the management clusters of one run have in common.
pub(super) struct Ground {
    pub layout: Layout,
    pub site: Simulator,
    pub clock: Clock,
    pub subnets: Arc<AtomicU8>,
}

impl Management {
    pub(super) fn start(
        ground: &Ground,
        label: &'static str,
        token: &'static str,
        settings: Settings,
        mut rng: fastrand::Rng,
    ) -> Arc<Self> {
        let this = Arc::new(Self {
            server: ApiServer::new(ground.clock),
            wire: Wire::new(label, rng.fork()),
            ipam: actors::Ipam::default(),
            label,
            token,
            reach: ground.layout.reach,
            site: ground.site.clone(),
            checker: Mutex::new(Checker::new(token)),
            vmids: ground.layout.vmids.clone(),
            subnets: ground.subnets.clone(),
            registry: Mutex::default(),
            restore: Mutex::default(),
        });
        tokio::spawn(actors::run_controllers(
            this.server.clone(),
            this.site.clone(),
            this.ipam.clone(),
            rng.fork(),
        ));
        tokio::spawn(this.clone().supervise(settings, ground.clock, rng));
        this
    }

    /// Runs the manager, and starts a new one a while after each crash.
    async fn supervise(self: Arc<Self>, settings: Settings, clock: Clock, mut rng: fastrand::Rng) {
        loop {
            let line = self.wire.open();
            let mut registry = Registry::default();
            let mut platform = Platform::new(
                self.server.client(line.clone()),
                Metrics::register(&mut registry),
            );
            platform.dialer = transport::dialer(self.site.clone(), line.clone());
            platform.clock = clock;
            platform.seed = Some(rng.u64(..));
            *self.registry.lock() = registry;
            recorder::note(|| format!("{} starts", self.label));
            tokio::select! {
                biased;
                () = line.crashed() => {}
                () = controllers::run(settings.clone(), platform) => self.checker.lock().report_exit(),
            }
            self.check_metrics();
            // Most restarts are as quick as a container's, so the old calls are still in flight.
            let longest = if rng.u8(..4) == 0 {
                MAX_DOWNTIME
            } else {
                Duration::from_secs(1)
            };
            sleep(longest.mul_f64(rng.f64())).await;
            if self.awaits_restore() {
                // The old management cluster's last writes must not reach the new one.
                sleep(MAX_DOWNTIME).await;
                let owners = self.restore.lock().take();
                self.server.restore(owners.unwrap_or(Owners::Kept));
            }
        }
    }

    /// Kills the manager, and restores every object from a backup before the next one starts.
    pub fn restore(&self, owners: Owners) {
        *self.restore.lock() = Some(owners);
        self.wire.crash();
    }

    pub(crate) fn awaits_restore(&self) -> bool {
        self.restore.lock().is_some()
    }

    /// The running manager's metrics, as a scrape would give them.
    pub fn metrics(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry.lock()).ok();
        text
    }

    pub(crate) fn check_metrics(&self) {
        self.checker
            .lock()
            .check_secrecy("a metric", &self.metrics());
    }

    /// The VMs that this cluster's managers cloned for machines and that still exist.
    pub fn vms(&self) -> Vec<Vm> {
        self.made(false)
    }

    /// The templates that this cluster's managers created from images and that still exist.
    pub fn templates(&self) -> Vec<Vm> {
        self.made(true)
    }

    fn made(&self, from_image: bool) -> Vec<Vm> {
        let mut vms = self.site.vms();
        vms.retain(|vm| vm.created.caller == self.token && is_from_image(vm) == from_image);
        vms
    }

    /// The VM that was made for a machine, by the simulator's record.
    pub fn vm_of(&self, machine: &str) -> Option<Vm> {
        self.vms()
            .into_iter()
            .find(|vm| vm.created_with.get("name").is_some_and(|it| it == machine))
    }

    /// Tells the checker that the operator takes over a machine's VM, by giving it up or by
    /// stripping a finalizer, so the VM may outlive the machine.
    pub fn write_off(&self, machine: &str) {
        self.checker.lock().write_off(machine);
    }

    /// Removes a machine without the provider's cleanup, which orphans its VM.
    pub fn abandon(&self, machine: &str) {
        self.write_off(machine);
        for kind in [Kind::ProxmoxMachine, Kind::Machine] {
            self.merge(
                kind,
                machine,
                &json!({ "metadata": { "finalizers": null } }),
            );
            self.delete(kind, machine);
        }
    }

    /// Moves a VM's boot disk by hand, and tells the checker that it is still the provider's.
    pub fn move_disk(&self, vmid: u32, storage: &str) -> anyhow::Result<()> {
        let (key, storage) = ("scsi0".to_owned(), storage.to_owned());
        self.site.act(Action::MoveDisk { vmid, key, storage })?;
        let drive = self
            .site
            .vm(vmid)
            .and_then(|mut vm| vm.config.remove("scsi0"));
        let volid = drive.and_then(|drive| drive.split(',').next().map(str::to_owned));
        self.checker.lock().people.moved_disks.extend(volid);
        Ok(())
    }

    /// Brings the checker up to date, and returns the first violation that it ever found.
    pub(crate) fn check(&self) -> Result<(), Violation> {
        let mut checker = self.checker.lock();
        checker.catch_up(&self.server, &self.site);
        checker.verdict()
    }
}
