//! A cache for answers that many machines need at once. It runs on tokio's clock, which tests can
//! pause.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

/// An answer, and when it expires.
type Answer<V> = Arc<OnceCell<(V, Instant)>>;

/// A slow answer is kept for this many times as long as it took.
const SLOW_FACTOR: u32 = 5;

pub(crate) struct TtlCache<K, V> {
    lifetime: Duration,
    is_worth_keeping: fn(&V) -> bool,
    observations: Mutex<BTreeMap<K, Answer<V>>>,
}

impl<K: Ord, V: Clone> TtlCache<K, V> {
    pub(crate) fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            is_worth_keeping: |_| false,
            observations: Mutex::default(),
        }
    }

    /// Keeps these answers for longer if they were slow to come, so that little time goes into asking.
    pub(crate) fn keeping_slow(self, is_worth_keeping: fn(&V) -> bool) -> Self {
        Self {
            is_worth_keeping,
            ..self
        }
    }

    /// The answer for `key`. `ask` runs only if there is none, and nobody else is asking.
    pub(crate) async fn get(&self, key: K, ask: impl Future<Output = V>) -> V {
        let answer = {
            let mut observations = self.observations.lock();
            observations.retain(|_, answer| {
                answer
                    .get()
                    .is_none_or(|(_, expiry)| Instant::now() < *expiry)
            });
            observations.entry(key).or_default().clone()
        };
        let ask = || async {
            let began = Instant::now();
            let value = ask.await;
            let factor = if (self.is_worth_keeping)(&value) {
                SLOW_FACTOR
            } else {
                0
            };
            (
                value,
                Instant::now() + self.lifetime.max(began.elapsed() * factor),
            )
        };
        answer.get_or_init(ask).await.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn asks_once_for_all_and_again_when_the_answer_is_old() {
        let (memo, asked) = (TtlCache::new(Duration::from_secs(10)), AtomicU32::new(0));
        let get = || {
            memo.get("key", async {
                tokio::time::sleep(Duration::from_secs(30)).await;
                asked.fetch_add(1, Ordering::Relaxed)
            })
        };
        assert_eq!(tokio::join!(get(), get()), (0, 0));
        assert_eq!(get().await, 0);
        tokio::time::advance(Duration::from_secs(10)).await;
        assert_eq!(get().await, 1);
    }
}
