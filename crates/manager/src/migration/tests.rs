use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::{mock_api, mock_api::failure};

/// Migrates the machines `a`, `gone` and, on a second page, `b`. Returns the patches, in order.
async fn patches(stored: Value, refusals_of_a: usize) -> Vec<String> {
    let patched = Arc::new(Mutex::new(Vec::<String>::new()));
    let log = Arc::clone(&patched);
    let machine = |name| json!({ "metadata": { "namespace": "ns", "name": name } });
    run(mock_api::client(move |call| {
        let name = call.path.rsplit('/').next().unwrap();
        let mut log = log.lock();
        if call.method == "PATCH" {
            log.push(name.to_owned());
        }
        Some(match name {
            "proxmoxmachines" if call.query.contains("continue=more") => {
                (200, json!({ "metadata": { "continue": "" }, "items": [machine("b")] }))
            }
            "proxmoxmachines" => {
                (200, json!({ "metadata": { "continue": "more" }, "items": [machine("a"), machine("gone")] }))
            }
            "gone" => failure(404, "NotFound"),
            "a" if log.iter().filter(|name| *name == "a").count() <= refusals_of_a => failure(500, "InternalError"),
            "a" | "b" => (200, machine("any")),
            "status" => {
                assert_eq!(call.body["status"]["storedVersions"], json!(["v1alpha2"]));
                assert_eq!(call.body["metadata"]["resourceVersion"], "7");
                (200, machine("any"))
            }
            crd => {
                let stored = if crd.starts_with("proxmoxmachines.") { stored.clone() } else { json!(["v1alpha2"]) };
                let crd = json!({
                    "metadata": { "resourceVersion": "7" },
                    "spec": { "versions": [{ "name": "v1alpha2", "served": true, "storage": true }] },
                    "status": { "storedVersions": stored },
                });
                (200, crd)
            }
        })
    }))
    .await;
    patched.lock().clone()
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_when_nothing_old_is_stored() {
    assert_eq!(patches(json!(["v1alpha2"]), 0).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_old_version_is_dropped_only_after_every_object_was_rewritten() {
    let both = || json!(["v1alpha1", "v1alpha2"]);
    assert_eq!(patches(both(), 0).await, ["a", "gone", "b", "status"]);
    assert_eq!(
        patches(both(), 1).await,
        ["a", "gone", "b", "a", "gone", "b", "status"]
    );
}

#[test]
fn field_managers_of_unserved_versions_are_dropped_but_one_entry_stays() {
    let resource = Kind::Machine.resource();
    let metadata = serde_json::from_value(json!({ "managedFields": [
        { "manager": "old", "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1" },
        { "manager": "new", "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2" },
    ]}))
    .unwrap();
    let patch = |served| forget_unserved_versions(&metadata, &resource, served);
    assert_eq!(patch(&["v1alpha1", "v1alpha2"]), json!({}));
    assert_eq!(
        patch(&["v1alpha2"])["metadata"]["managedFields"][0]["manager"],
        "new"
    );
    assert_eq!(
        patch(&["v1"])["metadata"]["managedFields"][0]["manager"],
        "capve"
    );
}
