//! The error that every controller shares.

use capve_plan::{Cause, Reason};
use capve_runtime::KubernetesError;

/// Why a reconcile ends early.
#[derive(Debug)]
pub enum ReconcileError {
    /// An object has changed since it was read. The watch is about to enqueue it again.
    Conflict,
    /// Something failed, and is tried again after a backoff.
    Failed(Cause),
}

impl ReconcileError {
    /// The cause to report, for a caller that has no watch to wait for.
    pub fn into_cause(self) -> Cause {
        match self {
            Self::Failed(cause) => cause,
            Self::Conflict => Cause::new(
                Reason::KubernetesCallFailed,
                "an object has changed meanwhile",
            ),
        }
    }
}

impl From<KubernetesError> for ReconcileError {
    fn from(error: KubernetesError) -> Self {
        match error {
            KubernetesError::Conflict(_) => Self::Conflict,
            KubernetesError::Failed { .. } => {
                Cause::new(Reason::KubernetesCallFailed, error.to_string()).into()
            }
        }
    }
}

impl From<Cause> for ReconcileError {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause)
    }
}
