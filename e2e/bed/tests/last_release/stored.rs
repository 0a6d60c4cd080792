//! Writes down what the last release has stored, as fixtures for `crates/plan/tests/`.

use std::{collections::BTreeMap, fs};

use anyhow::Result;
use capve_bed::{CREDENTIALS, Kind, Object, Scenario};
use capve_sim::config::{ADMIN_SECRET, ADMIN_TOKEN};
use serde_json::{Value, json};

use crate::cases::Case;

/// Writes `stored/<case>.json` among the bed's logs. It holds nothing of a Secret but metadata.
pub async fn write(s: &Scenario<'_>, case: Case) -> Result<()> {
    let mut machines = s.kube.list(Kind::PROXMOX_MACHINE).await?;
    machines.sort_by_key(|machine| {
        machine["spec"]["virtualMachineID"]
            .as_u64()
            .unwrap_or(u64::MAX)
    });
    let secrets = s.kube.namespace(case.secret_namespace(s));
    let vms = s.site.vms().into_iter();
    let mut stored = json!({
        "cluster": excerpt(&s.kube.list(Kind::PROXMOX_CLUSTER).await?[0]),
        "secret": excerpt(&secrets.get(Kind::SECRET, CREDENTIALS).await?),
        "machines": machines.iter().map(excerpt).collect::<Value>(),
        "vms": vms.map(|vm| (vm.vmid, vm.config)).collect::<BTreeMap<_, _>>(),
    });
    if case == Case::Image {
        stored["machineSpec"] = machines[0]["spec"].clone();
    }
    if case == Case::Identity {
        let mut users = s.site.sim.state().users.into_keys();
        let user = users.find(|user| user.starts_with("capve-")).unwrap();
        stored["user"] = read(s, &format!("access/users/{user}")).await?;
        stored["user"]["userid"] = user.into();
        stored["pools"] = read(s, "pools").await?;
    }
    let folder = s.bed.logs().join("stored");
    fs::create_dir_all(&folder)?;
    let file = format!("{case:?}.json").to_lowercase();
    Ok(fs::write(folder.join(file), format!("{stored:#}\n"))?)
}

/// An object's name, and the annotations that are capve's.
fn excerpt(object: &Object) -> Value {
    let metadata = &object["metadata"];
    let annotations = metadata["annotations"].as_object().into_iter().flatten();
    let own: BTreeMap<_, _> = annotations
        .filter(|(key, _)| key.starts_with("capve."))
        .collect();
    json!({ "namespace": metadata["namespace"], "name": metadata["name"], "annotations": own })
}

/// Reads from the simulator's API, since its state leaves out the notes of pools and users.
async fn read(s: &Scenario<'_>, path: &str) -> Result<Value> {
    let server = &s.site.server;
    let authority = reqwest::Certificate::from_pem(server.ca_pem().as_bytes())?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([authority]);
    let token = format!("PVEAPIToken={ADMIN_TOKEN}={ADMIN_SECRET}");
    let request = client
        .build()?
        .get(format!("{}/api2/json/{path}", server.url()));
    let reply = request.header("Authorization", token).send().await?;
    Ok(reply.error_for_status()?.json::<Value>().await?["data"].take())
}
