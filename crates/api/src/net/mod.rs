//! Parsers for the addresses, ranges and routes in a spec.
//!
//! Admission and the controllers share these parsers, so what is admitted can be used.

mod range;
mod routing;

use std::net::IpAddr;

pub use self::{
    range::AddressRange,
    routing::{ResolvedRoute, ResolvedRule},
};

/// Why a text is not the address, range or block that it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// Not an address.
    #[error("{0:?} is not an IP address")]
    Address(String),
    /// What follows the slash is not a prefix length of the address's family.
    #[error("{0:?} does not end in a valid prefix length")]
    Prefix(String),
    /// One end of a range is IPv4 and the other IPv6.
    #[error("{0:?} mixes IPv4 and IPv6")]
    MixedFamilies(String),
    /// The end of a range is below its start.
    #[error("{0:?} ends before it starts")]
    Backwards(String),
}

/// Reads an IP address in either case, ignoring space around it.
pub fn parse_address(text: &str) -> Result<IpAddr, ParseError> {
    let text = text.trim();
    text.parse().map_err(|_| ParseError::Address(excerpt(text)))
}

/// Reads `address/prefix`, keeping any host bits.
fn parse_block(text: &str) -> Result<ipnet::IpNet, ParseError> {
    let bad_prefix = || ParseError::Prefix(excerpt(text.trim()));
    let (address, prefix) = text.split_once('/').ok_or_else(bad_prefix)?;
    let prefix = prefix.trim().parse().map_err(|_| bad_prefix())?;
    ipnet::IpNet::new(parse_address(address)?, prefix).map_err(|_| bad_prefix())
}

/// Shortens a user's text so that a message can quote it.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The name of a family, for messages.
pub(crate) fn family_name(is_ipv6: bool) -> &'static str {
    if is_ipv6 { "IPv6" } else { "IPv4" }
}
