//! Ignition 2.x and 3.x: files and units, from which the system then takes its name and network.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{
    Format, System,
    boot::{gunzip, items},
    network,
};

const NETWORK_FOLDER: &str = "/etc/systemd/network/";

pub fn apply(user_data: &str, macs: &[String]) -> Result<System, String> {
    let config: Value =
        serde_json::from_str(user_data).map_err(|_| "user-data is not valid JSON")?;
    let files = match config["ignition"]["version"]
        .as_str()
        .and_then(|version| version.split_once('.'))
    {
        Some(("2", _)) => write_files(&config, false)?,
        Some(("3", _)) => write_files(&config, true)?,
        _ => return Err("user-data has no Ignition version 2.x or 3.x".into()),
    };
    let variable = |name: &str| {
        let mut lines = files.get("/etc/proxmox-env")?.lines();
        lines
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
            .map(String::from)
    };
    let mut system = System::new(
        Format::Ignition,
        files
            .get("/etc/hostname")
            .ok_or("Ignition wrote no /etc/hostname")?
            .trim()
            .into(),
        variable("COREOS_CUSTOM_INSTANCE_ID").ok_or("/etc/proxmox-env has no instance id")?,
        variable("COREOS_CUSTOM_PROVIDER_ID"),
    );
    let units = files.iter().filter(|(path, _)| {
        path.strip_prefix(NETWORK_FOLDER)
            .and_then(|name| name.rsplit_once('.'))
            .is_some_and(|(_, kind)| kind == "network")
    });
    system.connect(network::networkd(
        units.map(|(_, unit)| unit.as_str()),
        macs,
    )?);
    system.files = files;
    Ok(system)
}

fn write_files(config: &Value, is_v3: bool) -> Result<BTreeMap<String, String>, String> {
    let mut files = BTreeMap::<String, String>::new();
    for file in items(&config["storage"]["files"]) {
        let path = file["path"].as_str().filter(|path| path.starts_with('/'));
        let path = path.ok_or("an Ignition file has no absolute path")?;
        if is_v3 && files.contains_key(path) {
            return Err(format!("Ignition lists {path} twice"));
        }
        if !is_v3 && file["filesystem"].is_null() {
            return Err(format!("Ignition 2 needs a filesystem for {path}"));
        }
        let written = files.entry(path.into()).or_default();
        if file["append"] != true {
            written.clear();
        }
        for part in [&file["contents"]]
            .into_iter()
            .chain(items(&file["append"]))
        {
            let bytes = fetch(part)
                .ok_or_else(|| format!("the source of {path} is not a valid data URL"))?;
            written.push_str(&String::from_utf8_lossy(&bytes));
        }
    }
    // Version 3 has no `networkd` section, and only warns of one.
    let sections = [
        ("systemd", "/etc/systemd/system/"),
        ("networkd", NETWORK_FOLDER),
    ];
    for (section, folder) in sections
        .into_iter()
        .filter(|(section, _)| !is_v3 || *section == "systemd")
    {
        for unit in items(&config[section]["units"]) {
            if let (Some(name), Some(contents)) = (unit["name"].as_str(), unit["contents"].as_str())
            {
                files.insert(format!("{folder}{name}"), contents.into());
            }
        }
    }
    Ok(files)
}

/// A guest has no network, so a file from a remote source stays empty.
fn fetch(contents: &Value) -> Option<Vec<u8>> {
    let Some(url) = contents["source"]
        .as_str()
        .and_then(|source| source.strip_prefix("data:"))
    else {
        return Some(Vec::new());
    };
    let (media_type, payload) = url.split_once(',')?;
    let mut bytes: Vec<u8> = percent_decode_str(payload).collect();
    if media_type.ends_with(";base64") {
        bytes = STANDARD.decode(bytes).ok()?;
    }
    if contents["compression"] == "gzip" {
        gunzip(&bytes)
    } else {
        Some(bytes)
    }
}
