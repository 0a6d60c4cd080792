//! The entry point of every call, which retries a read whose connection failed.

use std::time::Duration;

use backon::Retryable;
use tokio::time::Instant;

use super::{Call, Reader, Reply};
use crate::{Error, ErrorKind};

/// The pauses before each retry of a read.
const BACKOFF: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];
/// Retries only cover brief failures. A call that has taken this long returns its error.
const RETRY_WINDOW: Duration = Duration::from_secs(5);

impl Reader {
    pub(crate) async fn call(&self, call: Call) -> Result<Reply, Error> {
        let started = Instant::now();
        let window = RETRY_WINDOW.min(self.0.options.timeout / 2);
        let may_retry = |error: &Error| {
            let is_transient =
                [ErrorKind::Unreachable, ErrorKind::Interrupted].contains(&error.kind());
            is_transient && call.is_repeatable() && started.elapsed() < window
        };
        let send = || self.send_authenticated(&call, started);
        send.retry(BACKOFF.into_iter()).when(may_retry).await
    }

    /// Reads something that may not exist.
    pub(crate) async fn find(&self, call: Call) -> Result<Option<Reply>, Error> {
        match self.call(call).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
