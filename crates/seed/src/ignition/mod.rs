//! Adds a machine's name, network, SSH keys and vendor data to an Ignition config.
//!
//! The config is edited as plain JSON and keeps its version, so fields that this crate does not
//! know still reach the guest.

mod environment;
mod ini;
mod keyfile;
mod networkd;
mod script;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use self::script::Script;
use crate::{Error, Instance, Network, VendorData};

const WORLD_READABLE: u32 = 0o644;
/// NetworkManager ignores a profile that others can read.
const OWNER_ONLY: u32 = 0o600;
const OWNER_EXECUTABLE: u32 = 0o700;
/// The user that Flatcar and Fedora CoreOS come with.
const LOGIN_USER: &str = "core";
const NETWORKD_UNITS: &str = "/etc/systemd/network";
const PROFILES: &str = "/etc/NetworkManager/system-connections";
const RESOLVER: &str = "systemd-resolved.service";
const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(crate) fn check(data: &[u8]) -> Result<(), Error> {
    Config::parse(data).map(drop)
}

/// The path and contents of each file that [`extend`] renders for the instance and the network.
pub(crate) fn open_files(instance: &Instance, network: &Network) -> Vec<(String, String)> {
    let inside = |folder| move |(name, contents)| (format!("{folder}/{name}"), contents);
    let identity =
        identity_files(instance, network).map(|(path, contents)| (path.into(), contents));
    (identity.into_iter())
        .chain(
            networkd::units(network)
                .into_iter()
                .map(inside(NETWORKD_UNITS)),
        )
        .chain(keyfile::profiles(network).into_iter().map(inside(PROFILES)))
        .collect()
}

fn identity_files(instance: &Instance, network: &Network) -> [(&'static str, String); 2] {
    [
        ("/etc/hostname", instance.hostname.clone()),
        (environment::PATH, environment::file(instance, network)),
    ]
}

pub(crate) fn extend(
    data: &[u8],
    vendor_data: &[VendorData],
    instance: &Instance,
    network: &Network,
    ssh_keys: &[&str],
) -> Result<Vec<u8>, Error> {
    let mut config = Config::parse(data)?;
    for (path, contents) in identity_files(instance, network) {
        config.put_file(path, WORLD_READABLE, &contents)?;
    }
    config.enable_resolver()?;
    for (name, contents) in networkd::units(network) {
        config.put_networkd_unit(&name, &contents)?;
    }
    // Flatcar and Fedora CoreOS both read 3.x, and each ignores the other's network files.
    if config.spec == Spec::V3 {
        for (name, contents) in keyfile::profiles(network) {
            let path = format!("{PROFILES}/{name}");
            config.put_file(&path, OWNER_ONLY, &contents)?;
        }
    }
    if !ssh_keys.is_empty() {
        config.authorize(ssh_keys)?;
    }
    for (index, addition) in vendor_data.iter().enumerate() {
        config.run_once(Script(index), addition.text())?;
    }
    Ok(Value::Object(config.root).to_string().into_bytes())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spec {
    V2_0,
    V2,
    V3,
}

impl Spec {
    fn enable_key(self) -> &'static str {
        match self {
            Self::V2_0 => "enable",
            Self::V2 | Self::V3 => "enabled",
        }
    }
}

struct Config {
    spec: Spec,
    root: Map<String, Value>,
}

impl Config {
    fn parse(data: &[u8]) -> Result<Self, Error> {
        // The parser's own message may quote the input.
        let document: Value =
            serde_json::from_slice(data).map_err(|error| Error::IgnitionSyntax {
                line: error.line(),
                column: error.column(),
            })?;
        let spec = match document["ignition"]["version"].as_str() {
            Some(version) if version.starts_with("2.0.") => Spec::V2_0,
            Some(version) if version.starts_with("2.") => Spec::V2,
            Some(version) if version.starts_with("3.") => Spec::V3,
            _ => return Err(Error::IgnitionVersion),
        };
        match document {
            Value::Object(root) => Ok(Self { spec, root }),
            _ => Err(Error::IgnitionVersion),
        }
    }

    /// The list at `section.list`, made if it is missing or null.
    fn list(
        &mut self,
        section: &'static str,
        list: &'static str,
    ) -> Result<&mut Vec<Value>, Error> {
        child(&mut self.root, section, json!({}))
            .as_object_mut()
            .and_then(|fields| child(fields, list, json!([])).as_array_mut())
            .ok_or(Error::IgnitionShape { section, list })
    }

    /// Replaces whatever the config has at `path`, since 3.x refuses a path that is listed twice.
    fn put_file(&mut self, path: &str, mode: u32, contents: &str) -> Result<(), Error> {
        let source = format!("data:,{}", utf8_percent_encode(contents, URL_RESERVED));
        let mut file = json!({ "path": path, "mode": mode, "contents": { "source": source } });
        match self.spec {
            Spec::V2_0 | Spec::V2 => file["filesystem"] = "root".into(),
            Spec::V3 => file["overwrite"] = true.into(),
        }
        let storage = self.root.get_mut("storage");
        if let Some(Value::Array(links)) = storage.and_then(|storage| storage.get_mut("links")) {
            links.retain(|link| !is_at(link, path));
        }
        let files = self.list("storage", "files")?;
        files.retain(|other| !is_at(other, path));
        files.push(file);
        Ok(())
    }

    fn put_networkd_unit(&mut self, name: &str, contents: &str) -> Result<(), Error> {
        if self.spec == Spec::V3 {
            let path = format!("{NETWORKD_UNITS}/{name}");
            return self.put_file(&path, WORLD_READABLE, contents);
        }
        self.named("networkd", "units", name)?["contents"] = contents.into();
        Ok(())
    }

    /// Leaves the resolver alone if the config itself enables, disables or masks it.
    fn enable_resolver(&mut self) -> Result<(), Error> {
        let key = self.spec.enable_key();
        let unit = self.named("systemd", "units", RESOLVER)?;
        if unit["enable"].is_null() && unit["enabled"].is_null() && unit["mask"] != true {
            unit[key] = true.into();
        }
        Ok(())
    }

    /// Adds the keys to the login user. Duplicates are skipped, since 3.x would refuse them.
    fn authorize(&mut self, ssh_keys: &[&str]) -> Result<(), Error> {
        let keys = Some(self.named("passwd", "users", LOGIN_USER)?)
            .filter(|user| user["shouldExist"] != false)
            .and_then(Value::as_object_mut)
            .and_then(|user| child(user, "sshAuthorizedKeys", json!([])).as_array_mut())
            .ok_or(Error::IgnitionUser)?;
        for key in ssh_keys {
            if !keys.iter().any(|other| other == key) {
                keys.push((*key).into());
            }
        }
        Ok(())
    }

    fn run_once(&mut self, script: Script, text: &str) -> Result<(), Error> {
        self.put_file(&script.path(), OWNER_EXECUTABLE, text)?;
        let key = self.spec.enable_key();
        let unit = self.named("systemd", "units", &script.unit_name())?;
        unit["contents"] = script.unit().into();
        unit[key] = true.into();
        Ok(())
    }

    /// Finds the unit or user of that name, or adds an empty one.
    fn named(
        &mut self,
        section: &'static str,
        list: &'static str,
        name: &str,
    ) -> Result<&mut Value, Error> {
        let entries = self.list(section, list)?;
        let position = entries.iter().rposition(|entry| entry["name"] == name);
        let position = position.unwrap_or_else(|| {
            entries.push(json!({ "name": name }));
            entries.len() - 1
        });
        Ok(&mut entries[position])
    }
}

fn child<'a>(fields: &'a mut Map<String, Value>, key: &str, empty: Value) -> &'a mut Value {
    let value = fields.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = empty;
    }
    value
}

/// In 2.x a path is relative to a named filesystem.
fn is_at(entry: &Value, path: &str) -> bool {
    entry["path"] == path
        && entry["filesystem"]
            .as_str()
            .is_none_or(|name| name == "root")
}
