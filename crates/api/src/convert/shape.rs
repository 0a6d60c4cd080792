//! Which fields each version has, read from its schema.
//!
//! A field that is added to v1alpha2 thus survives a round trip with no change to the conversion.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::Value;

use crate::{Kind, crd::crd};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V1alpha1,
    V1alpha2,
}

enum Shape {
    Scalar,
    Fields(BTreeMap<String, Shape>),
    List(Box<Shape>),
    Map(Box<Shape>),
}

static SHAPES: LazyLock<BTreeMap<(Kind, Version), Shape>> = LazyLock::new(|| {
    let shapes_of = |kind| {
        crd(kind)
            .spec
            .versions
            .into_iter()
            .filter_map(move |version| {
                let name = if version.storage {
                    Version::V1alpha2
                } else {
                    Version::V1alpha1
                };
                Some(((kind, name), Shape::of(version.schema?.open_api_v3_schema?)))
            })
    };
    Kind::ALL.into_iter().flat_map(shapes_of).collect()
});

/// Removes nulls and the fields that `version` does not have, as the API server would.
pub fn prune(kind: Kind, version: Version, body: &mut Value) {
    if let Some(shape) = SHAPES.get(&(kind, version)) {
        shape.prune(body);
    }
}

impl Shape {
    fn of(schema: JSONSchemaProps) -> Self {
        match (
            schema.properties,
            schema.items,
            schema.additional_properties,
        ) {
            (Some(fields), _, _) => Self::Fields(
                fields
                    .into_iter()
                    .map(|(name, field)| (name, Self::of(field)))
                    .collect(),
            ),
            (_, Some(JSONSchemaPropsOrArray::Schema(item)), _) => {
                Self::List(Self::of(*item).into())
            }
            (_, _, Some(JSONSchemaPropsOrBool::Schema(value))) => {
                Self::Map(Self::of(*value).into())
            }
            _ => Self::Scalar,
        }
    }

    fn prune(&self, value: &mut Value) {
        match (self, value) {
            (Self::Fields(shapes), Value::Object(fields)) => fields.retain(|name, field| {
                !field.is_null()
                    && shapes
                        .get(name)
                        .inspect(|shape| shape.prune(field))
                        .is_some()
            }),
            (Self::List(shape), Value::Array(items)) => {
                for item in items {
                    shape.prune(item);
                }
            }
            (Self::Map(shape), Value::Object(values)) => {
                for value in values.values_mut() {
                    shape.prune(value);
                }
            }
            _ => {}
        }
    }
}
