use capve_sim::{
    Config,
    config::{IMAGE_SHA256, IMAGE_URL, Image, Kind, Timing, Version},
    faults::{Action, Fault, Rule},
};

use crate::site::{Site, pass};

const DOWNLOAD: &str = "/nodes/pve2/storage/local/download-url";
const CREATE: &str = "/nodes/pve2/qemu";
const VM: &str = "/nodes/pve2/qemu/100";
const FILE: &str = "local:import/a.qcow2";

fn config() -> Config {
    Config {
        timing: Timing::realistic(),
        ..Config::local_only()
    }
}

fn form() -> String {
    format!(
        "url={IMAGE_URL}&content=import&filename=a.qcow2&checksum-algorithm=sha256&checksum={IMAGE_SHA256}"
    )
}

fn import(storage: &str) -> String {
    format!("vmid=100&scsi0={storage}:0,import-from={FILE}")
}

async fn downloaded(config: Config) -> Site {
    let site = Site::with(config);
    site.ok("POST", DOWNLOAD, &form()).await;
    site
}

#[tokio::test(start_paused = true)]
async fn a_download_appears_only_when_whole_and_is_not_repeated() {
    let site = Site::with(config());
    let started = site.call("POST", DOWNLOAD, &form()).await;
    pass(10).await;
    assert_eq!(site.volids(), [""; 0]);
    assert_eq!(site.end(&started).await, "OK");
    let volumes = site.sim.volumes();
    assert_eq!(
        (
            &*volumes[0].volid,
            volumes[0].node.as_deref(),
            volumes[0].size
        ),
        (FILE, Some("pve2"), 600 << 20)
    );

    site.act(Action::WithdrawImage {
        url: IMAGE_URL.into(),
    });
    site.ok("POST", DOWNLOAD, &form()).await;
    let other = site
        .task("POST", DOWNLOAD, &form().replace("=1ace", "=2ace"))
        .await;
    assert!(
        other.starts_with("checksum mismatch") && other.ends_with("aborting"),
        "{other}"
    );
    let unchecked = format!("url={IMAGE_URL}&content=import&filename=a.qcow2");
    assert!(
        site.task("POST", DOWNLOAD, &unchecked)
            .await
            .starts_with("refusing to override")
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_download_leaves_nothing() {
    let site = Site::with(config());
    for (from, to, cause) in [
        ("node.qcow2", "gone.qcow2", "download failed: exit code 8"),
        ("=1ace", "=2ace", "checksum mismatch: got '1ace"),
        ("sha256", "sha512", "checksum mismatch"),
        (
            "a.qcow2",
            "a.vmdk",
            "failed to verify file: qemu-img: Could not open",
        ),
        (
            "&content",
            "&compression=gz&content",
            "decompression not supported",
        ),
    ] {
        let end = site.task("POST", DOWNLOAD, &form().replace(from, to)).await;
        assert!(end.starts_with(cause), "{end}");
    }
    site.call("POST", DOWNLOAD, &form().replace("a.qcow2", "a.img"))
        .await
        .fails(400, "wrong extension");
    site.call("POST", DOWNLOAD, &form().replace("https", "file"))
        .await
        .fails(400, "regex");
    Site::new()
        .call("POST", DOWNLOAD, &form())
        .await
        .fails(500, "not configured for content-type");
    site.sim.inject(Rule::new(Fault::TaskKilled));
    assert_eq!(
        site.task("POST", DOWNLOAD, &form()).await,
        "unexpected status"
    );
    assert_eq!(site.volids(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_download_needs_two_privileges_and_only_one_is_named() {
    let grants = [("/storage/local", "Files"), ("/nodes/pve2", "Dial")];
    let config = config()
        .with_role("Files", &["Datastore.AllocateTemplate"])
        .with_role("Dial", &["Sys.AccessNetwork"])
        .with_token("a@pve!both", "s", &grants)
        .with_token("b@pve!files", "s", &grants[..1])
        .with_token("c@pve!dial", "s", &grants[1..]);
    let site = Site::with(config);
    site.as_token("c@pve!dial=s")
        .call("POST", DOWNLOAD, &form())
        .await
        .fails(403, "(/storage/local, Datastore.AllocateTemplate)");
    let refused = site
        .as_token("b@pve!files=s")
        .call("POST", DOWNLOAD, &form())
        .await;
    assert_eq!(
        (refused.status(), refused.reason()),
        (403, "Permission check failed")
    );
    site.as_token("a@pve!both=s")
        .ok("POST", DOWNLOAD, &form())
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_template_goes_before_its_linked_clones_only_on_thin_lvm() {
    for (kind, base, end) in [
        ("lvmthin", "base-100-disk-0", "OK"),
        (
            "zfspool",
            "base-100-disk-0",
            "still in use by linked cloned",
        ),
        (
            "dir",
            "100/base-100-disk-0.qcow2",
            "still in use by linked cloned",
        ),
    ] {
        let mut config = Config {
            version: Version::V8,
            ..config()
        };
        config.storages[1].kind = kind.into();
        let site = downloaded(config).await;
        site.ok("POST", CREATE, &import("local-lvm")).await;
        site.ok("POST", &format!("{VM}/template"), "").await;
        assert_eq!(
            site.sim.vm(100).unwrap().config["scsi0"],
            format!("local-lvm:{base},size=3584M")
        );
        site.call("POST", &format!("{VM}/template"), "")
            .await
            .fails(500, "template to a template");
        site.call("POST", &format!("{VM}/clone"), "newid=101&target=pve1")
            .await
            .fails(500, "uses local storage");
        site.ok("POST", &format!("{VM}/clone"), "newid=101").await;
        let ended = site.task("DELETE", VM, "").await;
        assert!(ended.contains(end), "{kind}: {ended}");
    }
}

#[tokio::test(start_paused = true)]
async fn broken_imports_and_conversions_leave_what_proxmox_leaves() {
    let site = downloaded(config()).await;
    let before = site.sim.state().holdings();
    let elsewhere = site
        .task("POST", "/nodes/pve1/qemu", &import("local-lvm"))
        .await;
    assert!(elsewhere.contains("failed to stat"), "{elsewhere}");
    site.call(
        "POST",
        CREATE,
        &import("local-lvm").replace("import/a.qcow2", "iso/a.img"),
    )
    .await
    .fails(400, "wrong type 'iso'");
    site.sim.inject(Rule::new(Fault::TaskFails).times(1));
    assert!(
        site.task("POST", CREATE, &import("local-lvm"))
            .await
            .starts_with("unable to create VM 100")
    );
    assert_eq!(site.sim.state().holdings(), before);

    site.sim.inject(Rule::new(Fault::TaskKilled).times(1));
    site.task("POST", CREATE, &import("local-lvm")).await;
    assert_eq!(
        Vec::from_iter(site.sim.vm(100).unwrap().config),
        [("lock".into(), "create".into())]
    );
    assert_eq!(site.sim.state().holdings().difference(&before).count(), 2);
    site.act(Action::Delete { vmid: 100 });

    site.ok("POST", CREATE, &import("local-lvm")).await;
    site.sim.inject(Rule::new(Fault::TaskFails).times(1));
    assert_ne!(site.task("POST", &format!("{VM}/template"), "").await, "OK");
    assert_eq!(site.sim.vm(100).unwrap().kind, Kind::Template);
    site.call("POST", &format!("{VM}/clone"), "newid=101")
        .await
        .fails(500, "Linked clone feature");
}

#[tokio::test(start_paused = true)]
async fn images_come_from_a_file_or_the_control_api() {
    let url = "https://images.example/b.raw";
    let text = format!("images: [{{url: '{url}', checksum: {IMAGE_SHA256}, format: raw}}]");
    let site = Site::with(serde_saphyr::from_str(&text).unwrap());
    let raw = Image {
        format: "raw".into(),
        ..Image::new(url, IMAGE_SHA256)
    };
    assert_eq!(site.sim.state().images, [raw]);
    for (checksum, status) in [("xyz", 409), (IMAGE_SHA256, 200)] {
        let action = serde_json::json!({ "kind": "serve_image", "image": { "url": IMAGE_URL, "checksum": checksum } });
        let reply = site
            .send(http::Request::post("/sim/actions"), action.to_string())
            .await;
        assert_eq!(reply.status(), status);
    }
    assert_eq!(site.sim.state().images.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn only_the_log_says_why_a_download_failed() {
    let site = Site::with(config());
    let form = form().replace("node.qcow2", "gone.qcow2");
    let log = site.log("POST", DOWNLOAD, &form).await;
    assert!(log.contains("ERROR 404: Not Found"), "{log}");
}
