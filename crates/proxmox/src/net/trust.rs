//! How a client decides to trust a server's certificate.

use std::{collections::BTreeSet, fmt, str::FromStr};

use derive_more::Debug;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha2::{Digest, Sha256};

use crate::ParseError;

/// How the server's certificate is checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Trust {
    /// The certificate must name the host and be signed by a CA of the system.
    #[default]
    SystemRoots,
    /// The certificate must name the host and be signed by one of these CAs or the system's, or be
    /// one of these certificates itself.
    Ca(CaBundle),
    /// The certificate must be one of these, whatever its names, dates and issuer.
    Pinned(BTreeSet<Fingerprint>),
    /// Any certificate is accepted, so anyone on the path can read the credentials.
    Insecure,
}

impl Trust {
    /// Trusts the CAs in a PEM text.
    pub fn ca(pem: &str) -> Result<Self, ParseError> {
        pem.parse().map(Self::Ca)
    }

    /// Pins a fingerprint, or several joined by commas or line breaks: each node of a cluster has
    /// its own certificate, and one address may lead to any of them.
    pub fn pinned(fingerprints: &str) -> Result<Self, ParseError> {
        let list = fingerprints.split([',', '\n']).map(str::trim);
        let pins = list.filter(|pin| !pin.is_empty()).map(str::parse);
        let pins: BTreeSet<_> = pins.collect::<Result<_, _>>()?;
        if pins.is_empty() {
            return Err(ParseError::unquoted("fingerprint", "it is empty"));
        }
        Ok(Self::Pinned(pins))
    }
}

/// One or more certificates, parsed from PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct CaBundle(pub(crate) Vec<CertificateDer<'static>>);

impl FromStr for CaBundle {
    type Err = ParseError;

    fn from_str(pem: &str) -> Result<Self, ParseError> {
        // The text is never quoted, as it may be a private key given by mistake.
        let refuse = |cause| ParseError::unquoted("CA certificate", cause);
        let unindented: String = pem.lines().flat_map(|line| [line.trim(), "\n"]).collect();
        let certificates = CertificateDer::pem_slice_iter(unindented.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| refuse("its PEM text is damaged or cut short"))?;
        if certificates.is_empty() {
            return Err(refuse("it has no line -----BEGIN CERTIFICATE-----"));
        }
        let (_, unreadable) =
            RootCertStore::empty().add_parsable_certificates(certificates.clone());
        if unreadable > 0 {
            return Err(refuse("a PEM block is not an X.509 certificate"));
        }
        Ok(Self(certificates))
    }
}

impl fmt::Debug for CaBundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fingerprints = self.0.iter().map(|der| Fingerprint::of(der));
        f.debug_list().entries(fingerprints).finish()
    }
}

/// The SHA-256 hash of a certificate. It prints as Proxmox shows it, and is read in either case,
/// with or without colons, and also as a line of `openssl x509 -fingerprint -sha256`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
#[debug("{self}")]
#[derive(SerializeDisplay, DeserializeFromStr)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    /// The fingerprint of a DER-encoded certificate.
    pub fn of(certificate: &[u8]) -> Self {
        Self(Sha256::digest(certificate).into())
    }
}

impl FromStr for Fingerprint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut text = text.to_ascii_lowercase();
        text.retain(|c| c != ':' && !c.is_whitespace());
        let digits = text.trim_start_matches("sha256");
        let digits = digits.trim_start_matches("fingerprint=");
        let mut hash = [0; 32];
        let cause = match (hex::decode_to_slice(digits, &mut hash), digits.len()) {
            (Ok(()), _) => return Ok(Self(hash)),
            _ if !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                "it must be a SHA-256 hash in hex digits, with or without colons".to_owned()
            }
            (_, 40) => "it is as long as a SHA-1 hash; give the SHA-256 one".to_owned(),
            (_, length) => format!("it has {length} hex digits, and a SHA-256 hash has 64"),
        };
        Err(ParseError::unquoted("fingerprint", cause))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}
