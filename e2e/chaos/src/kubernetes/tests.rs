//! The API server must be as strict, and as unhelpful, as a real one.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde_json::json;

use super::*;
use crate::wire::Wire;

fn server() -> ApiServer {
    let server = ApiServer::new(Clock::Simulated(
        jiff::Timestamp::UNIX_EPOCH,
        Instant::now(),
    ));
    server
        .store()
        .ensure(&Kind::Namespace.key("", "a"), json!({}))
        .unwrap();
    server
}

fn secrets(server: &ApiServer) -> Api<Secret> {
    Api::namespaced(
        server.client(Wire::new("test", fastrand::Rng::with_seed(0)).open()),
        "a",
    )
}

fn add(server: &ApiServer, name: &str, metadata: &Value) -> Object {
    server
        .store()
        .ensure(
            &Kind::Secret.key("a", name),
            json!({ "metadata": metadata }),
        )
        .unwrap()
}

fn add_machine(server: &ApiServer) -> Object {
    let spec = json!({
        "sourceNode": "pve1", "templateID": 100, "unknown": 1,
        "network": { "networkDevices": [{ "bridge": "vmbr0" }] },
    });
    server
        .store()
        .ensure(&Kind::ProxmoxMachine.key("a", "m"), json!({ "spec": spec }))
        .unwrap()
}

fn collect_all(server: &ApiServer) {
    (0..10).for_each(|_| collect(&mut server.store()));
}

#[tokio::test(start_paused = true)]
async fn applies_the_schemas_defaults_and_drops_unknown_fields() {
    let machine = add_machine(&server());
    assert_eq!(machine["spec"]["full"], true);
    assert_eq!(
        machine["spec"]["network"]["networkDevices"][0]["name"],
        "net0"
    );
    assert_eq!(machine["spec"].get("unknown"), None);
}

#[tokio::test(start_paused = true)]
async fn refuses_a_condition_without_a_reason() {
    let server = server();
    let machine = add_machine(&server);
    let write = |reason: &str| {
        let condition = json!({
            "type": "Ready", "status": "True", "reason": reason, "message": "",
            "lastTransitionTime": "2027-01-01T00:00:00Z",
        });
        let patch = json!({ "status": { "conditions": [condition] } });
        server
            .store()
            .patch(machine.key(), Part::Status, &patch)
            .map(drop)
            .map_err(|it| it.code)
    };
    assert_eq!(
        [write(""), write("two words"), write("Ready")],
        [Err(422), Err(422), Ok(())]
    );
}

#[tokio::test(start_paused = true)]
async fn keeps_spec_and_status_apart_and_counts_only_real_changes() {
    let server = server();
    let machine = add_machine(&server);
    let both = json!({ "spec": { "numCores": 2 }, "status": { "proxmoxNode": "pve1" } });
    let patch = |part| server.store().patch(machine.key(), part, &both).unwrap();
    let first = patch(Part::Status);
    assert!(first["spec"]["numCores"].is_null());
    assert_eq!(first["metadata"]["generation"], 1);
    let second = patch(Part::Main);
    assert_eq!(second["metadata"]["generation"], 2);
    assert_eq!(*patch(Part::Main), *second);
}

#[tokio::test(start_paused = true)]
async fn honours_preconditions() {
    let server = server();
    let old = add(&server, "s", &json!({}));
    let mut store = server.store();
    store.merge(old.key(), &json!({ "type": "new" }));
    let stale = json!({ "resourceVersion": old["metadata"]["resourceVersion"] });
    for (guard, patch_code) in [(stale, 409), (json!({ "uid": "other" }), 422)] {
        assert_eq!(
            store
                .patch(old.key(), Part::Main, &json!({ "metadata": guard }))
                .unwrap_err()
                .code,
            patch_code
        );
        assert_eq!(
            store
                .delete(old.key(), &json!({ "preconditions": guard }))
                .unwrap_err()
                .code,
            409
        );
    }
}

#[tokio::test(start_paused = true)]
async fn finalizers_hold_an_object_and_cannot_be_added_late() {
    let server = server();
    let key = add(&server, "s", &json!({ "finalizers": ["a"] }))
        .key()
        .clone();
    let mut store = server.store();
    store.discard(&key);
    let finalizers = |list: &[&str]| json!({ "metadata": { "finalizers": list } });
    assert_eq!(
        store
            .patch(&key, Part::Main, &finalizers(&["a", "b"]))
            .unwrap_err()
            .code,
        422
    );
    store.patch(&key, Part::Main, &finalizers(&[])).unwrap();
    assert!(store.get(&key).is_none());
}

#[tokio::test(start_paused = true)]
async fn only_foreground_deletion_waits_for_dependants() {
    for (policy, waits) in [("Foreground", true), ("Background", false)] {
        let server = server();
        let owner = add(&server, "owner", &json!({}));
        let held = add(
            &server,
            "held",
            &json!({ "finalizers": ["a"], "ownerReferences": [owner.as_controller()] }),
        );
        server
            .store()
            .delete(owner.key(), &json!({ "propagationPolicy": policy }))
            .unwrap();
        collect_all(&server);
        assert!(server.store().get(held.key()).unwrap().is_deleting());
        assert_eq!(server.store().get(owner.key()).is_some(), waits);
        server.store().release(held.key(), "a");
        collect_all(&server);
        assert_eq!(server.store().list(Kind::Secret).len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_terminating_namespace_is_emptied_and_takes_nothing_new() {
    let server = server();
    add(&server, "s", &json!({}));
    server.store().discard(&Kind::Namespace.key("", "a"));
    let late = Kind::Secret.key("a", "late").manifest(json!({}));
    assert_eq!(server.store().create(late).unwrap_err().code, 403);
    collect_all(&server);
    assert_eq!(server.store().all().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_pages_of_a_list_show_one_resource_version() {
    let server = server();
    let objects =
        ["a", "b", "c"].map(|name| add(&server, name, &json!({ "labels": { "l": name } })));
    let api = secrets(&server);
    let params = ListParams::default().labels("l!=b").limit(1);
    let first = api.list(&params).await.unwrap();
    server.store().discard(objects[2].key());
    let rest = api
        .list(&params.continue_token(&first.metadata.continue_.unwrap()))
        .await
        .unwrap();
    let names: Vec<_> = first
        .items
        .into_iter()
        .chain(rest.items)
        .filter_map(|it| it.metadata.name)
        .collect();
    assert_eq!(names, ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_can_lag_and_then_find_its_version_gone() {
    let server = server();
    let (api, params) = (
        secrets(&server),
        WatchParams::default().fields("metadata.name=b"),
    );
    let mut events = api.watch(&params, "1").await.unwrap().boxed();
    let start = Instant::now();
    server.stall_watches(Kind::Secret, Duration::from_secs(9));
    add(&server, "a", &json!({}));
    add(&server, "b", &json!({}));
    let Some(WatchEvent::Added(added)) = events.try_next().await.unwrap() else {
        panic!("no event")
    };
    assert_eq!(
        (added.metadata.name.as_deref(), start.elapsed().as_secs()),
        (Some("b"), 9)
    );

    server.compact();
    assert!(events.next().await.is_none());
    let resumed = api
        .watch(&params, "1")
        .await
        .unwrap()
        .boxed()
        .try_next()
        .await
        .unwrap();
    assert!(matches!(resumed, Some(WatchEvent::Error(status)) if status.code == 410));
}
