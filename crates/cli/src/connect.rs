//! Resolves a ProxmoxCluster's credentials by the manager's rules and with the caller's rights.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxSite};
use capve_backend::{ManagerCredentials, Session, proxmox::ConnectionOptions};
use capve_plan::{
    Cause, Key, Reason, cluster,
    credentials::Access,
    tenancy::{self, Tenancy},
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, Namespace, Secret},
};
use kube::{Api, Client, Resource, api::ListParams};
use serde::de::DeserializeOwned;

const MANAGER_LABEL: &str = "cluster.x-k8s.io/provider=infrastructure-proxmox";
const MANAGER_CONTAINER: &str = "manager";

/// The credentials and tenancy of a cluster at one Proxmox.
#[derive(Clone, Debug)]
pub struct SiteCredentials {
    /// The ProxmoxSite's name, unless the cluster has credentials of its own or the manager's.
    pub site_name: Option<String>,
    /// The cluster's tenant and site.
    pub tenancy: Tenancy,
    /// The endpoint and credentials, or the reason why they are not available.
    pub access: Result<Access, Cause>,
}

/// Resolves credentials and opens sessions. Clusters with the same credentials share a session.
pub struct Connector {
    client: Client,
    /// The manager's settings, or why they are not known.
    manager: Result<ManagerCredentials, Cause>,
    sessions: Vec<Arc<Session>>,
}

impl Connector {
    /// Reads the manager's Deployment. A caller who may not can still use a `credentialsRef`.
    pub async fn new(client: &Client) -> Self {
        Self {
            manager: manager_credentials(client).await,
            client: client.clone(),
            sessions: Vec::new(),
        }
    }

    /// Resolves the credentials for each Proxmox that a cluster spans, its home site first.
    pub async fn resolve_all(&self, infra: &ProxmoxCluster) -> Vec<SiteCredentials> {
        let mut all = Vec::new();
        for name in cluster::sites_of(infra) {
            all.push(self.resolve(infra, name).await);
        }
        all
    }

    /// Resolves the credentials of a site or, without a site, the cluster's own.
    pub async fn resolve(
        &self,
        infra: &ProxmoxCluster,
        site_name: Option<String>,
    ) -> SiteCredentials {
        let mut tenancy = self.tenancy(&Key::of(&infra.metadata).namespace).await;
        let access = match &site_name {
            None => self.own_access(infra).await,
            Some(name) => match self.site(name).await {
                Ok(site) => self.site_access(tenancy.site.insert(Arc::new(site))).await,
                Err(cause) => Err(cause),
            },
        };
        SiteCredentials {
            site_name,
            tenancy,
            access,
        }
    }

    /// Returns the session for these credentials, and opens it on first use.
    pub fn open(&mut self, credentials: &SiteCredentials) -> Result<Arc<Session>, Cause> {
        let access = credentials.access.clone()?;
        let mut sessions = self.sessions.iter();
        if let Some(session) = sessions.find(|it| it.connection.access == access) {
            return Ok(session.clone());
        }
        let session = Arc::new(Session::open(access, &ConnectionOptions::default())?);
        self.sessions.push(session.clone());
        Ok(session)
    }

    /// The tenancy of a namespace, without a site. An unreadable namespace is its own tenant.
    async fn tenancy(&self, namespace: &str) -> Tenancy {
        let api = Api::<Namespace>::all(self.client.clone());
        let found = api.get_metadata(namespace).await.ok();
        let tenant = (found.as_ref()).map_or(namespace, |it| tenancy::tenant_of(&it.metadata));
        Tenancy {
            namespace: namespace.into(),
            tenant: tenant.into(),
            site: None,
        }
    }

    async fn site(&self, name: &str) -> Result<ProxmoxSite, Cause> {
        let api = Api::all(self.client.clone());
        read(&api, &Key::global(name), Reason::SiteNotFound).await
    }

    async fn site_access(&self, site: &ProxmoxSite) -> Result<Access, Cause> {
        let namespace = match &self.manager {
            Ok(manager) => manager.own_namespace.clone(),
            Err(_) => ManagerCredentials::default().own_namespace,
        };
        let key = Key::new(&namespace, &site.spec.credentials_ref.name);
        Access::of_secret(&secret(&self.client, &key).await?, Some(site))
    }

    async fn own_access(&self, infra: &ProxmoxCluster) -> Result<Access, Cause> {
        let manager = self.manager.as_ref();
        let defaults = ManagerCredentials::default();
        let lending = manager.unwrap_or(&defaults).lending();
        match lending.secret_of(infra)? {
            Some(key) => {
                let secret = secret(&self.client, &key).await?;
                lending.check(&secret, &Key::of(&infra.metadata))?;
                Access::of_secret(&secret, None)
            }
            None => manager.map_err(Clone::clone)?.default_access(),
        }
    }
}

/// Reads a Secret. No error quotes it.
pub async fn secret(client: &Client, key: &Key) -> Result<Secret, Cause> {
    let api = Api::namespaced(client.clone(), &key.namespace);
    read(&api, key, Reason::CredentialsNotFound).await
}

async fn read<K>(api: &Api<K>, key: &Key, if_missing: Reason) -> Result<K, Cause>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let what = format!("{} {key}", K::kind(&()));
    let found = api.get_opt(&key.name).await;
    (found.map_err(|error| unreadable(&what, error))?)
        .ok_or_else(|| Cause::new(if_missing, format!("{what} does not exist")))
}

/// The cause for a failure to read `what` from the management cluster.
pub fn unreadable(what: &str, error: kube::Error) -> Cause {
    let detail = match error {
        kube::Error::Api(status) => status.message,
        // The parser's own message may quote a Secret.
        kube::Error::SerdeError(_) => "the reply cannot be parsed".into(),
        other => other.to_string(),
    };
    let message = format!("cannot read {what}: {detail}");
    Cause::new(Reason::KubernetesCallFailed, message)
}

async fn manager_credentials(client: &Client) -> Result<ManagerCredentials, Cause> {
    const WHAT: &str = "the manager's Deployment, which has the default credentials";
    let unknown =
        |problem: &str| Cause::new(Reason::CredentialsNotFound, format!("{WHAT}, {problem}"));
    let labelled = ListParams::default().labels(MANAGER_LABEL);
    let found = Api::<Deployment>::all(client.clone()).list(&labelled).await;
    let found = found.map_err(|error| unreadable(WHAT, error))?;
    let mut managers = found.items.into_iter().filter_map(|deployment| {
        let mut containers = deployment.spec?.template.spec?.containers.into_iter();
        let container = containers.find(|container| container.name == MANAGER_CONTAINER)?;
        Some((Key::of(&deployment.metadata), container))
    });
    let (key, container) = (managers.next())
        .ok_or_else(|| unknown(&format!("is not found by the label {MANAGER_LABEL}")))?;

    let mut variables = environment(client, &key, &container).await?;
    let mut arguments = container.command.unwrap_or_default();
    arguments.extend(container.args.unwrap_or_default());
    if let Some(is_insecure) = switch(&arguments, "proxmox-insecure") {
        variables.insert("PROXMOX_INSECURE".into(), is_insecure.to_string());
    }
    Ok(ManagerCredentials {
        is_strict: switch(&arguments, "strict-tenancy") == Some(true),
        own_namespace: key.namespace,
        ..ManagerCredentials::from_variables(|name| variables.get(name).cloned())
    })
}

/// The value of one of the manager's switches, in any of the spellings that Go programs accept.
fn switch(arguments: &[String], name: &str) -> Option<bool> {
    arguments.iter().rev().find_map(|argument| {
        let (flag, value) = argument.split_once('=').unwrap_or((argument, "true"));
        let flag = flag.strip_prefix('-')?.trim_start_matches('-');
        let is_named = flag.replace('_', "-") == name;
        is_named.then(|| ["1", "t", "true"].contains(&value.to_lowercase().as_str()))
    })
}

/// The `PROXMOX_` variables that the container has by value or from Secrets.
async fn environment(
    client: &Client,
    deployment: &Key,
    container: &Container,
) -> Result<BTreeMap<String, String>, Cause> {
    let mut secrets: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    let mut values_of = async |name: &str| {
        if !secrets.contains_key(name) {
            let data = match secret(client, &deployment.sibling(name)).await {
                Err(cause) if cause.reason == Reason::CredentialsNotFound => None,
                other => other?.data,
            };
            let texts = (data.into_iter().flatten())
                .map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned()));
            secrets.insert(name.into(), texts.collect());
        }
        Ok::<_, Cause>(secrets.get(name).cloned().unwrap_or_default())
    };
    let mut variables = BTreeMap::new();
    for source in container.env_from.iter().flatten() {
        if let Some(reference) = &source.secret_ref {
            let prefix = source.prefix.as_deref().unwrap_or_default();
            let values = values_of(&reference.name).await?.into_iter();
            variables.extend(values.map(|(key, value)| (format!("{prefix}{key}"), value)));
        }
    }
    let given = container.env.iter().flatten();
    for variable in given.filter(|variable| variable.name.starts_with("PROXMOX_")) {
        let source = variable.value_from.as_ref();
        let value = match source.and_then(|source| source.secret_key_ref.as_ref()) {
            Some(reference) => values_of(&reference.name).await?.remove(&reference.key),
            None => variable.value.clone(),
        };
        variables.extend(value.map(|value| (variable.name.clone(), value)));
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_is_read_in_every_spelling_and_the_last_one_wins() {
        let read = |line: &str| {
            let arguments: Vec<_> = line.split(' ').map(String::from).collect();
            switch(&arguments, "strict-tenancy")
        };
        assert_eq!(read("/manager --leader-elect strict-tenancy"), None);
        assert_eq!(read("--strict-tenancy"), Some(true));
        assert_eq!(read("-strict_tenancy=T"), Some(true));
        assert_eq!(read("--strict-tenancy --strict-tenancy=false"), Some(false));
    }
}
