//! What a guest's agent finds inside it.

use std::net::Ipv6Addr;

use serde_json::{Value, json};

use super::{Format, Guest, Status, network};

const SUCCESS_FILE: &str = "/run/cluster-api/bootstrap-success.complete";
const LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0);
const DATASOURCE: &str = "DataSourceNoCloud [seed=/dev/sr0]";

/// A guest that could not use its seed is treated as a cloud-init image.
fn format(guest: &Guest) -> Format {
    guest
        .system
        .as_ref()
        .map_or(Format::CloudConfig, |system| system.format)
}

pub fn os_info(guest: &Guest) -> Value {
    let (id, name) = match format(guest) {
        Format::CloudConfig => ("debian", "Debian GNU/Linux"),
        Format::Ignition => ("flatcar", "Flatcar Container Linux"),
        Format::Talos => ("talos", "Talos"),
    };
    json!({ "id": id, "name": name, "pretty-name": name, "machine": "x86_64", "kernel-release": "6.12.0" })
}

pub fn interfaces(guest: &Guest, macs: &[String]) -> Vec<Value> {
    let address = |net: &ipnet::IpNet| {
        let family = if net.addr().is_ipv4() { "ipv4" } else { "ipv6" };
        json!({ "ip-address": net.addr(), "ip-address-type": family, "prefix": net.prefix_len() })
    };
    let nics = guest.system.as_ref().map_or_else(
        || network::unconfigured(macs),
        |system| system.interfaces.clone(),
    );
    let nics = nics.into_iter().map(|nic| {
        let link_local = ipnet::IpNet::new(nic.address_in(LINK_LOCAL).into(), 64).ok();
        let addresses = nic.addresses.iter().chain(&nic.leased).chain(&link_local);
        json!({
            "name": nic.name,
            "hardware-address": nic.mac,
            "ip-addresses": addresses.map(address).collect::<Value>(),
        })
    });
    let loopback = json!({
        "name": "lo",
        "hardware-address": "00:00:00:00:00:00",
        "ip-addresses": [{ "ip-address": "127.0.0.1", "ip-address-type": "ipv4", "prefix": 8 }],
    });
    [loopback].into_iter().chain(nics).collect()
}

/// cloud-init's `errors` and `recoverable_errors`.
fn problems(status: &Status) -> (Value, Value) {
    match status {
        Status::Failed(cause) => (json!([cause]), json!({})),
        Status::Degraded(warning) => (json!([]), json!({ "WARNING": [warning] })),
        Status::Running | Status::Done => (json!([]), json!({})),
    }
}

pub fn read(guest: &Guest, path: &str) -> Option<String> {
    // An external guest's own files take precedence over those made up below.
    let own = guest.system.as_ref().and_then(|it| it.files.get(path));
    if path.starts_with("/run/cloud-init/") && own.is_some() {
        return own.cloned();
    }
    let (errors, recoverable) = problems(&guest.status);
    let (cloud_init, running) = (
        format(guest) == Format::CloudConfig,
        guest.status == Status::Running,
    );
    match path {
        "/run/cloud-init/result.json" if cloud_init && !running => Some(format!(
            "{:#}\n",
            json!({ "v1": { "datasource": DATASOURCE, "errors": errors } })
        )),
        "/run/cloud-init/status.json" if cloud_init => {
            let past = |start: f64| json!({ "start": start, "finished": start + 1.0, "errors": [], "recoverable_errors": {} });
            let last = json!({ "start": 8.0, "finished": (!running).then_some(9.0), "errors": errors, "recoverable_errors": recoverable });
            let status = json!({ "v1": {
                "datasource": DATASOURCE,
                "stage": running.then_some("modules-final"),
                "init-local": past(2.0),
                "init": past(4.0),
                "modules-config": past(6.0),
                "modules-final": last,
            } });
            Some(format!("{status:#}\n"))
        }
        SUCCESS_FILE => guest
            .ready()
            .filter(|system| system.format != Format::Talos)
            .map(|_| "success\n".into()),
        "/etc/hostname" if own.is_none() => {
            let name = guest.system.as_ref().map_or("localhost", |it| &it.hostname);
            Some(format!("{name}\n"))
        }
        _ => own.cloned(),
    }
}

/// A program's exit code and output, or `None` while it is still running.
pub fn run(guest: &Guest, command: &[String]) -> Result<Option<(u8, String)>, String> {
    let words: Vec<_> = command.iter().map(String::as_str).collect();
    let program = words.first().copied().unwrap_or_default();
    match (
        program
            .trim_start_matches("/usr")
            .trim_start_matches("/bin/"),
        words.get(1..).unwrap_or_default(),
    ) {
        ("cloud-init", ["status", flags @ ..]) if format(guest) == Format::CloudConfig => {
            let waits = guest.status == Status::Running
                && flags.iter().any(|flag| matches!(*flag, "--wait" | "-w"));
            Ok((!waits).then(|| {
                cloud_init_status(
                    &guest.status,
                    flags.iter().any(|flag| flag.ends_with("json")),
                )
            }))
        }
        ("cat", [path]) if format(guest) != Format::Talos => Ok(Some(
            read(guest, path).map_or((1, String::new()), |content| (0, content)),
        )),
        _ => Err(format!(
            "Guest agent command failed, error was 'Failed to execute child process \"{program}\" (No such file or directory)'"
        )),
    }
}

fn cloud_init_status(status: &Status, as_json: bool) -> (u8, String) {
    let (code, plain, extended) = match status {
        Status::Running => (0, "running", "running"),
        Status::Done => (0, "done", "done"),
        Status::Degraded(_) => (2, "done", "degraded done"),
        Status::Failed(_) => (1, "error", "error - done"),
    };
    if !as_json {
        return (code, format!("status: {plain}\n"));
    }
    let (errors, recoverable) = problems(status);
    let report = json!({
        "status": plain,
        "extended_status": extended,
        "datasource": "nocloud",
        "errors": errors,
        "recoverable_errors": recoverable,
    });
    (code, format!("{report:#}\n"))
}
