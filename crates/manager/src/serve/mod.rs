//! The HTTP and HTTPS server behind the webhooks, the diagnostics and the probes.

mod address;
mod certificate;
#[cfg(test)]
mod tests;
mod tls_policy;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

pub use self::{
    address::{BindAddress, OptionalAddress},
    certificate::ServingCertificate,
    tls_policy::{CipherSuite, TlsPolicy, TlsVersion, crypto_provider},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// This exceeds Go's 90 s, so that the API server never reuses a connection just as we close it.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A bound port that is not served yet.
pub struct Server {
    name: &'static str,
    listener: TcpListener,
    router: Router,
    tls: Option<(TlsAcceptor, Arc<ServingCertificate>)>,
}

impl Server {
    /// Binds the port. `name` identifies the server in logs and errors.
    pub async fn bind(
        name: &'static str,
        address: &BindAddress,
        router: Router,
    ) -> anyhow::Result<Self> {
        let bound = address.bind().await;
        let listener = bound.with_context(|| format!("cannot listen on {address} for {name}"))?;
        info!(address = %listener.local_addr()?, "listening for {name}");
        Ok(Self {
            name,
            listener,
            router,
            tls: None,
        })
    }

    /// Serves HTTPS in place of HTTP.
    pub fn with_tls(
        self,
        certificate: ServingCertificate,
        policy: &TlsPolicy,
    ) -> anyhow::Result<Self> {
        let certificate = Arc::new(certificate);
        let config = policy
            .server_config(certificate.clone())
            .context("cannot set up TLS")?;
        Ok(Self {
            tls: Some((Arc::new(config).into(), certificate)),
            ..self
        })
    }

    /// Serves until `close`, then gives the requests in flight a moment to finish.
    pub async fn run(self, close: CancellationToken) {
        let mut connections = JoinSet::new();
        let follow_certificate = async {
            if let Some((_, certificate)) = &self.tls {
                certificate.follow_files().await;
            }
        };
        let accept = async {
            loop {
                match self.listener.accept().await {
                    Ok((stream, _)) => {
                        while connections.try_join_next().is_some() {}
                        let tls = self.tls.as_ref().map(|(acceptor, _)| acceptor.clone());
                        let (router, close) = (self.router.clone(), close.clone());
                        connections.spawn(connection(stream, tls, router, close));
                    }
                    Err(error) => {
                        warn!(%error, "cannot accept a connection for {}", self.name);
                        sleep(ACCEPT_RETRY).await;
                    }
                }
            }
        };
        let serve = futures::future::join(accept, follow_certificate);
        close.run_until_cancelled(serve).await;

        drop(self.listener);
        let drain = async { while connections.join_next().await.is_some() {} };
        if timeout(DRAIN_TIMEOUT, drain).await.is_err() {
            debug!("dropping the last connections for {}", self.name);
        }
    }
}

async fn connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    close: CancellationToken,
) {
    let serve = async {
        stream.set_nodelay(true)?;
        match tls {
            Some(tls) => {
                let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
                http(stream, router, close).await
            }
            None => http(stream, router, close).await,
        }
    };
    if let Err(error) = serve.await {
        debug!("connection failed: {error:#}");
    }
}

async fn http(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    router: Router,
    close: CancellationToken,
) -> anyhow::Result<()> {
    let mut connection = std::pin::pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
    );
    if let Some(result) = close.run_until_cancelled(connection.as_mut()).await {
        return Ok(result?);
    }
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}
