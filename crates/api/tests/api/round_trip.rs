//! Conversion of random objects. They are made from the schemas, so new fields are covered too.

use capve_api::{
    convert,
    keys::annotation,
    v1alpha2::{ProxmoxCluster, ProxmoxClusterTemplate, ProxmoxMachine, ProxmoxMachineTemplate},
};
use proptest::{collection, option, prelude::*, sample::select, test_runner::TestRunner};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{V1ALPHA1, V1ALPHA2, crds, schemas, seeded};

/// Few and meaningful values, so that they collide and reach the special cases.
const WORDS: [&str; 6] = [
    "",
    "net0",
    "net1",
    "default",
    "vmbr0",
    "APIConversionReason",
];

#[derive(Clone, Copy, PartialEq)]
enum Quality {
    /// Every required field is there, with its type.
    WellTyped,
    /// Any field may be missing or of another type.
    Damaged,
}

fn values(schema: &Value, quality: Quality) -> BoxedStrategy<Value> {
    let typed = match (schema["type"].as_str().unwrap(), schema["enum"].as_array()) {
        (_, Some(allowed)) => select(allowed.clone()).boxed(),
        ("string", _) if schema["format"] == "date-time" => {
            Just(json!("2026-01-01T00:00:00Z")).boxed()
        }
        ("string", _) => select(&WORDS[..]).prop_map(Value::from).boxed(),
        ("integer", _) => (0..3).prop_map(Value::from).boxed(),
        ("boolean", _) => any::<bool>().prop_map(Value::from).boxed(),
        ("array", _) => collection::vec(values(&schema["items"], quality), 0..4)
            .prop_map(Value::from)
            .boxed(),
        _ if schema["additionalProperties"].is_object() => {
            let entries = (
                select(&WORDS[..]).prop_map(String::from),
                values(&schema["additionalProperties"], quality),
            );
            collection::vec(entries, 0..3)
                .prop_map(|entries| Map::from_iter(entries).into())
                .boxed()
        }
        _ => objects(schema, quality),
    };
    match quality {
        Quality::WellTyped => typed,
        Quality::Damaged => {
            prop_oneof![20 => typed, 1 => select(vec![json!(7), json!("x"), json!([1]), json!({})])]
                .boxed()
        }
    }
}

fn objects(schema: &Value, quality: Quality) -> BoxedStrategy<Value> {
    let field = |(name, field): (&String, &Value)| {
        let is_required = name == "spec"
            || schema["required"]
                .as_array()
                .is_some_and(|all| all.contains(&json!(name)));
        let entry = (Just(name.clone()), values(field, quality));
        if is_required && quality == Quality::WellTyped {
            entry.prop_map(Some).boxed()
        } else {
            option::weighted(0.7, entry).boxed()
        }
    };
    let fields: Vec<_> = schema["properties"]
        .as_object()
        .unwrap()
        .iter()
        .map(field)
        .collect();
    fields
        .prop_map(|fields| fields.into_iter().flatten().collect::<Map<_, _>>().into())
        .boxed()
}

/// Runs `check` on pairs of random objects of each kind and version, with the other version's name.
fn for_random_objects(
    quality: Quality,
    check: impl Fn(Value, Value, &str) -> Result<(), TestCaseError>,
) {
    for crd in crds() {
        for (api_version, schema) in schemas(&crd) {
            let other = if api_version == V1ALPHA1 {
                V1ALPHA2
            } else {
                V1ALPHA1
            };
            let complete = |mut object: Value| {
                object["apiVersion"] = api_version.as_str().into();
                object["kind"] = crd["spec"]["names"]["kind"].clone();
                object["metadata"] = json!({ "name": "a", "labels": { "b": "c" } });
                object
            };
            let object = objects(schema, quality);
            TestRunner::new(seeded(64))
                .run(&(object.clone(), object), |(a, b)| {
                    check(complete(a), complete(b), other)
                })
                .unwrap();
        }
    }
}

fn there_and_back(object: &Value, other: &str, edit: impl FnOnce(&mut Value)) -> Value {
    let mut there = convert(object.clone(), other).unwrap();
    edit(&mut there);
    convert(there, object["apiVersion"].as_str().unwrap()).unwrap()
}

/// The object without the annotation, which may only say that the other version would spell it differently.
fn bare(mut object: Value) -> Value {
    if let Some(Value::Object(annotations)) = object["metadata"]
        .as_object_mut()
        .unwrap()
        .remove("annotations")
    {
        assert!(
            annotations
                .keys()
                .all(|key| key == annotation::CONVERSION_DATA || key == annotation::V1ALPHA1_DATA)
        );
    }
    object
}

#[test]
fn a_round_trip_loses_nothing() {
    for quality in [Quality::WellTyped, Quality::Damaged] {
        for_random_objects(quality, |object, _, other| {
            prop_assert_eq!(bare(there_and_back(&object, other, |_| {})), object);
            Ok(())
        });
    }
}

#[test]
fn whatever_is_written_over_a_converted_object_is_read_back() {
    for_random_objects(Quality::WellTyped, |object, replacement, other| {
        let replacement = bare(convert(replacement, other).unwrap());
        let stored = there_and_back(&object, other, |there| {
            let metadata = there["metadata"].take();
            *there = replacement.clone();
            there["metadata"] = metadata;
        });
        if other == V1ALPHA2 {
            prop_assert_eq!(bare(convert(stored, other).unwrap()), replacement);
        } else {
            let shown = convert(stored, other).unwrap();
            // Leaving the default device out is one way to spell the one on vmbr0.
            let bridge = |object: &Value| {
                let device = object.pointer("/spec/network/default");
                device.map_or_else(|| json!("vmbr0"), |device| device["bridge"].clone())
            };
            prop_assert_eq!(bridge(&shown), bridge(&replacement));
            for field in [
                "/spec/description",
                "/spec/ipv4Config/prefix",
                "/status/ready",
            ] {
                prop_assert_eq!(
                    shown.pointer(field),
                    replacement.pointer(field),
                    "{}",
                    field
                );
            }
        }
        Ok(())
    });
}

#[test]
fn the_controllers_can_read_whatever_was_stored_at_either_version() {
    for_random_objects(Quality::WellTyped, |object, _, _| {
        let object = convert(object, V1ALPHA2)?;
        let error = match object["kind"].as_str() {
            Some("ProxmoxCluster") => ProxmoxCluster::deserialize(&object).err(),
            Some("ProxmoxMachine") => ProxmoxMachine::deserialize(&object).err(),
            Some("ProxmoxClusterTemplate") => ProxmoxClusterTemplate::deserialize(&object).err(),
            _ => ProxmoxMachineTemplate::deserialize(&object).err(),
        };
        prop_assert!(error.is_none(), "{error:?}");
        Ok(())
    });
}
