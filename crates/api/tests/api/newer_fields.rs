//! The fields that v1alpha1 lacks survive an edit by a client that knows only that version.

use std::collections::BTreeSet;

use capve_api::convert;
use serde_json::{Map, Value, json};

use crate::{V1ALPHA1, V1ALPHA2, crds, schemas};

/// A value with every field that the schema has.
fn complete(schema: &Value) -> Value {
    match schema["type"].as_str().unwrap() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        "string" => json!("net0"),
        "integer" => json!(7),
        "boolean" => json!(true),
        "array" => json!([complete(&schema["items"])]),
        _ if schema["additionalProperties"].is_object() => {
            json!({ "key": complete(&schema["additionalProperties"]) })
        }
        _ => (schema["properties"].as_object().into_iter().flatten())
            .map(|(name, field)| (name.clone(), complete(field)))
            .collect::<Map<_, _>>()
            .into(),
    }
}

fn keys(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Object(fields) => (fields.keys().cloned())
            .chain(fields.values().flat_map(keys))
            .collect(),
        Value::Array(items) => items.iter().flat_map(keys).collect(),
        _ => BTreeSet::new(),
    }
}

fn complete_object(kind: &str) -> Value {
    let crds = crds();
    let crd = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == kind);
    let mut schemas = schemas(crd.unwrap());
    let (_, schema) = schemas.find(|(version, _)| version == V1ALPHA2).unwrap();
    let mut object = complete(schema);
    object["apiVersion"] = V1ALPHA2.into();
    object["kind"] = kind.into();
    object["metadata"] = json!({ "name": "a" });
    object
}

/// Makes each edit, a path at v1alpha1 and the same field's at v1alpha2, below `spec`.
fn survives(kind: &str, spec: &str, edits: &[(&str, &str)], hidden: &str) {
    let mut wanted = complete_object(kind);
    let mut old = convert(wanted.clone(), V1ALPHA1).unwrap();
    let (all, shown) = (keys(&wanted["spec"]), keys(&old["spec"]));
    for field in hidden.split_whitespace() {
        assert!(all.contains(field) && !shown.contains(field), "{field}");
    }
    for (old_path, new_path) in edits {
        *old.pointer_mut(&format!("{spec}{old_path}")).unwrap() = json!(64);
        *wanted.pointer_mut(&format!("{spec}{new_path}")).unwrap() = json!(64);
    }
    let back = convert(old, V1ALPHA2).unwrap();
    assert_eq!(back["spec"], wanted["spec"]);
    assert_eq!(back["status"], wanted["status"]);
}

#[test]
fn a_machine_and_its_template_keep_newer_fields_through_a_v1alpha1_edit() {
    let hidden = "image seed dataVolumes discard iothread ssd cache backup serial pciDevices cpuType \
        numa balloonMiB memoryHotplug startOnBoot architecture highAvailability sshAuthorizedKeys \
        vendorDataRef firewall dhcp4 dhcp6 slaac searchDomains";
    let edits = [
        ("/numCores", "/numCores"),
        ("/disks/bootVolume/sizeGb", "/disks/bootVolume/sizeGb"),
        ("/network/default/vlan", "/network/networkDevices/0/vlan"),
    ];
    survives("ProxmoxMachine", "/spec", &edits, hidden);
    survives(
        "ProxmoxMachineTemplate",
        "/spec/template/spec",
        &edits,
        hidden,
    );
}

#[test]
fn a_cluster_and_its_template_keep_newer_fields_through_a_v1alpha1_edit() {
    let hidden = "controlPlaneEndpointPoolRef maintenanceNodes failureDomains failureDomainPerNode \
        cpuAdjustment balance controlPlaneAntiAffinity ipv4PoolRef ipv6PoolRef searchDomains \
        highAvailability vendorDataRef siteRef identity csi rotation";
    let edits = ["/ipv4Config/prefix", "/schedulerHints/memoryAdjustment"].map(|path| (path, path));
    survives("ProxmoxCluster", "/spec", &edits, hidden);
    survives(
        "ProxmoxClusterTemplate",
        "/spec/template/spec",
        &edits,
        hidden,
    );
}

#[test]
fn a_status_keeps_newer_fields_through_a_v1alpha1_edit() {
    for (kind, field) in [("ProxmoxCluster", "phase"), ("ProxmoxMachine", "site")] {
        let new = complete_object(kind);
        let old = convert(new.clone(), V1ALPHA1).unwrap();
        assert!(new["status"][field].is_string() && old["status"][field].is_null());
        assert_eq!(
            convert(old, V1ALPHA2).unwrap()["status"][field],
            new["status"][field]
        );
    }
}

#[test]
fn a_templates_capacity_shows_at_both_versions() {
    let new = complete_object("ProxmoxMachineTemplate");
    let old = convert(new.clone(), V1ALPHA1).unwrap();
    let (capacity, node) = (&new["status"]["capacity"], &new["status"]["nodeInfo"]);
    assert_eq!(
        old["status"],
        json!({ "capacity": capacity, "nodeInfo": node })
    );
}
