//! Metrics, and the switch for the log verbosity.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, put},
};
use http::{StatusCode, header};
use k8s_openapi::api::authorization::v1::{NonResourceAttributes, SubjectAccessReviewSpec};
use kube::Client;
use prometheus_client::{encoding::text, registry::Registry};
use tracing::{info, warn};

use crate::{
    auth::{authenticate, authorize},
    logging::Verbosity,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// `/metrics`, for anyone.
pub fn open_router(registry: Registry) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .with_state(Arc::new(registry))
}

/// `/metrics` and `/debug/flags/v`, for those whom Kubernetes allows to use these paths.
pub fn guarded_router(registry: Registry, verbosity: Verbosity, client: Client) -> Router {
    open_router(registry)
        .route("/debug/flags/v", put(set_verbosity).with_state(verbosity))
        .layer(DefaultBodyLimit::max(64))
        .route_layer(middleware::from_fn_with_state(client, guard))
}

async fn metrics(State(registry): State<Arc<Registry>>) -> Response {
    let mut body = String::new();
    match text::encode(&mut body, &registry) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn set_verbosity(State(verbosity): State<Verbosity>, body: String) -> (StatusCode, String) {
    let Ok(level) = body.trim().parse() else {
        let message = format!("{body:?} is not a verbosity: send a number from 0 up\n");
        return (StatusCode::BAD_REQUEST, message);
    };
    verbosity(level);
    info!(verbosity = level, "log verbosity changed");
    (StatusCode::OK, format!("verbosity is now {level}\n"))
}

async fn guard(State(client): State<Client>, request: Request, next: Next) -> Response {
    let token = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty()
        });
    let Some((_, token)) = token else {
        return (StatusCode::UNAUTHORIZED, "a bearer token is required\n").into_response();
    };
    let access = SubjectAccessReviewSpec {
        non_resource_attributes: Some(NonResourceAttributes {
            path: Some(request.uri().path().to_owned()),
            verb: Some(request.method().as_str().to_lowercase()),
        }),
        ..SubjectAccessReviewSpec::default()
    };
    let token = token.trim().to_owned();

    let review = async {
        let Some(user) = authenticate(&client, token).await? else {
            return Ok(Some((StatusCode::UNAUTHORIZED, "the token is not valid\n")));
        };
        let is_allowed = authorize(&client, user, access).await?;
        let message = "the token's user may not use this path\n";
        anyhow::Ok((!is_allowed).then_some((StatusCode::FORBIDDEN, message)))
    };
    let outcome = tokio::time::timeout(REVIEW_TIMEOUT, review).await;
    match outcome.unwrap_or_else(|late| Err(late.into())) {
        Ok(None) => next.run(request).await,
        Ok(Some(refusal)) => refusal.into_response(),
        Err(error) => {
            warn!("cannot check who asks for diagnostics: {error:#}");
            let message = "the API server did not review the token\n";
            (StatusCode::SERVICE_UNAVAILABLE, message).into_response()
        }
    }
}
