//! Home-made certificates, made and served by OpenSSL, which is what Proxmox serves them with.
#![cfg(test)]

use std::{path::Path, process::Stdio, sync::Arc};

use capve_bed::DebianProgram;
use capve_proxmox::{Client, Credentials, Error, HttpsTransport, Options, Trust};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

const RSA: &str = "-newkey rsa:2048";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
const SHORT_RSA: &str = "-newkey rsa:1024";
const VERSIONS: [&str; 2] = ["-tls1_2", "-tls1_3"];

async fn openssl(folder: &Path, arguments: &str) -> Command {
    let program = DebianProgram::install("openssl", "openssl").await.unwrap();
    let mut command = Command::from(program.command());
    // The system's settings add extensions, and may forbid old algorithms.
    command.env("OPENSSL_CONF", "/dev/null").kill_on_drop(true);
    command
        .current_dir(folder)
        .args(arguments.split_whitespace());
    command
}

/// A folder with a key, a self-signed certificate, and the reply to one call.
struct Site(tempfile::TempDir);

impl Site {
    /// Without extensions, the certificate is of version 1.
    async fn new(key: &str, signing: &str, extensions: &str) -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        let folder = this.0.path();
        std::fs::create_dir_all(folder.join("api2/json/cluster")).unwrap();
        std::fs::write(folder.join("api2/json/cluster/nextid"), r#"{"data":"100"}"#).unwrap();
        std::fs::write(folder.join("extensions"), extensions).unwrap();
        let extend = if extensions.is_empty() {
            ""
        } else {
            "-extfile extensions"
        };
        this.run(&format!(
            "req -new {key} -nodes -keyout key -subj /CN=pve -out request"
        ))
        .await;
        this.run(&format!(
            "x509 -req -in request -signkey key -out certificate {signing} {extend}"
        ))
        .await;
        this
    }

    async fn run(&self, arguments: &str) -> String {
        let output = openssl(self.0.path(), arguments)
            .await
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    async fn pin(&self) -> Trust {
        let line = self
            .run("x509 -in certificate -noout -fingerprint -sha256")
            .await;
        Trust::pinned(&line).unwrap()
    }

    /// Gives the server's process and address.
    async fn serve(&self, options: &str) -> (Child, String) {
        let arguments = format!(
            "s_server -accept 127.0.0.1:0 -WWW -cert certificate -key key \
             -cipher DEFAULT:@SECLEVEL=0 {options}"
        );
        let mut command = openssl(self.0.path(), &arguments).await;
        let mut server = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines();
        loop {
            let line = lines.next_line().await.unwrap().expect("OpenSSL serves");
            if let Some(address) = line.strip_prefix("ACCEPT ") {
                return (server, address.to_owned());
            }
        }
    }
}

async fn call(address: &str, trust: &Trust) -> Result<(), Error> {
    let transport = HttpsTransport::new(&address.parse().unwrap(), trust).unwrap();
    let token = Credentials::token("capve@pve!test", "secret").unwrap();
    let client = Client::new(Arc::new(transport), token, Options::default());
    client.next_id().await.map(drop)
}

#[tokio::test]
async fn insecure_and_a_pin_connect_to_any_certificate_that_go_connects_to() {
    let (plain, mut failures) = ("subjectAltName=DNS:pve", Vec::new());
    for (key, signing, extensions, server) in [
        (RSA, "", "", ""),
        (RSA, "", "1.2.3.4=critical,ASN1:UTF8String:odd", ""),
        (RSA, "", "basicConstraints=critical,CA:TRUE", ""),
        (RSA, "-sha1 -set_serial 0", plain, ""),
        (RSA, "-md5 -days 0", plain, ""),
        (SHORT_RSA, "", plain, ""),
        (
            SHORT_RSA,
            "",
            "",
            "-sigalgs rsa_pkcs1_sha384:rsa_pss_rsae_sha256",
        ),
        ("-newkey rsa:1536", "", plain, ""),
        (
            "-newkey rsa:8192 -pkeyopt rsa_keygen_primes:5",
            "",
            plain,
            "",
        ),
        ("-newkey ec -pkeyopt ec_paramgen_curve:P-256", "", "", ""),
        ("-newkey ec -pkeyopt ec_paramgen_curve:P-384", "", "", ""),
        (P521, "", plain, ""),
        (
            P521,
            "",
            "",
            "-groups P-521 -sigalgs ECDSA+SHA256:ECDSA+SHA512 -serverpref",
        ),
        ("-newkey ed25519", "", "", ""),
    ] {
        let site = Site::new(key, signing, extensions).await;
        for version in VERSIONS {
            let (_server, address) = site.serve(&format!("{version} {server}")).await;
            for trust in [Trust::Insecure, site.pin().await] {
                if let Err(error) = call(&address, &trust).await {
                    failures.push(format!("{key} {signing} {extensions} {version}: {error}"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Relays each connection with one byte of the server's random changed, which its signature covers.
async fn tampering_relay(server: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&server).await.unwrap();
            let (mut from_client, mut to_client) = client.split();
            let (mut from_server, mut to_server) = server.split();
            let back = async {
                let mut start = [0; 12];
                from_server.read_exact(&mut start).await?;
                start[11] ^= 1;
                to_client.write_all(&start).await?;
                tokio::io::copy(&mut from_server, &mut to_client).await
            };
            tokio::select! {
                _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
                _ = back => {}
            }
        }
    });
    address
}

#[tokio::test]
async fn a_pin_still_needs_a_true_signature_from_the_certificates_key() {
    for key in [RSA, SHORT_RSA, P521] {
        let site = Site::new(key, "", "").await;
        let (_server, address) = site.serve("-tls1_2").await;
        let relay = tampering_relay(address).await;
        let error = call(&relay, &site.pin().await).await.unwrap_err();
        assert!(error.to_string().contains("BadSignature"), "{key}: {error}");
    }
}
