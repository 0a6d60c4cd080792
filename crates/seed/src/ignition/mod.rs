//! Adds a machine's name and network to an Ignition config.
//!
//! The config is edited as plain JSON and keeps its version, so fields that this crate has never
//! heard of reach the guest.

mod ini;
mod keyfile;
mod networkd;

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::{Error, Instance, Network};

const WORLD_READABLE: u32 = 0o644;
/// NetworkManager ignores a profile that others can read.
const OWNER_ONLY: u32 = 0o600;
const RESOLVER: &str = "systemd-resolved.service";
const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(crate) fn check(data: &[u8]) -> Result<(), Error> {
    Config::parse(data).map(drop)
}

pub(crate) fn extend(
    data: &[u8],
    instance: &Instance,
    network: &Network,
) -> Result<Vec<u8>, Error> {
    let mut config = Config::parse(data)?;
    config.put_file("/etc/hostname", WORLD_READABLE, &instance.hostname)?;
    config.put_file(
        "/etc/proxmox-env",
        WORLD_READABLE,
        &environment(instance, network),
    )?;
    config.enable_resolver()?;
    for (name, contents) in networkd::units(network) {
        config.put_networkd_unit(&name, &contents)?;
    }
    // Flatcar and Fedora CoreOS both read 3.x, and each ignores the other's network files.
    if config.spec == Spec::V3 {
        for (name, contents) in keyfile::profiles(network) {
            let path = format!("/etc/NetworkManager/system-connections/{name}");
            config.put_file(&path, OWNER_ONLY, &contents)?;
        }
    }
    Ok(Value::Object(config.root).to_string().into_bytes())
}

/// What units and kubeadm's configuration use in place of cloud-init's templates.
fn environment(instance: &Instance, network: &Network) -> String {
    let primary = |in_family: fn(&IpAddr) -> bool| {
        let mut addresses = network.nics().flat_map(|(_, nic)| &nic.addresses);
        let found = addresses.find(|own| own.primary && in_family(&own.address.addr()));
        found.map(|own| own.address)
    };
    ini::Ini::default()
        .set("COREOS_CUSTOM_HOSTNAME", &instance.hostname)
        .set("COREOS_CUSTOM_INSTANCE_ID", instance.uuid)
        .set(
            "COREOS_CUSTOM_PROVIDER_ID",
            format!("proxmox://{}", instance.uuid),
        )
        .set_each("COREOS_CUSTOM_PRIVATE_IPV4", primary(IpAddr::is_ipv4))
        .set_each("COREOS_CUSTOM_PRIVATE_IPV6", primary(IpAddr::is_ipv6))
        .text()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spec {
    V2_0,
    V2,
    V3,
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
            let path = format!("/etc/systemd/network/{name}");
            return self.put_file(&path, WORLD_READABLE, contents);
        }
        self.unit("networkd", name)?["contents"] = contents.into();
        Ok(())
    }

    /// Leaves the resolver alone if the config itself enables, disables or masks it.
    fn enable_resolver(&mut self) -> Result<(), Error> {
        let key = if self.spec == Spec::V2_0 {
            "enable"
        } else {
            "enabled"
        };
        let unit = self.unit("systemd", RESOLVER)?;
        if unit["enable"].is_null() && unit["enabled"].is_null() && unit["mask"] != true {
            unit[key] = true.into();
        }
        Ok(())
    }

    /// The unit of that name, with any drop-ins that it has; added if there is none.
    fn unit(&mut self, section: &'static str, name: &str) -> Result<&mut Value, Error> {
        let units = self.list(section, "units")?;
        let position = units.iter().rposition(|unit| unit["name"] == name);
        let position = position.unwrap_or_else(|| {
            units.push(json!({ "name": name }));
            units.len() - 1
        });
        Ok(&mut units[position])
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
