//! Checks a server's certificate as a [`Trust`] says.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use rustls::{
    CertificateError, DigitallySignedStruct, OtherError, PeerMisbehaved, RootCertStore,
    SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::signature;
use crate::{Endpoint, Fingerprint, TransportError, Trust};

/// The system's CAs, read when first needed. An image without a CA bundle has none.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

#[derive(Debug)]
pub(super) struct Verifier {
    /// The endpoint's host. A handshake with any other host is with an `https://` proxy.
    host: Option<ServerName<'static>>,
    /// Certificates that are accepted without further checks.
    pins: BTreeSet<Fingerprint>,
    unpinned: Unpinned,
    algorithms: WebPkiSupportedAlgorithms,
}

/// What to do with a certificate that is not pinned.
#[derive(Debug)]
enum Unpinned {
    Refuse,
    Verify(RootCertStore),
    Accept,
}

impl Verifier {
    pub fn new(endpoint: &Endpoint, trust: &Trust, algorithms: WebPkiSupportedAlgorithms) -> Self {
        let (pins, unpinned) = match trust {
            Trust::SystemRoots => (BTreeSet::new(), Unpinned::Verify(SYSTEM_ROOTS.clone())),
            Trust::Ca(bundle) => {
                let mut roots = SYSTEM_ROOTS.clone();
                roots.add_parsable_certificates(bundle.0.iter().cloned());
                // Proxmox does not send its CA, so what users save from a browser or from
                // `openssl s_client` is the node's own certificate.
                let pins = bundle.0.iter().map(|der| Fingerprint::of(der)).collect();
                (pins, Unpinned::Verify(roots))
            }
            Trust::Pinned(pins) => (pins.clone(), Unpinned::Refuse),
            Trust::Insecure => (BTreeSet::new(), Unpinned::Accept),
        };
        let host = endpoint.host().trim_matches(['[', ']']).to_owned();
        Self {
            host: host.try_into().ok(),
            pins,
            unpinned,
            algorithms,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let fingerprint = Fingerprint::of(certificate);
        let verify = |roots| {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
            verify_server_name(&parsed, host)
        };
        let is_proxy = self.host.as_ref().is_some_and(|own| own != host);
        let verdict = match &self.unpinned {
            _ if self.pins.contains(&fingerprint) => Ok(()),
            Unpinned::Accept => Ok(()),
            Unpinned::Refuse if is_proxy => verify(&SYSTEM_ROOTS).map_err(explain),
            Unpinned::Refuse => Err("it does not have the pinned fingerprint".to_owned()),
            Unpinned::Verify(roots) => verify(roots).map_err(explain),
        };
        match verdict {
            Ok(()) => Ok(ServerCertVerified::assertion()),
            Err(cause) => {
                let refusal = Arc::new(if is_proxy {
                    TransportError::NotSent(format!(
                        "the certificate of the proxy in HTTPS_PROXY is not trusted: {cause}"
                    ))
                } else {
                    TransportError::Certificate { fingerprint, cause }
                });
                Err(CertificateError::Other(OtherError(refusal)).into())
            }
        }
    }

    // Anyone can show a pinned certificate. These signatures prove that the server has its key.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let signed = (signed.scheme, signed.signature());
        signature::verify(certificate, message, signed, &self.algorithms)?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        use SignatureScheme::{RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512};
        // TLS 1.3 has dropped these.
        if [RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512].contains(&signed.scheme) {
            return Err(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into());
        }
        self.verify_tls12_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        signature::schemes(&self.algorithms)
    }
}

fn explain(error: rustls::Error) -> String {
    use CertificateError as Cause;
    let rustls::Error::InvalidCertificate(problem) = error else {
        return error.to_string();
    };
    let cause = match problem {
        Cause::UnknownIssuer | Cause::BadSignature => "no known CA has signed it",
        Cause::Expired | Cause::ExpiredContext { .. } => "it has expired",
        Cause::NotValidYet | Cause::NotValidYetContext { .. } => "it is not valid yet",
        Cause::NotValidForName | Cause::NotValidForNameContext { .. } => {
            "it does not name the URL's host (Proxmox's own certificate lists only the names and \
             address that the node had when it was made; use one of those in the URL)"
        }
        other => return other.to_string(),
    };
    cause.to_owned()
}

/// The refusal that a [`Verifier`] put into this error, if any.
pub(super) fn refusal(error: &rustls::Error) -> Option<&TransportError> {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(other)) => other.0.downcast_ref(),
        _ => None,
    }
}
