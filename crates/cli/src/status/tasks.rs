//! Finds the task behind a machine's failure, and the end of its log.

use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxMachine};
use capve_plan::{
    Reason,
    image::{self, Build, Builds},
    record::Record,
};
use capve_proxmox::{Reader, TaskFilter, TaskSource, TaskState, Upid};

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

pub(super) async fn failure_of(
    client: &Reader,
    infra: &ProxmoxCluster,
    object: &ProxmoxMachine,
    machine: &Machine,
) -> Option<FailedTask> {
    let has_failed = Reason::from_name(&machine.step).is_some_and(|it| FAILURES.contains(&it));
    // CAPMOX gives other reasons, and its machines have no record.
    let is_from_capmox = Record::of(&object.metadata).is_ok_and(|record| record.is_none());
    let upid = match object.status.as_ref()?.task_ref.as_ref() {
        Some(task) if has_failed || is_from_capmox => task.parse().ok()?,
        None if has_failed => last_image_task(client, infra, object).await?,
        _ => return None,
    };
    let Ok(TaskState::Failed(_)) = client.task_status(&upid).await else {
        return None;
    };
    let mut log = match client.task_log(&upid, LINES_READ).await {
        Ok(log) => log,
        Err(error) => vec![format!("(the log cannot be read: {error})")],
    };
    Some(FailedTask {
        upid: upid.to_string(),
        log: log.split_off(log.len().saturating_sub(LINES_SHOWN)),
    })
}

/// The last task of the unfinished build of a machine's image.
async fn last_image_task(
    client: &Reader,
    infra: &ProxmoxCluster,
    object: &ProxmoxMachine,
) -> Option<Upid> {
    let builds = Builds::of(&infra.metadata).ok()?;
    let name = image::name_of(&object.spec)?;
    let build = builds.of_image(&name).find(|build| !build.is_ready)?;
    let filter = TaskFilter {
        source: TaskSource::All,
        user: Some(client.user().into()),
        limit: Some(TASKS_READ),
        ..TaskFilter::default()
    };
    let tasks = client.tasks(&build.host, &filter).await.ok()?;
    last_task_of(build, tasks.into_iter().map(|task| task.upid))
}

/// No status names a build's task, but its id is the download's file name or the template's VMID.
pub(super) fn last_task_of(build: &Build, tasks: impl Iterator<Item = Upid>) -> Option<Upid> {
    let is_of_build = |upid: &Upid| match upid.vmid() {
        Some(vmid) => build.vmid == Some(vmid),
        None => (build.download.as_ref())
            .is_some_and(|file| file.name().strip_prefix("import/") == Some(upid.id())),
    };
    tasks.filter(is_of_build).max_by_key(Upid::start_time)
}
