//! Runs a case on the simulator just as on a real installation, and then checks from the
//! simulator's own record that the case kept to its bounds.

use std::{panic::AssertUnwindSafe, path::PathBuf};

use capve_sim::{
    Config, Simulator,
    config::{
        ADMIN_PASSWORD, ADMIN_USER, IMAGE_STORAGE, ISO_STORAGE, TEMPLATE_VMID, Timing, VM_POOL,
        Version, VmSpec,
    },
    state::Target,
};
use futures::FutureExt;

use crate::site::Site;

const TOKEN: &str = "contract@pve!suite";
const SECRET: &str = "c0417ac7-0000-4000-8000-000000000001";
/// Someone else's VM, at the first id of the range.
const BYSTANDER: u32 = 5000;

const ON_POOL: &[&str] = &[
    "Pool.Audit",
    "VM.Allocate",
    "VM.Audit",
    "VM.PowerMgmt",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
];
const ON_TEMPLATE: &[&str] = &["VM.Audit", "VM.Clone"];
const ON_DISKS: &[&str] = &["Datastore.Audit", "Datastore.AllocateSpace"];
const ON_IMAGES: &[&str] = &[
    "Datastore.Audit",
    "Datastore.AllocateTemplate",
    "Datastore.Allocate",
];

pub enum Login {
    /// A token with no more than the README asks for.
    Token,
    /// An administrator's password.
    Password,
}

/// The typical site, checking requests against Proxmox's schema if `PVE_API_SCHEMAS` is set.
pub fn typical(version: Version) -> Config {
    let file = match version {
        Version::V8 => "pve-8.4.json",
        Version::V9 => "pve-9.1.json",
    };
    let folder = std::env::var_os("PVE_API_SCHEMAS").filter(|folder| !folder.is_empty());
    Config {
        version,
        schema: folder.map(|folder| PathBuf::from(folder).join(file)),
        ..Config::typical()
    }
}

fn with_bounded_token(mut config: Config) -> Config {
    config.timing = Timing {
        full_clone: Timing::fast().linked_clone,
        ..Timing::fast()
    };
    config.vms.push(VmSpec {
        pool: Some(VM_POOL.into()),
        ..VmSpec::new(BYSTANDER, "pve1", "bystander")
    });
    let grants = [
        (&*format!("/pool/{VM_POOL}"), "OnPool"),
        (&*format!("/vms/{TEMPLATE_VMID}"), "OnTemplate"),
        (&*format!("/storage/{IMAGE_STORAGE}"), "OnDisks"),
        (&*format!("/storage/{ISO_STORAGE}"), "OnImages"),
        ("/sdn/zones/localnetwork/vmbr0", "OnBridge"),
    ];
    config
        .with_role("OnPool", ON_POOL)
        .with_role("OnTemplate", ON_TEMPLATE)
        .with_role("OnDisks", ON_DISKS)
        .with_role("OnImages", ON_IMAGES)
        .with_role("OnBridge", &["SDN.Use"])
        .with_token(TOKEN, SECRET, &grants)
}

pub async fn run(version: Version, login: Login, case: impl AsyncFnOnce(&Site)) {
    let simulator = Simulator::new(with_bounded_token(typical(version))).unwrap();
    let server = simulator
        .serve("127.0.0.1:0".parse().unwrap())
        .await
        .unwrap();
    let setting = |name: &str| {
        Some(match (name, &login) {
            ("URL", _) => server.url(),
            ("FINGERPRINT", _) => server.fingerprint().to_owned(),
            ("TOKEN", Login::Token) => TOKEN.to_owned(),
            ("SECRET", Login::Token) => SECRET.to_owned(),
            ("USER", Login::Password) => ADMIN_USER.to_owned(),
            ("PASSWORD", Login::Password) => ADMIN_PASSWORD.to_owned(),
            ("POOL", _) => VM_POOL.to_owned(),
            ("VMIDS", _) => format!("{BYSTANDER}-{}", BYSTANDER + 1),
            ("TEMPLATE", _) => TEMPLATE_VMID.to_string(),
            ("STORAGE", _) => IMAGE_STORAGE.to_owned(),
            ("ISO_STORAGE", _) => ISO_STORAGE.to_owned(),
            _ => return None,
        })
    };
    let (before, earlier_changes) = (simulator.state(), simulator.journal(0).len());

    let site = Site::open(setting).await;
    site.run(case).await;

    for change in simulator.journal(earlier_changes) {
        let is_its_own = match &change.target {
            Target::Vm { vmid, .. } => *vmid == BYSTANDER + 1,
            Target::Volume { creator, .. } => creator == site.client.user(),
            Target::Pool { name, .. } => name == VM_POOL,
            Target::HaConfinement { .. } | Target::Access { .. } | Target::Site => false,
        };
        assert!(is_its_own, "out of bounds: {change:?}");
    }
    let after = simulator.state();
    assert_eq!(after.vms.len(), before.vms.len(), "a VM is left");
    assert_eq!(
        after.volumes.len(),
        before.volumes.len(),
        "a volume is left"
    );
    assert_eq!(after.violations, [""; 0]);
}

#[tokio::test]
async fn a_case_that_fails_leaves_nothing_behind() {
    run(Version::V9, Login::Token, async |site| {
        let failing = site.run(async |site| {
            let (client, node, name) = (&site.client, &site.node, format!("{}.iso", site.name));
            site.make_vm().await;
            site.succeed(client.start_vm(node, site.vmid).await).await;
            site.succeed(
                client
                    .upload_iso(node, &site.iso_storage, &name, "x".into())
                    .await,
            )
            .await;
            panic!("on purpose");
        });
        let panic = AssertUnwindSafe(failing).catch_unwind().await.unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
        assert_eq!(site.client.is_id_free(site.vmid).await, Ok(true));
        assert_eq!(site.image_size().await, None);
    })
    .await;
}
