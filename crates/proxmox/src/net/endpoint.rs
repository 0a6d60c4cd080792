//! The address of a Proxmox API.

use std::{net::Ipv6Addr, str::FromStr};

use derive_more::Display;
use url::Url;

use crate::ParseError;

pub(crate) const PROXMOX_PORT: u16 = 8006;
const HTTPS_PORT: u16 = 443;

/// The URL of a Proxmox API, parsed leniently since users type or paste it.
///
/// A bare host means port 8006, and `https://` without a port means 443. A trailing slash,
/// `/api2/json`, a query and a fragment are dropped; any other path is kept, for a reverse proxy.
///
/// ```
/// # use capve_proxmox::Endpoint;
/// let pasted: Endpoint = "https://PVE1:8006/#v1:0:18:4:::::::\n".parse()?;
/// assert_eq!(pasted, "pve1".parse()?);
/// assert_eq!(pasted.to_string(), "https://pve1:8006");
/// # Ok::<(), capve_proxmox::ParseError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("https://{host}:{port}{path_prefix}")]
pub struct Endpoint {
    host: String,
    port: u16,
    path_prefix: String,
}

impl Endpoint {
    /// The host's name or address; an IPv6 address is in brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl FromStr for Endpoint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // The text is never quoted, as it may hold a password.
        let refuse = |cause: &str| ParseError::unquoted("Proxmox URL", cause);
        let text = text.trim().split('#').next().unwrap_or_default();
        let (rest, default_port) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (rest, HTTPS_PORT),
            Some(_) => return Err(refuse("Proxmox serves its API only over https://")),
            None => (text, PROXMOX_PORT),
        };
        if rest.contains('@') {
            return Err(refuse("it holds a user name; give credentials separately"));
        }
        if rest.contains(char::is_whitespace) {
            return Err(refuse("it contains a space or a line break"));
        }
        let (authority, path) = rest.split_at(rest.find(['/', '\\', '?']).unwrap_or(rest.len()));
        let authority = match authority.parse::<Ipv6Addr>() {
            Ok(address) => format!("[{address}]"),
            Err(_) => authority.to_owned(),
        };
        if authority.is_empty() {
            return Err(refuse("it names no host"));
        }
        if authority.ends_with(':') || (authority == "https" && !path.is_empty()) {
            return Err(refuse("it must look like https://host:8006"));
        }
        let url = Url::parse(&format!("https://{authority}{path}"))
            .map_err(|error| refuse(&error.to_string()))?;
        // `Url` hides port 443 even where it was written.
        let has_port = authority.contains(':') && !authority.ends_with(']');
        let port = match url.port() {
            Some(0) => return Err(refuse("its port is 0")),
            Some(port) => port,
            None if has_port => HTTPS_PORT,
            None => default_port,
        };
        let segments = url.path().split('/').filter(|segment| !segment.is_empty());
        Ok(Self {
            host: url.host_str().unwrap_or_default().to_owned(),
            port,
            path_prefix: segments
                .take_while(|segment| *segment != "api2")
                .flat_map(|segment| ["/", segment])
                .collect(),
        })
    }
}
