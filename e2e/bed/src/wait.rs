//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::time::{Instant, sleep};

/// How long a wait may take: `CAPVE_BED_TIMEOUT` seconds, or long enough for a crowded machine.
/// There, all scenarios queue for the IPAM provider's one worker for minutes.
fn default_timeout() -> Duration {
    let seconds = std::env::var("CAPVE_BED_TIMEOUT")
        .ok()
        .and_then(|text| text.parse().ok());
    Duration::from_secs(seconds.unwrap_or(900))
}

/// Calls `check` until it succeeds. An error means "not yet"; the last one explains a timeout.
pub async fn until<T, F: Future<Output = Result<T>>>(
    what: &str,
    check: impl FnMut() -> F,
) -> Result<T> {
    within(default_timeout(), what, check).await
}

/// As [`until`], with a time limit of its own.
pub async fn within<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    what: &str,
    mut check: impl FnMut() -> F,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match check().await {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed() > limit => {
                return Err(error.context(format!("waited {} s for {what}", limit.as_secs())));
            }
            Err(_) => sleep(pause(started)).await,
        }
    }
}

/// Fails if `check` fails at any time during `period`.
pub async fn holds<F: Future<Output = Result<()>>>(
    period: Duration,
    what: &str,
    mut check: impl FnMut() -> F,
) -> Result<()> {
    let started = Instant::now();
    loop {
        let last = started.elapsed() >= period;
        check().await.with_context(|| format!("expected {what}"))?;
        if last {
            return Ok(());
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Short waits end promptly, and long ones cost little.
fn pause(started: Instant) -> Duration {
    (started.elapsed() / 5).clamp(Duration::from_millis(25), Duration::from_secs(1))
}
