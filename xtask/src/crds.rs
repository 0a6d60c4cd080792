//! The CRDs, as files of the repository and as parts of a release.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::files;

const HEADER: &str = "# Written by `make generate` from crates/api. Do not edit.\n";

/// Writes one file for each CRD, and removes the directory's other YAML files.
pub fn write_crds(directory: &Path) -> Result<()> {
    files::replace_yaml(directory, &generated()?)
}

/// Fails, naming the files, if [`write_crds`] would change the directory.
pub fn check_crds(directory: &Path) -> Result<()> {
    let mut expected: BTreeMap<_, _> = generated()?.into_iter().collect();
    let mut stale = Vec::new();
    for stem in files::yaml_stems(directory)? {
        let found = files::read(&directory.join(format!("{stem}.yaml")))?;
        if expected.remove(&stem).map(String::into_bytes) != Some(found) {
            stale.push(stem);
        }
    }
    stale.extend(expected.into_keys());
    ensure!(
        stale.is_empty(),
        "out of date in {}: {}; run `make generate`",
        directory.display(),
        stale.join(", ")
    );
    Ok(())
}

fn generated() -> Result<Vec<(String, String)>> {
    let file = |(name, crd)| Ok((name, format!("{HEADER}{}\n", yaml(&crd)?)));
    by_name()?.into_iter().map(file).collect()
}

pub(crate) fn by_name() -> Result<BTreeMap<String, Value>> {
    let mut crds = BTreeMap::new();
    for crd in capve_api::crds()
        .into_iter()
        .chain(capve_api::platform_crds())
    {
        let name = crd.metadata.name.clone().context("a CRD has no name")?;
        crds.insert(name, serde_json::to_value(crd)?);
    }
    Ok(crds)
}

pub(crate) fn for_components(crd: &Value) -> Result<String> {
    Ok(without_variables(&yaml(crd)?))
}

/// A CRD's kind, and the schema of the version that is stored.
pub(crate) fn stored_schema(crd: &Value) -> Result<(&str, &Value)> {
    let kind = crd["spec"]["names"]["kind"]
        .as_str()
        .context("a CRD has no kind")?;
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let stored = versions
        .find(|version| version["storage"] == true)
        .with_context(|| format!("{kind} has no storage version"))?;
    Ok((kind, &stored["schema"]["openAPIV3Schema"]))
}

/// A CRD's kind, and its `spec` as the schema of a ClusterClass variable.
pub(crate) fn spec_schema(crd: &Value) -> Result<(String, String)> {
    let (kind, schema) = stored_schema(crd)?;
    let mut schema = schema["properties"]["spec"].clone();
    if let Some(fields) = schema["properties"].as_object_mut() {
        // These fields identify one VM, so no template may set them.
        fields.remove("providerID");
        fields.remove("virtualMachineID");
    }
    narrow_to_variable(&mut schema);
    Ok((kind.to_owned(), without_variables(&yaml(&schema)?)))
}

/// Drops the keywords that Cluster API's variable schemas lack, and the CEL rules, which the API
/// server applies to the objects made from the variable.
fn narrow_to_variable(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.retain(|keyword, _| {
        !matches!(keyword.as_str(), "nullable" | "title") && !keyword.starts_with("x-kubernetes-")
    });
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(narrow_to_variable);
            }
            ("items" | "additionalProperties", nested) => narrow_to_variable(nested),
            _ => {}
        }
    }
}

/// Keeps clusterctl from reading a pattern or a description as a variable.
fn without_variables(text: &str) -> String {
    text.replace("$$", "$$$$").replace("${", "$${")
}

fn yaml(value: &Value) -> Result<String> {
    let text = serde_saphyr::to_string(value).context("cannot write a CRD as YAML")?;
    Ok(text.trim_end().to_owned())
}
