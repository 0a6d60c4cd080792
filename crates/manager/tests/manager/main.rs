//! Tests of the manager binary that need no cluster.
#![cfg(test)]

use std::{process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Command,
    time::timeout,
};

const TIMEOUT: Duration = Duration::from_mins(1);

/// The manager, with wrong credentials and an API server that never answers.
async fn manager(folder: &tempfile::TempDir) -> (Command, TcpListener) {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", silent.local_addr().unwrap());
    let kubeconfig = json!({
        "current-context": "a",
        "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
        "clusters": [{ "name": "a", "cluster": { "server": server } }],
    });
    std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_manager"));
    command
        .current_dir(folder)
        .env_clear()
        .envs([("PROXMOX_URL", "no url"), ("PROXMOX_SECRET", "hunter2")])
        .args(["--kubeconfig=kubeconfig", "--logging-format=json", "--v=9"])
        .args(["--health-addr=127.0.0.1:0", "--diagnostics-address=0"])
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    (command, silent)
}

async fn serves_probes_and_exits_on(signal: Signal) {
    let folder = tempfile::tempdir().unwrap();
    let (mut command, _silent) = manager(&folder).await;
    let mut child = command.arg("--enable-webhooks=false").spawn().unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    let mut log = String::new();
    while !log.contains("listening for probes") {
        assert_ne!(stderr.read_line(&mut log).await.unwrap(), 0, "{log}");
    }

    let line: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    let mut probe = TcpStream::connect(line["address"].as_str().unwrap())
        .await
        .unwrap();
    probe
        .write_all(b"GET /readyz HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n")
        .await
        .unwrap();
    let mut reply = String::new();
    probe.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");

    let pid = Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap();
    kill_process(pid, signal).unwrap();
    stderr.read_to_string(&mut log).await.unwrap();
    assert_eq!(child.wait().await.unwrap().code(), Some(0), "{log}");
    assert!(!log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn the_manager_runs_without_a_cluster_or_good_credentials_and_exits_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        timeout(TIMEOUT, serves_probes_and_exits_on(signal))
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn the_manager_says_why_it_cannot_start() {
    let folder = tempfile::tempdir().unwrap();
    for (argument, code, cause) in [
        ("--webhook-cert-dir=missing", 1, "missing/tls.crt"),
        (
            "--kubeconfig=missing",
            1,
            "cannot use the kubeconfig missing",
        ),
        ("--sync-period=5", 2, "a duration with units"),
    ] {
        let (mut command, _silent) = manager(&folder).await;
        let output = timeout(TIMEOUT, command.arg(argument).output())
            .await
            .unwrap()
            .unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(code) && log.contains(cause),
            "{argument}: {log}"
        );
    }
}
