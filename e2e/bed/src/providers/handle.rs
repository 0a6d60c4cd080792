//! A test's handle on one provider's Deployment and processes.

use std::{process::ExitStatus, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Context, Replica, pod::Pod, program::with_flags};
use crate::{
    objects::{Kind, Object},
    process::{read_log, signal},
    wait::until,
};

const LABEL: &str = "cluster.x-k8s.io/provider";

/// An installed provider.
#[derive(Clone)]
pub struct Provider {
    context: Arc<Context>,
    label: String,
}

impl Provider {
    pub(crate) fn new(context: Arc<Context>, label: &str) -> Self {
        Self {
            context,
            label: label.to_owned(),
        }
    }

    fn pods(&self) -> Vec<Arc<Pod>> {
        let mut pods = self.context.pods.lock().clone();
        pods.retain(|pod| pod.deployment["metadata"]["labels"][LABEL] == self.label);
        pods
    }

    /// The present replicas, oldest first.
    pub fn replicas(&self) -> Vec<Replica> {
        let pods = self.pods();
        pods.iter()
            .filter(|pod| !pod.gone.is_cancelled())
            .map(|pod| pod.state.lock().clone())
            .collect()
    }

    /// Everything that the provider's past and present replicas have logged.
    pub fn log(&self) -> String {
        self.pods()
            .iter()
            .map(|pod| read_log(&pod.state.lock().log))
            .collect()
    }

    /// The provider's Deployment.
    pub async fn deployment(&self) -> Result<Object> {
        let selector = format!("{LABEL}={}", self.label);
        let mut found = self
            .context
            .api_server
            .admin
            .select(Kind::DEPLOYMENT, &selector)
            .await?;
        found
            .pop()
            .with_context(|| format!("{} has no Deployment", self.label))
    }

    /// Waits until the replicas that the Deployment asks for, and no others, are ready.
    pub async fn ready(&self) -> Result<()> {
        let what = format!("{} to be ready", self.label);
        let ready = until(&what, || async {
            let deployment = self.deployment().await?;
            let mut pods = self.pods();
            pods.retain(|pod| !pod.gone.is_cancelled());
            let ready = pods
                .iter()
                .filter(|pod| pod.is_ready() && super::is_current(pod, &deployment))
                .count();
            ensure!(
                deployment["spec"]["replicas"] == ready && pods.len() == ready,
                "{ready} of {} replicas are ready",
                pods.len()
            );
            Ok(())
        });
        ready.await.with_context(|| {
            format!(
                "its log ends:\n{}",
                crate::process::last_lines(self.log().lines(), 15)
            )
        })
    }

    /// Merges `spec` into the Deployment's spec, and waits until the result is ready.
    pub async fn change(&self, spec: Value) -> Result<()> {
        let deployment = self.deployment().await?;
        let kube = self
            .context
            .api_server
            .admin
            .namespace(deployment.text("/metadata/namespace"));
        kube.patch(Kind::DEPLOYMENT, deployment.name(), json!({ "spec": spec }))
            .await?;
        self.ready().await
    }

    /// Sets the number of replicas, and waits for it.
    pub async fn scale(&self, replicas: usize) -> Result<()> {
        self.change(json!({ "replicas": replicas })).await
    }

    /// Restarts the provider with these `--name=value` flags, replacing any of the same name.
    pub async fn set_flags(&self, flags: &[&str]) -> Result<()> {
        let mut template = self.deployment().await?["spec"]["template"].clone();
        let args = &mut template["spec"]["containers"][0]["args"];
        let flags = flags.iter().map(ToString::to_string).collect();
        *args = with_flags(serde_json::from_value(args.take())?, flags).into();
        self.change(json!({ "template": template })).await
    }

    /// Sends a replica's process a signal that ends it, and returns how it ended. A second later
    /// the bed restarts it, as a kubelet would.
    pub async fn end(&self, replica: &Replica, with: Signal) -> Result<ExitStatus> {
        signal(
            replica
                .pid
                .with_context(|| format!("{} is not running", replica.name))?,
            with,
        )?;
        until(&format!("{} to exit", replica.name), || async {
            let pod = self
                .pods()
                .into_iter()
                .find(|pod| pod.state.lock().name == replica.name);
            let exit = pod.and_then(|pod| pod.state.lock().exits.get(replica.exits.len()).copied());
            exit.context("it is still running")
        })
        .await
    }

    /// `kill -9` of every running replica.
    pub async fn kill(&self) -> Result<()> {
        for replica in self
            .replicas()
            .iter()
            .filter(|replica| replica.pid.is_some())
        {
            self.end(replica, Signal::KILL).await?;
        }
        Ok(())
    }
}
