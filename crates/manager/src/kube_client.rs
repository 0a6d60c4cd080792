//! The connection to the management cluster.

use std::path::Path;

use anyhow::Context;
use capve_backend::choose_proxy;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

/// Uses `kubeconfig`, else `KUBECONFIG` or `~/.kube/config`, else the pod's service account.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let mut config = match kubeconfig {
        Some(path) => {
            let context = || format!("cannot use the kubeconfig {}", path.display());
            let file = Kubeconfig::read_from(path).with_context(context)?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .with_context(context)?
        }
        None => Config::infer()
            .await
            .context("cannot find a Kubernetes cluster (see --kubeconfig)")?,
    };
    // Every caller has its own deadline and backoff.
    config.default_retry = false;
    choose_proxy(&mut config)?;
    Client::try_from(config).context("cannot set up the Kubernetes client")
}
