use capve_sim::{
    Config,
    config::{ADMIN_PASSWORD, ADMIN_TOKEN, ADMIN_USER, Acl, Version},
    faults::Action,
};
use http::Request;
use serde_json::json;

use crate::site::{CLONE, Site, VM, config, pass};

const POOL_ONLY: [(&str, &str); 4] = [
    ("/pool/capi", "PVEVMAdmin"),
    ("/pool/templates", "PVETemplateUser"),
    ("/storage/ceph", "PVEDatastoreAdmin"),
    ("/sdn/zones/localnetwork/vmbr0", "PVESDNUser"),
];

fn limited(config: Config, grants: &[(&str, &str)]) -> Site {
    Site::with(config.with_token("u@pve!t", "s", grants)).as_token("u@pve!t=s")
}

#[tokio::test(start_paused = true)]
async fn a_bad_credential_gets_a_late_empty_401() {
    for version in [Version::V8, Version::V9] {
        let site = Site::with(Config {
            version,
            ..config()
        })
        .as_token(&format!("{ADMIN_TOKEN}=wrong"));
        let reply = site.get("/version").await;
        assert_eq!(
            (reply.status(), reply.reason(), reply.0.body().len()),
            (401, "Authentication failed!", 0)
        );
        assert_eq!(site.sim.now().as_secs(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ticket_needs_its_csrf_token_and_lasts_two_hours() {
    let site = Site::new();
    let log_in = async |password: &str| {
        let form = format!(
            "username={ADMIN_USER}&password={}",
            password.replace('+', "%2B").replace('=', "%3D")
        );
        site.send(Request::post("/api2/json/access/ticket"), form)
            .await
    };
    log_in("wrong").await.fails(401, "authentication failure");
    let session = log_in(ADMIN_PASSWORD).await.data();
    let ticket = session["ticket"].as_str().unwrap();
    let post =
        || Request::post("/api2/json/pools").header("Cookie", format!("PVEAuthCookie={ticket}"));
    let signed = || {
        post().header(
            "CSRFPreventionToken",
            session["CSRFPreventionToken"].as_str().unwrap(),
        )
    };
    site.send(post(), "poolid=a")
        .await
        .fails(401, "invalid csrf token");
    site.send(signed(), "poolid=a").await.data();
    log_in(ticket).await.data();
    pass(7200).await;
    site.send(signed(), "poolid=b").await.fails(401, "");
}

#[tokio::test(start_paused = true)]
async fn privileges_are_checked_before_parameters_and_existence() {
    let site = limited(config(), &[]);
    site.get(&format!("{VM}/config?x=1"))
        .await
        .fails(403, "Permission check failed (/vms/100, VM.Audit)");
    site.get("/nodes/pve1/storage/x/status")
        .await
        .fails(403, "Datastore.Audit|Datastore.AllocateSpace");
    site.get("/cluster/nextid?vmid=9000")
        .await
        .fails(400, "VM 9000 already exists");
    assert!(site.row(9000).await.is_null());
    assert!(site.get("/nodes").await.data()[0].get("maxmem").is_none());
    assert_eq!(
        site.get("/nodes/pve1/network?type=any_bridge").await.data(),
        json!([])
    );
}

#[tokio::test(start_paused = true)]
async fn a_pool_only_token_sees_its_vm_only_while_it_is_in_the_pool() {
    let site = limited(config(), &POOL_ONLY);
    assert_eq!(
        site.call("POST", CLONE, "newid=100").await.reason(),
        "Permission check failed"
    );
    let clone = site.call("POST", CLONE, "newid=100&pool=capi&full=1").await;
    pass(5).await;
    site.get(&format!("{VM}/config")).await.fails(403, "");
    assert_eq!(site.end(&clone).await, "OK");
    let row = site.row(100).await;
    assert!(row["vmid"] == 100 && row.get("pool").is_none());
    site.set("net1=virtio,bridge=vmbr1")
        .await
        .fails(403, "/sdn/zones/localnetwork/vmbr1, SDN.Use");
    assert_eq!(site.get("/cluster/tasks").await.data(), json!([]));
    site.ok("DELETE", VM, "").await;
    site.get(&format!("{VM}/config")).await.fails(403, "");
}

#[tokio::test(start_paused = true)]
async fn a_token_has_no_more_than_its_user_and_deeper_entries_replace() {
    let mut config = config().with_token(
        "u@pve!t",
        "s",
        &[("/", "PVEAuditor"), ("/vms/7", "PVESDNUser")],
    );
    config.acls.push(Acl::new("/", "u@pve!t", "Administrator"));
    let site = Site::with(config).as_token("u@pve!t=s");
    let rights = async |path: &str| {
        site.get(&format!("/access/permissions?path={path}"))
            .await
            .data()[path]
            .take()
    };
    let inherited = rights("/vms/8").await;
    assert!(inherited["VM.Audit"] == 1 && inherited.get("VM.Allocate").is_none());
    assert_eq!(
        rights("/vms/7").await,
        json!({ "SDN.Audit": 1, "SDN.Use": 1 })
    );
}

#[tokio::test(start_paused = true)]
async fn no_token_clears_a_lock() {
    let site = Site::with_vm().await;
    site.act(Action::Lock {
        vmid: 100,
        lock: "backup".into(),
    });
    site.set("name=x").await.fails(500, "VM is locked (backup)");
    site.set("delete=lock")
        .await
        .fails(500, "only root can set 'lock' config");
    site.set("name=x&skiplock=1")
        .await
        .fails(400, "Only root may use this option.");
    assert_eq!(site.task("DELETE", VM, "").await, "VM is locked (backup)");
}

#[tokio::test(start_paused = true)]
async fn the_agents_privileges_differ_by_version() {
    for (version, needed) in [
        (Version::V8, "VM.Monitor"),
        (Version::V9, "VM.GuestAgent.Unrestricted"),
    ] {
        let site = limited(
            Config {
                version,
                ..config()
            },
            &[("/", "PVEAuditor")],
        );
        site.call("POST", &format!("{VM}/agent/exec"), "command=x")
            .await
            .fails(403, needed);
    }
}
