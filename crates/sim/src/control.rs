//! The control API under `/sim/`: the library's methods over HTTP.

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    Simulator, api,
    faults::{Action, Rule},
    wire::{self, Failure, Params, Result, encode},
};

pub fn handle(simulator: &Simulator, request: &Request<Bytes>) -> Response<Bytes> {
    answer(simulator, request).map_or_else(
        |failure| {
            let mut response = wire::json_response(json!({ "error": failure.message }).to_string());
            *response.status_mut() = StatusCode::from_u16(failure.status).unwrap_or_default();
            response
        },
        wire::json_response,
    )
}

fn answer(simulator: &Simulator, request: &Request<Bytes>) -> Result<String> {
    let act = |action| {
        encode(
            &simulator
                .act(action)
                .map_err(|error| Failure::new(409, error.to_string()))?,
        )
    };
    match (request.method().as_str(), request.uri().path()) {
        ("GET", "/sim/state") => encode(&simulator.state()),
        ("GET", "/sim/vms") => encode(&simulator.vms()),
        ("GET", "/sim/volumes") => encode(&simulator.volumes()),
        ("GET", "/sim/guests") => encode(&simulator.guests()),
        ("GET", "/sim/calls") => encode(&simulator.calls()),
        ("GET", "/sim/journal") => encode(&simulator.journal(skip(request)?)),
        ("GET", "/sim/faults") => {
            encode(&json!({ "rules": simulator.rules(), "fired": simulator.fired() }))
        }
        ("POST", "/sim/faults") => {
            simulator.inject(checked(body(request)?)?);
            encode(&())
        }
        ("DELETE", "/sim/faults") => {
            simulator.clear_rules();
            encode(&())
        }
        ("POST", "/sim/actions") => act(body(request)?),
        ("POST", "/sim/heal") => act(Action::HealAll),
        (method, path) => Err(Failure::new(
            404,
            format!("the control API has no {method} {path}"),
        )),
    }
}

fn body<T: DeserializeOwned>(request: &Request<Bytes>) -> Result<T> {
    serde_json::from_slice(request.body()).map_err(|error| Failure::new(400, error.to_string()))
}

fn skip(request: &Request<Bytes>) -> Result<usize> {
    let mut params = Params::default();
    params.add_form(request.uri().query().unwrap_or_default());
    params
        .get("skip")
        .unwrap_or("0")
        .parse()
        .map_err(|_| Failure::new(400, "skip must be a whole number"))
}

/// Rejects a rule that can never fire, because a test would then pass without its fault.
fn checked(rule: Rule) -> Result<Rule> {
    if let Some(route) = rule
        .route
        .as_deref()
        .filter(|route| !api::route_exists(route))
    {
        return Err(Failure::new(
            400,
            format!(
                "no route is written '{route}'; an example is /nodes/{{node}}/qemu/{{vmid}}/clone"
            ),
        ));
    }
    if rule
        .probability
        .is_some_and(|chance| !(0.0..=1.0).contains(&chance))
    {
        return Err(Failure::new(400, "probability must be between 0 and 1"));
    }
    Ok(rule)
}
