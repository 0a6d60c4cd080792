//! Reads the list of all guests every few seconds, and signals what has changed.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use capve_plan::{Cause, Inventory, Reason};
use capve_proxmox::{Endpoint, Error, ErrorKind, NodeName, NodeState, Reader, Resources};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{ConnectionId, Signal, Signals};

/// How many reads must fail in a row before a Proxmox that has worked counts as unreachable.
/// Reporting a single failure would cost a write for each machine.
const FAILURES_TO_REPORT: u32 = 3;
/// How long the name of the installation behind an endpoint is taken to stay the same, unless the
/// endpoint fails in between.
const INSTALLATION_LIFETIME: Duration = Duration::from_mins(10);

pub(super) struct InventoryWatch {
    connection: ConnectionId,
    client: Reader,
    endpoint: Endpoint,
    signals: Signals,
    latest: Mutex<Latest>,
    /// This lock is held during a read, so that callers who arrive meanwhile share the next read.
    reader: tokio::sync::Mutex<Progress>,
}

struct Latest {
    inventory: Result<Arc<Inventory>, Cause>,
    reads_begun: u64,
}

#[derive(Default)]
struct Progress {
    last: Option<(u64, Result<Arc<Inventory>, Cause>)>,
    installation: Option<(String, Instant)>,
    failures: u32,
}

impl InventoryWatch {
    pub(super) fn new(
        connection: ConnectionId,
        client: Reader,
        endpoint: Endpoint,
        signals: Signals,
    ) -> Self {
        let connecting = Cause::new(
            Reason::WaitingForProxmox,
            format!("connecting to {endpoint}"),
        );
        let latest = Mutex::new(Latest {
            inventory: Err(connecting),
            reads_begun: 0,
        });
        Self {
            connection,
            client,
            endpoint,
            signals,
            latest,
            reader: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn latest(&self) -> Result<Arc<Inventory>, Cause> {
        self.latest.lock().inventory.clone()
    }

    pub(super) async fn poll(self: Arc<Self>, interval: Duration) {
        loop {
            // Refused logins are logged on the host, and get an address banned where fail2ban runs.
            let pause = match self.refresh().await {
                Err(cause) if cause.reason == Reason::CredentialsRefused => {
                    interval.saturating_mul(6)
                }
                _ => interval,
            };
            tokio::time::sleep(pause).await;
        }
    }

    pub(super) async fn refresh(&self) -> Result<Arc<Inventory>, Cause> {
        let too_early = self.latest.lock().reads_begun;
        let mut reader = self.reader.lock().await;
        if let Some((_, shared)) = reader
            .last
            .as_ref()
            .filter(|(number, _)| *number > too_early)
        {
            return shared.clone();
        }
        let number = {
            let mut latest = self.latest.lock();
            latest.reads_begun += 1;
            latest.reads_begun
        };
        let read = self.read(&mut reader).await.map(Arc::new).map_err(|error| {
            Cause::failed(
                Reason::ProxmoxUnreachable,
                format_args!("use {}", self.endpoint),
                &error,
            )
        });
        match &read {
            Ok(_) => reader.failures = 0,
            Err(_) => {
                (reader.failures, reader.installation) = (reader.failures.saturating_add(1), None);
            }
        }
        self.publish(read.clone(), reader.failures);
        reader.last = Some((number, read.clone()));
        read
    }

    async fn read(&self, reader: &mut Progress) -> Result<Inventory, Error> {
        let resources = self.client.cluster_resources().await?;
        let known = reader
            .installation
            .take()
            .filter(|(_, at)| at.elapsed() < INSTALLATION_LIFETIME);
        let (installation, at) = match known {
            Some(known) => known,
            None => (self.installation(&resources).await?, Instant::now()),
        };
        reader.installation = Some((installation.clone(), at));
        Ok(Inventory {
            installation,
            resources,
        })
    }

    async fn installation(&self, resources: &Resources) -> Result<String, Error> {
        let mut failure = Error::new(ErrorKind::HostUnreachable, "none of its hosts is online");
        for host in resources
            .nodes
            .iter()
            .filter(|host| host.state != NodeState::Offline)
        {
            match self.client.installation_id(&host.name).await {
                Ok(fingerprint) => return Ok(fingerprint.to_string()),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn publish(&self, new: Result<Arc<Inventory>, Cause>, failures: u32) {
        let mut latest = self.latest.lock();
        let has_new_health = match (&latest.inventory, &new) {
            (Ok(_), Err(cause))
                if failures < FAILURES_TO_REPORT && cause.reason != Reason::CredentialsRefused =>
            {
                return;
            }
            // The wording of one outage varies from try to try.
            (Err(old), Err(cause))
                if old.reason == cause.reason && cause.reason == Reason::ProxmoxUnreachable =>
            {
                return;
            }
            (Err(old), Err(cause)) => old != cause,
            (Ok(old), Ok(new)) => {
                self.signal_rows(old, new);
                old.installation != new.installation || !hosts(old).eq(hosts(new))
            }
            _ => true,
        };
        latest.inventory = new;
        if has_new_health {
            self.signals.send(Signal::Health(self.connection)).ok();
        }
    }

    fn signal_rows(&self, old: &Inventory, new: &Inventory) {
        let (mut changed, mut has_more_room) = (BTreeSet::new(), false);
        for before in &old.resources.vms {
            let after = new.vm(before.vmid);
            if after != Some(before) {
                changed.insert(before.vmid);
                has_more_room |= after.is_none_or(|after| {
                    after.node != before.node || after.memory_bytes < before.memory_bytes
                });
            }
        }
        let ids = new.resources.vms.iter().map(|row| row.vmid);
        changed.extend(ids.filter(|&vmid| old.vm(vmid).is_none()));
        if !changed.is_empty() {
            let installation = new.installation.clone();
            self.signals
                .send(Signal::Rows {
                    installation,
                    changed,
                    has_more_room,
                })
                .ok();
        }
    }
}

/// The state of the hosts, without their usage, which changes all the time.
fn hosts(inventory: &Inventory) -> impl Iterator<Item = (&NodeName, NodeState, bool, Option<u64>)> {
    inventory.resources.nodes.iter().map(|host| {
        (
            &host.name,
            host.state,
            host.is_in_maintenance,
            host.memory_bytes,
        )
    })
}
