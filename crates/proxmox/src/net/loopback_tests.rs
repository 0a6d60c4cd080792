//! The real transport against small TLS servers on loopback.

use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    SupportedProtocolVersion,
    client::danger::ServerCertVerifier,
    pki_types::{PrivatePkcs8KeyDer, UnixTime},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket},
};
use tokio_rustls::TlsAcceptor;

use super::{
    p521_exchange::crypto_provider,
    verifier::{Verifier, refusal},
};
use crate::{
    Client, Error, ErrorKind, Fingerprint, HttpsTransport, MAX_REPLY_BYTES, Options, Trust,
    testing::{VM, node, token},
};

const NEXT_ID: &str =
    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 14\r\n\r\n{\"data\":\"100\"}";

struct Identity {
    ca_pem: String,
    certificate: rcgen::Certificate,
    key: KeyPair,
}

impl Identity {
    fn new(name: &str, last_year: i32) -> Self {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "Test CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
        let mut leaf = CertificateParams::new([name.to_owned()]).unwrap();
        leaf.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let key = KeyPair::generate().unwrap();
        Self {
            ca_pem: ca.pem(),
            certificate: leaf.signed_by(&key, &ca).unwrap(),
            key,
        }
    }

    fn valid() -> Self {
        Self::new("127.0.0.1", 4000)
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.certificate.der())
    }

    fn ca(&self) -> Trust {
        Trust::ca(&self.ca_pem).unwrap()
    }

    fn pin(&self) -> Trust {
        Trust::Pinned([self.fingerprint()].into())
    }
}

/// Answers each request with the same bytes, and closes the connection.
struct Server {
    url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Server {
    async fn start(identity: &Identity, reply: &str) -> Self {
        Self::speaking(&TLS13, identity, reply).await
    }

    async fn speaking(
        version: &'static SupportedProtocolVersion,
        identity: &Identity,
        reply: &str,
    ) -> Self {
        let provider = crypto_provider();
        let key = PrivatePkcs8KeyDer::from(identity.key.serialize_der());
        let key = provider.key_provider.load_private_key(key.into()).unwrap();
        let key = CertifiedKey::new(vec![identity.certificate.der().clone()], key);
        let tls = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        let tls = TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = listener.local_addr().unwrap().to_string();
        let heads = Arc::<Mutex<Vec<_>>>::default();
        let (seen, reply) = (heads.clone(), reply.to_owned());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(stream) = tls.accept(stream).await else {
                    continue;
                };
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head).await.is_ok_and(|read| read > 2) {}
                seen.lock().push(head);
                // The client may hang up first.
                let _ = stream.write_all(reply.as_bytes()).await;
                let _ = stream.shutdown().await;
            }
        });
        Self { url, heads }
    }

    async fn call(&self, trust: &Trust) -> Result<(), Error> {
        client(&self.url, trust).next_id().await.map(drop)
    }
}

fn client(url: &str, trust: &Trust) -> Client {
    let transport = HttpsTransport::new(&url.parse().unwrap(), trust).unwrap();
    Client::new(Arc::new(transport), token(), Options::default())
}

async fn error_of_a_change(reply: &str) -> (Error, usize) {
    let server = Server::start(&Identity::valid(), reply).await;
    let outcome = client(&server.url, &Trust::Insecure)
        .start_vm(&node(), VM)
        .await;
    (outcome.unwrap_err(), server.heads.lock().len())
}

#[tokio::test]
async fn each_kind_of_trust_connects() {
    let (identity, other) = (Identity::valid(), Identity::valid());
    let bundle = format!("{}{}", other.ca_pem, identity.ca_pem).replace('\n', "\r\n  ");
    let trusts = [
        identity.ca(),
        Trust::ca(&bundle).unwrap(),
        Trust::ca(&identity.certificate.pem()).unwrap(),
        identity.pin(),
        Trust::pinned(&format!(
            "{}, {}",
            other.fingerprint(),
            identity.fingerprint()
        ))
        .unwrap(),
        Trust::Insecure,
    ];
    for version in [&TLS12, &TLS13] {
        let server = Server::speaking(version, &identity, NEXT_ID).await;
        for trust in &trusts {
            assert_eq!(server.call(trust).await, Ok(()), "{trust:?}");
        }
    }
}

#[tokio::test]
async fn a_refusal_shows_the_cause_the_fingerprint_and_the_fixes() {
    let (valid, other) = (Identity::valid(), Identity::valid());
    let (misnamed, expired) = (
        Identity::new("pve1", 4000),
        Identity::new("127.0.0.1", 2000),
    );
    for (identity, trust, cause) in [
        (&valid, Trust::SystemRoots, "no known CA"),
        (&valid, other.ca(), "no known CA"),
        (&valid, other.pin(), "not have the pinned fingerprint"),
        (&misnamed, misnamed.ca(), "does not name the URL's host"),
        (&expired, expired.ca(), "has expired"),
    ] {
        let server = Server::start(identity, NEXT_ID).await;
        let error = server.call(&trust).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_run()),
            (ErrorKind::Certificate, false)
        );
        assert_eq!(error.fingerprint(), Some(identity.fingerprint()));
        let fingerprint = identity.fingerprint().to_string();
        for part in [
            cause,
            &fingerprint,
            "Give the CA",
            "pin this",
            "insecure to skip the check",
        ] {
            assert!(error.to_string().contains(part), "{error}");
        }
        assert!(server.heads.lock().is_empty(), "the token was sent");
        assert_eq!(server.call(&identity.pin()).await, Ok(()));
    }
}

#[tokio::test]
async fn a_pinned_certificate_without_its_key_is_refused() {
    let impostor = Identity {
        key: KeyPair::generate().unwrap(),
        ..Identity::valid()
    };
    for version in [&TLS12, &TLS13] {
        let server = Server::speaking(version, &impostor, NEXT_ID).await;
        let error = server.call(&impostor.pin()).await.unwrap_err();
        assert!(error.to_string().contains("BadSignature"), "{error}");
        assert!(server.heads.lock().is_empty(), "the token was sent");
    }
}

#[tokio::test]
async fn a_closed_port_means_never_sent() {
    // Bound but not listening, so that no other program can be there.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = socket.local_addr().unwrap().to_string();
    let error = client(&url, &Trust::Insecure)
        .start_vm(&node(), VM)
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run()),
        (ErrorKind::Unreachable, false)
    );
    assert!(error.to_string().contains(&url), "{error}");
}

#[tokio::test]
async fn a_lost_or_cut_reply_means_may_have_run() {
    for reply in ["", &NEXT_ID[..NEXT_ID.len() - 3]] {
        let (error, requests) = error_of_a_change(reply).await;
        assert_eq!(
            (error.kind(), error.may_have_run(), requests),
            (ErrorKind::Interrupted, true, 1)
        );
    }
}

#[tokio::test]
async fn the_status_line_carries_the_message() {
    let (error, _) = error_of_a_change("HTTP/1.1 500 VM is locked (clone)\r\n\r\n").await;
    assert_eq!(error.kind(), ErrorKind::Locked);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (error, requests) = error_of_a_change("HTTP/1.1 307 Moved\r\nLocation: /x\r\n\r\n").await;
    assert_eq!((error.kind(), requests), (ErrorKind::BadReply, 1));
}

#[tokio::test]
async fn a_reply_past_the_limit_is_refused_whether_announced_or_not() {
    let announced = format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
        MAX_REPLY_BYTES + 1
    );
    let unannounced = format!("HTTP/1.1 200 OK\r\n\r\n{}", " ".repeat(MAX_REPLY_BYTES + 1));
    for reply in [announced, unannounced] {
        let (error, _) = error_of_a_change(&reply).await;
        assert_eq!(
            error.to_string(),
            "the reply is larger than the limit of 32 MiB"
        );
    }
}

#[tokio::test]
async fn requests_keep_the_urls_prefix_and_are_never_chunked() {
    let server = Server::start(&Identity::valid(), NEXT_ID).await;
    let client = client(&format!("{}/pve/", server.url), &Trust::Insecure);
    // The canned reply is no task id; only the request matters here.
    client.start_vm(&node(), VM).await.unwrap_err();
    client.delete_ha_resource(VM).await.unwrap();
    let heads = server.heads.lock();
    assert!(heads[0].starts_with("POST /pve/api2/json/nodes/pve1/qemu/100/status/start HTTP/1.1"));
    assert!(heads[0].contains("Content-Length: 0\r\n"), "{}", heads[0]);
    assert!(heads.iter().all(|head| !head.contains("chunked")));
}

#[test]
fn a_proxys_certificate_is_not_taken_for_the_endpoints() {
    let (endpoint, proxy) = (Identity::valid(), Identity::new("proxy.invalid", 4000));
    let verify = |trust: &Trust, host: &'static str| {
        let algorithms = crypto_provider().signature_verification_algorithms;
        let verifier = Verifier::new(&"pve.invalid".parse().unwrap(), trust, algorithms);
        let (certificate, host) = (proxy.certificate.der(), host.try_into().unwrap());
        let verdict = verifier.verify_server_cert(certificate, &[], &host, &[], UnixTime::now());
        verdict
            .err()
            .map(|error| refusal(&error).unwrap().to_string())
    };
    assert_eq!(verify(&proxy.ca(), "proxy.invalid"), None);
    let of_proxy = verify(&endpoint.pin(), "proxy.invalid").unwrap();
    assert!(of_proxy.ends_with("HTTPS_PROXY is not trusted: no known CA has signed it"));
    let of_endpoint = verify(&endpoint.pin(), "pve.invalid").unwrap();
    assert!(of_endpoint.contains("does not have the pinned fingerprint"));
}
