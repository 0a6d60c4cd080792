//! What one namespace sends must not hold up another.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering},
};

use futures::{StreamExt, poll, stream};
use serde_json::{Value, json};
use tower::ServiceExt;

use super::*;
use crate::mock_api;

/// A cluster with this many zones, whose pools are full of what is no address.
fn cluster(zones: usize) -> Value {
    let addresses: Vec<_> = (0..4096).map(|number| format!("x{number}")).collect();
    let pool = json!({ "addresses": addresses, "prefix": 24 });
    let zone =
        |number| json!({ "zone": format!("z{number}"), "dnsServers": [], "ipv4Config": pool });
    json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2",
        "kind": "ProxmoxCluster",
        "metadata": { "name": "a" },
        "spec": { "zoneConfig": (0..zones).map(zone).collect::<Vec<_>>() },
    })
}

fn update(namespace: &str, old: &Value, new: &Value) -> String {
    let request = json!({
        "uid": "1",
        "kind": { "group": capve_api::GROUP, "version": "v1alpha2", "kind": "ProxmoxCluster" },
        "resource": { "group": capve_api::GROUP, "version": "v1alpha2", "resource": "proxmoxclusters" },
        "operation": "UPDATE",
        "userInfo": { "username": namespace },
        "namespace": namespace,
        "object": new,
        "oldObject": old,
    });
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })
        .to_string()
}

async fn validate(router: &Router, body: impl Into<Body>) -> Value {
    let path = "/validate-infrastructure-cluster-x-k8s-io-v1alpha2-proxmoxcluster";
    let request = http::Request::post(path).body(body.into()).unwrap();
    let reply = router.clone().oneshot(request).await.unwrap();
    assert_eq!(reply.status(), 200);
    let body = axum::body::to_bytes(reply.into_body(), 64 * 1024).await;
    serde_json::from_slice::<Value>(&body.unwrap()).unwrap()["response"].take()
}

#[tokio::test]
async fn an_object_with_very_many_errors_does_not_block_other_requests() {
    let router = router(Settings::default(), mock_api::client(|_| None));
    let (old, mut new) = (cluster(20), cluster(20));
    new["spec"]["zoneConfig"][19]["ipv4Config"]["addresses"][4095] = json!("new");
    let mut large = pin!(validate(&router, update("a", &old, &new)));
    // The test has one thread, so the work would be over if it were done here.
    assert!(poll!(&mut large).is_pending());

    let details = &large.await["status"]["details"];
    let field = "spec.zoneConfig[19].ipv4Config.addresses[4095]";
    assert_eq!(details["causes"].as_array().unwrap().len(), 1);
    assert_eq!(details["causes"][0]["field"], field);

    let refusal = validate(&router, update("a", &cluster(0), &cluster(1))).await;
    let causes = refusal["status"]["details"]["causes"].as_array();
    assert_eq!(causes.unwrap().len(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_large_request_waits_only_for_those_of_its_own_namespace() {
    let router = router(Settings::default(), mock_api::client(|_| None));
    let unchanged = |namespace, zones| update(namespace, &cluster(zones), &cluster(zones));
    let endless = stream::iter([std::io::Result::Ok(unchanged("a", 2))]).chain(stream::pending());
    let mut first = Box::pin(validate(&router, Body::from_stream(endless)));
    assert!(poll!(&mut first).is_pending());
    let mut second = pin!(validate(&router, unchanged("a", 2)));
    assert!(poll!(&mut second).is_pending());

    for other in [unchanged("b", 2), unchanged("a", 0)] {
        assert_eq!(validate(&router, other).await["allowed"], true);
    }
    assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
    drop(first);
    assert_eq!(second.await["allowed"], true);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_has_one_access_review_at_a_time() {
    let unanswered = Arc::new(AtomicUsize::new(0));
    let count = unanswered.clone();
    let client = mock_api::client(move |call| {
        if call.body["spec"]["user"] == "a" {
            count.fetch_add(1, Ordering::Relaxed);
            return None;
        }
        Some((201, json!({ "spec": {}, "status": { "allowed": true } })))
    });
    let router = router(Settings::default(), client);
    let (old, mut new) = (cluster(0), cluster(0));
    new["metadata"]["annotations"] = json!({ capve_plan::annotation::CLUSTER_ID: "1" });
    let flood = (0..10).map(|_| validate(&router, update("a", &old, &new)));
    let mut flood = pin!(futures::future::join_all(flood));
    assert!(poll!(&mut flood).is_pending());

    let other = validate(&router, update("b", &old, &new)).await;
    assert_eq!(other["allowed"], true);
    assert!(poll!(&mut flood).is_pending());
    assert_eq!(unanswered.load(Ordering::Relaxed), 1);
}
