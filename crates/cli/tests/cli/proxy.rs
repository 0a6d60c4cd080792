//! `HTTPS_PROXY` and `NO_PROXY`. The proxy is on loopback, and leads only to the simulator.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::json;

use crate::support::*;

/// `me:hunter2`, as a proxy is given it.
const AUTHORIZATION: &str = "Basic bWU6aHVudGVyMg==";

struct Proxy {
    address: SocketAddr,
    /// What each client asked for.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Speaks SOCKS 5 to anyone, and HTTP to those who know the password.
    fn to(proxmox: &Proxmox) -> Self {
        let backend = proxmox.site.server.url().replace("https://", "");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
        };
        let requests = this.requests.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (request, reply) = read_request(&mut client).unwrap();
                requests.lock().unwrap().push(request);
                client.write_all(reply).unwrap();
                let server = TcpStream::connect(&backend).unwrap();
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || io::copy(&mut from, &mut to));
                }
            }
        });
        this
    }

    fn take_requests(&self) -> String {
        std::mem::take(&mut *self.requests.lock().unwrap()).concat()
    }
}

fn read_request(client: &mut TcpStream) -> io::Result<(String, &'static [u8])> {
    let read = |client: &mut TcpStream, count: usize| {
        let mut bytes = vec![0; count];
        client.read_exact(&mut bytes).map(|()| bytes)
    };
    let mut head = read(client, 3)?;
    if head == [5, 1, 0] {
        client.write_all(&[5, 0])?;
        let length = read(client, 5)?[4];
        let name = read(client, length.into())?;
        read(client, 2)?;
        let request = format!("SOCKS {}", String::from_utf8_lossy(&name));
        return Ok((request, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    }
    while !head.ends_with(b"\r\n\r\n") {
        head.extend(read(client, 1)?);
    }
    let request = String::from_utf8_lossy(&head).into_owned();
    let reply: &[u8] = if request.contains(AUTHORIZATION) {
        b"HTTP/1.1 200 OK\r\n\r\n"
    } else {
        b"HTTP/1.1 407 Who are you\r\n\r\n"
    };
    Ok((request, reply))
}

fn doctor(proxmox: &Proxmox, variables: &[(&str, &str)]) -> Ran {
    let mut command = proxmox.capve(&["doctor", "-f", "-"]);
    command.env("PROXMOX_FINGERPRINT", proxmox.site.server.fingerprint());
    let ran = run(command.envs(variables.iter().copied()), CLUSTER);
    assert!(!format!("{ran:?}").contains("hunter"), "{ran:?}");
    ran
}

#[test]
fn proxmox_is_reached_through_the_proxy() {
    let proxmox = Proxmox::typical();
    let proxy = Proxy::to(&proxmox);
    let url = ("PROXMOX_URL", "https://pve.invalid:8006");
    for (name, start, request) in [
        (
            "HTTPS_PROXY",
            "http://me:hunter2@",
            "CONNECT pve.invalid:8006 ",
        ),
        ("https_proxy", "me:hunter%32@", "CONNECT pve.invalid:8006 "),
        ("HTTPS_PROXY", "socks5://", "SOCKS pve.invalid"),
    ] {
        let value = format!("{start}{}", proxy.address);
        doctor(&proxmox, &[url, (name, &value)]).says(0, &[]);
        assert!(proxy.take_requests().starts_with(request));
    }
    let wrong = format!("http://me:hunter3@{}", proxy.address);
    let named = format!("through the proxy http://{}", proxy.address);
    doctor(&proxmox, &[url, ("HTTPS_PROXY", &wrong)]).says(1, &[&named, "authorization required"]);
    doctor(&proxmox, &[url, ("HTTPS_PROXY", "ftp://me:hunter2@proxy")]).says(1, &["HTTPS_PROXY"]);
}

#[test]
fn loopback_is_not_proxied() {
    let proxmox = Proxmox::typical();
    let proxy = Proxy::to(&proxmox);
    let value = format!("http://me:hunter2@{}", proxy.address);
    doctor(&proxmox, &[("HTTPS_PROXY", &value)]).says(0, &[]);
    assert_eq!(proxy.take_requests(), "");
}

#[test]
fn the_management_cluster_is_reached_by_the_same_rules() {
    let proxmox = Proxmox::typical();
    let proxy = Proxy::to(&proxmox);
    let value = format!("http://me:hunter2@{}", proxy.address);
    // The simulator is no API server, but its refusal shows that the connection was made.
    for (server, is_proxied) in [
        ("https://api.invalid:6443".into(), true),
        (proxmox.site.server.url(), false),
    ] {
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        let text = json!({
            "clusters": [{ "name": "a", "cluster": { "server": server, "insecure-skip-tls-verify": true } }],
            "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
            "current-context": "a",
        });
        std::fs::write(&kubeconfig, text.to_string()).unwrap();
        let mut status = capve(&["status"]);
        status.env("KUBECONFIG", kubeconfig.path());
        let ran = run(status.env("HTTPS_PROXY", &value), "");
        assert!(!format!("{ran:?}").contains("hunter"), "{ran:?}");
        ran.says(3, &["401"]);
        assert_eq!(proxy.take_requests().contains("CONNECT"), is_proxied);
    }
}
