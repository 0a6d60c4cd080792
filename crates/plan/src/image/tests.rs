use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::VmConfig;
use serde_json::{Value, json};

use super::*;
use crate::{
    Reason, annotation,
    cause::redact,
    fixtures::{host, mark, vmid},
    mark::ClusterId,
};

fn spec(image: &Value) -> ProxmoxMachineSpec {
    serde_json::from_value(json!({"image": image, "network": {"networkDevices": []}})).unwrap()
}

fn at(url: &str) -> Value {
    json!({"url": url, "checksum": "ab".repeat(32)})
}

fn build() -> Build {
    Build {
        uuid: mark().uuid,
        image: "0123456789ab".into(),
        installation: "site".into(),
        site: None,
        host: host("pve1"),
        download: Some(
            "local:import/capve-00000000000000c1-ab.qcow2"
                .parse()
                .unwrap(),
        ),
        vmid: Some(vmid(500)),
        doomed_disks: Vec::new(),
        is_ready: false,
    }
}

#[test]
fn a_name_stays_the_same_across_releases_and_ways_of_writing() {
    let url = "https://images.example/node.qcow2";
    let typed = json!({"url": format!(" {url}"), "checksum": format!("SHA256:{}\n", "AB".repeat(32)), "firmware": "seabios"});
    for image in [at(url), typed] {
        assert_eq!(name_of(&spec(&image)).unwrap(), "ec9484472838");
    }
    let mut uefi = at(url);
    uefi["firmware"] = json!("ovmf");
    assert_ne!(name_of(&spec(&uefi)), name_of(&spec(&at(url))));
}

#[test]
fn what_proxmox_cannot_import_is_refused_before_any_download() {
    let refusal = |file: &str| {
        let image_spec =
            ImageSpec::of(&spec(&at(&format!("https://images.example/{file}")))).unwrap();
        image_spec.err().map(|cause| cause.reason)
    };
    for file in ["a.qcow2", "a.IMG", "a.raw?name=a.xz", "a.vmdk#top"] {
        assert_eq!(refusal(file), None, "{file}");
    }
    for file in ["a.raw.xz", "a.qcow2.zst", "a.vhdx", "a.iso", "latest", ""] {
        assert_eq!(refusal(file), Some(Reason::ImageUnsupported), "{file}");
    }
}

#[test]
fn a_urls_password_and_signature_are_not_repeated() {
    let url = "https://me:hunter2@images.example/a.img?signature=s3cret";
    assert_eq!(
        redact(&format!("cannot get {url}"), url),
        "cannot get https://...@images.example/a.img?..."
    );
}

#[test]
fn a_template_is_ours_only_with_its_mark_at_its_id_and_its_uuid() {
    let (build, cluster) = (build(), mark().cluster);
    let is_ours = |description: String, uuid: uuid::Uuid| {
        let config: VmConfig = [
            ("description", description),
            ("smbios1", format!("uuid={uuid}")),
        ]
        .into_iter()
        .collect();
        Build::from_template(cluster, "site", (&build.host, vmid(500)), &config)
            == Some(build.clone())
    };
    assert!(is_ours(
        format!("Notes\n{}\n", build.mark(cluster, vmid(500))),
        build.uuid
    ));
    assert!(!is_ours(build.mark(cluster, vmid(500)), uuid::Uuid::nil()));
    assert!(!is_ours(build.mark(cluster, vmid(501)), build.uuid));
    assert!(!is_ours(build.mark(ClusterId(7), vmid(500)), build.uuid));
    assert!(!is_ours(
        mark().below(&build.mark(cluster, vmid(500))).unwrap(),
        build.uuid
    ));
}

#[test]
fn format_1_is_read_and_written_unchanged() {
    let stored = json!({"format": "1", "builds": [{
        "uuid": "00000000-0000-4000-8000-000000000001", "image": "0123456789ab", "installation": "site",
        "host": "pve1", "download": "local:import/capve-00000000000000c1-ab.qcow2", "vmid": 500, "ready": false,
    }]});
    let metadata = json!({"annotations": {annotation::IMAGES: stored.to_string()}});
    let builds = Builds::of(&serde_json::from_value(metadata).unwrap()).unwrap();
    assert_eq!(builds.0, [build()]);
    assert_eq!(builds.to_annotation(), Some(stored.to_string()));
}
