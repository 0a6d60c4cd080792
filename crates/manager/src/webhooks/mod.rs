//! The admission and conversion webhooks, at CAPMOX's paths.

mod conversion;
mod defaulting;
mod guard;
mod holding;
#[cfg(test)]
mod tests;
mod validation;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, HttpBody},
    routing::post,
};
use capve_api::Kind;
use http::StatusCode;
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use serde::de::DeserializeOwned;

use self::guard::Guard;
use crate::controllers::Settings;

const MIB: usize = 1024 * 1024;
/// The API server takes objects of up to 3 MiB, and sends the old one along with the new.
const MAX_ADMISSION_BYTES: usize = 8 * MIB;
/// A conversion can hold a whole list.
const MAX_CONVERSION_BYTES: usize = 64 * MIB;
/// The longest that the API server waits for any webhook.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

type Request = AdmissionRequest<DynamicObject>;
type Hook = fn(&Settings, Kind, &Request) -> AdmissionResponse;
type Refusal = (StatusCode, String);

/// Every webhook. `client` reviews who asks.
pub fn router(settings: Settings, client: kube::Client) -> Router {
    let (settings, guard) = (Arc::new(settings), Arc::new(Guard::new(client)));
    let convert =
        async |body| conversion::review(read(body, MAX_CONVERSION_BYTES).await?).map(Json);
    let mut router = Router::new().route("/convert", post(convert));
    for kind in Kind::ALL {
        let name = kind.resource().kind.to_lowercase();
        for (verb, hook) in [
            ("mutate", defaulting::review as Hook),
            ("validate", |_, kind, request| {
                validation::review(kind, request)
            }),
        ] {
            let path = format!("/{verb}-infrastructure-cluster-x-k8s-io-v1alpha2-{name}");
            let is_guarded = verb == "validate" && matches!(kind, Kind::Cluster | Kind::Machine);
            let (settings, guard) = (settings.clone(), is_guarded.then(|| guard.clone()));
            router = router.route(
                &path,
                post(move |body| admit(settings.clone(), kind, hook, guard.clone(), body)),
            );
        }
    }
    router
}

async fn admit(
    settings: Arc<Settings>,
    kind: Kind,
    hook: Hook,
    guard: Option<Arc<Guard>>,
    body: Body,
) -> Result<Json<AdmissionReview<DynamicObject>>, Refusal> {
    let review: AdmissionReview<DynamicObject> = read(body, MAX_ADMISSION_BYTES).await?;
    let request: Request = review
        .try_into()
        .map_err(|_| bad_request("the AdmissionReview has no request"))?;
    if let Some(guard) = guard
        && let Some(objection) = guard.objection(&request).await
    {
        return Ok(Json(
            AdmissionResponse::from(&request)
                .deny(objection)
                .into_review(),
        ));
    }
    Ok(Json(hook(&settings, kind, &request).into_review()))
}

async fn read<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T, Refusal> {
    let too_large = || {
        (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the request is over the limit of {} MiB", limit / MIB),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let bytes = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, limit))
        .await
        .map_err(|_| {
            (
                StatusCode::REQUEST_TIMEOUT,
                "the request's body did not arrive in time".to_owned(),
            )
        })?
        // The only other cause is a broken connection, and then nobody reads the answer.
        .map_err(|_| too_large())?;
    serde_json::from_slice(&bytes)
        .map_err(|error| bad_request(format!("the request is not a review: {error}")))
}

fn bad_request(message: impl Into<String>) -> Refusal {
    (StatusCode::BAD_REQUEST, message.into())
}
