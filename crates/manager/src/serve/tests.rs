use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use axum::routing::get;
use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    pki_types::CertificateDer,
    version::{TLS12, TLS13},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::*;

fn issue(folder: &Path) -> CertificateDer<'static> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(folder.join("tls.crt"), made.cert.pem()).unwrap();
    std::fs::write(folder.join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    made.cert.der().clone()
}

fn load(folder: &Path) -> anyhow::Result<ServingCertificate> {
    ServingCertificate::from_files(folder.join("tls.crt"), folder.join("tls.key"))
}

async fn serve(folder: &Path, min_version: TlsVersion, suites: &[&str]) -> SocketAddr {
    let policy = TlsPolicy {
        min_version,
        cipher_suites: suites.iter().map(|name| name.parse().unwrap()).collect(),
    };
    let router = Router::new().route("/", get(async || "hello"));
    let server = Server::bind(
        "a test",
        &BindAddress::new(Some(Ipv4Addr::LOCALHOST.into()), 0),
        router,
    )
    .await
    .unwrap();
    let address = server.listener.local_addr().unwrap();
    tokio::spawn(
        server
            .with_tls(load(folder).unwrap(), &policy)
            .unwrap()
            .run(CancellationToken::new()),
    );
    address
}

/// Makes a request, and returns the cipher suite that it used.
async fn fetch(
    address: SocketAddr,
    trusted: &CertificateDer<'static>,
    version: &'static SupportedProtocolVersion,
) -> anyhow::Result<String> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone())?;
    let config = ClientConfig::builder_with_provider(crypto_provider().into())
        .with_protocol_versions(&[version])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(config));
    let mut stream = connector
        .connect("localhost".try_into()?, TcpStream::connect(address).await?)
        .await?;
    stream
        .write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
        .await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    assert!(reply.ends_with("hello"), "{reply}");
    Ok(format!(
        "{:?}",
        stream
            .get_ref()
            .1
            .negotiated_cipher_suite()
            .unwrap()
            .suite()
    ))
}

#[tokio::test]
async fn a_new_certificate_is_served_without_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let first = issue(folder.path());
    let address = serve(folder.path(), TlsVersion::Tls12, &[]).await;
    fetch(address, &first, &TLS13).await.unwrap();

    let second = issue(folder.path());
    let reloaded = async {
        while fetch(address, &second, &TLS13).await.is_err() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(Duration::from_mins(1), reloaded).await.unwrap();
    assert!(fetch(address, &first, &TLS13).await.is_err());
}

#[test]
fn a_missing_or_mismatched_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        load(folder.path())
            .unwrap_err()
            .to_string()
            .contains("tls.crt")
    );
    issue(folder.path());
    std::fs::write(
        folder.path().join("tls.key"),
        rcgen::KeyPair::generate().unwrap().serialize_pem(),
    )
    .unwrap();
    assert!(
        load(folder.path())
            .unwrap_err()
            .to_string()
            .ends_with("tls.key are not a pair")
    );
}

#[tokio::test]
async fn the_version_and_the_cipher_suites_are_enforced() {
    let folder = tempfile::tempdir().unwrap();
    let trusted = issue(folder.path());

    let modern = serve(folder.path(), TlsVersion::Tls13, &[]).await;
    assert!(fetch(modern, &trusted, &TLS12).await.is_err());
    fetch(modern, &trusted, &TLS13).await.unwrap();

    let suites = [
        "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
        "TLS_RSA_WITH_AES_128_CBC_SHA",
    ];
    let narrow = serve(folder.path(), TlsVersion::Tls12, &suites).await;
    assert_eq!(
        fetch(narrow, &trusted, &TLS12).await.unwrap(),
        "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"
    );
    fetch(narrow, &trusted, &TLS13).await.unwrap();
}

#[test]
fn addresses_are_read_as_go_reads_them() {
    for text in [":8443", "localhost:80", "127.0.0.1:0", "[::1]:9440"] {
        assert_eq!(
            text.parse::<OptionalAddress>()
                .unwrap()
                .0
                .unwrap()
                .to_string(),
            text
        );
    }
    assert_eq!("0".parse(), Ok(OptionalAddress(None)));
    for text in ["8443", "::1", ":http", ":65536"] {
        assert!(text.parse::<OptionalAddress>().is_err(), "{text}");
    }
}
