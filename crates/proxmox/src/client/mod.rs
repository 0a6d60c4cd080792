//! Sends calls. `retry` calls `auth`, which calls `send` here for the request limit and deadline.

mod auth;
mod call;
mod credentials;
mod options;
mod reply;
mod retry;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use derive_more::{Debug, Deref};
use http::HeaderMap;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

pub(crate) use self::call::Call;
use self::reply::Reply;
pub use self::{
    credentials::Credentials,
    options::{CallReport, Observer, Options},
};
use crate::{Error, ErrorKind, Transport};

/// A connection to one Proxmox cluster as one user. Clones are cheap and share everything.
///
/// Reads are retried when the connection fails. Changes never are: see [`Error::may_have_run`].
#[derive(Clone, Debug, Deref)]
pub struct Client(Reader);

/// The calls of a [`Client`] that change nothing.
#[derive(Clone, Debug)]
#[debug("Reader {{ user: {:?}, .. }}", self.user())]
pub struct Reader(Arc<Shared>);

/// When a login ended, and the ticket's headers or the error.
type Login = (Instant, Result<HeaderMap, Error>);

struct Shared {
    transport: Arc<dyn Transport>,
    credentials: Credentials,
    options: Options,
    slots: Semaphore,
    session: tokio::sync::Mutex<Option<Login>>,
    /// The latest `Date` header in Unix seconds, and when it was received.
    server_clock: Mutex<Option<(i64, Instant)>>,
}

impl Client {
    /// Makes a client. Nothing is sent until the first call.
    pub fn new(transport: Arc<dyn Transport>, credentials: Credentials, options: Options) -> Self {
        Self(Reader(Arc::new(Shared {
            transport,
            credentials,
            slots: Semaphore::new(options.max_in_flight.get().min(Semaphore::MAX_PERMITS)),
            options,
            session: tokio::sync::Mutex::default(),
            server_clock: Mutex::default(),
        })))
    }
}

impl Reader {
    /// The user, or the token's full id: what [`Upid::user`](crate::Upid::user) shows.
    pub fn user(&self) -> &str {
        self.0.credentials.user()
    }

    /// The server's current time in Unix seconds, from the `Date` header of its latest reply.
    /// It may be behind by two seconds and that reply's travel time, but is never ahead.
    pub fn server_time(&self) -> Option<i64> {
        let (date, received) = (*self.0.server_clock.lock())?;
        date.checked_add_unsigned(received.elapsed().as_secs())
    }

    /// Sends one request of a call that `started` earlier, once a slot is free.
    async fn send(&self, call: &Call, auth: HeaderMap, started: Instant) -> Result<Reply, Error> {
        let request = call.to_request(auth)?;
        let _slot = self.before_sending(started, self.0.slots.acquire()).await?;

        let options = &self.0.options;
        let deadline = if call.is_for_agent {
            options.agent_timeout
        } else {
            options.timeout
        };
        let sent = Instant::now();
        let outcome = match timeout(deadline, self.0.transport.send(request)).await {
            Ok(Ok(response)) => {
                self.record_server_time(response.headers());
                Reply::from_response(response, self.0.credentials.secret.expose_secret())
            }
            Ok(Err(error)) => Err(error.into()),
            Err(_) => {
                let message = format!("Proxmox did not answer within {deadline:?}");
                Err(Error::new(ErrorKind::Timeout, message).with_may_have_run(true))
            }
        };
        self.report(call, sent.elapsed(), outcome.as_ref().err());
        outcome
    }

    /// Awaits `wait`, but fails once the call is too old to be sent.
    async fn before_sending<T>(
        &self,
        started: Instant,
        wait: impl Future<Output = T>,
    ) -> Result<T, Error> {
        let limit = self.0.options.timeout;
        match timeout(limit.saturating_sub(started.elapsed()), wait).await {
            Ok(value) if started.elapsed() < limit => Ok(value),
            _ => {
                let message = format!("not sent: earlier calls to Proxmox took over {limit:?}");
                Err(Error::new(ErrorKind::Timeout, message))
            }
        }
    }

    fn record_server_time(&self, headers: &HeaderMap) {
        let parse = |date| DateTimeParser::new().parse_timestamp(date).ok();
        if let Some(date) = headers.get(http::header::DATE).and_then(parse) {
            *self.0.server_clock.lock() = Some((date.as_second(), Instant::now()));
        }
    }

    fn report(&self, call: &Call, duration: Duration, error: Option<&Error>) {
        tracing::debug!(
            method = %call.method,
            path = call.path,
            ?duration,
            error = error.map(tracing::field::display),
            "called Proxmox"
        );
        if let Some(observer) = &self.0.options.observer {
            observer(&CallReport {
                method: call.method.clone(),
                route: call.route,
                duration,
                error: error.map(Error::kind),
            });
        }
    }
}
