//! The time of day, real or simulated.

use jiff::Timestamp;
use tokio::time::Instant;

/// Tells the time of day.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    /// The system's clock.
    System,
    /// A clock that showed `.0` at `.1` and follows tokio's time, which a test can pause.
    Simulated(Timestamp, Instant),
}

impl Clock {
    /// The time now.
    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Simulated(time, at) => time.saturating_add(at.elapsed()).unwrap_or(time),
        }
    }
}
