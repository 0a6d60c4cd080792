//! One cluster behind several endpoints.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};

use crate::{Transport, TransportError};

/// Sends requests to one of several endpoints, and keeps that endpoint for as long as it works.
///
/// A request that was certainly not sent goes to the next endpoint at once. A request that may have
/// arrived is never sent again: it fails, and later requests go to the next endpoint.
pub struct Failover {
    endpoints: Vec<Arc<dyn Transport>>,
    current: AtomicUsize,
}

impl Failover {
    /// Creates the transport, which tries the first endpoint first.
    pub fn new(endpoints: Vec<Arc<dyn Transport>>) -> Self {
        Self {
            endpoints,
            current: AtomicUsize::new(0),
        }
    }

    async fn send_to_any(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<Bytes>, TransportError> {
        let (mut causes, mut untrusted) = (Vec::new(), None);
        let endpoints = self.endpoints.iter().enumerate().cycle();
        let first = self.current.load(Ordering::Relaxed);
        for (index, endpoint) in endpoints.skip(first).take(self.endpoints.len()) {
            let mut attempt = Attempt {
                failover: self,
                index,
                has_reply: false,
            };
            match endpoint.send(request.clone()).await {
                Err(TransportError::NotSent(cause)) => causes.push(cause),
                Err(error @ TransportError::Certificate { .. }) => {
                    untrusted.get_or_insert(error);
                }
                outcome => {
                    attempt.has_reply = match &outcome {
                        // A reverse proxy returns these when it cannot reach Proxmox.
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
        // A refused certificate takes priority, since only the operator can fix it.
        Err(untrusted.unwrap_or_else(|| TransportError::NotSent(causes.join("; "))))
    }
}

impl Transport for Failover {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<Bytes>, TransportError>> {
        Box::pin(self.send_to_any(request))
    }
}

/// Switches endpoints when dropped without a reply, which also covers the client's deadline.
struct Attempt<'a> {
    failover: &'a Failover,
    index: usize,
    has_reply: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.has_reply {
            let Failover { endpoints, current } = self.failover;
            let next = (self.index + 1) % endpoints.len();
            // Requests that fail together advance by one endpoint, not by one each.
            let _ =
                current.compare_exchange(self.index, next, Ordering::Relaxed, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::testing::{Outcome, Script, data, failure};

    fn behind<const N: usize>(outcomes: [Vec<Outcome>; N]) -> (Failover, [Arc<Script>; N]) {
        let scripts = outcomes.map(|outcomes| Script::new(Duration::from_secs(1), outcomes));
        let endpoints = scripts.iter().map(|script| script.clone() as _).collect();
        (Failover::new(endpoints), scripts)
    }

    fn answers(count: usize) -> Vec<Outcome> {
        (0..count).map(|_| Ok(data("null"))).collect()
    }

    fn refused(cause: &str) -> Outcome {
        Err(TransportError::NotSent(cause.to_owned()))
    }

    async fn send(failover: &Failover) -> Result<u16, TransportError> {
        let reply = failover.send(Request::default()).await;
        reply.map(|reply| reply.status().as_u16())
    }

    #[tokio::test(start_paused = true)]
    async fn an_unsent_request_goes_to_the_next_endpoint_which_is_then_kept() {
        let (failover, scripts) = behind([vec![refused("down")], answers(2), answers(2)]);
        assert_eq!(send(&failover).await, Ok(200));
        assert_eq!(send(&failover).await, Ok(200));
        assert_eq!(scripts.map(|script| script.count()), [1, 2, 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_may_have_arrived_is_not_sent_again() {
        let cut = TransportError::MaybeSent("cut".to_owned());
        let gateway = Ok(failure(502, "Bad Gateway", ""));
        let (failover, scripts) = behind([vec![Err(cut.clone())], vec![gateway], answers(1)]);
        assert_eq!(send(&failover).await, Err(cut));
        assert_eq!(send(&failover).await, Ok(502));
        assert_eq!(send(&failover).await, Ok(200));
        assert_eq!(scripts.map(|script| script.count()), [1, 1, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_error_from_proxmox_keeps_the_endpoint() {
        let outcomes = vec![Ok(failure(595, "No route to host", "")), Ok(data("null"))];
        let (failover, scripts) = behind([outcomes, answers(1)]);
        assert_eq!(send(&failover).await, Ok(595));
        assert_eq!(send(&failover).await, Ok(200));
        assert_eq!(scripts.map(|script| script.count()), [2, 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_time_out_together_move_on_by_one_endpoint() {
        let (failover, scripts) = behind([vec![], answers(1), answers(1)]);
        let both = futures::future::join(send(&failover), send(&failover));
        let outcome = tokio::time::timeout(Duration::from_secs(30), both).await;
        assert!(outcome.is_err());
        assert_eq!(send(&failover).await, Ok(200));
        assert_eq!(scripts.map(|script| script.count()), [2, 1, 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn when_all_fail_a_refused_certificate_or_every_cause_is_reported() {
        let untrusted = TransportError::Certificate {
            fingerprint: ["AB"; 32].join(":").parse().unwrap(),
            cause: "unknown issuer".to_owned(),
        };
        let (failover, _) = behind([
            vec![refused("a"), refused("a")],
            vec![refused("b"), Err(untrusted.clone())],
        ]);
        let causes = TransportError::NotSent("a; b".to_owned());
        assert_eq!(send(&failover).await, Err(causes));
        assert_eq!(send(&failover).await, Err(untrusted));
    }
}
