//! HTTPS, with pveproxy's ways of closing connections.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::{
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    ConnectionDropped, Error, Simulator,
    world::{Certificate, Certificates},
};

const REQUESTS_PER_CONNECTION: u32 = 100;
/// Uploads are kept in memory.
const LARGEST_BODY: usize = 256 << 20;

/// A running HTTPS server. Dropping it closes the listener and every connection.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    host: usize,
    certificates: Certificates,
    accepting: JoinHandle<()>,
}

impl Server {
    /// Where the server listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// `https://<address>`, without a path.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The CA that signed the certificate, which is for `localhost`, `127.0.0.1` and `::1`.
    pub fn ca_pem(&self) -> &str {
        self.certificates.root.pem.as_deref().unwrap_or_default()
    }

    /// The SHA-256 fingerprint of the server's own certificate, as Proxmox prints one: `AB:CD:...`.
    pub fn fingerprint(&self) -> &str {
        &self.certificates.leaves[self.host].fingerprint
    }

    pub(crate) async fn start(
        simulator: Simulator,
        host: usize,
        address: SocketAddr,
        identity: Identity,
        idle: Duration,
    ) -> Result<Self, Error> {
        if !address.ip().is_loopback() {
            return Err(Error::NotLoopback(address));
        }
        let refused = |error| Error::Listen(address, error);
        let listener = TcpListener::bind(address).await.map_err(refused)?;
        let tls = identity.acceptors[host].clone();
        Ok(Self {
            host,
            address: listener.local_addr().map_err(refused)?,
            certificates: identity.certificates,
            accepting: tokio::spawn(accept(listener, tls, simulator, host, idle)),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

/// A fresh CA, and a certificate signed by it for each host.
#[derive(Clone)]
pub(crate) struct Identity {
    pub certificates: Certificates,
    acceptors: Vec<TlsAcceptor>,
}

impl Identity {
    pub fn generate(hosts: usize) -> Result<Self, Error> {
        Self::try_generate(hosts).map_err(|error| Error::Tls(error.to_string()))
    }

    fn try_generate(hosts: usize) -> Result<Self, Box<dyn std::error::Error>> {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        root.distinguished_name
            .push(DnType::CommonName, "Simulated Proxmox Virtual Environment");
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate()?)?;

        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, which a simulator can spare"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let (mut leaves, mut acceptors) = (Vec::new(), Vec::new());
        for _ in 0..hosts {
            let mut leaf =
                CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from))?;
            leaf.distinguished_name
                .push(DnType::CommonName, "localhost");
            leaf.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            let leaf = leaf.signed_by(&key, &root)?;

            // Like pveproxy, the server presents its own certificate without the CA.
            let tls = rustls::ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(
                    vec![leaf.der().clone()],
                    PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
                )?;
            leaves.push(Certificate::new(leaf.der(), Some(leaf.pem())));
            acceptors.push(Arc::new(tls).into());
        }
        Ok(Self {
            certificates: Certificates {
                root: Certificate::new(root.der(), Some(root.pem())),
                leaves,
            },
            acceptors,
        })
    }
}

async fn accept(
    listener: TcpListener,
    tls: TlsAcceptor,
    simulator: Simulator,
    host: usize,
    idle: Duration,
) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.spawn(converse(stream, tls.clone(), simulator.clone(), host, idle));
            }
            // The likely cause is a lack of file descriptors, and idle connections will free some.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn converse(
    stream: TcpStream,
    tls: TlsAcceptor,
    simulator: Simulator,
    host: usize,
    idle: Duration,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = tokio::time::timeout(idle, tls.accept(stream)).await??;
    let served = std::sync::atomic::AtomicU32::new(0);
    let service = service_fn(|request| {
        let number = served.fetch_add(1, std::sync::atomic::Ordering::Relaxed) + 1;
        answer(&simulator, host, request, number == REQUESTS_PER_CONNECTION)
    });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

async fn answer(
    simulator: &Simulator,
    host: usize,
    request: Request<Incoming>,
    last: bool,
) -> io::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let upload = head.uri.path().ends_with("/upload");
    let body = Limited::new(body, LARGEST_BODY)
        .collect()
        .await
        .map_err(io::Error::other)?;
    let mut response = simulator
        .answer(host, Request::from_parts(head, body.to_bytes()))
        .await;
    if response.extensions().get::<ConnectionDropped>().is_some() {
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    if last || upload || response.status().as_u16() >= 400 {
        response
            .headers_mut()
            .insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response.map(Full::new))
}
