//! Finds the task behind a machine's failure, and the end of its log.
//!
//! No status names a task that has ended, and neither a clone's task nor an upload's names its VM.
//! So those are known by their time, and by their exit text, which the condition quotes.

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{Inventory, Reason, record::Record};
use capve_proxmox::{NodeName, Reader, Task, TaskFilter, TaskSource, TaskState, Upid};
use tokio::sync::OnceCell;

use super::model::{FailedTask, Machine};

const LINES_SHOWN: usize = 8;
/// Proxmox gives a log only from its start. A clone logs about a hundred lines for each disk.
const LINES_READ: u32 = 20_000;
const TASKS_READ: u32 = 1000;

/// The reasons that a task's failure can give.
const FAILURES: [Reason; 10] = [
    Reason::CloningFailed,
    Reason::PoweringOnFailed,
    Reason::DeletionFailed,
    Reason::TaskFailed,
    Reason::ImageBuildFailed,
    Reason::ImageChecksumMismatch,
    Reason::StorageFull,
    Reason::VMLocked,
    Reason::VMProtected,
    Reason::NoQuorum,
];

/// The tasks that have ended on each host, read when first needed.
pub(super) struct History<'a> {
    client: &'a Reader,
    hosts: Vec<(&'a NodeName, OnceCell<Vec<Task>>)>,
}

impl<'a> History<'a> {
    pub(super) fn new(client: &'a Reader, inventory: &'a Inventory) -> Self {
        let hosts = inventory.online_hosts().map(|host| (host, OnceCell::new()));
        Self {
            client,
            hosts: hosts.collect(),
        }
    }

    pub(super) async fn failure_of(
        &self,
        object: &ProxmoxMachine,
        record: Option<&Record>,
        machine: &Machine,
    ) -> Option<FailedTask> {
        let upid = self.culprit(object, record, machine).await?;
        let mut log = match self.client.task_log(&upid, LINES_READ).await {
            Ok(log) => log,
            Err(error) => vec![format!("(the log cannot be read: {error})")],
        };
        Some(FailedTask {
            upid: upid.to_string(),
            log: log.split_off(log.len().saturating_sub(LINES_SHOWN)),
        })
    }

    async fn culprit(
        &self,
        object: &ProxmoxMachine,
        record: Option<&Record>,
        machine: &Machine,
    ) -> Option<Upid> {
        // CAPMOX keeps the task in the status until it tries again.
        let named = object.status.as_ref().and_then(|it| it.task_ref.as_ref());
        if let Some(upid) = named
            .filter(|_| record.is_none())
            .and_then(|it| it.parse().ok())
        {
            let state = self.client.task_status(&upid).await;
            return matches!(state, Ok(TaskState::Failed(_))).then_some(upid);
        }
        Reason::from_name(&machine.step).filter(|reason| FAILURES.contains(reason))?;
        let call = record.and_then(|record| record.clone_call.as_ref());
        let known = super::machine::host(object, record);
        let mut tasks = Vec::new();
        for (host, ended) in &self.hosts {
            let is_involved = known.as_deref().is_none_or(|known| known == host.as_str())
                || call.is_some_and(|call| call.host == **host);
            if is_involved {
                tasks.extend(ended.get_or_init(|| self.read(host)).await);
            }
        }
        pick(&tasks, record, machine).cloned()
    }

    async fn read(&self, host: &NodeName) -> Vec<Task> {
        let filter = TaskFilter {
            source: TaskSource::All,
            user: Some(self.client.user().into()),
            limit: Some(TASKS_READ),
            ..TaskFilter::default()
        };
        self.client.tasks(host, &filter).await.unwrap_or_default()
    }
}

pub(super) fn pick<'a>(
    tasks: &[&'a Task],
    record: Option<&Record>,
    machine: &Machine,
) -> Option<&'a Upid> {
    let message = machine.waits_for.as_deref()?;
    let call = record.and_then(|record| record.clone_call.as_ref());
    let is_of_vm = |upid: &Upid| {
        upid.vmid()
            .is_some_and(|id| Some(id.into()) == machine.vmid)
    };
    let quoted = tasks.iter().filter_map(|task| match &task.state {
        TaskState::Failed(error) if message.contains(&error.to_string()) => Some(&task.upid),
        // A migration's exit text says only that it was aborted, so the condition quotes its log.
        TaskState::Failed(_) if task.upid.kind() == "qmigrate" && message.contains("move") => {
            Some(&task.upid)
        }
        _ => None,
    });
    let (clones, others): (Vec<_>, Vec<_>) = quoted.partition(|upid| upid.kind() == "qmclone");
    let clone = clones.into_iter().filter(|upid| {
        call.is_some_and(|call| {
            upid.vmid() == Some(call.template) && upid.start_time() + 1 >= call.at
        })
    });
    let other = others
        .into_iter()
        .filter(|upid| is_of_vm(upid) || upid.vmid().is_none() || machine.vmid.is_none());
    let distance = |upid: &&Upid| call.map(|call| (upid.start_time() - call.at).abs());
    (other.max_by_key(|upid| upid.start_time())).or_else(|| clone.min_by_key(distance))
}
