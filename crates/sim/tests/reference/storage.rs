use capve_sim::{ConnectionDropped, config::Storage};
use serde_json::json;

use crate::site::{Reply, Site, config, pass};

const FILE: &str = r#"name="filename"; filename="dir/a b.iso""#;
const CONTENT: (&str, &str) = (r#"name="content""#, "iso");

async fn upload(site: &Site, storage: &str, parts: &[(&str, &str)]) -> Reply {
    let part = |(names, value): &(&str, &str)| {
        format!("--B\r\nContent-Disposition: form-data; {names}\r\n\r\n{value}\r\n")
    };
    let body = parts.iter().map(part).collect::<Vec<_>>().concat() + "--B--\r\n";
    let request = site.request("POST", &format!("/nodes/pve2/storage/{storage}/upload"));
    site.send(
        request.header("Content-Type", "multipart/form-data; boundary=B"),
        body,
    )
    .await
}

#[tokio::test(start_paused = true)]
async fn an_upload_runs_where_it_arrived_and_is_listed_while_partial() {
    let site = Site::new();
    let started = upload(&site, "local", &[CONTENT, (FILE, "12345678")]).await;
    let upid = started.data();
    assert!(upid.as_str().unwrap().starts_with("UPID:pve1:"));
    site.get(&format!(
        "/nodes/pve2/tasks/{}/status",
        upid.as_str().unwrap()
    ))
    .await
    .fails(400, "no such task");
    let listed = async |node: &str| {
        site.get(&format!("/nodes/{node}/storage/local/content?content=iso"))
            .await
            .data()
    };
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    assert_eq!(listed("pve2").await[0]["size"], 4);
    assert_eq!(site.end(&started).await, "OK");
    assert_eq!(site.sim.file("local:iso/a_b.iso").unwrap(), "12345678");
    assert_eq!(listed("pve1").await, json!([]));

    for volume in ["local:iso%2Fa_b.iso", "iso/a_b.iso"] {
        site.ok(
            "DELETE",
            &format!("/nodes/pve2/storage/local/content/{volume}"),
            "",
        )
        .await;
        assert_eq!(listed("pve2").await, json!([]));
    }
}

#[tokio::test(start_paused = true)]
async fn multipart_is_strict() {
    let site = Site::new();
    let (algorithm, checksum) = (
        (r#"name="checksum-algorithm""#, "sha256"),
        (r#"name="checksum""#, "00"),
    );
    let file = (FILE, "x");
    upload(&site, "isos", &[CONTENT, checksum, algorithm, file])
        .await
        .fails(400, "");
    upload(&site, "isos", &[file, CONTENT])
        .await
        .fails(400, "property is missing");
    upload(
        &site,
        "isos",
        &[CONTENT, (r#"name="file"; filename="a.iso""#, "x")],
    )
    .await
    .fails(500, "wrong field name 'file'");
    upload(
        &site,
        "isos",
        &[CONTENT, (r#"name="filename"; filename="a.txt""#, "x")],
    )
    .await
    .fails(400, "wrong file extension");
    upload(&site, "isos", &[(CONTENT.0, "snippets"), file])
        .await
        .fails(400, "enumeration");
    upload(&site, "local-lvm", &[CONTENT, file])
        .await
        .fails(500, "can't upload to storage type 'lvmthin'");
    let wrong_sum = upload(&site, "isos", &[CONTENT, algorithm, checksum, file]).await;
    assert!(site.end(&wrong_sum).await.starts_with("checksum mismatch"));
    assert_eq!(site.volids().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn uploads_for_another_host_are_dropped_once_the_workers_fall_behind() {
    let site = std::sync::Arc::new(Site::new());
    let mut uploads = tokio::task::JoinSet::new();
    for _ in 0..18 {
        let site = site.clone();
        uploads.spawn(async move { upload(&site, "local", &[CONTENT, (FILE, "x")]).await });
    }
    let replies = uploads.join_all().await;
    let is_dropped = |reply: &&Reply| reply.0.extensions().get::<ConnectionDropped>().is_some();
    let dropped = replies.iter().filter(is_dropped).count();
    assert!(
        (6..=9).contains(&dropped) && site.sim.now().as_secs() == 5,
        "{dropped}"
    );
    pass(60).await;
    let state = site.sim.state();
    let copied = state
        .tasks
        .iter()
        .filter(|task| task.end.as_ref().unwrap().status == "OK");
    assert_eq!(
        (copied.count(), state.refused_uploads.len()),
        (18 - dropped, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_refused_upload_stays_on_its_host_unless_a_privilege_was_missing() {
    let site = Site::new();
    upload(&site, "ceph", &[CONTENT, (FILE, "secret")])
        .await
        .fails(500, "can't upload");
    site.restrict(&["Datastore.AllocateTemplate"]);
    upload(&site, "isos", &[CONTENT, (FILE, "secret")])
        .await
        .fails(403, "");
    let left = site.sim.state().refused_uploads;
    assert!(
        left.len() == 1
            && left
                .iter()
                .all(|file| file.node == "pve1" && file.size == 6)
    );
}

#[tokio::test(start_paused = true)]
async fn only_thick_storages_need_a_disks_whole_size() {
    for (kind, sparse, end) in [
        ("zfspool", false, "out of space"),
        ("zfspool", true, "OK"),
        ("lvm", false, "not enough free space"),
        ("lvmthin", false, "OK"),
    ] {
        let storage = Storage {
            sparse,
            ..Storage::new("small", kind, &["images"], 10)
        };
        let site = Site::with(config().with_storage(storage));
        let listed = site.get("/storage").await.data();
        assert_eq!(listed[4]["sparse"] == 1, sparse);
        let got = site
            .task("POST", "/nodes/pve1/qemu", "vmid=100&scsi0=small:100")
            .await;
        assert!(got.contains(end), "{kind}: {got}");
    }
}
