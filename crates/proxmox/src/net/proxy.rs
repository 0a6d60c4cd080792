//! The proxy that the environment names, read as Go programs such as kubectl read it.

use std::{fmt, net::IpAddr, str::FromStr};

use derive_more::Debug;
use ipnet::IpNet;
use url::Url;

use crate::ParseError;

/// An HTTP or SOCKS 5 proxy. It prints without its user name and password.
#[derive(Clone, PartialEq, Eq, Debug)]
#[debug("{self}")]
pub struct Proxy(Url);

impl Proxy {
    /// The proxy in `HTTPS_PROXY`, unless the host is loopback or in `NO_PROXY`.
    pub fn from_environment(host: &str, port: u16) -> Result<Option<Self>, ParseError> {
        let variable = |name: &str| {
            let names = [name.to_owned(), name.to_lowercase()];
            let mut values = names.iter().filter_map(|name| std::env::var(name).ok());
            values.find(|value| !value.trim().is_empty())
        };
        let is_direct = is_direct(host, port, &variable("NO_PROXY").unwrap_or_default());
        let text = variable("HTTPS_PROXY").filter(|_| !is_direct);
        text.map(|text| text.parse()).transpose()
    }

    /// The whole URL, which may hold a password.
    pub fn expose_url(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for Proxy {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // The text is never quoted, as it may hold a password.
        let refuse = |cause: &str| ParseError::unquoted("proxy URL", cause);
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let scheme = match scheme.to_lowercase().as_str() {
            "http" => "http",
            "https" => "https",
            // Go lets the proxy resolve host names with either scheme.
            "socks5" | "socks5h" => "socks5h",
            _ => return Err(refuse("its scheme must be http, https or socks5")),
        };
        let before_host = rest.rsplit_once('@').unwrap_or_default().0;
        if before_host.contains(['/', '\\', '?', '#']) {
            return Err(refuse("escape / \\ ? and # in its password, as in %2F"));
        }
        let url = Url::parse(&format!("{scheme}://{rest}"));
        url.map(Self).map_err(|error| refuse(&error.to_string()))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host_and_port = &self.0[url::Position::BeforeHost..url::Position::AfterPort];
        write!(f, "{}://{host_and_port}", self.0.scheme())
    }
}

fn is_direct(host: &str, port: u16, no_proxy: &str) -> bool {
    let host = host.trim_matches(['[', ']']).to_lowercase();
    let address = host.parse().ok().map(|it: IpAddr| it.to_canonical());
    let matches = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let name = match entry.rsplit_once(':') {
            Some((name, only)) if name.ends_with(']') || !name.contains(':') => {
                if !only.is_empty() && only.parse() != Ok(port) {
                    return false;
                }
                name.trim_matches(['[', ']'])
            }
            _ => entry,
        };
        if address.is_some() {
            return name.parse().ok().map(|it: IpAddr| it.to_canonical()) == address;
        }
        match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => host == name || host.ends_with(&format!(".{name}")),
        }
    };
    let entries = no_proxy.to_lowercase();
    let mut entries = entries.split(',').map(str::trim);
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || entries.any(|entry| entry == "*" || (!entry.is_empty() && matches(entry)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_exempts_what_it_does_in_go() {
        for (host, no_proxy, expected) in [
            ("localhost", "", true),
            ("127.9.0.1", "", true),
            ("[::1]", "", true),
            ("pve.example.", ",", false),
            ("pve.example", "other, * ,", true),
            ("pve.example", "PVE.example", true),
            ("pve.example", "example", true),
            ("pve.example", "ample", false),
            ("pve.example", ".example", true),
            ("pve.example", "*.example", true),
            ("pve.example", ".pve.example", false),
            ("pve.example", "example:8006", true),
            ("pve.example", "example:443", false),
            ("192.0.2.7", "192.0.2.1/24", true),
            ("192.0.2.7", "192.0.3.0/24", false),
            ("192.0.2.7", "192.0.2.7:8006", true),
            ("192.0.2.7", "192.0.2.7:443", false),
            ("192.0.2.7", "2.7", false),
            ("[2001:db8::7]", "2001:db8::/32", true),
            ("[2001:db8::7]", "2001:DB8:0::7", true),
            ("[2001:db8::7]", "[2001:db8::7]:8006", true),
        ] {
            assert_eq!(
                is_direct(host, 8006, no_proxy),
                expected,
                "{host} {no_proxy}"
            );
        }
    }

    #[test]
    fn a_password_is_never_shown() {
        for (text, shown) in [
            ("me:1234@proxy:3128", "http://proxy:3128"),
            ("HTTPS://me:12@34@proxy/", "https://proxy"),
            ("socks5://me:1234@[::1]:1080", "socks5h://[::1]:1080"),
            ("ftp://me:1234@proxy", "scheme"),
            ("http://me:12/34@proxy", "escape"),
        ] {
            let said = match text.parse::<Proxy>() {
                Ok(proxy) => format!("{proxy:?}"),
                Err(error) => error.to_string(),
            };
            assert!(said.contains(shown), "{said}");
            assert!(!said.contains("me:12"), "{said}");
        }
    }
}
