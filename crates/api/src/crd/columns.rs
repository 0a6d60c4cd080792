//! What `kubectl get` shows.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition as Column;

use crate::Kind;

pub fn of(kind: Kind, is_stored_version: bool) -> Vec<Column> {
    let cluster = text(
        "Cluster",
        r".metadata.labels.cluster\.x-k8s\.io/cluster-name",
    );
    let ready = text("Ready", r#".status.conditions[?(@.type=="Ready")].status"#);
    let reason = text("Reason", r#".status.conditions[?(@.type=="Ready")].reason"#);
    let age = column("Age", "date", ".metadata.creationTimestamp");
    match kind {
        Kind::Cluster => {
            let newer = [
                text("Phase", ".status.phase"),
                wide(text("Site", ".spec.siteRef.name")),
            ];
            [
                cluster,
                ready,
                reason,
                text("Endpoint", ".spec.controlPlaneEndpoint.host"),
            ]
            .into_iter()
            .chain(newer.into_iter().filter(|_| is_stored_version))
            .chain([age])
            .collect()
        }
        Kind::Machine => vec![
            cluster,
            ready,
            reason,
            text("Node", ".status.proxmoxNode"),
            column("VMID", "integer", ".spec.virtualMachineID"),
            text(
                "Address",
                r#".status.addresses[?(@.type=="InternalIP")].address"#,
            ),
            text("Power", ".status.powerState"),
            age,
            wide(text("Provider_ID", ".spec.providerID")),
            wide(text(
                "Machine",
                r#".metadata.ownerReferences[?(@.kind=="Machine")].name"#,
            )),
        ],
        Kind::ClusterTemplate | Kind::MachineTemplate => vec![age],
    }
}

fn column(name: &str, type_: &str, path: &str) -> Column {
    Column {
        name: name.to_owned(),
        type_: type_.to_owned(),
        json_path: path.to_owned(),
        ..Column::default()
    }
}

fn text(name: &str, path: &str) -> Column {
    column(name, "string", path)
}

fn wide(column: Column) -> Column {
    Column {
        priority: Some(1),
        ..column
    }
}
