//! A work queue.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capve_api::Key;
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// When a key is due. The counter keeps keys that are due together in their order of arrival.
type Turn = (Instant, u64);

/// The keys that are due. Each has one reconcile at a time, and repeated requests for it coalesce.
#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    by_turn: BTreeMap<Turn, Key>,
    turns: BTreeMap<Key, Turn>,
    arrivals: u64,
    running: BTreeSet<Key>,
    /// The keys that came due during their reconcile, which may have missed the change.
    again: BTreeSet<Key>,
}

impl Queue {
    /// Makes a key due now.
    pub fn enqueue(&self, key: Key) {
        self.enqueue_after(key, Duration::ZERO);
    }

    /// Makes these keys due now.
    pub fn enqueue_all(&self, keys: impl IntoIterator<Item = Key>) {
        keys.into_iter().for_each(|key| self.enqueue(key));
    }

    /// Makes a key due after `delay`, unless it is due sooner.
    pub fn enqueue_after(&self, key: Key, delay: Duration) {
        let Some(due) = Instant::now().checked_add(delay) else {
            return;
        };
        let mut state = self.state.lock();
        if let Some(&turn) = state.turns.get(&key) {
            if turn.0 <= due {
                return;
            }
            state.by_turn.remove(&turn);
        }
        state.arrivals += 1;
        let turn = (due, state.arrivals);
        state.turns.insert(key.clone(), turn);
        state.by_turn.insert(turn, key);
        self.changed.notify_one();
    }

    /// Calls `reconcile` for each key that comes due, for ever. Its result is the key's next delay.
    pub async fn work<F>(&self, reconcile: impl Fn(Key) -> F)
    where
        F: Future<Output = Option<Duration>>,
    {
        let mut running = FuturesUnordered::new();
        loop {
            while let Some(key) = self.take_due() {
                let delay = reconcile(key.clone());
                running.push(async move { (key, delay.await) });
            }
            let next = self.state.lock().by_turn.keys().next().map(|turn| turn.0);
            tokio::select! {
                biased;
                Some((key, delay)) = running.next() => self.finish(key, delay),
                () = self.changed.notified() => {}
                () = tokio::time::sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    fn take_due(&self) -> Option<Key> {
        let now = Instant::now();
        let mut state = self.state.lock();
        loop {
            let first = state.by_turn.first_entry()?;
            if first.key().0 > now {
                return None;
            }
            let key = first.remove();
            state.turns.remove(&key);
            if state.running.insert(key.clone()) {
                return Some(key);
            }
            state.again.insert(key);
        }
    }

    fn finish(&self, key: Key, delay: Option<Duration>) {
        let again = {
            let mut state = self.state.lock();
            state.running.remove(&key);
            state.again.remove(&key)
        };
        if let Some(delay) = again.then_some(Duration::ZERO).or(delay) {
            self.enqueue_after(key, delay);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The second at which each reconcile began, where one takes ten.
    async fn running(wake_ups: impl AsyncFnOnce(&Queue)) -> Vec<(String, u64)> {
        let (queue, seen, start) = (Queue::default(), Mutex::new(Vec::new()), Instant::now());
        let work = queue.work(|key| {
            seen.lock().push((key.name, start.elapsed().as_secs()));
            async {
                tokio::time::sleep(10 * SECOND).await;
                None
            }
        });
        let both = futures::future::join(wake_ups(&queue), work);
        tokio::time::timeout(100 * SECOND, both).await.unwrap_err();
        seen.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn wake_ups_during_a_pass_become_one_pass_after_it() {
        let seen = running(async |queue| {
            for _ in 0..3 {
                queue.enqueue(Key::new("ns", "a"));
                tokio::time::sleep(SECOND).await;
            }
        });
        assert_eq!(seen.await, [("a".into(), 0), ("a".into(), 10)]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_sooner_wake_up_wins_and_keys_run_side_by_side() {
        let seen = running(async |queue| {
            queue.enqueue_after(Key::new("ns", "a"), 30 * SECOND);
            queue.enqueue_after(Key::new("ns", "a"), 5 * SECOND);
            queue.enqueue_after(Key::new("ns", "a"), 50 * SECOND);
            queue.enqueue(Key::new("ns", "b"));
        });
        assert_eq!(seen.await, [("b".into(), 0), ("a".into(), 5)]);
    }
}
