//! The CustomResourceDefinitions.

mod bounds;
mod columns;
mod rules;

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceConversion, CustomResourceDefinition, CustomResourceDefinitionVersion,
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool, ServiceReference,
    WebhookClientConfig, WebhookConversion,
};
use kube::CustomResourceExt;

use crate::{Kind, keys::label, v1alpha1, v1alpha2};

const NAMESPACE: &str = "capmox-system";

/// The definition of each kind that Cluster API uses, with both versions, as it is installed.
pub fn crds() -> Vec<CustomResourceDefinition> {
    Kind::ALL.into_iter().map(crd).collect()
}

/// The definitions of the cluster-scoped kinds, which have one version.
pub fn platform_crds() -> Vec<CustomResourceDefinition> {
    // These labels make `clusterctl move` include quotas, and sites with their Secrets.
    let kinds = [
        (
            v1alpha2::ProxmoxSite::crd(),
            "clusterctl.cluster.x-k8s.io/move-hierarchy",
        ),
        (
            v1alpha2::ProxmoxQuota::crd(),
            "clusterctl.cluster.x-k8s.io/move",
        ),
    ];
    let finish = |(mut crd, move_label): (CustomResourceDefinition, &str)| {
        let schemas = crd.spec.versions.iter_mut();
        schemas
            .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
            .for_each(|root| normalize("", root));
        complete_names(&mut crd);
        crd.metadata.labels = Some(string_map([
            (label::PROVIDER, "infrastructure-proxmox"),
            (move_label, ""),
        ]));
        crd
    };
    kinds.map(finish).into()
}

fn complete_names(crd: &mut CustomResourceDefinition) {
    let names = &mut crd.spec.names;
    names.list_kind = Some(format!("{}List", names.kind));
    names.short_names.take_if(|names| names.is_empty());
}

pub(crate) fn crd(kind: Kind) -> CustomResourceDefinition {
    let (older, mut crd) = match kind {
        Kind::Cluster => (
            v1alpha1::ProxmoxCluster::crd(),
            v1alpha2::ProxmoxCluster::crd(),
        ),
        Kind::ClusterTemplate => (
            v1alpha1::ProxmoxClusterTemplate::crd(),
            v1alpha2::ProxmoxClusterTemplate::crd(),
        ),
        Kind::Machine => (
            v1alpha1::ProxmoxMachine::crd(),
            v1alpha2::ProxmoxMachine::crd(),
        ),
        Kind::MachineTemplate => (
            v1alpha1::ProxmoxMachineTemplate::crd(),
            v1alpha2::ProxmoxMachineTemplate::crd(),
        ),
    };
    let older = older.spec.versions.into_iter();
    crd.spec.versions.splice(
        0..0,
        older.map(|version| CustomResourceDefinitionVersion {
            storage: false,
            ..version
        }),
    );
    for version in &mut crd.spec.versions {
        finish(kind, version);
    }

    complete_names(&mut crd);
    crd.spec.conversion = Some(conversion());
    crd.metadata.labels = Some(string_map([
        (label::PROVIDER, "infrastructure-proxmox"),
        // Providers that still use Cluster API's older helpers look the version up under this key.
        ("cluster.x-k8s.io/v1beta1", "v1alpha2"),
        ("cluster.x-k8s.io/v1beta2", "v1alpha2"),
    ]));
    crd.metadata.annotations = Some(string_map([(
        "cert-manager.io/inject-ca-from",
        &format!("{NAMESPACE}/capmox-serving-cert"),
    )]));
    crd
}

fn string_map<const N: usize>(entries: [(&str, &str); N]) -> BTreeMap<String, String> {
    entries
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

fn conversion() -> CustomResourceConversion {
    let service = ServiceReference {
        name: "capmox-webhook-service".to_owned(),
        namespace: NAMESPACE.to_owned(),
        path: Some("/convert".to_owned()),
        port: None,
    };
    CustomResourceConversion {
        strategy: "Webhook".to_owned(),
        webhook: Some(WebhookConversion {
            client_config: Some(WebhookClientConfig {
                service: Some(service),
                ..Default::default()
            }),
            conversion_review_versions: vec!["v1".to_owned()],
        }),
    }
}

fn finish(kind: Kind, version: &mut CustomResourceDefinitionVersion) {
    version.additional_printer_columns = Some(columns::of(kind, version.storage));
    version
        .subresources
        .take_if(|subresources| subresources.status.is_none());
    let Some(root) = version
        .schema
        .as_mut()
        .and_then(|schema| schema.open_api_v3_schema.as_mut())
    else {
        return;
    };
    normalize("", root);
    if !version.storage {
        root.required = None;
    }
    rules::add(kind, version.storage, root);
}

/// Turns what schemars derives from Rust's types into what Kubernetes expects.
fn normalize(field: &str, schema: &mut JSONSchemaProps) {
    bounds::add(field, schema);
    // Without `nullable`, the API server drops a null and fills in the default.
    schema.nullable = None;
    schema.title = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    if let Some(text) = &mut schema.description {
        *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    match schema.format.as_deref() {
        Some("uint8" | "uint16") => schema.format = Some("int32".to_owned()),
        Some("uint32") => {
            schema.format = Some("int64".to_owned());
            schema.maximum.get_or_insert(u32::MAX.into());
        }
        Some("uint64") => schema.format = Some("int64".to_owned()),
        _ => {}
    }

    for (name, property) in schema.properties.iter_mut().flatten() {
        normalize(name, property);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        normalize(field, items);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(values)) = &mut schema.additional_properties {
        normalize(field, values);
    }
}
