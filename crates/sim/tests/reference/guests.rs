use capve_sim::{
    config::Network,
    faults::Action,
    guests::{Behaviour, Format, Guest, Status, System},
};
use serde_json::{Value, json};

use crate::site::{Site, VM, pass};

const META_DATA: (&str, &str) = (
    "meta-data",
    "instance-id: abc\nlocal-hostname: one\nprovider-id: proxmox://abc\n",
);
const NETWORK: &str = "network:\n  version: 2\n  ethernets:\n    eth0:\n      match:\n        macaddress: '52:54:00:12:34:56'\n      \
    addresses: [10.0.0.5/24]\n      routes: [{to: 0.0.0.0/0, via: 10.0.0.1}]\n";
const USER_DATA: &str = "## template: jinja\n#cloud-config\nwrite_files:\n- path: /id\n  content: '{{ ds.meta_data.provider_id }}'\n";
/// Vendor-data whose second part sets `manual_cache_clean`.
const MULTIPART: &str = "Content-Type: multipart/mixed;\r\n boundary=\"B\"\r\nMIME-Version: 1.0\r\n\r\n\
    --B\r\nContent-Type: text/x-shellscript\r\n\r\n#!/bin/sh\r\n\r\ntrue\r\n\
    --B\r\nContent-Type: text/cloud-config\r\nContent-Transfer-Encoding: base64\r\n\r\n\
    I2Nsb3VkLWNvbmZpZwptYW51YWxfY2Fj\r\naGVfY2xlYW46IHRydWUK\r\n--B--\r\n";

/// A Joliet image whose two descriptors share one directory.
fn iso(label: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let record = |sector: usize, length: usize, name: &str| {
        let name: Vec<_> = name.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let mut record = vec![0; 33];
        record[0] = u8::try_from(34 + name.len()).unwrap();
        record[2..6].copy_from_slice(&u32::try_from(sector).unwrap().to_le_bytes());
        record[10..14].copy_from_slice(&u32::try_from(length).unwrap().to_le_bytes());
        record[32] = u8::try_from(name.len()).unwrap();
        [record, name, vec![0]].concat()
    };
    let mut image = vec![0; (20 + files.len()) * 2048];
    let mut put = |at: usize, bytes: &[u8]| image[at..at + bytes.len()].copy_from_slice(bytes);
    for (sector, kind) in [(16, 1), (17, 2), (18, 255)] {
        put(sector * 2048, &[&[kind], &b"CD001"[..]].concat());
        put(sector * 2048 + 40, label.as_bytes());
        put(sector * 2048 + 88, b"%/E");
        put(sector * 2048 + 156, &record(19, 2048, ""));
    }
    let mut directory = Vec::new();
    for (sector, (name, content)) in (20..).zip(files) {
        directory.extend(record(sector, content.len(), name));
        put(sector * 2048, content.as_bytes());
    }
    put(19 * 2048, &directory);
    image
}

fn seed(user_data: &str, network: &str) -> Vec<u8> {
    iso(
        "cidata",
        &[
            META_DATA,
            ("user-data", user_data),
            ("network-config", network),
        ],
    )
}

async fn start(image: Vec<u8>) -> Site {
    let site = Site::with_vm().await;
    site.put_iso("isos", image);
    site.set("ide2=isos:iso/seed.iso,media=cdrom&net0=virtio=52:54:00:12:34:56,bridge=vmbr0")
        .await
        .data();
    assert_eq!(site.power("start", "").await, "OK");
    site
}

async fn settled(site: &Site) -> Guest {
    pass(60).await;
    site.sim.guest(100).unwrap()
}

async fn cloud_init_status(site: &Site) -> Value {
    let started = site
        .call(
            "POST",
            &format!("{VM}/agent/exec"),
            "command=cloud-init&command=status",
        )
        .await
        .data();
    let ended = site
        .get(&format!("{VM}/agent/exec-status?pid={}", started["pid"]))
        .await
        .data();
    json!([ended["exitcode"], ended["out-data"]])
}

#[tokio::test(start_paused = true)]
async fn a_guest_boots_from_its_seed() {
    let site = start(seed(USER_DATA, NETWORK)).await;
    site.call("POST", &format!("{VM}/agent/ping"), "")
        .await
        .fails(500, "QEMU guest agent is not running");
    pass(16).await;
    assert_eq!(
        cloud_init_status(&site).await,
        json!([0, "status: running\n"])
    );
    let success = format!("{VM}/agent/file-read?file=/run/cluster-api/bootstrap-success.complete");
    site.get(&success).await.fails(500, "No such file");

    let guest = settled(&site).await;
    let system = guest.ready().unwrap();
    let found = json!([
        system.hostname,
        system.addresses,
        system.gateways,
        system.files["/id"]
    ]);
    assert_eq!(
        found,
        json!(["one", ["10.0.0.5/24"], ["10.0.0.1"], "proxmox://abc"])
    );
    let paths: Vec<_> = system.files.keys().collect();
    assert_eq!(paths, ["/etc/netplan/50-cloud-init.yaml", "/id"]);
    assert_eq!(cloud_init_status(&site).await, json!([0, "status: done\n"]));
    site.get(&success).await.data();
    let nics = site
        .get(&format!("{VM}/agent/network-get-interfaces"))
        .await
        .data();
    assert_eq!(
        nics["result"][1]["ip-addresses"][0]["ip-address"],
        "10.0.0.5"
    );
}

#[tokio::test(start_paused = true)]
async fn a_wrong_seed_boots_nothing() {
    let good = seed(USER_DATA, NETWORK);
    for (image, cause) in [
        (iso("other", &[META_DATA]), "label cidata"),
        (good[..good.len() - 2048].to_vec(), "ISO 9660"),
        (iso("CIDATA", &[META_DATA]), "no user-data"),
        (seed("hello", NETWORK), "neither"),
        (
            seed(USER_DATA, &NETWORK.replace(":56", ":57")),
            "no NIC that matches",
        ),
        (seed(USER_DATA, &NETWORK.replace('\'', "")), "is a number"),
        (seed(USER_DATA, &NETWORK.replace("/24", "")), "prefix"),
        (
            seed(USER_DATA, &NETWORK.replace("/24", "/32")),
            "not on-link",
        ),
    ] {
        let guest = settled(&start(image).await).await;
        assert!(
            matches!(&guest.status, Status::Failed(text) if text.contains(cause)),
            "{cause}: {guest:?}"
        );
        assert!(guest.system.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_key_degrades_the_run() {
    let site = start(seed(&USER_DATA.replace("provider_id", "zone"), NETWORK)).await;
    assert_eq!(
        settled(&site).await.ready().unwrap().files["/id"],
        "CI_MISSING_JINJA_VAR/zone"
    );
    assert_eq!(cloud_init_status(&site).await, json!([2, "status: done\n"]));
}

#[tokio::test(start_paused = true)]
async fn a_reboot_without_the_seed_keeps_the_address_only_with_vendor_data() {
    for (vendor_data, addresses) in [
        ("", 0),
        ("#cloud-config\nmanual_cache_clean: true\n", 1),
        (
            "#!/bin/sh\necho 'manual_cache_clean: true' > /etc/cloud/cloud.cfg.d/9.cfg\n",
            1,
        ),
        (
            "#!/bin/sh\necho 'manual_cache_clean: true' > /etc/9.cfg\n",
            0,
        ),
        (MULTIPART, 1),
        (&MULTIPART.replace("base64", "7bit"), 0),
    ] {
        let files = [
            META_DATA,
            ("user-data", USER_DATA),
            ("network-config", NETWORK),
            ("vendor-data", vendor_data),
        ];
        let site = start(iso("cidata", &files)).await;
        settled(&site).await;
        site.set("ide2=none,media=cdrom").await.data();
        site.act(Action::Reboot { vmid: 100 });
        assert_eq!(
            settled(&site).await.system.unwrap().addresses.len(),
            addresses
        );
    }
}

#[tokio::test(start_paused = true)]
async fn ignition_and_talos_boot_too() {
    let file = |path, source| json!({ "path": path, "filesystem": "root", "contents": { "source": source } });
    let unit = "[Match]\nMACAddress=52:54:00:12:34:56\n[Address]\nAddress=10.0.0.5/24\n[Route]\nGateway=10.0.0.1\n";
    let ignition = json!({
        "ignition": { "version": "2.3.0" },
        "storage": { "files": [
            file("/etc/hostname", "data:;base64,b25l"),
            file("/etc/proxmox-env", "data:,COREOS_CUSTOM_INSTANCE_ID%3Dabc"),
        ] },
        "networkd": { "units": [{ "name": "00-eth0.network", "contents": unit }] },
    })
    .to_string();
    let talos = "version: v1alpha1\nmachine: {type: worker}\n---\nkind: Other\n";
    for (user_data, format) in [
        (ignition.as_str(), Format::Ignition),
        (talos, Format::Talos),
    ] {
        let site = start(seed(user_data, NETWORK)).await;
        let system = settled(&site).await.system.unwrap();
        let found = json!([
            system.format,
            system.hostname,
            system.instance_id,
            system.addresses,
            system.gateways
        ]);
        assert_eq!(
            found,
            json!([format, "one", "abc", ["10.0.0.5/24"], ["10.0.0.1"]])
        );
        let exec = site
            .call(
                "POST",
                &format!("{VM}/agent/exec"),
                "command=cloud-init&command=status",
            )
            .await;
        exec.fails(500, "No such file");
    }
    let without_networkd = start(seed(&ignition.replace("2.3.0", "3.3.0"), NETWORK)).await;
    assert!(settled(&without_networkd).await.system.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_guest_can_be_made_to_misbehave() {
    let site = start(seed(USER_DATA, NETWORK)).await;
    let behave = |behaviour| {
        site.act(Action::SetGuest {
            vmid: None,
            behaviour,
        });
    };
    behave(Behaviour::Failed);
    assert!(settled(&site).await.ready().is_none());
    assert_eq!(
        cloud_init_status(&site).await,
        json!([1, "status: error\n"])
    );
    let status = format!("{VM}/agent/file-read?file=/run/cloud-init/status.json");
    assert!(
        site.get(&status).await.data()["content"]
            .as_str()
            .unwrap()
            .contains("bootstrap command failed")
    );
    behave(Behaviour::NoExec);
    site.get(&status).await.fails(500, "has been disabled");
    behave(Behaviour::NoAgent);
    site.get(&status)
        .await
        .fails(500, "QEMU guest agent is not running");
}

fn serve_addresses(site: &Site, dhcp4: &str) {
    let network = Network {
        dhcp4: dhcp4.parse().ok(),
        dhcp6: "2001:db8:1::/64".parse().ok(),
        slaac: "2001:db8:2::/64".parse().ok(),
    };
    site.act(Action::SetNetwork {
        bridge: "vmbr0".into(),
        network,
    });
}

fn asking(settings: &str) -> Vec<u8> {
    seed(
        USER_DATA,
        &format!("version: 2\nethernets:\n  ens18: {{{settings}}}\n"),
    )
}

#[tokio::test(start_paused = true)]
async fn a_nic_gets_the_kinds_of_address_that_it_asks_for() {
    let ignition = |settings: &str| {
        let file = |path, source| json!({ "path": path, "filesystem": "root", "contents": { "source": source } });
        let unit = format!("[Match]\nMACAddress=52:54:00:12:34:56\n[Network]\n{settings}\n");
        let config = json!({
            "ignition": { "version": "2.3.0" },
            "storage": { "files": [file("/etc/hostname", "data:,one"), file("/etc/proxmox-env", "data:,COREOS_CUSTOM_INSTANCE_ID%3Dabc")] },
            "networkd": { "units": [{ "name": "0.network", "contents": unit }] },
        });
        seed(&config.to_string(), "")
    };
    let (four, six) = ("192.0.2.128/24", "2001:db8:1:0:8000::/128");
    let slaac = "2001:db8:2:0:5054:ff:fe12:3456/64";
    for (image, expected) in [
        (asking("dhcp4: true, accept-ra: false"), json!([four])),
        (asking("dhcp4: true"), json!([four, slaac])),
        (asking("dhcp6: true, accept-ra: false"), json!([six])),
        (asking("accept-ra: true"), json!([slaac])),
        (ignition("DHCP=ipv4\nIPv6AcceptRA=no"), json!([four])),
        (ignition("DHCP=yes"), json!([four, six, slaac])),
        (ignition("DHCP=no\nIPv6AcceptRA=yes"), json!([slaac])),
    ] {
        let site = start(image).await;
        serve_addresses(&site, "192.0.2.0/24");
        assert_eq!(
            json!(settled(&site).await.ready().unwrap().addresses),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_outlasts_a_reboot_but_not_a_renumbering() {
    let site = start(asking("dhcp4: true, accept-ra: false")).await;
    let shown = async || {
        settled(&site).await;
        let nics = site
            .get(&format!("{VM}/agent/network-get-interfaces"))
            .await
            .data();
        let rows = nics["result"][1]["ip-addresses"].as_array().unwrap().iter();
        rows.map(|row| row["ip-address"].clone())
            .collect::<Vec<_>>()
    };
    let link_local = "fe80::5054:ff:fe12:3456";
    assert_eq!(shown().await, [link_local]);
    assert!(site.sim.act(Action::Renumber { vmid: 100 }).is_err());
    serve_addresses(&site, "192.0.2.0/24");
    assert_eq!(shown().await, ["192.0.2.128", link_local]);
    site.act(Action::Reboot { vmid: 100 });
    assert_eq!(shown().await, ["192.0.2.128", link_local]);
    site.act(Action::Renumber { vmid: 100 });
    assert_eq!(shown().await, ["192.0.2.129", link_local]);
}

#[tokio::test(start_paused = true)]
async fn the_seed_is_found_on_any_bus_that_the_kernel_has() {
    for (behaviour, machine, slot, found) in [
        (Behaviour::Ok, "q35", "ide2", true),
        (Behaviour::Ok, "pc", "sata0", true),
        (Behaviour::NoAhci, "pc", "ide2", true),
        (Behaviour::NoAhci, "q35", "scsi1", true),
        (Behaviour::NoAhci, "q35", "ide2", false),
        (Behaviour::NoAhci, "pc", "sata0", false),
    ] {
        let site = Site::with_vm().await;
        site.act(Action::SetGuest {
            vmid: None,
            behaviour,
        });
        site.put_iso("isos", asking("dhcp4: true"));
        site.set(&format!(
            "machine={machine}&{slot}=isos:iso/seed.iso,media=cdrom"
        ))
        .await
        .data();
        site.power("start", "").await;
        assert_eq!(
            settled(&site).await.ready().is_some(),
            found,
            "{machine} {slot}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_external_guest_is_shown_its_hardware_and_is_silent_until_it_is_reported() {
    let image = seed(USER_DATA, NETWORK);
    let site = start(image.clone()).await;
    let status = "/run/cloud-init/status.json";
    let mut system = System::new(Format::CloudConfig, "real".into(), "abc".into(), None);
    system.files.insert(status.into(), "its own".into());
    assert!(site.sim.report_boot(100, system.clone()).is_err());

    site.act(Action::SetGuest {
        vmid: None,
        behaviour: Behaviour::External,
    });
    pass(60).await;
    assert_eq!(site.sim.guest(100), None);
    let hardware = site.sim.hardware(100).unwrap();
    assert_eq!(site.sim.vm(100).unwrap().uuid(), Some(&*hardware.uuid));
    assert_eq!(hardware.nics[0].mac, "52:54:00:12:34:56");
    assert_eq!(hardware.discs["ide2"].as_deref(), Some(&*image));

    site.sim.report_boot(100, system.clone()).unwrap();
    assert_eq!(site.sim.guest(100).unwrap().ready(), Some(&system));
    let read = format!("{VM}/agent/file-read?file={status}");
    assert_eq!(site.get(&read).await.data()["content"], "its own");

    site.set("ide2=none,media=cdrom").await.data();
    assert_eq!(site.sim.hardware(100).unwrap().discs["ide2"], None);
    assert_eq!(site.power("stop", "").await, "OK");
    assert!(site.sim.hardware(100).is_none());
}
