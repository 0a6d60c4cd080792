//! Tenants, what a site confines them to, and strict tenancy.

use capve_sim::config::{IMAGE_URL, VM_POOL};

use crate::support::*;

const TENANT: &str = "capve.cluster.x-k8s.io/tenant";

fn strict() -> Layout {
    let mut layout = equipped();
    layout.settings.credentials.is_strict = true;
    layout
}

#[test]
fn the_namespace_names_the_tenant_and_the_tenants_own_labels_do_not() {
    for part in ["labels", "annotations"] {
        play(async |world| {
            world.add_site("east", &json!([{ "tenants": ["blue"] }]))?;
            add_alpha(world, &at_site("east"), &json!({}))?;
            let claim = json!({ "metadata": { part: { TENANT: "blue" } } });
            for kind in [Kind::Cluster, Kind::ProxmoxCluster] {
                world.home.merge(kind, "alpha", &claim);
            }
            world.pass(A_WHILE).await?;
            says(world, Kind::ProxmoxCluster, "alpha", "SiteNotAllowed").await?;
            world.home.merge(Kind::Namespace, NAMESPACE, &claim);
            world.settle().await?;
            assert_mentions(&vm(world, "alpha-0")?.config["tags"], &["tenant.blue"]);
            assert_mentions(
                &world.home.metrics(),
                &[r#"capve_tenant_machines{tenant="blue",site="east"} 1"#],
            );
            Ok(())
        });
    }
}

#[test]
fn each_confinement_refuses_what_it_does_not_name() {
    let device = |fields: Value| json!({ "network": { "networkDevices": [patched(json!({ "name": "net0" }), &fields)] } });
    let at = |url: &str| patched(from_image(), &json!({ "image": { "url": url } }));
    let cases = [
        (
            json!({ "nodes": ["pve1"] }),
            json!({ "allowedNodes": ["pve2"] }),
            "host pve2",
        ),
        (
            json!({ "storages": [LOCAL_DISKS] }),
            json!({ "storage": "ceph" }),
            "spec.storage: storage ceph",
        ),
        (
            json!({ "storages": [LOCAL_DISKS] }),
            json!({}),
            "storage ceph",
        ),
        (
            json!({ "storages": ["ceph"] }),
            json!({ "seed": { "storage": "local" } }),
            "spec.seed.storage",
        ),
        (
            json!({ "bridges": ["vmbr1"] }),
            device(json!({})),
            "bridge vmbr0",
        ),
        (json!({ "vlans": [7] }), json!({}), "VLAN tag 0"),
        (
            json!({ "vlans": [0, 7] }),
            device(json!({ "vlan": 8 })),
            "VLAN tag 8",
        ),
        (json!({ "templates": [9001] }), json!({}), "template 9000"),
        (json!({ "images": [IMAGE_URL] }), json!({}), "template 9000"),
        (json!({ "templates": [9000] }), from_image(), "spec.image"),
        (
            json!({ "images": ["https://images.example/ours/"] }),
            at("https://images.example/ours/../node.qcow2"),
            "spec.image",
        ),
        (
            json!({ "pciMappings": ["nic"] }),
            json!({ "pciDevices": [{ "mapping": GPU }] }),
            "mapping gpu",
        ),
        (json!({ "pool": "templates" }), json!({}), "pool capi"),
    ];
    for (confinement, changes, refused) in cases {
        play_in(equipped(), async |world| {
            world.add_site(
                "east",
                &json!([patched(json!({ "namespaces": ["*"] }), &confinement)]),
            )?;
            add_alpha(world, &at_site("east"), &changes)?;
            assert_mentions(
                machine_says(world, "alpha-0", "NotAllowed")
                    .await?
                    .message(),
                &[refused, "ProxmoxSite east"],
            );
            world.pass(A_WHILE).await?;
            assert_eq!(proxmox_writes(world), [""; 0]);
            Ok(())
        });
    }
}

#[test]
fn what_a_spec_leaves_open_is_chosen_within_the_confinement() {
    play_in(strict(), async |world| {
        let access = json!({
            "namespaces": [NAMESPACE], "nodes": ["pve2"], "storages": [LOCAL_DISKS], "bridges": ["vmbr0"],
            "vlans": [0], "images": ["https://images.example/"], "pool": VM_POOL,
        });
        world.add_site("east", &json!([access]))?;
        let open = patched(
            from_image(),
            &json!({ "pool": null, "image": { "storage": null } }),
        );
        add_alpha(world, &at_site("east"), &open)?;
        world.settle().await?;
        for vm in world.home.vms().into_iter().chain(world.home.templates()) {
            assert_eq!(
                (vm.node.as_str(), vm.pool.as_deref()),
                ("pve2", Some(VM_POOL))
            );
            assert!(vm.config["scsi0"].starts_with(LOCAL_DISKS));
        }
        Ok(())
    });
}

#[test]
fn strict_tenancy_lends_neither_the_managers_credentials_nor_another_namespaces() {
    for (reference, cause) in [
        (json!(null), "--strict-tenancy"),
        (json!({ "namespace": "other" }), "does not serve"),
    ] {
        let mut layout = strict();
        let own = [
            ("url", capve_chaos::world::URL),
            ("token", HOME_TOKEN),
            ("secret", capve_chaos::secrets::TOKEN_SECRET),
        ];
        layout.settings.credentials.values =
            own.map(|(key, value)| (key.into(), value.into())).into();
        play_in(layout, async |world| {
            world.home.add_cluster_in("other", "beta", &json!({}))?;
            add_alpha(world, &json!({ "credentialsRef": reference }), &json!({}))?;
            says(world, Kind::ProxmoxCluster, "beta", "Ready").await?;
            let refused = says(world, Kind::ProxmoxCluster, "alpha", "CredentialsNotFound").await?;
            assert_mentions(refused.message(), &[cause]);
            Ok(())
        });
    }
}

#[test]
fn no_spec_reaches_another_tenants_vm() {
    play_in(equipped(), async |world| {
        world.add_site("east", &json!([{ "namespaces": ["*"] }]))?;
        add_alpha(world, &at_site("east"), &from_image())?;
        world
            .home
            .add_cluster_in("other", "beta", &at_site("east"))?;
        world.settle().await?;
        let (theirs, template) = (vm(world, "alpha-0")?, world.home.templates().remove(0));
        let unmarked = world.site.vm(100).context("no bystander")?;
        let taking = |vm: &Vm| json!({ "virtualMachineID": vm.vmid, "providerID": format!("proxmox://{}", vm.uuid().unwrap_or_default()) });
        let cloning = |vm: &Vm| json!({ "sourceNode": vm.node, "templateID": vm.vmid });
        let disk = theirs.config["scsi0"].split(',').next();
        let tries = [
            taking(&theirs),
            cloning(&theirs),
            cloning(&template),
            cloning(&unmarked),
            json!({ "sourceNode": null, "templateID": null, "image": { "volume": disk } }),
            json!({ "tags": ["tenant.team"] }),
        ];
        let writes = proxmox_writes(world).len();
        for (number, attempt) in (1..).zip(&tries) {
            let name = format!("beta-{number}");
            world.home.add_machine(&name, attempt)?;
            machine_says(world, &name, "NotAllowed").await?;
        }
        world.home.delete(Kind::Cluster, "beta");
        world.settle().await?;
        assert_eq!(proxmox_writes(world).len(), writes);
        Ok(())
    });
}

#[test]
fn a_mark_in_a_tenants_description_does_not_reach_its_vm() {
    play_in(strict(), async |world| {
        let theirs = one_machine(world).await?;
        world.home.add_cluster_in("other", "beta", &json!({}))?;
        world.home.add_machine(
            "beta-0",
            &json!({ "description": theirs.config["description"] }),
        )?;
        world.settle().await?;
        assert!(!vm(world, "beta-0")?.config["description"].contains("alpha-0"));
        Ok(())
    });
}

#[test]
fn confinement_judges_what_a_vm_inherits_from_its_template() {
    let access = json!([{ "namespaces": ["*"], "bridges": ["vmbr0"], "vlans": [0, 7], "pciMappings": ["nic"] }]);
    for (setting, refused) in [
        (("net1", "virtio,bridge=vmbr1"), "net1: bridge vmbr1"),
        (
            ("net1", "virtio,bridge=vmbr0,tag=8"),
            "net1: the VLAN tag 8",
        ),
        (
            ("net0", "virtio,bridge=vmbr0,trunks=7-9"),
            "net0: the VLAN tag 8",
        ),
        (("hostpci0", "mapping=gpu"), "hostpci0: the mapping gpu"),
    ] {
        play_in(with_template(&[setting]).equipped(), async |world| {
            world.add_site("east", &access)?;
            add_alpha(world, &at_site("east"), &json!({}))?;
            assert_mentions(
                machine_says(world, "alpha-0", "NotAllowed")
                    .await?
                    .message(),
                &[refused],
            );
            assert_eq!(proxmox_writes(world), [""; 0]);
            Ok(())
        });
    }
}

#[test]
fn a_data_volume_that_is_added_later_stays_off_another_tenants_storage() {
    play_in(equipped(), async |world| {
        world.add_site(
            "east",
            &json!([{ "tenants": ["red"], "csiStorage": LOCAL_DISKS }, { "namespaces": ["*"] }]),
        )?;
        add_alpha(world, &at_site("east"), &json!({}))?;
        world.settle().await?;
        let volumes = json!([{ "disk": "scsi3", "sizeGb": 1, "storage": LOCAL_DISKS }]);
        edit(
            world,
            Kind::ProxmoxMachine,
            "alpha-0",
            &json!({ "disks": { "dataVolumes": volumes } }),
        );
        condition_says(world, "alpha-0", "VirtualMachineSynced", "NotAllowed").await?;
        assert_eq!(vm(world, "alpha-0")?.get("scsi3"), None);
        Ok(())
    });
}
