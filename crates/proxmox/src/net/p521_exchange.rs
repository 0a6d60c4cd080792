//! Key exchange on the curve P-521, which ring lacks.
//!
//! Over TLS 1.2, a server presents a certificate only to a client that offers that certificate's
//! curve for the key exchange.

use std::sync::Arc;

use p521::{FieldBytes, PublicKey, SecretKey, elliptic_curve::sec1::ToSec1Point};
use rustls::{
    Error, NamedGroup, PeerMisbehaved,
    crypto::{ActiveKeyExchange, CryptoProvider, SharedSecret, SupportedKxGroup},
};

/// ring's algorithms, with this key exchange added.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is kube's provider too"
)]
pub(super) fn crypto_provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.push(&P521);
    Arc::new(provider)
}

#[derive(Debug)]
struct P521;

struct Exchange {
    secret: SecretKey,
    public: p521::Sec1Point,
}

impl SupportedKxGroup for P521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let mut bytes = FieldBytes::default();
        let random = crypto_provider().secure_random;
        random.fill(&mut bytes)?;
        // A key has 521 of these 528 bits. Only one in 2^259 such numbers is not a valid key.
        bytes[0] &= 1;
        let secret = SecretKey::from_bytes(&bytes).map_err(|_| Error::FailedToGetRandomBytes)?;
        let public = secret.public_key().to_sec1_point(false);
        Ok(Box::new(Exchange { secret, public }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        let peer = PublicKey::from_sec1_bytes(peer).map_err(|_| PeerMisbehaved::InvalidKeyShare)?;
        let shared = self.secret.diffie_hellman(&peer);
        Ok(shared.raw_secret_bytes().as_slice().into())
    }

    fn pub_key(&self) -> &[u8] {
        self.public.as_bytes()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
