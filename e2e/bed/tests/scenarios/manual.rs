//! The manual's YAML examples are accepted, its commands work, and its links lead somewhere.
//!
//! An example is whole objects, or names only a `kind`, or says in a first comment where it belongs.

mod commands;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail, ensure};
use capve_bed::{Kind, Scenario, Variables, parse_yaml, wait::until};
use serde_json::{Value, json};

use crate::platform::{install_class, object};

const KUBEADM_CONFIG: Kind<'_> = Kind("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfig");

/// Each page's path and text.
fn pages() -> Result<Vec<(PathBuf, String)>> {
    let roots = [
        "README.md",
        "CONTRIBUTING.md",
        "CHANGELOG.md",
        "crates/proxmox/README.md",
        "docs",
    ];
    let mut paths = Vec::from(roots.map(|it| xtask::root().join(it)));
    let mut pages = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                paths.push(entry?.path());
            }
        } else {
            pages.push((path.clone(), fs::read_to_string(path)?));
        }
    }
    Ok(pages)
}

/// The contents of the fenced blocks in `language`.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_yaml_example_is_accepted() -> Result<()> {
    Scenario::light().run(async |s| {
        let variables = xtask::example_variables()?;
        for class in ["proxmox-kubeadm", "proxmox-blueprint"] {
            install_class(s.bed, &s.kube, class, &variables).await?;
        }
        let (mut count, mut refusals) = (0, Vec::new());
        for (path, page) in pages()? {
            for example in blocks(&page, "yaml") {
                count += 1;
                if let Err(error) = try_out(s, example).await {
                    refusals.push(format!("{}: {error:#}\n{example}", path.display()));
                }
            }
        }
        ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
        assert!(count > 25, "only {count} examples were found");
        let misspelt = "# In a ProxmoxMachine's spec\nnumCroes: 2";
        assert!(try_out(s, misspelt).await.is_err());
        Ok(())
    })
}

async fn try_out(s: &Scenario<'_>, example: &str) -> Result<()> {
    let place = example
        .lines()
        .next()
        .and_then(|it| it.strip_prefix("# In "));
    for part in parse_yaml(example)? {
        let object = match place {
            None if part.get("apiVersion").is_some() => part,
            None => complete(s, &part)?,
            Some("a ProxmoxMachine's spec") => {
                complete(s, &json!({ "kind": "ProxmoxMachine", "spec": part }))?
            }
            Some("a ProxmoxCluster's spec") => {
                complete(s, &json!({ "kind": "ProxmoxCluster", "spec": part }))?
            }
            Some("a KubeadmConfig's spec.joinConfiguration") => {
                let spec = json!({ "spec": { "joinConfiguration": part } });
                object(KUBEADM_CONFIG, "example", spec)
            }
            Some("a Cluster's spec.topology") => {
                let objects = s.generate("topology", Variables::new()).await?;
                let mut cluster = (objects.into_iter())
                    .find(|it| it["kind"] == "Cluster")
                    .context("the flavor has no Cluster")?;
                json_patch::merge(&mut cluster["spec"]["topology"], &part);
                cluster
            }
            Some("the simulator's configuration") => {
                return Ok(serde_json::from_value::<capve_sim::Config>(part).map(drop)?);
            }
            Some("clusterctl.yaml") => return configure_clusterctl(s, example, &part).await,
            Some(other) => bail!("no test knows {other}"),
        };
        submit(s, object).await?;
    }
    Ok(())
}

/// Adds what a working object of that kind has, where the example has no other way to say it.
fn complete(s: &Scenario<'_>, part: &Value) -> Result<Value> {
    let unless = |given: &str, field: &'static str| {
        (!part["spec"][given].is_null()).then_some((field.to_owned(), Value::Null))
    };
    let displaced = [
        unless("image", "sourceNode"),
        unless("image", "templateID"),
        unless("ipv4PoolRef", "ipv4Config"),
        unless("siteRef", "credentialsRef"),
        unless("controlPlaneEndpointPoolRef", "controlPlaneEndpoint"),
    ];
    let displaced = Value::Object(displaced.into_iter().flatten().collect());
    let [machine, _] = s.machine_objects("example", &displaced);
    let [_, cluster, _] = s.cluster_objects(&displaced);
    let mut whole = match part["kind"].as_str() {
        Some("ProxmoxCluster") => cluster,
        Some("ProxmoxMachine") => machine,
        Some("ProxmoxMachineTemplate") => {
            let spec = json!({ "spec": { "template": { "spec": machine["spec"] } } });
            object(Kind::PROXMOX_MACHINE_TEMPLATE, "example", spec)
        }
        _ => bail!("it does not say where it belongs"),
    };
    json_patch::merge(&mut whole, part);
    Ok(whole)
}

/// A dry run passes all of admission, and leaves the manager no example address to dial.
async fn submit(s: &Scenario<'_>, mut object: Value) -> Result<()> {
    if object["kind"] != "Cluster" {
        return s.kube.dry_run(object).await.map(drop);
    }
    object["spec"]["topology"]["classRef"]["namespace"] = json!(s.namespace);
    // Cluster API fills in defaults once its cache has the class, and checks nothing before.
    until("the class to be used", || async {
        let accepted = s.kube.dry_run(object.clone()).await;
        let is_unchecked = accepted.as_ref().is_ok_and(|it| {
            it["spec"]["topology"]["variables"] == object["spec"]["topology"]["variables"]
        });
        ensure!(!is_unchecked, "no default was filled in");
        Ok(accepted.map(drop))
    })
    .await?
}

async fn configure_clusterctl(s: &Scenario<'_>, text: &str, parsed: &Value) -> Result<()> {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile()?;
    fs::write(&file, text)?;
    let path = file.path().to_string_lossy();
    let args = ["config", "repositories", "--config", &path];
    let listed = s.bed.clusterctl(&args, &Variables::new()).await?;
    let url = parsed["providers"][0]["url"].as_str().context("no URL")?;
    let (folder, _) = url.rsplit_once('/').context("no folder")?;
    ensure!(listed.contains(folder), "clusterctl lists {listed}");
    Ok(())
}

#[test]
fn every_link_within_the_project_leads_to_a_file_or_a_heading() -> Result<()> {
    let mut broken = Vec::new();
    for (path, page) in pages()? {
        let targets = (page.split("](").skip(1)).filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|target| !target.contains("://")) {
            if !leads_somewhere(&path, target) {
                broken.push(format!("{}: {target}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    Ok(())
}

fn leads_somewhere(page: &Path, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let file = match file {
        "" => page.to_owned(),
        file => page.with_file_name(file),
    };
    let has_anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase();
        let kept = title.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        line.starts_with('#') && kept.replace(' ', "-") == anchor
    };
    (anchor.is_empty() && file.exists())
        || fs::read_to_string(file).is_ok_and(|text| text.lines().any(has_anchor))
}
