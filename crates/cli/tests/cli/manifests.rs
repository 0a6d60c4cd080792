//! The encodings, layouts and API versions in which `capve doctor` accepts manifests.

use serde_json::{Value, json};

use crate::support::*;

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn every_form_of_a_manifest_gives_the_same_result() {
    let proxmox = Proxmox::typical();
    let manifest = edited(CLUSTER, &[("numCores", "numcores")]);
    let plain = proxmox.doctor(&manifest);
    assert_eq!(
        plain.problems(),
        [at("UnknownField", &manifest, "numcores")]
    );
    let others = "---\n---\n# nothing\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\ndata: {9000: \"${A}\"}\n...\n";
    for form in [
        manifest.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{manifest}").into_bytes(),
        utf16(&manifest.replace('\n', "\r\n")),
        format!("{manifest}{others}").into_bytes(),
        manifest
            .replace("pve1\n", "pve1 # was ${HOST}\n")
            .into_bytes(),
    ] {
        assert_eq!(proxmox.doctor(form).out, plain.out);
    }
    let items: Vec<Value> = serde_saphyr::from_multiple(&manifest).unwrap();
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": items });
    for list in [format!("{list:#}"), serde_saphyr::to_string(&list).unwrap()] {
        let ran = proxmox.doctor(&list);
        assert_eq!(ran.problems(), [at("UnknownField", &list, "numcores")]);
        assert_eq!(ran.json()["placements"], plain.json()["placements"]);
    }
}

#[test]
fn the_older_api_version_is_converted_and_keeps_its_lines() {
    let proxmox = Proxmox::typical();
    let devices = "networkDevices:\n          - name: net0\n";
    let older = edited(CLUSTER, &[(devices, "default:\n")]).replace("v1alpha2", "v1alpha1");
    assert_eq!(proxmox.doctor(&older).out, proxmox.doctor(CLUSTER).out);
    let wrong = edited(&older, &[("vmbr0", "vmbr7")]);
    assert_eq!(
        proxmox.doctor(&wrong).problems(),
        [at("BridgeNotFound", &wrong, "vmbr7")]
    );
}

#[test]
fn what_is_no_manifest_is_refused_with_its_line() {
    let doctor = |input: &[u8]| run(&mut capve(&["doctor", "-f", "-"]), input);
    doctor(b"").says(2, &["no cluster"]);
    doctor(b"# notes\nname: web\n").says(2, &["stdin:2", "no apiVersion"]);
    doctor(b"kind: Secret\n# caf\xe9\n").says(2, &["stdin:2", "UTF-8"]);
    let broken = doctor(b"kind: Secret\nstringData:\n  secret: hush-hush\n bad: [\n");
    broken.says(2, &["stdin:4", "not valid YAML"]);
    assert!(!broken.err.contains("hush"));
    run(&mut capve(&["doctor", "-f", "missing.yaml"]), "").says(2, &["cannot read missing.yaml"]);
}
