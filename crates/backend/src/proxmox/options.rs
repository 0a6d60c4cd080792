//! How connections are opened, limited and measured.

use std::{sync::Arc, time::Duration};

use capve_plan::engine::CallOutcome;
use capve_proxmox::{CallReport, Endpoint, HttpsTransport, Options, Transport, Trust, Upid};

/// Opens the way to a Proxmox endpoint.
pub type Dialer =
    Arc<dyn Fn(&Endpoint, &Trust) -> Result<Arc<dyn Transport>, String> + Send + Sync>;

/// What every connection is opened with.
#[derive(Clone)]
pub struct ConnectionOptions {
    /// Opens the transport. A test supplies its own.
    pub dialer: Dialer,
    /// The client's limits and timeouts.
    pub client: Options,
    /// How many machines may be reconciled at once.
    pub max_reconciles: usize,
    /// How often the inventory is read, if it is to be kept current.
    pub inventory_interval: Option<Duration>,
    /// Where calls and tasks are counted.
    pub instruments: Option<Arc<dyn Instruments>>,
}

impl Default for ConnectionOptions {
    fn default() -> Self {
        Self {
            dialer: Arc::new(|endpoint, trust| {
                let transport = HttpsTransport::new(endpoint, trust);
                Ok(Arc::new(transport.map_err(|error| error.to_string())?))
            }),
            client: Options::default(),
            max_reconciles: 1,
            inventory_interval: None,
            instruments: None,
        }
    }
}

/// Measures a connection's calls and tasks.
pub trait Instruments: Send + Sync {
    /// Counts a call that has ended.
    fn call_ended(&self, call: &CallReport);

    /// Counts a task as running until the result is dropped.
    fn task_began(self: Arc<Self>, upid: &Upid) -> Box<dyn TaskInstrument>;
}

/// Measures one task.
pub trait TaskInstrument: Send {
    /// Counts the task's end.
    fn ended(&self, outcome: &CallOutcome);
}
