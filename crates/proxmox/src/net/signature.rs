//! Checks that a server has the key of its certificate.
//!
//! rustls's own check first refuses certificates that break the web's rules, as self-made ones
//! often do. This check reads only the certificate's key.

use der::{
    Decode, Reader, SliceReader, Tagged,
    asn1::{AnyRef, BitStringRef, UintRef},
};
use p521::ecdsa::{Signature, VerifyingKey, signature::hazmat::PrehashVerifier};
use rsa::{BoxedUint, Pkcs1v15Sign, Pss};
use rustls::{
    CertificateError, SignatureScheme as Scheme, crypto::WebPkiSupportedAlgorithms,
    pki_types::alg_id,
};
use sha2::{Digest, Sha256, Sha384, Sha512};

/// ring verifies no RSA key that is shorter than this.
const RING_MIN_RSA_BITS: u32 = 2048;

/// The schemes that can be verified, the best first.
pub(super) fn schemes(ring: &WebPkiSupportedAlgorithms) -> Vec<Scheme> {
    let mut all = ring.supported_schemes();
    all.push(Scheme::ECDSA_NISTP521_SHA512);
    all
}

/// Verifies a handshake's signature of `message`.
pub(super) fn verify(
    certificate: &[u8],
    message: &[u8],
    (scheme, signature): (Scheme, &[u8]),
    ring: &WebPkiSupportedAlgorithms,
) -> Result<(), CertificateError> {
    let (kind, key) = public_key(certificate).ok_or(CertificateError::BadEncoding)?;
    let is_valid = if kind == &*alg_id::ECDSA_P521 {
        verify_p521(key, message, scheme, signature).is_some()
    } else if kind == &*alg_id::RSA_ENCRYPTION
        && let Some(key) = short_rsa_key(key)
    {
        verify_rsa(&key, message, scheme, signature).is_some()
    } else {
        let of_scheme = ring.mapping.iter().filter(|(known, _)| *known == scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        algorithms.any(|algorithm| {
            *algorithm.public_key_alg_id() == *kind
                && algorithm.verify_signature(key, message, signature).is_ok()
        })
    };
    is_valid.then_some(()).ok_or(CertificateError::BadSignature)
}

/// The elements of a DER sequence.
fn elements(sequence: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    let (mut reader, mut all) = (SliceReader::new(sequence.value()).ok()?, Vec::new());
    while !reader.is_finished() {
        all.push(reader.decode().ok()?);
    }
    Some(all)
}

/// The key's algorithm identifier, and the key.
fn public_key(certificate: &[u8]) -> Option<(&[u8], &[u8])> {
    let signed = *elements(AnyRef::from_der(certificate).ok()?)?.first()?;
    // Skip the version (absent in X.509 v1), serial number, algorithm, issuer, dates and subject.
    let fields = elements(signed)?.into_iter();
    let mut fields = fields.skip_while(|field| field.tag().is_context_specific());
    let [kind, key]: [AnyRef<'_>; 2] = elements(fields.nth(5)?)?.try_into().ok()?;
    let key: BitStringRef<'_> = key.decode_as().ok()?;
    Some((kind.value(), key.as_bytes()?))
}

/// An RSA key of 1,024 bits or more that is too short for ring.
fn short_rsa_key(key: &[u8]) -> Option<rsa::PublicKey> {
    let number = |field: AnyRef<'_>| {
        let bytes = field.decode_as::<UintRef<'_>>().ok()?.as_bytes();
        Some(BoxedUint::from_be_slice_vartime(bytes))
    };
    let [modulus, exponent]: [AnyRef<'_>; 2] =
        elements(AnyRef::from_der(key).ok()?)?.try_into().ok()?;
    let modulus = number(modulus).filter(|it| it.bit_width_vartime() < RING_MIN_RSA_BITS)?;
    rsa::PublicKey::new(modulus, number(exponent)?).ok()
}

fn verify_rsa(
    key: &rsa::PublicKey,
    message: &[u8],
    scheme: Scheme,
    signature: &[u8],
) -> Option<()> {
    let hash = &hash(message, scheme)?;
    let verdict = match scheme {
        Scheme::RSA_PSS_SHA256 => key.verify(Pss::<Sha256>::new(), hash, signature),
        Scheme::RSA_PSS_SHA384 => key.verify(Pss::<Sha384>::new(), hash, signature),
        Scheme::RSA_PSS_SHA512 => key.verify(Pss::<Sha512>::new(), hash, signature),
        Scheme::RSA_PKCS1_SHA256 => key.verify(Pkcs1v15Sign::new::<Sha256>(), hash, signature),
        Scheme::RSA_PKCS1_SHA384 => key.verify(Pkcs1v15Sign::new::<Sha384>(), hash, signature),
        Scheme::RSA_PKCS1_SHA512 => key.verify(Pkcs1v15Sign::new::<Sha512>(), hash, signature),
        _ => return None,
    };
    verdict.ok()
}

fn verify_p521(key: &[u8], message: &[u8], scheme: Scheme, signature: &[u8]) -> Option<()> {
    // TLS 1.2 pairs any hash with any curve. Leading zeros keep a short hash's value.
    let hash = hash(message, scheme)?;
    let padded = [vec![0; Sha512::output_size() - hash.len()], hash].concat();
    let key = VerifyingKey::from_sec1_bytes(key).ok()?;
    let signature = Signature::from_der(signature).ok()?;
    key.verify_prehash(&padded, &signature).ok()
}

fn hash(message: &[u8], scheme: Scheme) -> Option<Vec<u8>> {
    Some(match scheme {
        Scheme::RSA_PSS_SHA256 | Scheme::RSA_PKCS1_SHA256 | Scheme::ECDSA_NISTP256_SHA256 => {
            Sha256::digest(message).to_vec()
        }
        Scheme::RSA_PSS_SHA384 | Scheme::RSA_PKCS1_SHA384 | Scheme::ECDSA_NISTP384_SHA384 => {
            Sha384::digest(message).to_vec()
        }
        Scheme::RSA_PSS_SHA512 | Scheme::RSA_PKCS1_SHA512 | Scheme::ECDSA_NISTP521_SHA512 => {
            Sha512::digest(message).to_vec()
        }
        _ => return None,
    })
}
