//! Certificates for the bed's servers.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Result, bail};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _};

/// A certificate authority.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// The authority's certificate.
    pub pem: String,
}

/// A certificate and its key, as PEM.
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// Its private key.
    pub key: String,
}

impl Authority {
    /// A new authority with this common name.
    pub fn generate(name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate()?;
        let pem = params.self_signed(&key)?.pem();
        Ok(Self {
            issuer: Issuer::new(params, key),
            pem,
        })
    }

    pub(crate) fn load(certificate: &str, key: &str) -> Result<Self> {
        let key = match PrivateKeyDer::from_pem_slice(key.as_bytes())? {
            PrivateKeyDer::Pkcs1(key) => KeyPair::try_from(rsa_to_pkcs8(key.secret_pkcs1_der())?)?,
            PrivateKeyDer::Pkcs8(key) => KeyPair::try_from(&key)?,
            _ => bail!("the test bed reads only PKCS #1 and PKCS #8 keys"),
        };
        Ok(Self {
            issuer: Issuer::from_ca_cert_pem(certificate, key)?,
            pem: certificate.to_owned(),
        })
    }

    /// A certificate for the given host names and addresses.
    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Result<Identity> {
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(hosts)?;
        params
            .distinguished_name
            .push(DnType::CommonName, common_name);
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Identity {
            certificate,
            key: key.serialize_pem(),
        })
    }
}

impl Identity {
    /// Writes `tls.crt` and `tls.key`.
    pub(crate) fn write(&self, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir)?;
        fs::write(dir.join("tls.crt"), &self.certificate)?;
        Ok(fs::write(dir.join("tls.key"), &self.key)?)
    }

    pub(crate) fn acceptor(&self) -> Result<tokio_rustls::TlsAcceptor> {
        let config = rustls::ServerConfig::builder_with_provider(crypto().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(self.key.as_bytes())?,
            )?;
        Ok(Arc::new(config).into())
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, which loopback can do without"
)]
fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Installs the rustls provider. Call this before building the first HTTP client.
pub(crate) fn install_crypto() {
    // An error only means that a provider is already installed.
    let _ = crypto().install_default();
}

/// Cluster API writes RSA keys as PKCS #1, which ring takes only inside a PKCS #8 envelope.
fn rsa_to_pkcs8(key: &[u8]) -> Result<Vec<u8>> {
    const VERSION_AND_ALGORITHM: &[u8] =
        b"\x02\x01\x00\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
    // Any usable RSA key is long enough for DER's two-byte length form.
    let element = |tag: u8, content: &[u8]| -> Result<Vec<u8>> {
        Ok([
            &[tag, 0x82],
            &u16::try_from(content.len())?.to_be_bytes(),
            content,
        ]
        .concat())
    };
    element(
        0x30,
        &[VERSION_AND_ALGORITHM, &element(0x04, key)?].concat(),
    )
}
