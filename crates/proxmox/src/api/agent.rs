//! The QEMU guest agent. A call blocks one of the node's three workers until the guest answers,
//! so each has a short deadline and is never retried.

use std::fmt;

use crate::client::Call;
use crate::wire::Object;
use crate::{Client, Error, NodeName, Vmid};

/// A process that the guest agent started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuestPid(pub u64);

/// How a command in the guest ended.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ExecOutput {
    /// Absent if a signal ended it.
    pub exit_code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// A file of the guest.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct GuestFile {
    /// Its text.
    pub content: String,
    /// Whether Proxmox cut it short.
    pub is_truncated: bool,
}

// What comes out of a guest may be secret, so `Debug` leaves it out.
impl fmt::Debug for ExecOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecOutput")
            .field("exit_code", &self.exit_code)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for GuestFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GuestFile")
            .field("is_truncated", &self.is_truncated)
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Succeeds if the guest agent answers.
    pub async fn agent_ping(&self, node: &NodeName, vmid: Vmid) -> Result<(), Error> {
        let call = Call::post("/nodes/{node}/qemu/{vmid}/agent/ping", &[node, &vmid]);
        self.call(call.for_agent()).await?.done()
    }

    /// Starts a program with its arguments in the guest. No shell is involved.
    pub async fn agent_exec(
        &self,
        node: &NodeName,
        vmid: Vmid,
        command: &[&str],
    ) -> Result<GuestPid, Error> {
        let call = Call::post("/nodes/{node}/qemu/{vmid}/agent/exec", &[node, &vmid]);
        let call = command
            .iter()
            .fold(call, |call, word| call.param("command", word));
        let reply = self.call(call.for_agent()).await?;
        let pid = reply.data::<Object>()?.get("pid").number().map(GuestPid);
        pid.ok_or_else(|| Error::bad_reply("it has no process id"))
    }

    /// How a program ended, or `None` while it runs. The agent tells the end only once.
    pub async fn agent_exec_status(
        &self,
        node: &NodeName,
        vmid: Vmid,
        pid: GuestPid,
    ) -> Result<Option<ExecOutput>, Error> {
        let call = Call::get(
            "/nodes/{node}/qemu/{vmid}/agent/exec-status",
            &[node, &vmid],
        );
        let reply = self.call(call.param("pid", pid.0).for_agent()).await?;
        let status: Object = reply.data()?;
        Ok(status.get("exited").flag().then(|| ExecOutput {
            exit_code: status.get("exitcode").number(),
            stdout: status.get("out-data").string().unwrap_or_default(),
            stderr: status.get("err-data").string().unwrap_or_default(),
        }))
    }

    /// Reads a text file of the guest.
    pub async fn agent_read_file(
        &self,
        node: &NodeName,
        vmid: Vmid,
        path: &str,
    ) -> Result<GuestFile, Error> {
        let call = Call::get("/nodes/{node}/qemu/{vmid}/agent/file-read", &[node, &vmid]);
        let reply = self.call(call.param("file", path).for_agent()).await?;
        let file: Object = reply.data()?;
        Ok(GuestFile {
            content: file.get("content").string().unwrap_or_default(),
            is_truncated: file.get("truncated").flag(),
        })
    }
}
