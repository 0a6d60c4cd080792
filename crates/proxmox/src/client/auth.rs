//! Authentication: an API token in every request, or a ticket from a password login.

use std::time::Duration;

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{AUTHORIZATION, COOKIE},
};
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::{Call, Reader, Reply, credentials::Scheme};
use crate::{Error, ErrorKind, wire::Object};

/// Half of a ticket's life.
const RENEW_AFTER: Duration = Duration::from_hours(1);
const CSRF_TOKEN: HeaderName = HeaderName::from_static("csrfpreventiontoken");

impl Reader {
    pub(super) async fn send_authenticated(
        &self,
        call: &Call,
        started: Instant,
    ) -> Result<Reply, Error> {
        let credentials = &self.0.credentials;
        if credentials.scheme == Scheme::Token {
            let secret = credentials.secret.expose_secret();
            let token = sensitive(&format!("PVEAPIToken={}={secret}", credentials.user()))?;
            let headers = HeaderMap::from_iter([(AUTHORIZATION, token)]);
            return self.send(call, headers, started).await;
        }
        let (issued, ticket) = self.ticket(started, None).await?;
        match self.send(call, ticket, started).await {
            // A ticket can expire early, as when the server's key or clock changes. Proxmox refused
            // the call before running it, so even a write is safe to send again.
            Err(error) if error.kind() == ErrorKind::Unauthorized => {
                let (_, ticket) = self.ticket(started, Some(issued)).await?;
                self.send(call, ticket, started).await
            }
            outcome => outcome,
        }
    }

    /// Returns a ticket's time of issue and its headers. A ticket issued at `refused` is replaced.
    async fn ticket(
        &self,
        started: Instant,
        refused: Option<Instant>,
    ) -> Result<(Instant, HeaderMap), Error> {
        let requested = Instant::now();
        let mut session = self.before_sending(started, self.0.session.lock()).await?;
        match &*session {
            Some((at, Ok(ticket))) if at.elapsed() < RENEW_AFTER && Some(*at) != refused => {
                return Ok((*at, ticket.clone()));
            }
            // Proxmox delays each refusal, so calls that waited for a login share its failure.
            Some((at, Err(error))) if *at > requested => return Err(error.clone()),
            _ => {}
        }
        // However the login failed, the call that needs it has not been sent.
        let outcome = self.log_in(started).await;
        let outcome = outcome.map_err(|error| error.with_may_have_run(false));
        let at = Instant::now();
        *session = Some((at, outcome.clone()));
        Ok((at, outcome?))
    }

    async fn log_in(&self, started: Instant) -> Result<HeaderMap, Error> {
        let call = Call::post("/access/ticket", &[])
            .param("username", self.user())
            .param("password", self.0.credentials.secret.expose_secret());
        let reply = self.send(&call, HeaderMap::new(), started).await?;
        let login: Object = reply.data()?;
        if login.get("NeedTFA").flag() {
            let message = format!("{} needs a second factor; use an API token", self.user());
            return Err(Error::new(ErrorKind::Unauthorized, message));
        }
        let ticket = login.get("ticket").text();
        let (ticket, csrf_token) = ticket
            .zip(login.get("CSRFPreventionToken").text())
            .ok_or_else(|| Error::bad_reply("it has no ticket"))?;
        Ok(HeaderMap::from_iter([
            (COOKIE, sensitive(&format!("PVEAuthCookie={ticket}"))?),
            (CSRF_TOKEN, sensitive(csrf_token)?),
        ]))
    }
}

fn sensitive(text: &str) -> Result<HeaderValue, Error> {
    let refuse = |_| {
        Error::new(
            ErrorKind::Unauthorized,
            "the credentials do not fit a header",
        )
    };
    let mut value = HeaderValue::from_str(text).map_err(refuse)?;
    value.set_sensitive(true);
    Ok(value)
}
