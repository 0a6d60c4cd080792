use std::{sync::Arc, time::Duration};

use capve_sim::{
    Config, Error, Server, Simulator,
    config::{ADMIN_SECRET, ADMIN_TOKEN},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// Sends requests on one connection, and reads until the server closes it.
async fn exchange(server: &Server, paths: &[&str]) -> String {
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(server.ca_pem().as_bytes()).unwrap())
        .unwrap();
    #[expect(deprecated, reason = "the server uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let tls = tokio_rustls::TlsConnector::from(Arc::new(
        tls.with_root_certificates(roots).with_no_client_auth(),
    ));
    let stream = TcpStream::connect(server.address()).await.unwrap();
    let mut stream = tls
        .connect(server.address().ip().into(), stream)
        .await
        .unwrap();
    let presented = Sha256::digest(&stream.get_ref().1.peer_certificates().unwrap()[0]);
    assert_eq!(
        hex::encode_upper(presented),
        server.fingerprint().replace(':', "")
    );

    let request = |path| {
        format!(
            "GET /api2/json{path} HTTP/1.1\r\nAuthorization: PVEAPIToken={ADMIN_TOKEN}={ADMIN_SECRET}\r\n\r\n"
        )
    };
    stream
        .write_all(
            paths
                .iter()
                .map(request)
                .collect::<Vec<_>>()
                .concat()
                .as_bytes(),
        )
        .await
        .unwrap();
    stream.flush().await.unwrap();
    let mut received = Vec::new();
    // An idle close comes without TLS's closing alert, which counts as an error here.
    stream.read_to_end(&mut received).await.ok();
    String::from_utf8(received).unwrap()
}

#[tokio::test]
async fn connections_close_when_idle_after_an_error_and_after_a_hundred_requests() {
    let mut config = Config::typical();
    config.timing.idle = Duration::from_secs(2);
    let server = Simulator::new(config)
        .unwrap()
        .serve(([127, 0, 0, 1], 0).into())
        .await
        .unwrap();
    assert_eq!(
        exchange(&server, &["/version"; 2])
            .await
            .matches("200 OK")
            .count(),
        2
    );
    assert_eq!(
        exchange(&server, &["/version"; 101])
            .await
            .matches("200 OK")
            .count(),
        100
    );
    let failed = exchange(&server, &["/x", "/version"]).await;
    assert!(
        failed.starts_with("HTTP/1.1 501 Method 'GET /x' not implemented\r\n")
            && !failed.contains("200 OK")
    );
}

#[tokio::test]
async fn only_loopback_is_served() {
    let refused = Simulator::new(Config::typical())
        .unwrap()
        .serve(([192, 0, 2, 1], 0).into())
        .await;
    assert!(matches!(refused, Err(Error::NotLoopback(_))));
}
