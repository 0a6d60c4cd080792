//! What a machine's fields become: in its VM's configuration, and in the guest that boots.

use anyhow::{Context as _, Result};
use capve_bed::{Kind, Scenario, parse_yaml, wait::until};
use capve_sim::{
    config::{TEMPLATE_VMID, VM_POOL},
    faults::Action,
    guests::{Behaviour, Format, System},
};
use serde_json::{Value, json};

async fn booted(s: &Scenario<'_>, name: &str) -> Result<System> {
    s.wait_for(Kind::PROXMOX_MACHINE, name, |it| it.require("Ready"))
        .await?;
    until("the guest to boot", || async {
        let guest = s
            .site
            .sim
            .guest(s.site.vm(name)?.vmid)
            .context("it has not")?;
        guest
            .ready()
            .cloned()
            .with_context(|| format!("it is {:?}", guest.status))
    })
    .await
}

fn pool(kind: &str, name: &str, spec: &Value) -> Value {
    json!({ "apiVersion": Kind::POOL.0, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

/// Nothing ever dials these machines, which have no Node.
fn machine_with_many_fields(global_pool: &str) -> Value {
    let pool =
        |kind, name| json!([{ "apiGroup": "ipam.cluster.x-k8s.io", "kind": kind, "name": name }]);
    json!({
        "sourceNode": null,
        "templateID": null,
        "templateSelector": { "matchTags": ["Ubuntu"], "matchPolicy": "uniqueSubset" },
        "full": false,
        "snapName": "base",
        "pool": VM_POOL,
        "allowedNodes": ["pve2"],
        "vmIDRange": { "start": 4242, "end": 4242 },
        "numSockets": 2,
        "numCores": 3,
        "description": "many: fields",
        "tags": ["blue"],
        "metadataSettings": { "providerIDInjection": true },
        "network": {
            "zone": "dmz",
            "networkDevices": [
                {
                    "name": "net0", "bridge": "vmbr0", "vlan": 40, "mtu": 1400, "linkMtu": 1300, "queues": 4,
                    "routes": [{ "to": "10.0.0.0/8", "via": "127.1.0.2", "metric": 50, "table": 100 }],
                    "routingPolicy": [{ "from": "127.1.0.0/24", "table": 100, "priority": 10 }],
                },
                {
                    "name": "net1", "bridge": "vmbr1", "model": "e1000", "dnsServers": ["127.2.0.53"],
                    "ipPoolRef": pool("InClusterIPPool", "extra"),
                },
                { "name": "net2", "bridge": "vmbr1", "ipPoolRef": pool("GlobalInClusterIPPool", global_pool) },
            ],
            "vrfs": [{ "name": "vrf-ext", "table": 500, "interfaces": ["net2"], "routingPolicy": [{ "from": "127.4.0.0/24" }] }],
        },
    })
}

const NETPLAN: &str = r#"
version: 2
ethernets:
  eth0:
    addresses: [127.1.0.10/24, "2001:db8:1::10/64"]
    nameservers: { addresses: [127.1.0.53] }
    mtu: 1300
    routes:
      - { to: 0.0.0.0/0, via: 127.1.0.1, metric: 100 }
      - { to: "::/0", via: "2001:db8:1::1", metric: 100 }
      - { to: 10.0.0.0/8, via: 127.1.0.2, metric: 50, table: 100 }
    routing-policy: [{ from: 127.1.0.0/24, table: 100, priority: 10 }]
  eth1:
    addresses: [127.2.0.10/24]
    nameservers: { addresses: [127.2.0.53] }
  eth2:
    addresses: [127.3.0.10/24]
    routes: [{ to: 0.0.0.0/0, via: 127.3.0.1 }]
vrfs:
  vrf-ext:
    table: 500
    interfaces: [eth2]
    routing-policy: [{ from: 127.4.0.0/24, table: 500 }]
"#;

#[test]
fn many_fields_reach_the_vm_and_its_guest() -> Result<()> {
    Scenario::light().run(async |s| {
        let dmz = json!({
            "zone": "dmz",
            "dnsServers": ["127.1.0.53"],
            "ipv4Config": { "addresses": ["127.1.0.10"], "prefix": 24, "gateway": "127.1.0.1" },
            "ipv6Config": { "addresses": ["2001:DB8:1::10"], "prefix": 64, "gateway": "2001:db8:1::1" },
        });
        let extra = json!({ "addresses": ["127.2.0.10"], "prefix": 24 });
        let global = json!({ "addresses": ["127.3.0.10"], "prefix": 24, "gateway": "127.3.0.1" });
        s.apply_all([pool("InClusterIPPool", "extra", &extra), pool("GlobalInClusterIPPool", &s.namespace, &global)]).await?;
        s.add_cluster(json!({ "zoneConfig": [dmz] })).await?;
        s.add_machine("many", machine_with_many_fields(&s.namespace)).await?;
        let system = booted(s, "many").await?;

        let vm = s.site.vm("many")?;
        assert_eq!((vm.vmid, vm.node.as_str(), vm.pool.as_deref()), (4242, "pve2", Some(VM_POOL)));
        assert_eq!(vm.created_with["snapname"], "base");
        let config = |key| vm.get(key).unwrap();
        assert!(config("scsi0").starts_with(&format!("ceph:base-{TEMPLATE_VMID}-")), "{vm:?}");
        assert!(config("description").starts_with("many: fields\n"));
        let tags = format!("blue;capi;capve;ip_net0_127.1.0.10;tenant.{};ubuntu", s.namespace);
        assert_eq!(["sockets", "cores", "tags"].map(config), ["2", "3", &tags]);
        for (device, nic, settings) in [
            ("net0", "virtio", "bridge=vmbr0,mtu=1400,queues=4,tag=40"),
            ("net1", "e1000", "bridge=vmbr1"),
            ("net2", "virtio", "bridge=vmbr1"),
        ] {
            let mac = system.interfaces[device[3..].parse::<usize>()?].mac.to_uppercase();
            assert_eq!(config(device), format!("{nic}={mac},{settings}"));
        }

        assert_eq!(system.provider_id, vm.uuid().map(|uuid| format!("proxmox://{uuid}")));
        let document = parse_yaml(&system.files["/etc/netplan/50-cloud-init.yaml"])?.remove(0);
        let netplan = document.get("network").unwrap_or(&document);
        let mut with_expected = netplan.clone();
        json_patch::merge(&mut with_expected, &parse_yaml(NETPLAN)?[0]);
        assert_eq!(*netplan, with_expected);

        // A pool of the user's own outlives the cluster.
        s.kube.delete(Kind::MACHINE, "many").await?;
        until("the pool to be free", || s.kube.delete(Kind::POOL, "extra")).await
    })
}

#[test]
fn a_cluster_may_have_ipv6_alone() -> Result<()> {
    Scenario::light().run(async |s| {
        let ipv6 = json!({ "addresses": ["2001:db8::10"], "prefix": 64, "gateway": "fe80::1" });
        s.add_cluster(json!({ "ipv4Config": null, "ipv6Config": ipv6 }))
            .await?;
        s.add_machine("six", json!({})).await?;
        let system = booted(s, "six").await?;
        assert_eq!(
            json!([system.addresses, system.gateways]),
            json!([["2001:db8::10/64"], ["fe80::1"]])
        );
        let machine = s.provisioned("six").await?;
        let addresses = machine.items("/status/addresses").iter();
        let internal: Vec<_> = addresses
            .filter(|it| it["type"] == "InternalIP")
            .map(|it| &it["address"])
            .collect();
        assert_eq!(internal, ["2001:db8::10"]);
        Ok(())
    })
}

#[test]
fn ignition_and_talos_guests_become_ready_with_no_agent_and_no_checks_flags() -> Result<()> {
    Scenario::light().run(async |s| {
        let (vmid, behaviour) = (None, Behaviour::NoAgent);
        s.site.sim.act(Action::SetGuest { vmid, behaviour })?;
        s.add_cluster(json!({})).await?;
        let ignition = |version| {
            let config = json!({ "ignition": { "version": version } });
            json!({ "format": "ignition", "value": config.to_string() })
        };
        let guests = [
            ("flatcar", ignition("2.3.0"), Format::Ignition),
            ("coreos", ignition("3.4.0"), Format::Ignition),
            ("talos", json!({ "value": "version: v1alpha1\nmachine:\n  type: worker\n" }), Format::Talos),
        ];
        for (name, data, _) in &guests {
            let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": data });
            let [machine, mut owner] = s.machine_objects(name, &json!({}));
            owner["spec"]["bootstrap"]["dataSecretName"] = json!(name);
            s.apply_all([secret, machine, owner]).await?;
        }
        for (name, _, format) in guests {
            let system = booted(s, name).await?;
            assert_eq!((system.format, system.hostname.as_str()), (format, name));
            let machine = s.provisioned(name).await?;
            let address = json!({ "type": "InternalIP", "address": system.addresses[0].addr() });
            assert!(machine.items("/status/addresses").contains(&address));
        }
        Ok(())
    })
}
