//! The connection to the management cluster.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use capve_proxmox::Proxy;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::{sync::Mutex, time::Instant};

/// Uses `kubeconfig`, else `KUBECONFIG` or `~/.kube/config`, else the pod's service account.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let mut config = match kubeconfig {
        Some(path) => {
            let context = || format!("cannot use the kubeconfig {}", path.display());
            let file = Kubeconfig::read_from(path).with_context(context)?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .with_context(context)?
        }
        None => Config::infer()
            .await
            .context("cannot find a Kubernetes cluster (see --kubeconfig)")?,
    };
    // Every caller has its own deadline and backoff.
    config.default_retry = false;
    choose_proxy(&mut config)?;
    Client::try_from(config).context("cannot set up the Kubernetes client")
}

/// Corrects the proxy that kube took for a kubeconfig. It would proxy loopback too, and would quote a
/// URL that it cannot use with its password.
pub fn choose_proxy(config: &mut Config) -> anyhow::Result<()> {
    let Some(taken) = &config.proxy_url else {
        return Ok(());
    };
    let names_it =
        |name| std::env::var(name).is_ok_and(|text| text.parse().ok().as_ref() == Some(taken));
    let server = &config.cluster_url;
    let proxy: Option<Proxy> = if names_it("HTTPS_PROXY") || names_it("https_proxy") {
        let (host, port) = (server.host().unwrap_or_default(), server.port_u16());
        Proxy::from_environment(host, port.unwrap_or(443)).context("HTTPS_PROXY")?
    } else {
        Some(
            taken
                .to_string()
                .parse()
                .context("the kubeconfig's proxy-url")?,
        )
    };
    config.proxy_url = proxy.map(|proxy| proxy.expose_url().parse()).transpose()?;
    Ok(())
}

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
