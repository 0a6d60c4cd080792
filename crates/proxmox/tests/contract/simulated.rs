//! Runs a case on the simulator just as on a real installation, and then checks from the
//! simulator's own record that the case kept to its bounds.

use std::{panic::AssertUnwindSafe, path::PathBuf};

use capve_sim::{
    Config, Simulator,
    config::{
        ADMIN_PASSWORD, ADMIN_USER, IMAGE_SHA256, IMAGE_STORAGE, IMAGE_URL, ISO_STORAGE,
        LOCAL_DISKS, LOCAL_FILES, TEMPLATE_VMID, TagPolicy, Timing, UserAllow, VM_POOL, Version,
        VmSpec,
    },
    faults::{Action, Fault, Rule},
    guests::Behaviour,
    state::{OPERATOR, Target},
};
use futures::FutureExt;

use crate::{
    outages::{Operator, Outage},
    site::{Case, Settings, Site, Skipped},
};

const TOKEN: &str = "contract@pve!suite";
const SECRET: &str = "c0417ac7-0000-4000-8000-000000000001";
/// Someone else's VM, at the first id of the range.
const BYSTANDER: u32 = 5000;
const SNAPSHOT_VM: u32 = 9001;

const ON_POOL: &[&str] = &[
    "Pool.Audit",
    "VM.Allocate",
    "VM.Audit",
    "VM.Clone",
    "VM.Migrate",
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

/// The typical site, with all that the cases can ask for, and a token that is bounded as the README says.
fn equipped(version: Version) -> Config {
    let mut config = typical(version).with_import(LOCAL_FILES);
    config.timing = Timing {
        full_clone: Timing::fast().linked_clone,
        ..Timing::fast()
    };
    // Only the template's clones have an agent.
    config.guest = Behaviour::NoAgent;
    config.vms[0].guest = Some(Behaviour::Ok);
    config.vms.push(VmSpec {
        pool: Some(VM_POOL.into()),
        ..VmSpec::new(BYSTANDER, "pve1", "bystander")
    });
    config.vms.push(VmSpec {
        snapshots: vec!["base".into()],
        ..VmSpec::new(SNAPSHOT_VM, "pve1", "source").with("scsi0", &format!("{IMAGE_STORAGE}:1"))
    });
    let on_agent: &[&str] = match version {
        Version::V8 => &["VM.Monitor"],
        Version::V9 => &["VM.GuestAgent.Audit", "VM.GuestAgent.FileRead"],
    };
    let grants = [
        (&*format!("/pool/{VM_POOL}"), "OnPool"),
        (&*format!("/vms/{TEMPLATE_VMID}"), "OnTemplate"),
        (&*format!("/vms/{SNAPSHOT_VM}"), "OnTemplate"),
        (&*format!("/storage/{IMAGE_STORAGE}"), "OnDisks"),
        (&*format!("/storage/{LOCAL_DISKS}"), "OnDisks"),
        (&*format!("/storage/{ISO_STORAGE}"), "OnImages"),
        (&*format!("/storage/{LOCAL_FILES}"), "OnImages"),
        ("/sdn/zones/localnetwork/vmbr0", "OnBridge"),
        ("/nodes/pve1", "OnNode"),
    ];
    config
        .with_role("OnPool", &[ON_POOL, on_agent].concat())
        .with_role("OnTemplate", ON_TEMPLATE)
        .with_role("OnDisks", ON_DISKS)
        .with_role("OnImages", ON_IMAGES)
        .with_role("OnBridge", &["SDN.Use"])
        .with_role("OnNode", &["Sys.AccessNetwork"])
        .with_token(TOKEN, SECRET, &grants)
}

fn action(outage: &Outage, on: bool) -> Action {
    match (outage, on) {
        (Outage::Lock(vmid), true) => Action::Lock {
            vmid: vmid.get(),
            lock: "backup".into(),
        },
        (Outage::Lock(vmid), false) => Action::Unlock { vmid: vmid.get() },
        (Outage::Isolated(node), true) => Action::HostIsolated {
            node: node.to_string(),
        },
        (Outage::Silent(node), true) => Action::HostUnreachable {
            node: node.to_string(),
        },
        (Outage::Isolated(node) | Outage::Silent(node), false) => Action::HostUp {
            node: node.to_string(),
        },
        (Outage::Full(storage), _) => Action::FillStorage {
            storage: storage.to_string(),
            on,
        },
        (Outage::Down(storage), _) => Action::StorageDown {
            storage: storage.to_string(),
            node: None,
            on,
        },
        (Outage::RestrictedTags, _) => Action::SetTagPolicy {
            policy: TagPolicy {
                user_allow: if on { UserAllow::None } else { UserAllow::Free },
                ..TagPolicy::default()
            },
        },
    }
}

fn operator(simulator: Simulator) -> Operator {
    Box::new(move |outage, on| simulator.act(action(outage, on)).unwrap())
}

pub async fn run(version: Version, login: Login, case: Case) {
    let simulator = Simulator::new(equipped(version)).unwrap();
    // A VM without a disk has no guest that could shut down.
    let action = Action::SetGuest {
        vmid: Some(BYSTANDER + 1),
        behaviour: Behaviour::IgnoresShutdown,
    };
    simulator.inject(
        Rule::new(Fault::Before { action }).on("POST", "/nodes/{node}/qemu/{vmid}/status/shutdown"),
    );
    let serve = async |host| {
        let server = simulator.serve_host(host, ([127, 0, 0, 1], 0).into());
        server.await.unwrap()
    };
    let (first, second) = (serve("pve1").await, serve("pve2").await);
    let pins = format!("{},{}", first.fingerprint(), second.fingerprint());
    let (urls, template) = ([first.url(), second.url()], TEMPLATE_VMID.to_string());
    let vmids = format!("{BYSTANDER}-{}", BYSTANDER + 2);
    let snapshot_vm = SNAPSHOT_VM.to_string();
    let mut settings: Vec<(&str, &str)> = vec![
        ("URL", &urls[0]),
        ("OTHER_URL", &urls[1]),
        ("FINGERPRINT", &pins),
        ("POOL", VM_POOL),
        ("VMIDS", &vmids),
        ("TEMPLATE", &template),
        ("AGENT_TEMPLATE", &template),
        ("SNAPSHOT_VM", &snapshot_vm),
        ("STORAGE", IMAGE_STORAGE),
        ("ISO_STORAGE", ISO_STORAGE),
        ("LOCAL_STORAGE", LOCAL_DISKS),
        ("LOCAL_FILES", LOCAL_FILES),
        ("OTHER_NODE", "pve2"),
        ("IMAGE_URL", IMAGE_URL),
        ("IMAGE_SHA256", IMAGE_SHA256),
    ];
    match login {
        Login::Token => settings.extend([("TOKEN", TOKEN), ("SECRET", SECRET)]),
        Login::Password => settings.extend([
            ("USER", ADMIN_USER),
            ("PASSWORD", ADMIN_PASSWORD),
            ("ALLOW", "ha,accounts"),
        ]),
    }
    let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    let settings = Settings(settings.into_iter().map(owned).collect());
    let (before, earlier_changes) = (simulator.state().holdings(), simulator.journal(0).len());

    let site = Site::open(settings, Some(operator(simulator.clone())), 0).await;
    if let Err(panic) = AssertUnwindSafe(site.run(case)).catch_unwind().await {
        // The simulator can run every case, so a skip is a failure too.
        let reason = panic.downcast_ref::<Skipped>().map(|skipped| &skipped.0);
        panic!("the case did not pass; skipped: {reason:?}");
    }

    for change in simulator.journal(earlier_changes) {
        let is_its_own = match &change.target {
            Target::Vm { vmid, .. } => (BYSTANDER + 1..=BYSTANDER + 2).contains(vmid),
            Target::Volume { creator, .. } => creator == site.client.user(),
            Target::Pool { name, .. } => name == VM_POOL || name.contains(&site.name),
            Target::HaConfinement { name, .. } | Target::Access { name, .. } => {
                name.contains(&site.name)
            }
            Target::Site => change.origin.caller == OPERATOR,
        };
        assert!(is_its_own, "out of bounds: {change:?}");
    }
    let after = simulator.state();
    assert_eq!(after.holdings(), before);
    assert_eq!(after.violations, [""; 0]);
}

async fn fail_with_much_made(site: &Site) {
    let (client, other) = (&site.client, site.other_node());
    site.upload(&other, &site.image_on(&LOCAL_FILES.parse().unwrap()), 1)
        .await;
    site.create_on(&other, site.second_vmid(), &[("protection", "1")])
        .await
        .unwrap();
    client
        .add_ha_resource(site.second_vmid(), None, "")
        .await
        .unwrap();
    client.create_user(&site.user(), "").await.unwrap();
    site.start_clone(&site.clone_request()).await.unwrap();
    panic!("on purpose");
}

#[tokio::test]
async fn a_case_that_fails_leaves_nothing_behind() {
    async fn case(site: &Site) {
        let failing = site.run(|site| Box::pin(fail_with_much_made(site)));
        let panic = AssertUnwindSafe(failing).catch_unwind().await.unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
        for &vmid in &site.free_ids {
            assert_eq!(site.client.is_id_free(vmid).await, Ok(true));
        }
    }
    run(Version::V9, Login::Password, |site| Box::pin(case(site))).await;
}
