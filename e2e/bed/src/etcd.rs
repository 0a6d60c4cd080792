//! etcd: the store of the bed's API servers, and the members that a control plane manages.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    host::Host,
    net::{free_address, plain_http},
    objects::Object,
    pki::Authority,
    process::Process,
    wait::until,
};

/// One member. Its data and ports outlast its process.
pub(crate) struct Etcd {
    name: String,
    dir: PathBuf,
    plain: SocketAddr,
    peer: SocketAddr,
    /// Where clients with a certificate connect.
    pub(crate) secure: SocketAddr,
    /// The members at the time of joining, including this one. `None` starts a new cluster.
    joined: Option<String>,
    process: Option<Process>,
}

impl Etcd {
    pub(crate) fn new(host: &Host, name: &str, ca: &Authority) -> Result<Self> {
        let dir = host.dir()?;
        ca.issue(name, &["localhost", "127.0.0.1"])?.write(&dir)?;
        std::fs::write(dir.join("ca.crt"), &ca.pem)?;
        Ok(Self {
            name: name.to_owned(),
            dir,
            plain: free_address()?,
            peer: free_address()?,
            secure: free_address()?,
            joined: None,
            process: None,
        })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.plain)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Adds this member, not yet started, to the cluster of `other`.
    pub(crate) async fn join(&mut self, other: &Self) -> Result<()> {
        let own = format!("http://{}", self.peer);
        let is_own = |member: &Value| member["peerURLs"][0] == own;
        let mut cluster = other.call("cluster/member/list", json!({})).await?;
        if !cluster.items("/members").iter().any(is_own) {
            cluster = other
                .call("cluster/member/add", json!({ "peerURLs": [own] }))
                .await?;
        }
        let members = cluster.items("/members").iter().map(|member| {
            let name = if is_own(member) {
                &self.name
            } else {
                member["name"].as_str().unwrap_or_default()
            };
            format!(
                "{name}={}",
                member["peerURLs"][0].as_str().unwrap_or_default()
            )
        });
        self.joined = Some(members.collect::<Vec<_>>().join(","));
        Ok(())
    }

    pub(crate) fn start(&mut self, host: &Host) -> Result<()> {
        let Self {
            name,
            plain,
            peer,
            secure,
            ..
        } = &*self;
        let (state, members) = match &self.joined {
            Some(members) => ("existing", members.clone()),
            None => ("new", format!("{name}=http://{peer}")),
        };
        let mut command = host.command(&host.tools.etcd);
        // etcd 3.4 asks for this on Arm.
        command
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .current_dir(&self.dir)
            .args([
                &format!("--name={name}"),
                "--data-dir=data",
                "--unsafe-no-fsync",
                &format!("--listen-client-urls=http://{plain},https://{secure}"),
                &format!("--advertise-client-urls=https://{secure}"),
                &format!("--listen-peer-urls=http://{peer}"),
                &format!("--initial-advertise-peer-urls=http://{peer}"),
                &format!("--initial-cluster={members}"),
                &format!("--initial-cluster-state={state}"),
                "--cert-file=tls.crt",
                "--key-file=tls.key",
                "--trusted-ca-file=ca.crt",
                "--client-cert-auth",
                // The check refuses a new member for five seconds after the last one joined.
                "--strict-reconfig-check=false",
                "--heartbeat-interval=300",
                "--election-timeout=3000",
            ]);
        self.process = Some(host.spawn(&format!("etcd-{name}"), &mut command)?);
        Ok(())
    }

    pub(crate) async fn ready(&mut self) -> Result<()> {
        let Some(mut process) = self.process.take() else {
            anyhow::bail!("etcd is not running")
        };
        process
            .alive_during(until("etcd", || {
                self.call("cluster/member/list", json!({}))
            }))
            .await?;
        self.process = Some(process);
        Ok(())
    }

    pub(crate) fn stop(&mut self) {
        self.process = None;
    }

    async fn call(&self, method: &str, body: Value) -> Result<Object> {
        let request = plain_http()?
            .post(format!("{}/v3/{method}", self.url()))
            .json(&body);
        Ok(request.send().await?.error_for_status()?.json().await?)
    }
}
