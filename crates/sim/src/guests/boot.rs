//! From the discs in a VM's drives to a configured system.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Format, Interface, System, cloud_config, ignition, iso9660, mime, network};

const NETPLAN_CONFIG: &str = "/etc/netplan/50-cloud-init.yaml";
const TALOS_CONFIG: &str = "/system/state/config.yaml";

/// What a boot leaves on the guest's disk.
#[derive(Clone)]
pub struct Installed {
    pub system: System,
    pub warning: Option<String>,
    /// Whether the guest keeps its settings whatever it finds, or does not find, at later boots.
    settled: bool,
}

impl Installed {
    /// A system that no later boot changes.
    pub fn settled(system: System) -> Self {
        Self {
            system,
            warning: None,
            settled: true,
        }
    }
}

/// Boots a guest whose NICs have `macs`. An error is the reason why no Node would appear.
pub fn boot(
    discs: &[bytes::Bytes],
    macs: &[String],
    before: Option<&Installed>,
) -> Result<Installed, String> {
    if let Some(before) = before.filter(|before| before.settled) {
        return Ok(before.clone());
    }
    let mut readable = discs.iter().filter_map(|image| iso9660::read(image));
    match (
        readable.find(|disc| matches!(disc.label.as_str(), "cidata" | "CIDATA")),
        before,
    ) {
        (Some(seed), _) => install(&seed, macs),
        (None, Some(before)) => Ok(fall_back_to_dhcp(before, macs)),
        (None, None) if discs.is_empty() => Err("no seed is attached".into()),
        (None, None) => Err("no attached disc is an ISO 9660 image with the label cidata".into()),
    }
}

/// Without its seed, cloud-init treats the guest as a new instance.
fn fall_back_to_dhcp(before: &Installed, macs: &[String]) -> Installed {
    let mut system = before.system.clone();
    system.instance_id = "iid-datasource-none".into();
    system.connect(network::fallback(macs));
    Installed {
        system,
        warning: Some("Used fallback datasource".into()),
        settled: false,
    }
}

fn install(seed: &iso9660::Disc<'_>, macs: &[String]) -> Result<Installed, String> {
    let file = |name: &str| {
        seed.files
            .get(name)
            .map(|bytes| String::from_utf8_lossy(bytes))
    };
    let required = |name: &str| file(name).ok_or_else(|| format!("the seed has no {name}"));
    let user_data = required("user-data")?;
    if user_data.trim_start().starts_with('{') {
        return ignition::apply(&user_data, macs).map(Installed::settled);
    }

    let meta_data = yaml("meta-data", &required("meta-data")?)?;
    let text = |key: &str| meta_data[key].as_str().map(String::from);
    let mut system = System::new(
        Format::CloudConfig,
        text("local-hostname")
            .or_else(|| text("hostname"))
            .ok_or("meta-data has no local-hostname")?,
        text("instance-id").ok_or("meta-data has no instance-id")?,
        text("provider-id"),
    );
    system.connect(match file("network-config") {
        Some(config) => network::netplan(&config, macs)?,
        None => network::fallback(macs),
    });

    if let Some(machine) = talos_machine(&user_data) {
        system.format = Format::Talos;
        if let Some(hostname) = machine["network"]["hostname"].as_str() {
            system.hostname = hostname.into();
        }
        system.files.insert(TALOS_CONFIG.into(), user_data.into());
        return Ok(Installed::settled(system));
    }
    if let Some(config) = file("network-config") {
        system.files.insert(NETPLAN_CONFIG.into(), config.into());
    }
    let warning = cloud_config::apply(&user_data, &meta_data, &mut system)?;
    if let Some(vendor_data) = file("vendor-data") {
        system.vendor_data = mime::parts(&vendor_data).ok_or("vendor-data is not valid MIME")?;
    }
    let settled = system
        .vendor_data
        .iter()
        .any(|part| cloud_config::keeps_cache(part));
    Ok(Installed {
        system,
        warning,
        settled,
    })
}

fn talos_machine(user_data: &str) -> Option<Value> {
    if cloud_config::has_header(user_data) {
        return None;
    }
    let documents: Vec<Value> = serde_saphyr::from_multiple(user_data).ok()?;
    let config = documents
        .iter()
        .find(|document| document["version"] == "v1alpha1")?;
    config.get("machine").cloned()
}

/// The error does not quote the text, which may hold secrets and reaches callers of the agent.
pub(super) fn yaml(name: &str, text: &str) -> Result<Value, String> {
    serde_saphyr::from_str(text).map_err(|_| format!("{name} is not valid YAML"))
}

/// The items of a list; none if it is absent.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn gunzip(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(bytes), &mut plain)
        .ok()
        .map(|_| plain)
}

impl System {
    /// A system with no network and no files.
    pub fn new(
        format: Format,
        hostname: String,
        instance_id: String,
        provider_id: Option<String>,
    ) -> Self {
        Self {
            format,
            hostname,
            instance_id,
            provider_id,
            addresses: Vec::new(),
            gateways: Vec::new(),
            interfaces: Vec::new(),
            files: BTreeMap::new(),
            commands: Vec::new(),
            vendor_data: Vec::new(),
        }
    }

    pub(crate) fn connect(&mut self, interfaces: Vec<Interface>) {
        self.addresses = interfaces
            .iter()
            .flat_map(|nic| nic.addresses.iter().chain(&nic.leased).copied())
            .collect();
        self.gateways = interfaces
            .iter()
            .flat_map(|nic| nic.gateways.iter().chain(&nic.routers).copied())
            .collect();
        self.interfaces = interfaces;
    }
}
