//! Tests of the API crate through its public interface.
#![cfg(test)]

mod conversion;
mod net;
mod newer_fields;
mod round_trip;
mod schema;
mod validation;

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

const V1ALPHA1: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
const V1ALPHA2: &str = "infrastructure.cluster.x-k8s.io/v1alpha2";

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn crds() -> Vec<Value> {
    capve_api::crds()
        .iter()
        .map(|crd| serde_json::to_value(crd).unwrap())
        .collect()
}

/// The API version and schema of each version of a CRD.
fn schemas(crd: &Value) -> impl Iterator<Item = (String, &Value)> {
    crd["spec"]["versions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|version| {
            (
                format!("{}/{}", capve_api::GROUP, version["name"].as_str().unwrap()),
                &version["schema"]["openAPIV3Schema"],
            )
        })
}
