//! The controllers' only source of randomness.

use std::time::Duration;

use parking_lot::Mutex;
use uuid::Uuid;

/// Random numbers and UUIDs, which a seed makes repeatable.
pub struct Entropy {
    numbers: Mutex<fastrand::Rng>,
    seeded: bool,
}

impl Entropy {
    /// Without a seed, the numbers come from the operating system.
    pub fn new(seed: Option<u64>) -> Self {
        let start = seed.unwrap_or_else(|| Uuid::new_v4().as_u64_pair().1);
        Self {
            numbers: Mutex::new(fastrand::Rng::with_seed(start)),
            seeded: seed.is_some(),
        }
    }

    /// A new UUID. Ownership rests on it, so only a test's comes from the seeded generator.
    pub fn uuid(&self) -> Uuid {
        if !self.seeded {
            return Uuid::new_v4();
        }
        let bytes = self.numbers.lock().u128(..).to_be_bytes();
        uuid::Builder::from_random_bytes(bytes).into_uuid()
    }

    /// One of the items, if there is any.
    pub fn pick<T: Copy>(&self, items: &[T]) -> Option<T> {
        let random = usize::try_from(self.number()).ok()?;
        items.get(random.checked_rem(items.len())?).copied()
    }

    /// A random number.
    pub fn number(&self) -> u32 {
        self.numbers.lock().u32(..)
    }

    /// Up to a fifth less than `delay`, so that objects that failed together do not retry together.
    pub fn jitter(&self, delay: Duration) -> Duration {
        delay.mul_f64(1.0 - self.numbers.lock().f64() / 5.0)
    }
}
