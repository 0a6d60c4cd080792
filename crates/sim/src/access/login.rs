//! Who is calling: tokens, tickets and their CSRF tokens.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{Method, Request};
use sha2::{Digest, Sha256};

use super::{Access, user_of};
use crate::wire::{Failure, Result, header, unescape};

const TICKET_LIFETIME_SECONDS: u64 = 2 * 3600;

/// The credentials that a request presents.
pub enum Credentials {
    None,
    Token {
        id: String,
        secret: String,
    },
    Ticket {
        ticket: String,
        csrf: Option<String>,
        needs_csrf: bool,
    },
}

impl Credentials {
    pub fn of(request: &Request<Bytes>) -> Self {
        let authorization = header(request, "authorization").unwrap_or_default();
        let cookies = header(request, "cookie").unwrap_or_default().split(';');
        let mut places = cookies.chain([authorization]);
        if let Some(ticket) = places.find_map(|each| each.trim().strip_prefix("PVEAuthCookie=")) {
            return Self::Ticket {
                ticket: unescape(ticket),
                csrf: header(request, "csrfpreventiontoken").map(String::from),
                needs_csrf: request.method() != Method::GET
                    && !request.uri().path().ends_with("/upload"),
            };
        }
        let token = authorization.strip_prefix("PVEAPIToken");
        let Some(token) = token
            .and_then(|rest| rest.strip_prefix(['=', ' ']))
            .map(unescape)
        else {
            return Self::None;
        };
        let (id, secret) = token.rsplit_once('=').unwrap_or_default();
        Self::Token {
            id: id.into(),
            secret: secret.into(),
        }
    }

    pub fn claimed(&self) -> &str {
        match self {
            Self::None => "",
            Self::Token { id, .. } => id,
            Self::Ticket { ticket, .. } => ticket.split(':').nth(1).unwrap_or_default(),
        }
    }
}

impl Access {
    pub fn authenticate(&self, credentials: &Credentials, now: u64) -> Result<()> {
        let who = credentials.claimed();
        let is_valid = match credentials {
            Credentials::None => return Err(Failure::bare(401, "No ticket")),
            Credentials::Token { id, secret } => self.is_valid_token(id, secret, now),
            Credentials::Ticket { ticket, .. } => self.is_valid_ticket(who, ticket, now),
        };
        if !is_valid {
            return Err(Failure::bare(401, "Authentication failed!"));
        }
        if let Credentials::Ticket {
            csrf,
            needs_csrf: true,
            ..
        } = credentials
            && !is_signed(csrf.as_deref().unwrap_or_default(), 0, now, |at| {
                self.csrf(who, at)
            })
        {
            return Err(Failure::bare(401, "Permission denied - invalid csrf token"));
        }
        Ok(())
    }

    /// Returns a ticket and its CSRF token for a password, or for a ticket that is still valid.
    pub fn log_in(&self, user: &str, password: &str, now: u64) -> Result<(String, String)> {
        let known = user == user_of(user) && self.is_in_good_standing(user);
        if known && (self.has_secret(user, password) || self.is_valid_ticket(user, password, now)) {
            Ok((self.ticket(user, now), self.csrf(user, now)))
        } else {
            Err(Failure::new(401, "authentication failure"))
        }
    }

    fn has_secret(&self, who: &str, secret: &str) -> bool {
        self.accounts
            .get(who)
            .and_then(|account| account.secret.as_deref())
            == Some(secret)
    }

    fn is_valid_token(&self, id: &str, secret: &str, now: u64) -> bool {
        let expire = self.accounts.get(id).map_or(0, |token| token.expire);
        id != user_of(id)
            && self.is_in_good_standing(user_of(id))
            && self.is_in_good_standing(id)
            && !(1..now).contains(&expire)
            && self.has_secret(id, secret)
    }

    fn is_valid_ticket(&self, user: &str, ticket: &str, now: u64) -> bool {
        is_signed(ticket, 2, now, |at| self.ticket(user, at)) && self.is_in_good_standing(user)
    }

    fn is_in_good_standing(&self, who: &str) -> bool {
        self.accounts
            .get(who)
            .is_some_and(|account| !account.is_refused)
    }

    fn ticket(&self, user: &str, at: u64) -> String {
        format!("PVE:{user}:{at:08X}::{}", self.sign("ticket", user, at))
    }

    fn csrf(&self, user: &str, at: u64) -> String {
        format!("{at:08X}:{}", self.sign("csrf", user, at))
    }

    /// The signature is base64, so that clients meet the `+`, `/` and `=` of real tickets.
    fn sign(&self, purpose: &str, user: &str, at: u64) -> String {
        let digest = Sha256::digest(format!("{}/{purpose}/{user}/{at}", self.key));
        STANDARD.encode(digest)
    }
}

/// Whether `text` is what `issue` gave at the time in its field `field`, and is still fresh.
fn is_signed(text: &str, field: usize, now: u64, issue: impl Fn(u64) -> String) -> bool {
    let issued = text
        .split(':')
        .nth(field)
        .and_then(|hex| u64::from_str_radix(hex, 16).ok());
    issued.is_some_and(|at| now.saturating_sub(at) < TICKET_LIFETIME_SECONDS && issue(at) == text)
}
