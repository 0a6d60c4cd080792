//! A server's certificate, which can change while it runs.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use parking_lot::RwLock;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tracing::{info, warn};

use super::tls_policy::crypto_provider;

/// The kubelet swaps a Secret's files through symbolic links, which polling cannot miss.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A certificate chain and its key.
#[derive(Debug)]
pub struct ServingCertificate {
    current: RwLock<Arc<CertifiedKey>>,
    files: Option<(PathBuf, PathBuf)>,
}

impl ServingCertificate {
    /// Reads PEM files, and again whenever they change.
    pub fn from_files(chain: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        Ok(Self {
            current: RwLock::new(load(&chain, &key)?),
            files: Some((chain, key)),
        })
    }

    /// A new certificate that only encrypts: no client can verify it.
    pub fn self_signed() -> anyhow::Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        Ok(Self {
            current: RwLock::new(pair(vec![made.cert.der().clone()], key)?),
            files: None,
        })
    }

    /// While the files are half written or do not match, the last good pair stays in use.
    pub(super) async fn follow_files(&self) {
        let Some((chain, key)) = &self.files else {
            return;
        };
        let mut was_readable = true;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let loaded = load(chain, key);
            match &loaded {
                Ok(new) if new.cert != self.current.read().cert => {
                    *self.current.write() = Arc::clone(new);
                    info!(file = %chain.display(), "certificate reloaded");
                }
                Err(error) if was_readable => warn!("keeping the previous certificate: {error:#}"),
                _ => {}
            }
            was_readable = loaded.is_ok();
        }
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.current.read()))
    }
}

fn load(chain: &Path, key: &Path) -> anyhow::Result<Arc<CertifiedKey>> {
    let certificates = CertificateDer::pem_file_iter(chain)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", chain.display()))?;
    let private = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a private key from {}", key.display()))?;
    pair(certificates, private)
        .with_context(|| format!("{} and {} are not a pair", chain.display(), key.display()))
}

fn pair(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> anyhow::Result<Arc<CertifiedKey>> {
    let pair = CertifiedKey::from_der(chain, key, &crypto_provider())?;
    Ok(Arc::new(pair))
}
