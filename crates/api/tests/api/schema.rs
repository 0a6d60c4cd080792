use std::{collections::BTreeMap, path::Path};

use serde_json::Value;

use crate::{crds, schemas, yaml};

fn platform_crds() -> Vec<Value> {
    capve_api::platform_crds()
        .iter()
        .map(|crd| serde_json::to_value(crd).unwrap())
        .collect()
}

/// Every node of a schema's spec and status, by its path.
fn fields(root: &Value) -> BTreeMap<String, &Value> {
    fn walk<'a>(path: String, schema: &'a Value, found: &mut BTreeMap<String, &'a Value>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if !path.is_empty() || ["spec", "status"].contains(&name.as_str()) {
                walk(format!("{path}.{name}"), field, found);
            }
        }
        for (key, mark) in [("items", "[]"), ("additionalProperties", "{}")] {
            if schema[key].is_object() {
                walk(format!("{path}{mark}"), &schema[key], found);
            }
        }
        found.insert(path, schema);
    }
    let mut found = BTreeMap::new();
    walk(String::new(), root, &mut found);
    found
}

#[test]
fn every_field_is_described_in_text_that_clusterctl_leaves_alone() {
    for crd in [crds(), platform_crds()].concat() {
        let text = crd.to_string();
        assert!(!text.contains("${") && !text.contains("$$"));
        for (version, schema) in schemas(&crd) {
            for (path, field) in fields(schema) {
                assert!(
                    path.ends_with([']', '}']) || field["description"].is_string(),
                    "{version} {path}"
                );
            }
        }
    }
}

#[test]
fn every_string_list_and_map_is_bounded() {
    for crd in [crds(), platform_crds()].concat() {
        for (version, schema) in schemas(&crd) {
            for (path, field) in fields(schema) {
                let is_bounded = match field["type"].as_str() {
                    Some("boolean" | "integer" | "number") => true,
                    Some("string") => field["maxLength"].is_number() || field["enum"].is_array(),
                    Some("array") => field["maxItems"].is_number(),
                    Some("object") => {
                        field["properties"].is_object() || field["maxProperties"].is_number()
                    }
                    _ => false,
                };
                let keeps_anything = field["x-kubernetes-preserve-unknown-fields"] == true;
                assert!(is_bounded && !keeps_anything, "{version} {path}");
            }
        }
    }
}

#[test]
fn no_template_has_a_rule_that_would_refuse_a_cluster_class_dry_run() {
    for crd in crds().iter().filter(|crd| {
        crd["spec"]["names"]["kind"]
            .as_str()
            .unwrap()
            .ends_with("Template")
    }) {
        for (version, schema) in schemas(crd) {
            for (path, field) in fields(schema) {
                for rule in list(&field["x-kubernetes-validations"]) {
                    let compares = rule["rule"].as_str().unwrap().contains("oldSelf")
                        && rule["optionalOldSelf"] != true;
                    assert!(!compares, "{version} {path}");
                }
            }
        }
    }
}

#[test]
fn a_quota_may_leave_out_any_limit_and_its_status_has_every_figure() {
    let crds = platform_crds();
    let quota = crds
        .iter()
        .find(|crd| crd["spec"]["names"]["kind"] == "ProxmoxQuota");
    let fields = fields(schemas(quota.unwrap()).next().unwrap().1);
    assert_eq!(list(&fields[".spec.limits"]["required"]), [""; 0]);
    for name in ["machines", "vcpus", "memoryMiB", "diskGiB"] {
        assert_eq!(fields[&format!(".spec.limits.{name}")]["minimum"], 0.0);
        assert_eq!(fields[&format!(".status.used.{name}")]["type"], "integer");
    }
}

#[test]
fn each_column_of_a_site_or_a_quota_shows_a_field_that_exists() {
    for crd in platform_crds() {
        assert_eq!(crd["spec"]["scope"], "Cluster");
        let fields = fields(schemas(&crd).next().unwrap().1);
        for column in list(&crd["spec"]["versions"][0]["additionalPrinterColumns"]) {
            let path = column["jsonPath"].as_str().unwrap();
            let path = path.replace(r#"[?(@.type=="Ready")]"#, "[]");
            assert!(
                path.starts_with(".metadata") || fields[&path]["type"] == column["type"],
                "{path}"
            );
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The ways in which our field would refuse or treat differently what theirs accepts.
fn differences(theirs: &Value, ours: &Value) -> Vec<&'static str> {
    let is_subset =
        |small: &Value, large: &Value| list(small).iter().all(|value| list(large).contains(value));
    let merges = |schema: &Value| {
        let kind = schema["x-kubernetes-list-type"]
            .as_str()
            .unwrap_or("atomic")
            .to_owned();
        (
            kind,
            schema["x-kubernetes-list-map-keys"].clone(),
            schema["x-kubernetes-map-type"].clone(),
        )
    };
    let at_least =
        |key: &str| ours[key].as_f64().unwrap_or(0.0) <= theirs[key].as_f64().unwrap_or(0.0);
    let at_most = |key: &str| {
        ours[key]
            .as_f64()
            .zip(theirs[key].as_f64())
            .is_none_or(|(ours, theirs)| ours >= theirs)
    };
    [
        ("type", theirs["type"] == ours["type"]),
        ("default", theirs["default"] == ours["default"]),
        (
            "enum",
            ours["enum"].is_null()
                || (theirs["enum"].is_array() && is_subset(&theirs["enum"], &ours["enum"])),
        ),
        (
            "required",
            is_subset(&ours["required"], &theirs["required"]),
        ),
        ("merge strategy", merges(theirs) == merges(ours)),
        (
            "pattern",
            ours["pattern"].is_null() || theirs["pattern"].is_string(),
        ),
        (
            "lower bound",
            ["minimum", "minLength", "minItems"]
                .into_iter()
                .all(at_least),
        ),
        (
            "upper bound",
            ["maximum", "maxLength", "maxItems"]
                .into_iter()
                .all(at_most),
        ),
    ]
    .into_iter()
    .filter_map(|(aspect, agrees)| (!agrees).then_some(aspect))
    .collect()
}

/// Set `CAPMOX_CRDS` to the folder `config/crd/bases` of CAPMOX's source.
#[test]
#[ignore = "needs CAPMOX_CRDS"]
fn whatever_the_capmox_crds_accept_has_a_place_here() {
    let folder = std::env::var_os("CAPMOX_CRDS").expect("CAPMOX_CRDS is set");
    let mut problems = Vec::new();
    for ours in crds() {
        let plural = ours["spec"]["names"]["plural"].as_str().unwrap();
        let file = Path::new(&folder).join(format!("{}_{plural}.yaml", capve_api::GROUP));
        let theirs = yaml(&std::fs::read_to_string(file).unwrap());
        assert_eq!(theirs["spec"]["names"], ours["spec"]["names"]);

        let our_schemas: BTreeMap<_, _> = schemas(&ours).collect();
        for (version, schema) in schemas(&theirs) {
            let our_fields = fields(our_schemas[&version]);
            for (path, field) in fields(schema) {
                let found = our_fields
                    .get(&path)
                    .map_or(vec!["missing"], |ours| differences(field, ours));
                problems.extend(
                    found
                        .iter()
                        .map(|aspect| format!("{plural} {version} {path}: {aspect}")),
                );
            }
        }
    }
    assert!(problems.is_empty(), "{problems:#?}");
}
