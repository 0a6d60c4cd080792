//! How a call that changes Proxmox can end.

use capve_proxmox::Error;

/// Seconds after which a call whose reply was lost has taken effect or never will. It covers the
/// record's write (20 s), the client's wait for its turn (35 s), and two hops in Proxmox (30 s each).
pub(crate) const SETTLING_TIME: i64 = 120;

/// How a call or its task ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallOutcome {
    /// It succeeded.
    Done,
    /// Proxmox refused the call, or never got it.
    Refused(Error),
    /// The task failed.
    Failed(Error),
    /// The reply or the task was lost, so it may have run, or may yet.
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
