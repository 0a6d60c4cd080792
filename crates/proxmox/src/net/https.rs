//! The transport to a real server.

use std::{error::Error as StdError, io, iter, mem, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::future::BoxFuture;

use super::{
    endpoint::PROXMOX_PORT,
    p521_exchange::crypto_provider,
    verifier::{self, Verifier},
};
use crate::{Endpoint, MAX_REPLY_BYTES, Proxy, Transport, TransportError, Trust};

/// Proxmox closes a connection that is idle for 5 s. A change sent just then would be lost with no
/// way to tell whether it ran, so connections are dropped well before.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// HTTP/1.1 over TLS, with connections kept for reuse. It follows no redirect, and a proxy only
/// tunnels it, so credentials go to the endpoint and nowhere else.
#[derive(Clone)]
pub struct HttpsTransport {
    endpoint: Endpoint,
    proxy: Option<Proxy>,
    http: reqwest::Client,
}

impl HttpsTransport {
    /// Prepares the transport, with the environment's [`Proxy`]. It connects on the first request.
    pub fn new(endpoint: &Endpoint, trust: &Trust) -> Result<Self, TransportError> {
        let failed = |error: &(dyn StdError + 'static)| {
            TransportError::NotSent(format!("cannot set up TLS: {}", root_cause(error)))
        };
        let proxy = Proxy::from_environment(endpoint.host(), endpoint.port())
            .map_err(|error| TransportError::NotSent(format!("HTTPS_PROXY: {error}")))?;
        let provider = crypto_provider();
        let verifier = Verifier::new(endpoint, trust, provider.signature_verification_algorithms);
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| failed(&error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        let mut builder = reqwest::Client::builder().no_proxy();
        if let Some(proxy) = &proxy {
            let unusable = |_| TransportError::NotSent(format!("cannot use the proxy {proxy}"));
            builder = builder.proxy(reqwest::Proxy::https(proxy.expose_url()).map_err(unusable)?);
        }
        let http = builder
            .tls_backend_preconfigured(tls)
            .http1_only()
            .http1_title_case_headers()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .user_agent(concat!("capve/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| failed(&error))?;
        Ok(Self {
            endpoint: endpoint.clone(),
            proxy,
            http,
        })
    }

    async fn exchange(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, TransportError> {
        let (head, body) = request.into_parts();
        let url = format!("{}{}", self.endpoint, head.uri);
        let request = self.http.request(head.method, url).headers(head.headers);
        let classify = |error| self.classify(&error);
        let mut incoming = request.body(body).send().await.map_err(classify)?;

        if incoming.content_length() > Some(MAX_REPLY_BYTES as u64) {
            return Err(TransportError::ReplyTooLarge);
        }
        let mut body = BytesMut::new();
        while let Some(chunk) = incoming.chunk().await.map_err(classify)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(TransportError::ReplyTooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        let mut response = http::Response::new(body.freeze());
        *response.status_mut() = incoming.status();
        *response.headers_mut() = mem::take(incoming.headers_mut());
        *response.extensions_mut() = mem::take(incoming.extensions_mut());
        Ok(response)
    }

    fn classify(&self, error: &reqwest::Error) -> TransportError {
        let mut tls_errors = causes(error).filter_map(|cause| cause.downcast_ref());
        if let Some(refusal) = tls_errors.find_map(verifier::refusal) {
            return refusal.clone();
        }
        let (endpoint, cause) = (&self.endpoint, root_cause(error));
        if !error.is_connect() && !error.is_builder() {
            let message = format!("the connection to {endpoint} broke: {cause}");
            return TransportError::MaybeSent(message);
        }
        TransportError::NotSent(match &self.proxy {
            Some(proxy) => format!(
                "cannot connect to {endpoint} through the proxy {proxy}: {cause}; to connect \
                 directly, add {} to NO_PROXY",
                endpoint.host().trim_matches(['[', ']'])
            ),
            None => cannot_connect(endpoint, &cause),
        })
    }
}

impl Transport for HttpsTransport {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'_, Result<http::Response<Bytes>, TransportError>> {
        Box::pin(self.exchange(request))
    }
}

fn cannot_connect(endpoint: &Endpoint, cause: &str) -> String {
    let message = format!("cannot connect to {endpoint}: {cause}");
    if endpoint.port() == 443 {
        format!(
            "{message}; Proxmox listens on port {PROXMOX_PORT}, so the URL may lack :{PROXMOX_PORT}"
        )
    } else {
        message
    }
}

/// The error and all of its sources. `io::Error::source` skips the error that it wraps.
fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| {
        match error.downcast_ref().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &dyn StdError),
            None => error.source(),
        }
    })
}

fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_at_the_usual_port_only_when_the_url_means_443() {
        let message = |url: &str| cannot_connect(&url.parse().unwrap(), "refused");
        assert!(message("https://pve1").ends_with("may lack :8006"));
        assert_eq!(
            message("pve1"),
            "cannot connect to https://pve1:8006: refused"
        );
    }
}
