//! Durations as fractional seconds in JSON and YAML.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serializer, de::Error};

/// Ten years. Sums of such durations cannot overflow a clock.
const LONGEST: f64 = 315_360_000.0;

pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let seconds = f64::deserialize(deserializer)?;
    if (0.0..=LONGEST).contains(&seconds) {
        Ok(Duration::from_secs_f64(seconds))
    } else {
        Err(D::Error::custom(format!(
            "{seconds} is not between 0 and {LONGEST} seconds"
        )))
    }
}
