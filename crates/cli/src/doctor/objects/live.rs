//! Lists what the management cluster has, at whichever versions it serves.

use capve_api::{GROUP, capi};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
    discovery::{self, Scope},
};

use crate::{
    doctor::object::Object,
    exit::{Exit, Failure, OrExit},
    management::Management,
};

const CONTROL_PLANE_GROUP: &str = "controlplane.cluster.x-k8s.io";

/// Lists capve's objects, and those that give the number of machines and addresses. No Secrets.
pub async fn list(management: &Management) -> Result<Vec<Object>, Failure> {
    let mut objects = Vec::new();
    let mut is_installed = false;
    for name in [GROUP, capi::GROUP, CONTROL_PLANE_GROUP, capi::IPAM_GROUP] {
        let group = match discovery::group(&management.client, name).await {
            Err(kube::Error::Discovery(_)) => continue,
            other => other.or_exit(Exit::Unreachable, "cannot ask the management cluster")?,
        };
        for (resource, capabilities) in group.resources_by_stability() {
            if !is_wanted(&resource) {
                continue;
            }
            is_installed |= resource.kind == "ProxmoxCluster";
            let is_global = capabilities.scope == Scope::Cluster;
            let namespace =
                (!is_global && !management.all_namespaces).then_some(&*management.namespace);
            match of_kind(&management.client, &resource, namespace).await {
                Ok(found) => objects.extend(found),
                // A tenant may not list cluster-scoped kinds. Later checks report what is missing.
                Err(kube::Error::Api(status)) if is_global && status.is_forbidden() => {}
                Err(error) => {
                    let context =
                        format!("cannot list {} in the management cluster", resource.plural);
                    return Err(error).or_exit(Exit::Unreachable, context);
                }
            }
        }
    }
    if !is_installed {
        let message = "the management cluster has no ProxmoxCluster kind; install the provider, \
                       choose another with --context, or give a manifest with -f";
        return Err(Failure::usage(message));
    }
    Ok(objects)
}

fn is_wanted(resource: &ApiResource) -> bool {
    let kind = resource.kind.as_str();
    match resource.group.as_str() {
        GROUP => kind.starts_with("Proxmox") && !["ProxmoxSite", "ProxmoxQuota"].contains(&kind),
        CONTROL_PLANE_GROUP => !kind.ends_with("Template"),
        capi::IPAM_GROUP => kind.ends_with("InClusterIPPool"),
        _ => ["Cluster", "ClusterClass", "Machine", "MachineDeployment"].contains(&kind),
    }
}

async fn of_kind(
    client: &Client,
    resource: &ApiResource,
    namespace: Option<&str>,
) -> kube::Result<Vec<Object>> {
    let api: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    };
    let items = api.list(&ListParams::default()).await?.items;
    let to_object = |item: DynamicObject| {
        let mut value = serde_json::json!(item);
        value["apiVersion"] = resource.api_version.as_str().into();
        value["kind"] = resource.kind.as_str().into();
        let mut object = Object::new(value);
        if namespace.is_none() && !object.namespace().is_empty() {
            object.label = format!("{} {}/{}", object.kind(), object.namespace(), object.name());
        }
        object
    };
    Ok(items.into_iter().map(to_object).collect())
}
