//! One cluster behind several endpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};

use crate::{Transport, TransportError};

/// Carries requests to one of several endpoints, and stays with it for as long as it works.
///
/// A request that surely was not sent goes to the next endpoint at once. One that may have arrived
/// is never sent again: it fails, and the requests after it go to the next endpoint.
pub struct Failover {
    endpoints: Vec<Arc<dyn Transport>>,
    current: AtomicUsize,
}

impl Failover {
    /// Begins with the first endpoint.
    pub fn new(endpoints: Vec<Arc<dyn Transport>>) -> Self {
        Self {
            endpoints,
            current: AtomicUsize::new(0),
        }
    }

    async fn carry(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let (mut causes, mut untrusted) = (Vec::new(), None);
        let endpoints = self.endpoints.iter().enumerate().cycle();
        let first = self.current.load(Ordering::Relaxed);
        for (index, endpoint) in endpoints.skip(first).take(self.endpoints.len()) {
            let mut attempt = Attempt {
                failover: self,
                index,
                is_answered: false,
            };
            match endpoint.send(request.clone()).await {
                Err(TransportError::NotSent(cause)) => causes.push(cause),
                Err(error @ TransportError::Certificate { .. }) => {
                    untrusted.get_or_insert(error);
                }
                outcome => {
                    attempt.is_answered = match &outcome {
                        // These come from a reverse proxy whose Proxmox is away.
                        Ok(response) => !matches!(response.status().as_u16(), 502..=504),
                        Err(error) => *error == TransportError::ReplyTooLarge,
                    };
                    return outcome;
                }
            }
        }
        if self.endpoints.is_empty() {
            causes.push("there is no endpoint".to_owned());
        }
        // A refused certificate is the one failure that will not pass by itself.
        Err(untrusted.unwrap_or_else(|| TransportError::NotSent(causes.join("; "))))
    }
}

impl Transport for Failover {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<Bytes>, TransportError>> {
        Box::pin(self.carry(request))
    }
}

/// Moves on from an endpoint that gave no answer, also when the client's deadline drops the request.
struct Attempt<'a> {
    failover: &'a Failover,
    index: usize,
    is_answered: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.is_answered {
            let Failover { endpoints, current } = self.failover;
            let next = (self.index + 1) % endpoints.len();
            // Requests that fail together move on by one endpoint, not by one each.
            let _ =
                current.compare_exchange(self.index, next, Ordering::Relaxed, Ordering::Relaxed);
        }
    }
}
