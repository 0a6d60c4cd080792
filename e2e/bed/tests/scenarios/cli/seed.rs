//! `capve seed`.

use anyhow::{Context as _, Result};
use capve_bed::{Kind, Scenario};
use serde_json::json;

use super::capve;
use crate::platform::object;

const HUSH: &str = "hush4711";

#[test]
fn seed_shows_what_was_uploaded_but_for_the_secrets() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({ "vendorDataRef": { "name": "vendor", "key": "value" } })).await?;
        let ignition = json!({ "ignition": { "version": "3.4.0" }, "passwd": { "users": [{ "name": HUSH }] } });
        for (name, format, value) in [
            ("vendor", "", format!("#!/bin/sh\necho {HUSH}\n")),
            ("debian", "cloud-config", format!("#cloud-config\nruncmd: [echo {HUSH}]\n")),
            ("flatcar", "ignition", ignition.to_string()),
        ] {
            let data = json!({ "stringData": { "format": format, "value": value } });
            s.kube.apply(object(Kind::SECRET, name, data)).await?;
        }
        for name in ["debian", "flatcar"] {
            let [infra, mut machine] = s.machine_objects(name, &json!({}));
            machine["spec"]["bootstrap"]["dataSecretName"] = name.into();
            s.apply_all([infra, machine]).await?;
        }
        s.add_machine("homeless", json!({ "templateID": 4711 })).await?;

        for (name, network_file, in_the_clear) in [
            ("debian", "network-config", 2),
            ("flatcar", "/etc/systemd/network/00-eth0.network", 1),
        ] {
            let machine = s.provisioned(name).await?;
            let uuid = machine.text("/spec/providerID").trim_start_matches("proxmox://");
            let seed = s.site.volumes().into_iter().find(|it| it.volid.contains(uuid));
            let iso = s.site.sim.file(&seed.context("no seed")?.volid).context("no file")?;
            let iso = String::from_utf8_lossy(&iso);
            assert!(iso.contains(HUSH));

            let (text, json) = (capve(s, &["seed", name]).await?, capve(s, &["seed", name, "-o", "json"]).await?);
            text.says(0, &[uuid, network_file, machine.text("/status/addresses/1/address")])?;
            assert!(!format!("{text:?}{json:?}").contains(HUSH));
            let report = json.json()?;
            assert_eq!(report["notes"], json!([]));
            for index in 0..in_the_clear {
                let contents = report["files"][index]["contents"].as_str().context("no file")?;
                assert!(iso.contains(&format!("\0{contents}\0")), "{contents}");
            }
        }
        s.blocked(Kind::PROXMOX_MACHINE, "homeless", "TemplateNotFound", &[]).await?;
        capve(s, &["seed", "homeless"]).await?.says(1, &["no host yet", "TemplateNotFound"])?;
        capve(s, &["seed", "nobody"]).await?.says(2, &["debian, flatcar, homeless"])
    })
}
