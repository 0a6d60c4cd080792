//! The folder that clusterctl reads.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{ImageName, VERSION, files, render::Renderer, root};

const COMPONENTS: &str = "infrastructure-components";
const DEFAULT_FLAVOR: &str = "default";

/// Writes `<directory>/infrastructure-proxmox/<version>/`, whose Deployment runs `image`, and
/// returns the path of the components file, which is the provider's URL for clusterctl.
pub fn write_release(directory: &Path, image: &str) -> Result<PathBuf> {
    let renderer = Renderer::new(&image.parse::<ImageName>()?.to_string())?;
    let mut sources = vec![
        (COMPONENTS.to_owned(), "manifests/components".to_owned()),
        ("metadata".to_owned(), "manifests/metadata".to_owned()),
    ];
    for flavor in flavors()? {
        let stem = match flavor.as_str() {
            DEFAULT_FLAVOR => "cluster-template".to_owned(),
            flavor => format!("cluster-template-{flavor}"),
        };
        sources.push((stem, format!("templates/flavors/{flavor}")));
    }
    for class in files::yaml_stems(&root().join("templates/classes"))? {
        sources.push((
            format!("clusterclass-{class}"),
            format!("templates/classes/{class}"),
        ));
    }
    let contents = sources
        .into_iter()
        .map(|(stem, source)| Ok((stem, renderer.render(&format!("{source}.yaml"))?)))
        .collect::<Result<Vec<_>>>()?;

    let folder = directory.join("infrastructure-proxmox").join(VERSION);
    files::replace_yaml(&folder, &contents)?;
    Ok(folder.join(format!("{COMPONENTS}.yaml")))
}

/// The names of the flavors, beginning with `default`, which takes no `--flavor`.
pub fn flavors() -> Result<Vec<String>> {
    let mut flavors = files::yaml_stems(&root().join("templates/flavors"))?;
    flavors.sort_by_key(|flavor| flavor != DEFAULT_FLAVOR);
    Ok(flavors)
}

/// A value for each variable that some flavor requires, from `templates/example.env`.
pub fn example_variables() -> Result<BTreeMap<String, String>> {
    include_str!("../../templates/example.env")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| {
            let (name, value) = line
                .strip_suffix('\'')
                .and_then(|line| line.split_once("='"))
                .with_context(|| format!("templates/example.env: {line:?} is not NAME='value'"))?;
            Ok((name.to_owned(), value.to_owned()))
        })
        .collect()
}
