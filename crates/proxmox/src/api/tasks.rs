//! Tasks: the work that Proxmox does after it has answered.

use crate::{Error, ErrorKind, NodeName, Reader, Upid, Vmid, VolumeId, client::Call, wire::Object};

/// A row of a node's task list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// The task's id, which holds its kind, user and start time.
    pub upid: Upid,
    /// The task's state.
    pub state: TaskState,
    /// When the task ended, in Unix seconds on its node's clock.
    pub end_time: Option<i64>,
}

/// The state of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskState {
    /// The task has not ended.
    Running,
    /// The task succeeded.
    Ok {
        /// The number of warnings in its log. A disk that could not be freed is only a warning.
        warnings: u32,
    },
    /// The task failed or was killed. The error's text is the task's exit text.
    Failed(Error),
}

impl TaskState {
    /// The state of a task that ended with this text.
    pub fn from_exit_text(text: &str) -> Self {
        let text = text.trim();
        match text.strip_prefix("WARNINGS: ").map(str::parse) {
            Some(Ok(warnings)) => Self::Ok { warnings },
            _ if text == "OK" => Self::Ok { warnings: 0 },
            _ => Self::Failed(Error::new(ErrorKind::of_text(text), text).with_may_have_run(true)),
        }
    }

    /// Whether the task has not ended.
    pub fn is_running(&self) -> bool {
        matches!(self, Self::Running)
    }
}

/// Which of a node's lists to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskSource {
    /// Running tasks.
    Active,
    /// Finished tasks.
    Archive,
    /// Both.
    #[default]
    All,
}

/// Selects tasks. The default selects the latest 50, running or finished.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskFilter {
    /// Which list to read.
    pub source: TaskSource,
    /// Only this [`Upid::kind`].
    pub kind: Option<String>,
    /// Only this [`Upid::vmid`].
    pub vmid: Option<Vmid>,
    /// Only users whose name contains this. The archive lists a token under its user, so a token's
    /// own name is left out here: compare [`Upid::user`] to tell a user's tokens apart.
    pub user: Option<String>,
    /// Only tasks started at or after this time, in Unix seconds on the node's clock.
    pub since: Option<i64>,
    /// At most this many rows.
    pub limit: Option<u32>,
}

fn task(row: &Object) -> Option<Task> {
    let end_time = row.get("endtime").number();
    let state = match row.get("status").text() {
        Some("RUNNING") => TaskState::Running,
        None if end_time.is_none() => TaskState::Running,
        text => TaskState::from_exit_text(text.unwrap_or("unexpected status")),
    };
    Some(Task {
        upid: row.get("upid").parse()?,
        state,
        end_time,
    })
}

impl Reader {
    /// A node's tasks: the caller's own, and with `Sys.Audit` on the node everyone's.
    pub async fn tasks(&self, node: &NodeName, filter: &TaskFilter) -> Result<Vec<Task>, Error> {
        let source = match filter.source {
            TaskSource::Active => "active",
            TaskSource::Archive => "archive",
            TaskSource::All => "all",
        };
        let user = filter.user.as_ref().and_then(|id| id.split('!').next());
        let call = Call::get("/nodes/{node}/tasks", &[node])
            .param("source", source)
            .optional("typefilter", filter.kind.as_ref())
            .optional("vmid", filter.vmid)
            .optional("userfilter", user)
            .optional("since", filter.since)
            .optional("limit", filter.limit);
        let reply = self.call(call).await?;
        Ok(reply.rows()?.filter_map(|row| task(&row)).collect())
    }

    /// Reads the state of a task.
    pub async fn task_status(&self, upid: &Upid) -> Result<TaskState, Error> {
        let call = Call::get("/nodes/{node}/tasks/{upid}/status", &[upid.node(), upid]);
        let reply = self.call(call).await?;
        let task: Object = reply.data()?;
        match (task.get("status").text(), task.get("exitstatus").text()) {
            (Some("running"), _) => Ok(TaskState::Running),
            (Some("stopped"), Some(text)) => Ok(TaskState::from_exit_text(text)),
            _ => Err(Error::bad_reply("it has no task status")),
        }
    }

    /// A failed task's error, with the cause from its log where the exit text gives none.
    pub async fn explain_failure(&self, upid: &Upid, error: Error) -> Error {
        // A download's log has a line for every 32 MiB.
        const MAX_LINES: u32 = 5000;
        if !error.hides_cause() {
            return error;
        }
        let log = self.task_log(upid, MAX_LINES).await;
        error.with_logged_cause(&log.unwrap_or_default())
    }

    /// The disks that a destroy task failed to free. Most releases end such a task with `OK`, and
    /// report the failure only in its log.
    pub async fn unfreed_disks(&self, destroy: &Upid) -> Result<Vec<VolumeId>, Error> {
        // Ceph logs each percent of each disk.
        const MAX_LINES: u32 = 20_000;
        const ERROR_PREFIXES: [&str; 2] = ["Could not remove disk '", "path and owner of volume '"];
        let log = self.task_log(destroy, MAX_LINES).await?;
        if !log.iter().any(|line| line.starts_with("TASK ")) {
            return Err(Error::bad_reply("the log does not reach the task's end"));
        }
        let disk = |line: &String| {
            let (_, rest) = ERROR_PREFIXES
                .iter()
                .find_map(|words| line.split_once(words))?;
            rest.split('\'').next()?.parse().ok()
        };
        Ok(log.iter().filter_map(disk).collect())
    }

    /// The first lines of a task's log.
    pub async fn task_log(&self, upid: &Upid, max_lines: u32) -> Result<Vec<String>, Error> {
        // To Proxmox a limit of 0 means the whole log.
        if max_lines == 0 {
            return Ok(Vec::new());
        }
        let call = Call::get("/nodes/{node}/tasks/{upid}/log", &[upid.node(), upid]);
        let reply = self.call(call.param("limit", max_lines)).await?;
        let line = |row: Object| row.get("t").string().unwrap_or_default();
        Ok(reply.rows()?.map(line).collect())
    }
}
