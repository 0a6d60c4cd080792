use axum::body::{Body, to_bytes};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use tower::ServiceExt;

use super::*;
use crate::{mock_api, mock_api::failure};

fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.register("answer", "A test value", Gauge::<i64>::default());
    registry
}

/// The token `admin` may do anything, `scraper` may get `/metrics`, and `outage` is never reviewed.
fn guarded(verbosity: Verbosity) -> Router {
    let client = mock_api::client(|call| {
        let mut review = call.body;
        let spec = review["spec"].clone();
        review["status"] = match spec["token"].as_str() {
            Some("outage") => return Some(failure(500, "InternalError")),
            Some(name @ ("admin" | "scraper")) => {
                json!({ "authenticated": true, "user": { "username": name } })
            }
            Some(_) => json!({ "user": {} }),
            None => {
                let is_scrape =
                    spec["nonResourceAttributes"] == json!({ "path": "/metrics", "verb": "get" });
                json!({ "allowed": spec["user"] == "admin" || is_scrape })
            }
        };
        Some((201, review))
    });
    guarded_router(registry(), verbosity, client)
}

async fn send(router: &Router, put: Option<&'static str>, token: Option<&str>) -> (u16, String) {
    let mut request = if put.is_some() {
        Request::put("/debug/flags/v")
    } else {
        Request::get("/metrics")
    };
    if let Some(token) = token {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    let response = router
        .clone()
        .oneshot(request.body(Body::from(put.unwrap_or_default())).unwrap())
        .await
        .unwrap();
    let status = response.status().as_u16();
    (
        status,
        String::from_utf8(to_bytes(response.into_body(), 4096).await.unwrap().into()).unwrap(),
    )
}

#[tokio::test]
async fn metrics_need_a_token_that_kubernetes_accepts() {
    let router = guarded(Arc::new(drop));
    for (token, wanted) in [
        (None, 401),
        (Some("forged"), 401),
        (Some("outage"), 503),
        (Some("scraper"), 200),
    ] {
        let (status, body) = send(&router, None, token).await;
        assert_eq!(
            (status, body.contains("answer 0")),
            (wanted, wanted == 200),
            "{token:?}"
        );
    }
}

#[tokio::test]
async fn verbosity_changes_only_for_those_allowed() {
    let changes = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&changes);
    let router = guarded(Arc::new(move |level| log.lock().push(level)));
    assert_eq!(send(&router, Some("3"), Some("scraper")).await.0, 403);
    assert_eq!(send(&router, Some("loud"), Some("admin")).await.0, 400);
    assert_eq!(send(&router, Some("5\n"), Some("admin")).await.0, 200);
    assert_eq!(*changes.lock(), [5]);
}

#[tokio::test]
async fn the_open_endpoint_serves_metrics_and_nothing_else() {
    let router = open_router(registry());
    assert!(send(&router, None, None).await.1.contains("answer 0"));
    assert_eq!(send(&router, Some("5"), None).await.0, 404);
}
