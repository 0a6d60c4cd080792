//! A Kubernetes client that a closure answers, for unit tests.

use std::{convert::Infallible, sync::Arc};

use kube::{Client, client::Body};
use serde_json::{Value, json};

pub struct Call {
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: Value,
}

/// `answer` gives a status code and a body, or nothing to let the call hang.
pub fn client(answer: impl Fn(Call) -> Option<(u16, Value)> + Send + Sync + 'static) -> Client {
    let answer = Arc::new(answer);
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let answer = Arc::clone(&answer);
        async move {
            let (head, body) = request.into_parts();
            let call = Call {
                method: head.method.to_string(),
                path: head.uri.path().to_owned(),
                query: head.uri.query().unwrap_or_default().to_owned(),
                body: serde_json::from_slice(&body.collect_bytes().await.unwrap())
                    .unwrap_or_default(),
            };
            let Some((code, body)) = answer(call) else {
                return std::future::pending().await;
            };
            let body = Body::from(body.to_string().into_bytes());
            Ok::<_, Infallible>(http::Response::builder().status(code).body(body).unwrap())
        }
    });
    Client::new(service, "default")
}

pub fn failure(code: u16, reason: &str) -> (u16, Value) {
    (
        code,
        json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason }),
    )
}
