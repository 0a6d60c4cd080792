use std::{collections::BTreeSet, fs, process::Command};

use capve_seed::{Address, Bootstrap, Format, Instance, Network, Nic, Seed};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::clusterctl::{Objects, Release, items};

const COMMON: &str = "KUBERNETES_VERSION CONTROL_PLANE_ENDPOINT_IP NODE_IP_RANGES IP_PREFIX GATEWAY \
    DNS_SERVERS BRIDGE PROXMOX_SOURCENODE TEMPLATE_VMID BOOT_VOLUME_DEVICE VM_SSH_KEYS";

const LOAD_BALANCER: &str = "LOAD_BALANCER_MACHINE_COUNT NODE_IPV6_RANGES IPV6_GATEWAY \
    SECONDARY_BRIDGE SECONDARY_IP_RANGES SECONDARY_IP_PREFIX EXT_SERVICE_BRIDGE LB_BGP_IPV4_RANGES \
    LB_BGP_IPV6_RANGE LB_BGP_IPV4_PREFIX LB_BGP_IPV6_PREFIX METALLB_IPV4_ASN METALLB_IPV4_RANGE \
    METALLB_IPV4_BGP_SECRET METALLB_IPV4_BGP_PEER METALLB_IPV4_BGP_PEER2 METALLB_IPV4_BGP_PEER_ASN \
    METALLB_IPV4_BGP_PEER2_ASN METALLB_IPV6_ASN METALLB_IPV6_RANGE METALLB_IPV6_BGP_SECRET \
    METALLB_IPV6_BGP_PEER METALLB_IPV6_BGP_PEER2 METALLB_IPV6_BGP_PEER_ASN METALLB_IPV6_BGP_PEER2_ASN";

/// Each flavor, the variables that it requires besides the common ones, and those that it does not.
/// Users' scripts rely on these.
const REQUIRED: [(&str, &str, &str); 15] = [
    ("default", "", ""),
    (
        "auto-image",
        "TEMPLATE_TAGS",
        "PROXMOX_SOURCENODE TEMPLATE_VMID",
    ),
    (
        "blueprint",
        "PROXMOX_SITE",
        "CONTROL_PLANE_ENDPOINT_IP NODE_IP_RANGES IP_PREFIX GATEWAY DNS_SERVERS BRIDGE \
         PROXMOX_SOURCENODE TEMPLATE_VMID BOOT_VOLUME_DEVICE VM_SSH_KEYS",
    ),
    ("calico", "", ""),
    ("cilium", "", "BOOT_VOLUME_DEVICE"),
    ("cilium-load-balancer", LOAD_BALANCER, "BOOT_VOLUME_DEVICE"),
    (
        "dual-stack",
        "NODE_IPV6_RANGES IPV6_PREFIX IPV6_GATEWAY",
        "",
    ),
    (
        "external-creds",
        "PROXMOX_URL PROXMOX_TOKEN PROXMOX_SECRET",
        "",
    ),
    ("flatcar", "", ""),
    ("identity", "", ""),
    (
        "image",
        "IMAGE_URL IMAGE_CHECKSUM",
        "CONTROL_PLANE_ENDPOINT_IP PROXMOX_SOURCENODE TEMPLATE_VMID BOOT_VOLUME_DEVICE",
    ),
    (
        "multiple-vlans",
        "SECONDARY_BRIDGE SECONDARY_IP_RANGES SECONDARY_IP_PREFIX SECONDARY_GATEWAY",
        "",
    ),
    ("proxmox-labels", "", ""),
    ("talos", "TALOS_VERSION TALOS_CCM_MANIFEST", "VM_SSH_KEYS"),
    ("topology", "", ""),
];

/// What a flavor refers to and does not hold: the platform's pool, and a Secret that capve writes.
const MADE_ELSEWHERE: [[&str; 3]; 2] = [
    ["blueprint", "GlobalInClusterIPPool", "nodes"],
    ["identity", "Secret", "demo-proxmox-identity"],
];

fn kubeadm_config(objects: &Objects) -> &Value {
    &objects.get("KubeadmControlPlane", "demo-control-plane")["spec"]["kubeadmConfigSpec"]
}

fn written_file<'a>(objects: &'a Objects, path: &str) -> &'a str {
    let file = items(&kubeadm_config(objects)["files"])
        .iter()
        .find(|file| file["path"] == path);
    file.unwrap()["content"].as_str().unwrap()
}

#[test]
fn each_flavor_requires_exactly_its_documented_variables() {
    assert_eq!(
        xtask::flavors().unwrap(),
        REQUIRED.map(|(flavor, ..)| flavor)
    );
    let release = Release::new();
    for (flavor, more, fewer) in REQUIRED {
        let complaint = release.generate_cluster(flavor, &[]).unwrap_err();
        let missing = complaint
            .split(['[', ']'])
            .nth(1)
            .unwrap_or_else(|| panic!("{complaint}"));
        let expected = COMMON.split(' ').filter(|name| !fewer.contains(name));
        let expected: BTreeSet<_> = expected.chain(more.split_whitespace()).collect();
        assert_eq!(
            missing.split(", ").collect::<BTreeSet<_>>(),
            expected,
            "{flavor}"
        );
    }
}

#[test]
fn each_flavor_holds_what_it_refers_to_and_uses_only_meta_data_that_a_seed_has() {
    let release = Release::new();
    let keys = meta_data_keys();
    for flavor in xtask::flavors().unwrap() {
        let objects = release.cluster(&flavor, &[]);
        objects.get("Cluster", "demo");
        for value in objects.descendants() {
            // ConfigMaps with a CNI are the user's to supply.
            if let (Some(kind), Some(name)) = (value["kind"].as_str(), value["name"].as_str())
                && kind != "ConfigMap"
                && !MADE_ELSEWHERE.contains(&[&flavor, kind, name])
            {
                objects.get(kind, name);
            }
            for rest in value
                .as_str()
                .unwrap_or_default()
                .split("ds.meta_data.")
                .skip(1)
            {
                let key = rest.split(' ').next().unwrap();
                assert!(
                    keys.contains(key),
                    "{flavor} uses {key}; a seed has {keys:?}"
                );
            }
        }
    }
}

/// As cloud-init's templates spell them.
fn meta_data_keys() -> BTreeSet<String> {
    let address = Address {
        address: "192.0.2.10/24".parse().unwrap(),
        gateway: "192.0.2.1".parse().ok(),
        metric: None,
        primary: true,
    };
    let nic = Nic {
        addresses: vec![address],
        ..Nic::new("net0", [2; 6].into())
    };
    let instance = Instance {
        proxmox_node: Some("pve1".to_owned()),
        zone: Some("default".to_owned()),
        ..Instance::new(uuid::Uuid::nil(), "demo")
    };
    let bootstrap = Bootstrap::new(Format::CloudConfig, b"#cloud-config".to_vec()).unwrap();
    let seed = Seed::render(
        &instance,
        &Network::new(vec![nic], vec![]).unwrap(),
        &bootstrap,
    )
    .unwrap();
    let (_, meta_data) = seed.files().find(|(name, _)| *name == "meta-data").unwrap();
    let meta_data: serde_json::Map<String, Value> = serde_saphyr::from_slice(meta_data).unwrap();
    meta_data.keys().map(|key| key.replace('-', "_")).collect()
}

#[test]
fn the_default_flavor_has_the_sizes_and_names_of_capmox() {
    let objects = Release::new().cluster("default", &[]);
    objects.get("MachineDeployment", "demo-workers");
    for name in ["demo-control-plane", "demo-worker"] {
        assert_eq!(
            objects.get("ProxmoxMachineTemplate", name)["spec"]["template"]["spec"],
            json!({
                "sourceNode": "pve1", "templateID": 9000, "full": true, "format": "qcow2",
                "numSockets": 2, "numCores": 4, "memoryMiB": 16384,
                "disks": { "bootVolume": { "disk": "scsi0", "sizeGb": 100 } },
                "network": { "networkDevices": [{ "name": "net0", "bridge": "vmbr0", "model": "virtio" }] },
            })
        );
    }
    assert_eq!(
        items(&kubeadm_config(&objects)["users"][0]["sshAuthorizedKeys"]).len(),
        2
    );
}

fn networks(objects: &Objects, purpose: &str) -> Vec<IpNet> {
    let blocks = &objects.get("Cluster", "demo")["spec"]["clusterNetwork"][purpose]["cidrBlocks"];
    serde_json::from_value(blocks.clone()).unwrap_or_else(|_| panic!("{purpose}: {blocks}"))
}

#[test]
fn no_flavors_default_networks_overlap_a_common_lan() {
    let lans = "192.168.0.0/16 172.16.0.0/12 10.0.0.0/10 10.100.0.0/14 100.64.0.0/10 \
                192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 2001:db8::/32 fd00::/16";
    let release = Release::new();
    for flavor in xtask::flavors().unwrap() {
        let objects = release.cluster(&flavor, &[]);
        let mut taken: Vec<IpNet> = lans.split(' ').map(|lan| lan.parse().unwrap()).collect();
        for purpose in ["pods", "services"] {
            for own in networks(&objects, purpose) {
                let overlaps = |other: &&IpNet| other.contains(&own) || own.contains(*other);
                assert_eq!(taken.iter().find(overlaps), None, "{flavor}: {own}");
                taken.push(own);
            }
        }
    }
}

#[test]
fn the_network_variables_set_the_cluster_and_nothing_else_such_as_a_class() {
    let chosen = [
        ("POD_CIDR", "172.20.0.0/16"),
        ("POD_IPV6_CIDR", "fd01::/56"),
        ("SERVICE_CIDR", "172.21.0.0/16"),
        ("SERVICE_IPV6_CIDR", "fd02::/112"),
    ];
    let wanted = chosen.map(|(_, network)| network.parse::<IpNet>().unwrap());
    let release = Release::new();
    for flavor in xtask::flavors().unwrap() {
        let objects = release.cluster(&flavor, &chosen);
        let families = if flavor == "dual-stack" { 2 } else { 1 };
        assert_eq!(networks(&objects, "pods"), wanted[..families], "{flavor}");
        assert_eq!(networks(&objects, "services"), wanted[2..][..families]);
        for object in objects.0.iter().filter(|it| it["kind"] != "Cluster") {
            let text = object.to_string();
            assert!(!chosen.iter().any(|(_, network)| text.contains(network)));
            assert!(!text.contains("cidrBlocks"), "{flavor}: {text}");
        }
    }
}

#[test]
fn dual_stack_gives_every_node_a_pod_range_and_an_address_of_each_family() {
    let objects = Release::new().cluster("dual-stack", &[]);
    // These are the ranges that kube-controller-manager hands to a Node.
    let room: Vec<_> = (networks(&objects, "pods").iter().zip([24, 64]))
        .map(|(network, per_node)| network.subnets(per_node).unwrap().count())
        .collect();
    assert_eq!(room, [256, 256]);

    let both = json!({
        "name": "node-ip",
        "value": "{{ ds.meta_data.ipv4_address }},{{ ds.meta_data.ipv6_address }}",
    });
    let registered: Vec<_> = (objects.descendants().into_iter())
        .filter_map(|value| value.get("kubeletExtraArgs"))
        .map(|flags| items(flags).contains(&both))
        .collect();
    assert_eq!(registered, [true; 3]);
}

#[test]
fn a_machines_node_is_deleted_however_long_the_endpoint_takes_to_move() {
    let release = Release::new();
    for flavor in xtask::flavors().unwrap() {
        let objects = release.cluster(&flavor, &[]);
        let mut checked = 0;
        for (kind, machines) in [
            ("KubeadmControlPlane", "/spec/machineTemplate/spec"),
            ("MachineDeployment", "/spec/template/spec"),
            ("ClusterClass", "/spec/controlPlane"),
            ("ClusterClass", "/spec/workers/machineDeployments/0"),
        ] {
            for object in objects.of_kind(kind) {
                let limit = format!("{machines}/deletion/nodeDeletionTimeoutSeconds");
                assert_eq!(object.pointer(&limit), Some(&json!(0)), "{flavor}: {kind}");
                checked += 1;
            }
        }
        assert_ne!(checked, 0, "{flavor}");
    }
}

#[test]
fn kube_vip_is_the_release_that_reads_these_settings() {
    // Check the names against its `pkg/kubevip/config_envvar.go` before changing the release.
    let image = "ghcr.io/kube-vip/kube-vip:v1.2.3";
    let settings = "address port vip_interface cp_enable vip_arp vip_leaderelection \
                    vip_leaseduration vip_renewdeadline vip_retryperiod";
    let objects = Release::new().cluster("default", &[]);
    let manifest = written_file(&objects, "/etc/kubernetes/manifests/kube-vip.yaml");
    let container = &Objects::parse(manifest).0[0]["spec"]["containers"][0];
    assert_eq!(container["image"], image);
    let names: Vec<_> = items(&container["env"])
        .iter()
        .map(|it| &it["name"])
        .collect();
    assert_eq!(names, settings.split(' ').collect::<Vec<_>>());
}

#[test]
fn kube_vip_uses_the_super_admin_only_on_the_first_machine_of_a_recent_cluster() {
    let objects = Release::new().cluster("default", &[("VIP_NETWORK_INTERFACE", "ens18")]);
    for (kind, kubeadm_help, kubeconfig) in [
        (
            "InitConfiguration",
            "super-admin",
            "/etc/kubernetes/super-admin.conf",
        ),
        ("InitConfiguration", "admin", "/etc/kubernetes/admin.conf"),
        (
            "JoinConfiguration",
            "super-admin",
            "/etc/kubernetes/admin.conf",
        ),
    ] {
        let root = tempfile::tempdir().unwrap();
        let manifest = root.path().join("etc/kubernetes/manifests/kube-vip.yaml");
        fs::create_dir_all(manifest.parent().unwrap()).unwrap();
        fs::write(
            &manifest,
            written_file(&objects, "/etc/kubernetes/manifests/kube-vip.yaml"),
        )
        .unwrap();
        fs::write(
            root.path().join("etc/kubeadm.yml"),
            format!("kind: {kind}\n"),
        )
        .unwrap();
        let script = written_file(&objects, "/etc/kube-vip-prepare.sh").replace(" /", " ./");
        let script = format!("kubeadm() {{ echo {kubeadm_help}; }}\n{script}");
        let status = Command::new("sh")
            .current_dir(root.path())
            .args(["-c", &script])
            .status();
        assert!(status.unwrap().success());

        let pod = &Objects::parse(&fs::read_to_string(manifest).unwrap()).0[0]["spec"];
        assert_eq!(pod["volumes"][0]["hostPath"]["path"], kubeconfig);
        let container = &pod["containers"][0];
        assert_eq!(
            container["volumeMounts"][0]["mountPath"],
            "/etc/kubernetes/admin.conf"
        );
        for (name, value) in [("address", "192.0.2.9"), ("vip_interface", "ens18")] {
            assert!(items(&container["env"]).contains(&json!({ "name": name, "value": value })));
        }
    }
}

#[test]
fn the_image_flavor_leaves_the_endpoint_to_the_seed_and_topology_labels_to_proxmox_plugins() {
    let objects = Release::new().cluster("image", &[]);
    let cluster = &objects.get("ProxmoxCluster", "demo")["spec"];
    assert_eq!(cluster.get("controlPlaneEndpoint"), None);

    let manifest = written_file(&objects, "/etc/kubernetes/manifests/kube-vip.yaml");
    let pod = &Objects::parse(manifest).0[0]["spec"];
    for (name, key) in [("address", "host"), ("port", "port")] {
        let value = format!("{{{{ ds.meta_data.control_plane_{key} }}}}");
        let entry = json!({ "name": name, "value": value });
        assert!(items(&pod["containers"][0]["env"]).contains(&entry));
    }

    // A kubelet refuses to start with most other labels of Kubernetes' own.
    let flags: Vec<_> = (objects.descendants().into_iter())
        .filter(|value| value["name"] == "node-labels")
        .collect();
    assert_eq!(flags.len(), 3);
    for flag in flags {
        for label in flag["value"].as_str().unwrap().split(',') {
            assert!(label.starts_with("node.kubernetes.io/proxmox-"), "{label}");
        }
    }
}

#[test]
fn flatcar_fills_in_the_provider_id_before_kubeadm_runs() {
    let objects = Release::new().cluster("flatcar", &[]);
    let config = kubeadm_config(&objects);
    let argument = &config["joinConfiguration"]["nodeRegistration"]["kubeletExtraArgs"][0];
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("kubeadm.yml");
    fs::write(&file, argument["value"].as_str().unwrap()).unwrap();
    let command = config["preKubeadmCommands"][0]
        .as_str()
        .unwrap()
        .replace("/etc/", "./");
    let mut shell = Command::new("sh");
    shell
        .current_dir(root.path())
        .env("COREOS_CUSTOM_INSTANCE_ID", "6f1c2a9e");
    assert!(shell.args(["-c", &command]).status().unwrap().success());
    assert_eq!(fs::read_to_string(file).unwrap(), "proxmox://6f1c2a9e");
}

#[test]
fn a_bgp_password_stays_text() {
    let password = r#"0123 'a' "b": #c"#;
    let objects = Release::new().cluster(
        "cilium-load-balancer",
        &[("METALLB_IPV6_BGP_SECRET", password)],
    );
    let config = objects.get("ConfigMap", "metallb-demo")["data"]["metallb-config"].as_str();
    let metallb = Objects::parse(config.unwrap());
    assert_eq!(metallb.of_kind("BGPPeer").len(), 4);
    assert_eq!(
        metallb.get("BGPPeer", "ext-switch2-v6")["spec"]["password"],
        password
    );
    let routers = &metallb.get("FRRConfiguration", "frr-route-import")["spec"]["bgp"]["routers"];
    assert_eq!(routers[1]["neighbors"][1]["password"], password);
}

#[test]
fn the_class_comes_with_the_topology_flavor_and_types_its_variables() {
    let release = Release::new();
    let objects = release.cluster("topology", &[]);
    let definitions = items(&objects.get("ClusterClass", "proxmox-kubeadm")["spec"]["variables"]);
    for variable in items(&objects.get("Cluster", "demo")["spec"]["topology"]["variables"]) {
        let definition = definitions
            .iter()
            .find(|each| each["name"] == variable["name"])
            .unwrap();
        let fields = &definition["schema"]["openAPIV3Schema"]["properties"];
        for field in variable["value"]
            .as_object()
            .into_iter()
            .flat_map(|value| value.keys())
        {
            assert!(
                fields[field]["type"].is_string(),
                "{}.{field}",
                variable["name"]
            );
        }
        assert!(fields.get("providerID").is_none());
    }
}

#[test]
fn the_blueprints_class_stays_in_the_platforms_namespace_and_lets_a_team_set_only_sites_and_sizes()
{
    let objects = Release::new().cluster("blueprint", &[]);
    for object in &objects.0 {
        let namespace = if object["kind"] == "Cluster" {
            "team"
        } else {
            "platform"
        };
        assert_eq!(object["metadata"]["namespace"], namespace);
    }
    let variables = items(&objects.get("ClusterClass", "proxmox-blueprint")["spec"]["variables"]);
    let names: Vec<_> = variables.iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["site", "furtherSites", "size"]);
}
