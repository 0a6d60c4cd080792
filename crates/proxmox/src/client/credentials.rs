//! The credentials of a client.

use secrecy::{ExposeSecret, SecretString};

use crate::ParseError;

/// An API token, or a user and password. `Debug` hides the secret.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub(super) scheme: Scheme,
    user: String,
    pub(super) secret: SecretString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Token,
    Password,
}

// No error quotes its input, because users sometimes swap the id and the secret.
impl Credentials {
    /// An API token such as `capve@pve!manager`. Space around either value is dropped.
    pub fn token(id: &str, secret: &str) -> Result<Self, ParseError> {
        let (id, secret) = (id.trim(), secret.trim());
        let id = id.strip_prefix("PVEAPIToken=").unwrap_or(id);
        let is_name = |name: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            !name.is_empty() && name.chars().all(is_allowed)
        };
        if !matches!(id.rsplit_once('!'), Some((user, name)) if is_user(user) && is_name(name)) {
            let rule = "it must look like user@realm!name, without the secret";
            return Err(ParseError::unquoted("token id", rule));
        }
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule = "it must be the value that Proxmox showed when it made the token";
            return Err(ParseError::unquoted("token secret", rule));
        }
        Ok(Self {
            scheme: Scheme::Token,
            user: id.to_owned(),
            secret: secret.into(),
        })
    }

    /// A user such as `capve@pve`. Line breaks after the password are dropped; spaces are kept.
    pub fn password(user: &str, password: &str) -> Result<Self, ParseError> {
        let (user, password) = (user.trim(), password.trim_end_matches(['\r', '\n']));
        if !is_user(user) {
            let rule = "it must look like user@realm, such as root@pam, and not be a token id";
            return Err(ParseError::unquoted("user name", rule));
        }
        if password.is_empty() {
            return Err(ParseError::unquoted("password", "it is empty"));
        }
        Ok(Self {
            scheme: Scheme::Password,
            user: user.to_owned(),
            secret: password.into(),
        })
    }

    /// The user, or the token's full id: what [`Upid::user`](crate::Upid::user) shows.
    pub fn user(&self) -> &str {
        &self.user
    }
}

fn is_user(text: &str) -> bool {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || ":/".contains(c);
    let has_parts = matches!(text.rsplit_once('@'), Some((name, realm))
        if !name.is_empty() && !realm.is_empty() && !realm.contains('!'));
    has_parts && !text.contains(is_forbidden)
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        (self.scheme, &self.user) == (other.scheme, &other.user)
            && self.secret.expose_secret() == other.secret.expose_secret()
    }
}

impl Eq for Credentials {}
