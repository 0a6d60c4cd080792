//! The entries of an address pool.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;

use super::{ParseError, excerpt, parse_address, parse_block};

/// One address, `first-last`, or a CIDR block. It displays in the form that IPAM providers read.
///
/// ```
/// let range: capve_api::net::AddressRange = " 2001:DB8::A - 2001:DB8::FF ".parse()?;
/// assert_eq!(range.to_string(), "2001:db8::a-2001:db8::ff");
/// assert!(range.contains("2001:db8::10".parse()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressRange(Form);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Span(IpAddr, IpAddr),
    Block(IpNet),
}

impl AddressRange {
    /// The lowest address.
    pub fn first(&self) -> IpAddr {
        match self.0 {
            Form::Span(first, _) => first,
            Form::Block(block) => block.network(),
        }
    }

    /// The highest address.
    pub fn last(&self) -> IpAddr {
        match self.0 {
            Form::Span(_, last) => last,
            Form::Block(block) => block.broadcast(),
        }
    }

    /// Whether the addresses are IPv6.
    pub fn is_ipv6(&self) -> bool {
        self.first().is_ipv6()
    }

    /// Whether `address` is in the range.
    pub fn contains(&self, address: IpAddr) -> bool {
        (self.first()..=self.last()).contains(&address)
    }
}

impl FromStr for AddressRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        if text.contains('/') && !text.contains('-') {
            return Ok(Self(Form::Block(parse_block(text)?.trunc())));
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (parse_address(first)?, parse_address(last)?);
        if first.is_ipv6() != last.is_ipv6() {
            Err(ParseError::MixedFamilies(excerpt(text)))
        } else if last < first {
            Err(ParseError::Backwards(excerpt(text)))
        } else {
            Ok(Self(Form::Span(first, last)))
        }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Form::Span(first, last) if first == last => first.fmt(f),
            Form::Span(first, last) => write!(f, "{first}-{last}"),
            Form::Block(block) => block.fmt(f),
        }
    }
}
