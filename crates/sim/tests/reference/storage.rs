use serde_json::json;

use crate::site::{Reply, Site};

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
