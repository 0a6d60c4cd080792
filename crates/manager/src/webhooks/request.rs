//! A webhook's request, and the HTTP error for one that cannot be read.

use http::StatusCode;
use kube::core::{DynamicObject, admission::AdmissionRequest};
use serde::de::DeserializeOwned;

pub(super) type Request = AdmissionRequest<DynamicObject>;
pub(super) type Refusal = (StatusCode, String);

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(bytes)
        .map_err(|error| bad_request(format!("the request is not a review: {error}")))
}

pub(super) fn bad_request(message: impl Into<String>) -> Refusal {
    (StatusCode::BAD_REQUEST, message.into())
}
