//! The management cluster, chosen as kubectl chooses it.

use std::{fmt::Debug, path::PathBuf, time::Duration};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, Resource,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;

use crate::exit::{Exit, Failure, OrExit};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The flags that choose a cluster and a namespace.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Management cluster")]
pub struct Target {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,

    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long, global = true, conflicts_with = "namespace")]
    pub all_namespaces: bool,
}

impl Target {
    /// Sets up the client. No call is made yet.
    pub async fn connect(&self) -> Result<Management, Failure> {
        let mut config = self.config().await.or_exit(
            Exit::Usage,
            "cannot find the management cluster (see --kubeconfig and --context)",
        )?;
        capve_backend::choose_proxy(&mut config).or_exit(Exit::Usage, "cannot use the proxy")?;
        // The operator is waiting at a terminal, so calls fail fast.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(READ_TIMEOUT);
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(Management {
            namespace: config.default_namespace.clone(),
            all_namespaces: self.all_namespaces,
            client: Client::try_from(config)
                .or_exit(Exit::Usage, "cannot set up the Kubernetes client")?,
        })
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        Ok(match &self.kubeconfig {
            Some(path) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            None => match Config::from_kubeconfig(&options).await {
                Ok(config) => config,
                Err(error) if self.context.is_some() => return Err(error.into()),
                Err(error) => Config::incluster().map_err(|_| error)?,
            },
        })
    }
}

/// A client for the management cluster, and the namespaces to list.
#[derive(Clone)]
pub struct Management {
    pub client: Client,
    /// The namespace from `-n`, or else from the context.
    pub namespace: String,
    /// Whether lists cover every namespace.
    pub all_namespaces: bool,
}

impl Management {
    /// Lists the objects of a kind in the chosen namespace, or in all with `-A`.
    pub async fn list<K>(&self) -> Result<Vec<K>, Failure>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + Debug + DeserializeOwned,
    {
        let api = if self.all_namespaces {
            Api::<K>::all(self.client.clone())
        } else {
            Api::namespaced(self.client.clone(), &self.namespace)
        };
        let list = api.list(&ListParams::default()).await;
        let context = format!("cannot list {} in the management cluster", K::plural(&()));
        Ok(list.or_exit(Exit::Unreachable, context)?.items)
    }
}
