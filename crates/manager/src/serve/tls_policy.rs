//! TLS versions and cipher suites, under the names that Kubernetes' flags use.

use std::{str::FromStr, sync::Arc};

use rustls::{
    ServerConfig, SupportedCipherSuite,
    crypto::{CryptoProvider, ring::ALL_CIPHER_SUITES},
    server::ResolvesServerCert,
    version::{TLS12, TLS13},
};

/// The cryptography behind every TLS connection of the process.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but kube uses it too"
)]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The oldest version of TLS to accept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TlsVersion {
    /// TLS 1.2. Nothing older is ever offered.
    #[value(name = "VersionTLS12", aliases = ["VersionTLS10", "VersionTLS11"])]
    Tls12,
    /// TLS 1.3.
    #[value(name = "VersionTLS13")]
    Tls13,
}

/// A cipher suite that Go knows.
#[derive(Clone, Debug, PartialEq)]
pub enum CipherSuite {
    /// A suite that rustls has too.
    Supported(SupportedCipherSuite),
    /// A suite that rustls leaves out as weak.
    Obsolete(String),
}

impl FromStr for CipherSuite {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        let name_of = |suite: &SupportedCipherSuite| {
            let name = suite.suite().as_str().unwrap_or_default();
            name.replace("TLS13_", "TLS_")
        };
        // Go also knows the ChaCha20 suites without their hash.
        let with_hash = name.replace("_POLY1305", "_POLY1305_SHA256");
        let is_named =
            |suite: &&SupportedCipherSuite| [name, &with_hash].contains(&name_of(suite).as_str());
        let weak = ["TLS_RSA_WITH_", "_CBC_SHA", "_RC4_128_SHA"];
        if let Some(suite) = ALL_CIPHER_SUITES.iter().find(is_named) {
            Ok(Self::Supported(*suite))
        } else if weak.iter().any(|part| name.contains(part)) {
            Ok(Self::Obsolete(name.to_owned()))
        } else {
            let known: Vec<_> = ALL_CIPHER_SUITES.iter().map(name_of).collect();
            let known = known.join(", ");
            Err(format!("unknown cipher suite; choose from {known}"))
        }
    }
}

/// What a server offers.
#[derive(Clone, Debug)]
pub struct TlsPolicy {
    /// The oldest version.
    pub min_version: TlsVersion,
    /// The suites for TLS 1.2, or none for all. As in Go, those of TLS 1.3 cannot be narrowed.
    pub cipher_suites: Vec<CipherSuite>,
}

impl TlsPolicy {
    pub(super) fn server_config(
        &self,
        certificate: Arc<dyn ResolvesServerCert>,
    ) -> Result<ServerConfig, rustls::Error> {
        let mut provider = crypto_provider();
        if !self.cipher_suites.is_empty() {
            provider.cipher_suites.retain(|suite| {
                suite.tls13().is_some()
                    || self.cipher_suites.contains(&CipherSuite::Supported(*suite))
            });
        }
        let versions: &[_] = match self.min_version {
            TlsVersion::Tls12 => &[&TLS13, &TLS12],
            TlsVersion::Tls13 => &[&TLS13],
        };
        Ok(ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(versions)?
            .with_no_client_auth()
            .with_cert_resolver(certificate))
    }
}
