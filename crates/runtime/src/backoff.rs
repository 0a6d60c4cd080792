//! Capped, jittered delays between tries.

use std::time::Duration;

use super::Entropy;

/// Counts the tries that have failed in a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    const CAP: Duration = Duration::from_mins(1);

    /// How long to wait after one more failure: `first`, doubling up to a minute.
    pub fn next(&mut self, first: Duration, entropy: &Entropy) -> Duration {
        let delay = first.saturating_mul(2_u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        entropy.jitter(delay.min(Self::CAP))
    }

    /// Starts again from the shortest delay.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_cap_however_long_it_fails() {
        let (mut backoff, entropy) = (Backoff::default(), Entropy::new(Some(1)));
        for failures in 0..100 {
            let expected = Duration::from_secs((1_u64 << failures.min(10)).min(60));
            let delay = backoff.next(Duration::from_secs(1), &entropy);
            assert!((expected.mul_f64(0.8)..=expected).contains(&delay));
        }
    }
}
