//! How a call that changes Proxmox can end.

use capve_proxmox::Error;

use super::{Pending, seconds};
use crate::Cause;

/// Seconds after which a call whose reply was lost has taken effect or never will. It covers the
/// record's write (20 s), the client's wait for its turn (35 s), and two hops in Proxmox
/// (30 s each).
pub(crate) const SETTLING_TIME: i64 = 120;

/// Waits until a call that was sent by `sent_at`, and whose reply was lost, can no longer begin.
pub(crate) fn settled(sent_at: i64, now: i64, cause: Cause) -> Result<(), Pending> {
    let settled_at = sent_at.saturating_add(SETTLING_TIME);
    if now <= settled_at {
        return Err(Pending::Wait(cause, Some(seconds(settled_at - now + 1))));
    }
    Ok(())
}

/// How a call or its task ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallOutcome {
    /// The call succeeded.
    Done,
    /// Proxmox refused the call, or never got it.
    Refused(Error),
    /// The task failed.
    Failed(Error),
    /// The reply or the task was lost, so the call may have run, or may still run.
    Lost(Error),
}

impl From<Error> for CallOutcome {
    fn from(error: Error) -> Self {
        if error.may_have_run() {
            Self::Lost(error)
        } else {
            Self::Refused(error)
        }
    }
}
