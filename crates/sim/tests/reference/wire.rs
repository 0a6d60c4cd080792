use capve_sim::{Config, Simulator, config::Version};
use serde_json::json;

use crate::site::{CLONE, Site, VM, config, pass};

#[tokio::test(start_paused = true)]
async fn missing_things_give_500_and_unknown_routes_501() {
    let site = Site::new();
    let reply = site.get("/nodes/pve2/qemu/9000/config").await;
    let text = "Configuration file 'nodes/pve2/qemu-server/9000.conf' does not exist";
    assert_eq!((reply.status(), reply.reason()), (500, text));
    assert_eq!(
        reply.json(),
        json!({ "data": null, "message": format!("{text}\n") })
    );
    site.get("/nodes/nowhere/status")
        .await
        .fails(500, "hostname lookup 'nowhere' failed");
    site.get("/nodes/pve1/storage/x/content")
        .await
        .fails(500, "storage 'x' does not exist");
    site.get("/x")
        .await
        .fails(501, "Method 'GET /x' not implemented");
}

#[tokio::test(start_paused = true)]
async fn bad_parameters_are_named() {
    let reply = Site::new()
        .call("POST", CLONE, "tags=a&full=true&bwlimit=x")
        .await;
    reply.fails(400, "Parameter verification failed.");
    let expected = json!({
        "tags": "property is not defined in schema and the schema does not allow additional properties",
        "newid": "property is missing and it is not optional",
        "full": "type check ('boolean') failed - got 'true'",
        "bwlimit": "type check ('integer') failed - got 'x'",
    });
    assert_eq!(reply.json()["errors"], expected);
}

#[tokio::test(start_paused = true)]
async fn the_http_layer_refuses_what_pveproxy_does() {
    let site = Site::new();
    site.call("DELETE", VM, "purge=1")
        .await
        .fails(501, "Unexpected content for method 'DELETE'");
    site.call("PATCH", VM, "")
        .await
        .fails(501, "method 'PATCH' not available");
    let post = |name, value| site.request("POST", CLONE).header(name, value);
    site.send(post("Transfer-Encoding", "chunked"), "a=b")
        .await
        .fails(501, "chunked");
    site.send(post("Content-Type", "text/plain"), "a=b")
        .await
        .fails(506, "");
    site.send(post("Content-Type", "application/json"), "")
        .await
        .fails(500, "malformed JSON string");
    site.send(site.request("POST", CLONE), vec![b'a'; 600 << 10])
        .await
        .fails(501, "for data too large");
}

#[tokio::test(start_paused = true)]
async fn unescaped_separators_cut_form_values_but_not_json() {
    let site = Site::with_vm().await;
    let put = || site.request("PUT", &format!("{VM}/config"));
    site.send(put(), "tags=a;b").await.data();
    assert_eq!(site.sim.vm(100).unwrap().get("tags"), Some("a"));
    let body = json!({ "tags": "a;b", "onboot": true, "cores": 4, "memory": 4096 }).to_string();
    site.send(put().header("Content-Type", "application/json"), body)
        .await
        .data();
    let config = site.get(&format!("{VM}/config")).await.data();
    let read = json!([
        config["tags"],
        config["onboot"],
        config["cores"],
        config["memory"]
    ]);
    assert_eq!(read, json!(["a;b", 1, 4, "4096"]));
}

#[tokio::test(start_paused = true)]
async fn the_date_follows_the_simulated_clock() {
    let site = Site::with(Config {
        epoch: 0,
        ..config()
    });
    pass(61).await;
    assert_eq!(
        site.get("/version").await.0.headers()["date"],
        "Thu, 01 Jan 1970 00:01:01 GMT"
    );
}

#[tokio::test(start_paused = true)]
async fn a_host_serves_three_calls_at_a_time() {
    let site = Site::new();
    let get = |node| site.get(node);
    let one = "/nodes/pve1/status";
    tokio::join!(get(one), get(one), get(one), get("/nodes/pve2/status"));
    assert_eq!(site.sim.now().as_millis(), 5);
    tokio::join!(get(one), get(one), get(one), get(one));
    assert_eq!(site.sim.now().as_millis(), 15);
}

#[tokio::test(start_paused = true)]
async fn a_call_goes_ahead_when_its_caller_gives_up() {
    let site = Site::new();
    let call = site.call("POST", CLONE, "newid=100");
    assert!(
        tokio::time::timeout(std::time::Duration::from_millis(1), call)
            .await
            .is_err()
    );
    pass(5).await;
    assert!(site.sim.vm(100).is_some());
}

#[test]
fn a_configuration_that_contradicts_itself_is_refused() {
    for (text, cause) in [
        ("nodes: []", "at least one node"),
        ("pools: []", "VM 9000: pool 'templates' does not exist"),
        (
            "roles: {Mine: [VM.Monitor]}",
            "invalid privilege 'VM.Monitor'",
        ),
        (
            "acls: [{path: /, who: admin@pve, role: King}]",
            "role 'King' does not exist",
        ),
        ("timing: {workers: 0}", "at least one worker"),
    ] {
        let error = Simulator::new(serde_saphyr::from_str(text).unwrap()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_are_checked_against_a_schema() {
    let schema = json!({ "/cluster/nextid": { "GET": { "parameters": { "properties": {
        "vmid": { "type": "integer", "optional": 1, "minimum": "200" },
    } } } } });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, schema.to_string()).unwrap();
    let site = Site::with(Config {
        schema: Some(file.path().into()),
        ..config()
    });
    for path in [
        "/cluster/nextid?vmid=200",
        "/cluster/nextid?vmid=100",
        "/version",
    ] {
        site.get(path).await.data();
    }
    let expected = [
        "GET /cluster/nextid: 'vmid' is below its minimum",
        "GET /version: not in the schema",
    ];
    assert_eq!(site.sim.state().violations, expected);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs PVE_API_SCHEMAS"]
async fn a_machines_life_fits_the_published_schemas() {
    let folder = std::env::var_os("PVE_API_SCHEMAS").expect("PVE_API_SCHEMAS is set");
    for (version, file) in [(Version::V8, "pve-8.4.json"), (Version::V9, "pve-9.1.json")] {
        let site = Site::with(Config {
            version,
            schema: Some(std::path::Path::new(&folder).join(file)),
            ..config()
        });
        site.ok("POST", CLONE, "newid=100&full=1&pool=capi&description=x")
            .await;
        site.ok(
            "POST",
            &format!("{VM}/config"),
            "net1=virtio,bridge=vmbr1,tag=5&memory=4096",
        )
        .await;
        site.ok("PUT", &format!("{VM}/resize"), "disk=scsi0&size=20G")
            .await;
        assert_eq!(site.sim.state().violations, [""; 0]);
        site.call("PUT", &format!("{VM}/resize"), "disk=scsi0&size=big")
            .await
            .fails(400, "regex");
        site.set("scsi1=ceph:1,model=x").await;
        assert_eq!(site.sim.state().violations.len(), 2);
    }
}

/// Each of these answers was recorded from Proxmox VE 9.2.
#[tokio::test(start_paused = true)]
async fn refusals_have_proxmoxs_status_and_message() {
    let site = Site::with_vm().await;
    for (call, status, text) in [
        (
            "POST /access/roles roleid=r&privs=VM.Nope",
            400,
            "invalid privilege 'VM.Nope'",
        ),
        (
            "POST /access/ticket username=a@pve&password=x",
            403,
            "not available with API token",
        ),
        (
            "POST /pools poolid=1st",
            500,
            "pool name must start with a letter",
        ),
        (
            "GET /cluster/nextid?vmid=5 ",
            400,
            "does not look like a valid VM ID",
        ),
        (
            "POST /nodes/pve1/qemu/7099/clone newid=101",
            500,
            "unable to find configuration file for VM 7099",
        ),
        (
            "POST /nodes/pve1/qemu vmid=101&scsi0=none:1",
            500,
            "storage 'none' does not exist",
        ),
        (
            "POST /nodes/pve1/qemu/100/config boot=order=scsi9&background_delay=5",
            500,
            "failed to update VM 100: invalid bootorder",
        ),
        (
            "POST /cluster/ha/resources sid=vm:7099",
            500,
            "'vm:7099' does not exist in cluster",
        ),
    ] {
        let words: Vec<_> = call.split(' ').collect();
        site.call(words[0], words[1], words[2])
            .await
            .fails(status, text);
    }
}
