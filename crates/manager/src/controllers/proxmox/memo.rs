//! Answers that many machines need at once, asked for once and kept for a moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

type Answer<V> = Arc<OnceCell<(V, Instant)>>;

pub(crate) struct Memo<K, V> {
    lifetime: Duration,
    answers: Mutex<BTreeMap<K, Answer<V>>>,
}

impl<K: Ord, V: Clone> Memo<K, V> {
    pub(crate) fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            answers: Mutex::default(),
        }
    }

    /// The answer for `key`. `ask` runs only if there is none, and nobody else is asking.
    pub(crate) async fn get(&self, key: K, ask: impl Future<Output = V>) -> V {
        let answer = {
            let mut answers = self.answers.lock();
            answers.retain(|_, answer| {
                answer
                    .get()
                    .is_none_or(|(_, at)| at.elapsed() < self.lifetime)
            });
            answers.entry(key).or_default().clone()
        };
        let ask = || async { (ask.await, Instant::now()) };
        answer.get_or_init(ask).await.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn asks_once_for_all_and_again_when_the_answer_is_old() {
        let (memo, asked) = (Memo::new(Duration::from_secs(10)), AtomicU32::new(0));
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
