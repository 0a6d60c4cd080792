//! The calls to the management cluster that need more than `capve-runtime` knows.

use anyhow::Context;
use capve_plan::{Key, ownership::Owned};
use capve_proxmox::Proxy;
use capve_runtime::{Kubernetes, KubernetesError, Object, call, describe};
use kube::{
    Config, ResourceExt,
    api::{DeleteParams, Preconditions},
};

/// Deletes this object, and never a later one of the same name. One that is already gone is fine.
pub async fn delete<K: Object>(
    kubernetes: &Kubernetes,
    object: Owned<&K>,
) -> Result<(), KubernetesError> {
    let key = Key::of(object.meta());
    let (api, what) = (kubernetes.api::<K>(&key.namespace), describe::<K>(&key));
    let params = DeleteParams::default().preconditions(Preconditions {
        uid: object.uid(),
        resource_version: None,
    });
    match call("delete", &what, api.delete(&key.name, &params)).await {
        Ok(_) | Err(KubernetesError::Conflict(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Corrects the proxy that kube took for a kubeconfig. It would proxy loopback too, and would quote a
/// URL that it cannot use with its password.
pub fn choose_proxy(config: &mut Config) -> anyhow::Result<()> {
    let Some(taken) = &config.proxy_url else {
        return Ok(());
    };
    let names_it =
        |name| std::env::var(name).is_ok_and(|text| text.parse().ok().as_ref() == Some(taken));
    let server = &config.cluster_url;
    let proxy: Option<Proxy> = if names_it("HTTPS_PROXY") || names_it("https_proxy") {
        let (host, port) = (server.host().unwrap_or_default(), server.port_u16());
        Proxy::from_environment(host, port.unwrap_or(443)).context("HTTPS_PROXY")?
    } else {
        Some(
            taken
                .to_string()
                .parse()
                .context("the kubeconfig's proxy-url")?,
        )
    };
    config.proxy_url = proxy.map(|proxy| proxy.expose_url().parse()).transpose()?;
    Ok(())
}
