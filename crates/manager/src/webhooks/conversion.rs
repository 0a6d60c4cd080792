//! The conversion webhook.
//!
//! Objects stay text except while each is converted, since a list of parsed objects is many times
//! its size.

use kube::core::{Status, TypeMeta};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::request::{Refusal, bad_request};

#[derive(Deserialize)]
pub struct ConversionReview {
    request: Option<Request>,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    api_version: String,
    objects: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
pub struct ConversionReply {
    #[serde(flatten)]
    types: TypeMeta,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Status,
    converted_objects: Vec<Box<RawValue>>,
}

pub fn review(review: ConversionReview) -> Result<ConversionReply, Refusal> {
    let request = review
        .request
        .ok_or_else(|| bad_request("the ConversionReview has no request"))?;
    let convert = |object: Box<RawValue>| {
        let converted =
            capve_api::convert(serde_json::from_str(object.get())?, &request.api_version)?;
        anyhow::Ok(to_raw_value(&converted)?)
    };
    let (result, converted_objects) = match request.objects.into_iter().map(convert).collect() {
        Ok(objects) => (Status::success(), objects),
        Err(error) => (
            Status::failure(&error.to_string(), "BadRequest"),
            Vec::new(),
        ),
    };
    let types = TypeMeta {
        api_version: "apiextensions.k8s.io/v1".to_owned(),
        kind: "ConversionReview".to_owned(),
    };
    let response = Response {
        uid: request.uid,
        result,
        converted_objects,
    };
    Ok(ConversionReply { types, response })
}
