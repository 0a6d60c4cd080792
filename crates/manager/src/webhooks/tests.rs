use capve_api::keys::{annotation, finalizer, label};
use serde_json::{Value, json};
use tower::ServiceExt;

use super::{intake::MIB, *};

const VALIDATE_MACHINE: &str = "/validate-infrastructure-cluster-x-k8s-io-v1alpha2-proxmoxmachine";

/// The settings of a manager that is not the only one.
fn settings() -> Settings {
    Settings {
        namespace: Some("team".into()),
        watch_filter: Some("blue".into()),
        ..Settings::default()
    }
}

async fn send(path: &str, body: Body) -> (u16, String) {
    let allowed = json!({ "spec": {}, "status": { "allowed": true } });
    let client = crate::mock_api::client(move |_| Some((201, allowed.clone())));
    let response = router(settings(), client)
        .oneshot(http::Request::post(path).body(body).unwrap())
        .await
        .unwrap();
    let status = response.status().as_u16();
    let body = axum::body::to_bytes(response.into_body(), MIB)
        .await
        .unwrap();
    (status, String::from_utf8(body.into()).unwrap())
}

async fn ask(path: &str, review: Value) -> Value {
    let (status, body) = send(path, review.to_string().into()).await;
    assert_eq!(status, 200, "{body}");
    let reply: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(
        (&reply["apiVersion"], &reply["kind"]),
        (&review["apiVersion"], &review["kind"])
    );
    assert_eq!(reply["response"]["uid"], "1");
    reply["response"].clone()
}

async fn admission(verb: &str, old: Option<&Value>, new: &Value, dry_run: bool) -> Value {
    let kind = new["kind"].as_str().unwrap();
    let request = json!({
        "uid": "1",
        "kind": { "group": capve_api::GROUP, "version": "v1alpha2", "kind": kind },
        "resource": { "group": capve_api::GROUP, "version": "v1alpha2", "resource": "any" },
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "userInfo": {},
        "namespace": new["metadata"]["namespace"],
        "object": new,
        "oldObject": old,
        "dryRun": dry_run,
    });
    let path = format!(
        "/{verb}-infrastructure-cluster-x-k8s-io-v1alpha2-{}",
        kind.to_lowercase()
    );
    ask(&path, json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })).await
}

/// The fields that the request is refused for.
async fn refused(old: Option<&Value>, new: &Value, dry_run: bool) -> Vec<String> {
    let response = admission("validate", old, new, dry_run).await;
    let causes = response["status"]["details"]["causes"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    assert_eq!(response["allowed"], causes.is_empty(), "{response}");
    causes
        .iter()
        .map(|cause| cause["field"].as_str().unwrap().to_owned())
        .collect()
}

async fn mutated(old: Option<&Value>, mut new: Value) -> Value {
    let response = admission("mutate", old, &new, false).await;
    if let Ok(patch) = serde_json::from_value::<Vec<u8>>(response["patch"].clone()) {
        let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
        json_patch::patch(&mut new, &patch).unwrap();
    }
    new
}

fn object(kind: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2",
        "kind": kind,
        "metadata": { "name": "a" },
        "spec": spec,
    })
}

fn machine(mtu: u32) -> Value {
    let devices = json!([{ "name": "net0", "bridge": "vmbr0", "mtu": mtu }]);
    object(
        "ProxmoxMachine",
        &json!({ "sourceNode": "pve1", "templateID": 100, "network": { "networkDevices": devices } }),
    )
}

fn template(mtu: u32) -> Value {
    object(
        "ProxmoxMachineTemplate",
        &json!({ "template": { "spec": machine(mtu)["spec"] } }),
    )
}

#[tokio::test]
async fn an_error_is_refused_with_its_path_in_objects_and_templates() {
    assert_eq!(refused(None, &machine(1500), false).await, [""; 0]);
    assert_eq!(
        refused(None, &machine(600), false).await,
        ["spec.network.networkDevices[0].mtu"]
    );
    assert_eq!(
        refused(None, &template(600), false).await,
        ["spec.template.spec.network.networkDevices[0].mtu"]
    );

    let spec = json!({ "dnsServers": ["one.one"], "ipv4Config": { "addresses": ["10.0.0.2"], "prefix": 24 } });
    assert_eq!(
        refused(None, &object("ProxmoxCluster", &spec), false).await,
        ["spec.dnsServers[0]"]
    );
    let template = object(
        "ProxmoxClusterTemplate",
        &json!({ "template": { "spec": spec } }),
    );
    assert_eq!(
        refused(None, &template, false).await,
        ["spec.template.spec.dnsServers[0]"]
    );
}

#[tokio::test]
async fn an_update_is_refused_only_for_the_errors_that_it_adds() {
    let mut unreadable = machine(1500);
    unreadable["spec"]["memoryMiB"] = json!(-8);
    for old in [machine(600), unreadable] {
        let mut new = old.clone();
        new["spec"]["virtualMachineID"] = json!(101);
        assert_eq!(refused(Some(&old), &new, false).await, [""; 0]);
    }
    let mut worse = machine(600);
    worse["spec"]["templateID"] = json!(1);
    assert_eq!(
        refused(Some(&machine(600)), &worse, false).await,
        ["spec.templateID"]
    );
}

#[tokio::test]
async fn a_moved_machine_is_admitted_with_warnings() {
    let mut moved = machine(600);
    moved["metadata"]["finalizers"] = json!([finalizer::MACHINE]);
    let response = admission("validate", None, &moved, false).await;
    assert_eq!(response["allowed"], true);
    assert!(response["warnings"][0].as_str().unwrap().contains("mtu"));
}

#[tokio::test]
async fn a_machine_template_changes_only_in_a_dry_run_of_the_topology_controller() {
    let (old, mut new) = (template(1500), template(9000));
    assert_eq!(refused(Some(&old), &new, false).await, ["spec"]);
    assert_eq!(refused(Some(&old), &new, true).await, ["spec"]);
    new["metadata"]["annotations"] = json!({ annotation::TOPOLOGY_DRY_RUN: "" });
    assert_eq!(refused(Some(&old), &new, false).await, ["spec"]);
    assert_eq!(refused(Some(&old), &new, true).await, [""; 0]);

    let mut same = template(1500);
    same["spec"]["template"]["spec"]["allowedNodes"] = json!([]);
    assert_eq!(refused(Some(&old), &same, false).await, [""; 0]);
}

#[tokio::test]
async fn only_a_new_or_changed_machine_network_is_defaulted() {
    let new = mutated(None, machine(1500)).await;
    assert_eq!(
        new["spec"]["network"]["networkDevices"],
        json!([{ "name": "net0", "bridge": "vmbr0", "mtu": 1500, "defaultIPv4": true, "defaultIPv6": true }])
    );

    for (old, new) in [
        (None, new),
        (Some(machine(1500)), machine(1500)),
        (None, template(1500)),
        (None, machine(1 << 20)),
    ] {
        let response = admission("mutate", old.as_ref(), &new, false).await;
        assert_eq!(
            (&response["allowed"], &response["patch"]),
            (&json!(true), &Value::Null)
        );
    }
}

#[tokio::test]
async fn only_a_valid_new_machine_that_this_manager_will_make_gets_a_finalizer() {
    let ours = |mut object: Value, patch: Value| {
        let metadata = json!({ "namespace": "team", "labels": { label::WATCH_FILTER: "blue" } });
        json_patch::merge(&mut object["metadata"], &metadata);
        json_patch::merge(&mut object, &patch);
        object
    };
    let with = |metadata: Value| ours(machine(1500), json!({ "metadata": metadata }));
    for (given, held) in [
        (json!(null), json!([finalizer::MACHINE])),
        (json!(["a/b"]), json!(["a/b", finalizer::MACHINE])),
        (json!([finalizer::MACHINE]), json!([finalizer::MACHINE])),
    ] {
        let new = mutated(None, with(json!({ "finalizers": given }))).await;
        assert_eq!(new["metadata"]["finalizers"], held);
    }
    for (old, new) in [
        (Some(with(json!({}))), with(json!({}))),
        (None, with(json!({ "namespace": "other" }))),
        (None, with(json!({ "labels": null }))),
        (
            None,
            with(json!({ "annotations": { annotation::PAUSED: "" } })),
        ),
        (
            None,
            ours(
                machine(1500),
                json!({ "spec": { "virtualMachineID": 500 } }),
            ),
        ),
        (None, ours(machine(600), json!({}))),
        (None, ours(template(1500), json!({}))),
    ] {
        let new = mutated(old.as_ref(), new).await;
        assert_eq!(new["metadata"]["finalizers"], Value::Null, "{new}");
    }
}

#[tokio::test]
async fn a_new_cluster_gets_its_finalizer_unless_it_is_managed_elsewhere() {
    for (annotations, held) in [
        (json!({}), json!([finalizer::CLUSTER])),
        (json!({ annotation::MANAGED_BY: "them" }), Value::Null),
    ] {
        let cluster = json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2", "kind": "ProxmoxCluster", "spec": {},
            "metadata": { "namespace": "team", "labels": { label::WATCH_FILTER: "blue" }, "annotations": annotations },
        });
        assert_eq!(mutated(None, cluster).await["metadata"]["finalizers"], held);
    }
}

#[tokio::test]
async fn objects_are_converted_in_order_or_not_at_all() {
    let convert = |version: &str| {
        let request = json!({
            "uid": "1",
            "desiredAPIVersion": format!("infrastructure.cluster.x-k8s.io/{version}"),
            "objects": [machine(1500), template(9000)],
        });
        ask(
            "/convert",
            json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request }),
        )
    };
    let response = convert("v1alpha1").await;
    assert_eq!(response["result"]["status"], "Success");
    assert_eq!(
        response["convertedObjects"][0]["spec"]["network"]["default"]["mtu"],
        1500
    );
    assert_eq!(
        response["convertedObjects"][1]["spec"]["template"]["spec"]["network"]["default"]["mtu"],
        9000
    );

    let response = convert("v9").await;
    assert_eq!(response["result"]["status"], "Failure");
    assert!(
        response["result"]["message"]
            .as_str()
            .unwrap()
            .contains("v9")
    );
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_malformed_endless_or_stalled_is_refused() {
    for path in [VALIDATE_MACHINE, "/convert"] {
        for body in [
            "",
            "[",
            "{}",
            r#"{"apiVersion":"v1","kind":"AdmissionReview"}"#,
        ] {
            assert_eq!(send(path, body.into()).await.0, 400, "{path} {body}");
        }
    }
    let too_large = (413, "the request is over the limit of 8 MiB".to_owned());
    assert_eq!(
        send(
            VALIDATE_MACHINE,
            vec![b' '; Review::Admission.max_bytes() + 1].into()
        )
        .await,
        too_large
    );
    let endless = futures::stream::repeat_with(|| std::io::Result::Ok(vec![b' '; MIB]));
    assert_eq!(
        send(VALIDATE_MACHINE, Body::from_stream(endless)).await,
        too_large
    );
    let stalled = futures::stream::pending::<std::io::Result<Vec<u8>>>();
    assert_eq!(
        send(VALIDATE_MACHINE, Body::from_stream(stalled)).await.0,
        408
    );
}
