use std::{fmt, str::FromStr};

use super::NetworkError;

/// An Ethernet address. It prints in lower case, with colons.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, derive_more::From)]
pub struct MacAddress([u8; 6]);

impl FromStr for MacAddress {
    type Err = NetworkError;

    fn from_str(text: &str) -> Result<Self, NetworkError> {
        let octet = |digits| {
            hex::FromHex::from_hex(digits)
                .ok()
                .map(|[octet]: [u8; 1]| octet)
        };
        text.split(':')
            .map(octet)
            .collect::<Option<Vec<u8>>>()
            .and_then(|octets| octets.try_into().ok())
            .map(Self)
            .ok_or_else(|| NetworkError::Mac(text.to_owned()))
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}
