use capve_sim::{
    Config,
    config::{Kind, VmSpec},
    faults::Action,
};
use serde_json::json;

use crate::site::{CLONE, Site, config, pass};

#[tokio::test(start_paused = true)]
async fn statistics_lag_and_outlive_their_vm() {
    let site = Site::with_vm().await;
    let fresh = json!({ "id": "qemu/100", "vmid": 100, "type": "qemu", "node": "pve1", "status": "unknown", "tags": "capi;ubuntu" });
    assert_eq!(site.row(100).await, fresh);
    site.act(Action::Start { vmid: 100 });
    pass(12).await;
    site.act(Action::Delete { vmid: 100 });
    site.act(Action::Create {
        vm: VmSpec::new(100, "pve2", "two"),
    });
    let row = site.row(100).await;
    assert_eq!(
        json!([row["node"], row["name"], row["status"]]),
        json!(["pve2", "one", "running"])
    );
    pass(12).await;
    assert_eq!(site.row(100).await["name"], "two");
}

#[tokio::test(start_paused = true)]
async fn a_dead_hosts_vms_look_alive_for_five_minutes() {
    let mut config = config();
    config.vms.push(VmSpec {
        running: true,
        kind: Kind::Container,
        ..VmSpec::new(100, "pve2", "box")
    });
    let site = Site::with(config);
    assert_eq!(site.get("/nodes/pve2/lxc").await.data()[0]["name"], "box");
    assert_eq!(site.get("/cluster/nextid").await.data(), "101");
    site.act(Action::HostReboot {
        node: "pve2".into(),
        duration: std::time::Duration::from_secs(400),
    });
    site.get("/nodes/pve2/lxc").await.fails(595, "");
    for (wait, status) in [(267, "running"), (20, "unknown"), (110, "stopped")] {
        pass(wait).await;
        assert_eq!(site.row(100).await["status"], status);
    }
}

#[tokio::test(start_paused = true)]
async fn the_task_list_has_only_finished_tasks_unless_asked() {
    let site = Site::with_vm().await;
    site.call("POST", CLONE, "newid=101").await.data();
    let archive = site.get("/nodes/pve1/tasks").await.data();
    assert_eq!(archive.as_array().unwrap().len(), 1);
    assert_eq!(
        json!([
            archive[0]["status"],
            archive[0]["user"],
            archive[0]["tokenid"]
        ]),
        json!(["OK", "admin@pve", "admin"])
    );
    let all = site
        .get("/nodes/pve1/tasks?source=all&vmid=9000&typefilter=qmclone&limit=1")
        .await
        .json();
    assert_eq!(
        json!([
            all["total"],
            all["data"][0]["status"],
            all["data"][0]["user"]
        ]),
        json!([2, "RUNNING", "admin@pve!admin"])
    );
    let status = format!(
        "/nodes/pve1/tasks/{}/status",
        all["data"][0]["upid"].as_str().unwrap()
    );
    assert_eq!(site.get(&status).await.data()["status"], "running");
    pass(3).await;
    assert_eq!(site.get(&status).await.data()["exitstatus"], "OK");
}

#[tokio::test(start_paused = true)]
async fn installations_have_different_root_cas() {
    let root = async |name: &str| {
        let site = Site::with(Config {
            name: name.into(),
            ..config()
        });
        site.get("/nodes/pve1/certificates/info").await.data()[0]["fingerprint"].take()
    };
    assert_eq!(root("a").await, root("a").await);
    assert_ne!(root("a").await, root("b").await);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_vms_are_listed_unpaged() {
    let site = Site::with(config().with_nodes(20));
    site.act(Action::CreateMany {
        first_vmid: 5000,
        count: 7000,
    });
    assert_eq!(
        site.get("/cluster/resources?type=vm")
            .await
            .data()
            .as_array()
            .unwrap()
            .len(),
        7001
    );
    assert_eq!(
        site.get("/nodes/pve20/qemu")
            .await
            .data()
            .as_array()
            .unwrap()
            .len(),
        350
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_for_a_host_that_is_away_fails_late() {
    let site = Site::new();
    site.act(Action::HostUnreachable {
        node: "pve2".into(),
    });
    site.get("/nodes/pve2/qemu")
        .await
        .fails(595, "Connection timed out");
    assert_eq!(site.sim.now().as_secs(), 23);
}
