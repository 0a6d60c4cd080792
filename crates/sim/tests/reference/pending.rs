use capve_sim::{
    faults::{Action, Fault, Rule},
    guests::Behaviour,
};
use serde_json::json;

use crate::site::{Site, VM};

async fn running(form: &str) -> Site {
    let site = Site::with_vm().await;
    site.set(form).await.data();
    assert_eq!(site.power("start", "").await, "OK");
    site
}

fn pending(site: &Site) -> Vec<String> {
    site.sim.vm(100).unwrap().pending.into_keys().collect()
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_cannot_be_plugged_waits_for_a_stop_and_cannot_grow() {
    for (hotplug, slot) in [("1", "sata1"), ("1", "ide1"), ("0", "scsi1")] {
        let site = running(&format!("hotplug={hotplug}")).await;
        site.set(&format!("{slot}=ceph:1")).await.data();
        let rows = site.get(&format!("{VM}/pending")).await.data();
        let row = json!({ "key": slot, "pending": "ceph:vm-100-disk-1,size=1G" });
        assert!(rows.as_array().unwrap().contains(&row), "{rows}");
        let (resize, grow) = (format!("{VM}/resize"), format!("disk={slot}&size=2G"));
        let end = site.task("PUT", &resize, &grow).await;
        assert_eq!(end, format!("disk '{slot}' does not exist"));

        site.power("stop", "").await;
        assert!(pending(&site).is_empty());
        site.ok("PUT", &resize, &grow).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reverted_disk_becomes_unused() {
    let site = running("hotplug=0").await;
    site.set("scsi1=ceph:1&cores=4").await.data();
    site.set("revert=scsi1").await.data();
    assert_eq!(pending(&site), ["cores"]);
    let vm = site.sim.vm(100).unwrap();
    assert_eq!(vm.get("unused0"), Some("ceph:vm-100-disk-1"));
}

#[tokio::test(start_paused = true)]
async fn memory_that_the_guest_keeps_stays_pending_until_it_is_sent_again() {
    let site = running("hotplug=memory&numa=1&memory=4096").await;
    let set_guest = |behaviour| {
        site.act(Action::SetGuest {
            vmid: Some(100),
            behaviour,
        });
    };
    let maxmem = async || site.get(&format!("{VM}/status/current")).await.data()["maxmem"].take();
    set_guest(Behaviour::KeepsMemory);
    site.set("memory=2048")
        .await
        .fails(400, "dimm5: error unplug memory module");
    set_guest(Behaviour::Ok);
    site.set("name=two").await.data();
    assert_eq!(
        (pending(&site), maxmem().await),
        (vec!["memory".into()], json!(4_u64 << 30))
    );
    site.set("memory=2048").await.data();
    assert_eq!(
        (pending(&site), maxmem().await),
        (vec![], json!(2_u64 << 30))
    );
}

#[tokio::test(start_paused = true)]
async fn an_update_that_fails_halfway_leaves_a_key_pending() {
    let site = running("hotplug=memory,cpu&numa=1").await;
    site.sim.inject(Rule::new(Fault::TaskFails).times(1));
    let end = site
        .task("POST", &format!("{VM}/config"), "memory=4096&vcpus=1")
        .await;
    assert_eq!(
        (end.as_str(), pending(&site).len()),
        ("Input/output error", 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_pending_boot_order_keeps_a_drive_that_is_being_deleted() {
    let site = running("hotplug=1").await;
    site.set("scsi2=none,media=cdrom").await.data();
    site.set("delete=scsi2").await.data();
    let shown = site.get(&format!("{VM}/config")).await.data();
    assert!(shown["boot"] == "order=scsi0;scsi2" && shown.get("scsi2").is_none());
}
