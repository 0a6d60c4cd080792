//! Limits the rate of requests to the API server.

use std::{sync::Arc, time::Duration};

use kube::Client;
use tokio::{sync::Mutex, time::Instant};

/// A token bucket for requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    /// The sustained rate.
    pub per_second: f64,
    /// How many may be sent at once after a quiet time.
    pub burst: u32,
}

impl RateLimit {
    /// A client whose clones share one bucket.
    pub fn apply(self, client: Client) -> Client {
        let namespace = client.default_namespace().to_owned();
        let bucket = Arc::new(Mutex::new(Bucket {
            limit: self,
            tokens: self.burst.into(),
            filled: Instant::now(),
        }));
        let service = tower::service_fn(move |request| {
            let (bucket, client) = (Arc::clone(&bucket), client.clone());
            async move {
                // The lock is the queue: it is fair, and a caller that gives up spends nothing.
                bucket.lock().await.take().await;
                client.send(request).await
            }
        });
        Client::new(service, namespace)
    }
}

struct Bucket {
    limit: RateLimit,
    tokens: f64,
    filled: Instant,
}

impl Bucket {
    async fn take(&mut self) {
        self.refill();
        if self.tokens < 1.0 {
            let wait = (1.0 - self.tokens) / self.limit.per_second;
            tokio::time::sleep(Duration::try_from_secs_f64(wait).unwrap_or(Duration::MAX)).await;
            self.refill();
        }
        self.tokens -= 1.0;
    }

    fn refill(&mut self) {
        let now = Instant::now();
        let earned = (now - self.filled).as_secs_f64() * self.limit.per_second;
        self.tokens = (self.tokens + earned).min(self.limit.burst.into());
        self.filled = now;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mock_api;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let client = RateLimit {
            per_second: 10.0,
            burst: 5,
        }
        .apply(mock_api::client(|_| Some((200, json!({})))));
        // A quiet time earns no more than the burst.
        tokio::time::sleep(Duration::from_mins(1)).await;
        let start = Instant::now();
        let calls = (0..8).map(|_| async {
            client
                .request_text(http::Request::new(Vec::new()))
                .await
                .unwrap();
            start.elapsed().as_millis() / 10
        });
        assert_eq!(
            futures::future::join_all(calls).await,
            [0, 0, 0, 0, 0, 10, 20, 30]
        );
    }
}
