//! The admission and conversion webhooks, at CAPMOX's paths.

mod conversion;
mod defaulting;
mod finalizers;
mod guard;
mod intake;
#[cfg(test)]
mod isolation_tests;
mod queues;
mod request;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

use axum::{Json, Router, body::Body, extract::State, routing::post};
use capve_api::Kind;
use kube::core::{
    DynamicObject,
    admission::{AdmissionResponse, AdmissionReview},
};

use self::{
    guard::Guard,
    intake::{Intake, Review},
    request::{Refusal, Request, bad_request, parse},
};
use crate::controllers::Settings;

type Hook = fn(&Settings, Kind, &Request) -> AdmissionResponse;

/// Routes every webhook. `client` makes the access reviews.
pub fn router(settings: Settings, client: kube::Client) -> Router {
    let (settings, guard) = (Arc::new(settings), Arc::new(Guard::new(client)));
    let convert = async |State(intake): State<Arc<Intake>>, body: Body| {
        let answer = async |bytes: Vec<u8>| conversion::review(parse(&bytes)?).map(Json);
        intake.receive(Review::Conversion, body, answer).await
    };
    let validate: Hook = |_, kind, request| validation::review(kind, request);

    let mut router = Router::new().route("/convert", post(convert));
    for kind in Kind::ALL {
        let name = kind.resource().kind.to_lowercase();
        for (verb, hook) in [
            ("mutate", defaulting::review as Hook),
            ("validate", validate),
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
        let denial = AdmissionResponse::from(&request).deny(objection);
        return Ok(Json(denial.into_review()));
    }
    Ok(Json(hook(&settings, kind, &request).into_review()))
}
