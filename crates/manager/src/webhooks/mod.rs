//! The admission and conversion webhooks, at CAPMOX's paths.

mod conversion;
mod defaulting;
mod guard;
mod holding;
mod intake;
#[cfg(test)]
mod isolation_tests;
mod queues;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

use axum::{Json, Router, body::Body, extract::State, routing::post};
use capve_api::Kind;
use http::StatusCode;
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use serde::de::DeserializeOwned;

use self::{
    guard::Guard,
    intake::{Intake, Review},
};
use crate::controllers::Settings;

type Request = AdmissionRequest<DynamicObject>;
type Hook = fn(&Settings, Kind, &Request) -> AdmissionResponse;
type Refusal = (StatusCode, String);

/// Routes every webhook. `client` makes the access reviews.
pub fn router(settings: Settings, client: kube::Client) -> Router {
    let (settings, guard) = (Arc::new(settings), Arc::new(Guard::new(client)));
    let convert = async |State(intake): State<Arc<Intake>>, body: Body| {
        let answer = async |bytes: Vec<u8>| conversion::review(parse(&bytes)?).map(Json);
        intake.receive(Review::Conversion, body, answer).await
    };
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
            let receive = move |State(intake): State<Arc<Intake>>, body: Body| async move {
                let answer = move |bytes| admit(settings, kind, hook, guard, bytes);
                intake.receive(Review::Admission, body, answer).await
            };
            router = router.route(&path, post(receive));
        }
    }
    router.with_state(Arc::new(Intake::new()))
}

async fn admit(
    settings: Arc<Settings>,
    kind: Kind,
    hook: Hook,
    guard: Option<Arc<Guard>>,
    bytes: Vec<u8>,
) -> Result<Json<AdmissionReview<DynamicObject>>, Refusal> {
    let review: AdmissionReview<DynamicObject> = parse(&bytes)?;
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

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(bytes)
        .map_err(|error| bad_request(format!("the request is not a review: {error}")))
}

fn bad_request(message: impl Into<String>) -> Refusal {
    (StatusCode::BAD_REQUEST, message.into())
}
