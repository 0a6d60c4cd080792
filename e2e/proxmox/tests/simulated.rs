//! The program, run on the simulator as a user runs it on Proxmox.

use std::{collections::BTreeSet, process::Stdio, time::Duration};

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Signal, Site, signal, wait::until};
use capve_sim::{
    Config,
    config::{
        ADMIN_SECRET, ADMIN_TOKEN, IMAGE_SHA256, IMAGE_STORAGE, IMAGE_URL, LOCAL_FILES,
        TEMPLATE_VMID, VM_POOL, Version, VmSpec,
    },
    faults::{Action, Fault, Rule},
};
use tokio::process::{Child, Command};

const CLONE: &str = "/nodes/{node}/qemu/{vmid}/clone";

struct Proxmox {
    site: Site,
    before: BTreeSet<String>,
    /// A loopback /24 that no other test has.
    network: u8,
}

impl Proxmox {
    async fn start(config: Config, network: u8) -> Result<Self> {
        let site = Site::without_nodes(config).await?;
        Ok(Self {
            before: site.sim.state().holdings(),
            site,
            network,
        })
    }

    fn command(&self, verb: &str) -> Command {
        let (server, net) = (&self.site.server, format!("127.99.{}", self.network));
        let mut command = Command::new(env!("CARGO_BIN_EXE_e2e-proxmox"));
        // A developer's own settings must not lead a test to their Proxmox.
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CAPVE_E2E_")) {
            command.env_remove(name);
        }
        command.arg(verb).envs([
            ("CAPVE_E2E_URL", server.url()),
            ("CAPVE_E2E_FINGERPRINT", server.fingerprint().into()),
            ("CAPVE_E2E_TOKEN", ADMIN_TOKEN.into()),
            ("CAPVE_E2E_SECRET", ADMIN_SECRET.into()),
            ("CAPVE_E2E_TEMPLATE", TEMPLATE_VMID.to_string()),
            ("CAPVE_E2E_VMIDS", "5000-5007".into()),
            ("CAPVE_E2E_ADDRESSES", format!("{net}.10-{net}.17")),
            ("CAPVE_E2E_GATEWAY", format!("{net}.1/24")),
        ]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command.kill_on_drop(true);
        command
    }

    /// What has come or gone since the start.
    fn changes(&self) -> Vec<String> {
        let now = self.site.sim.state().holdings();
        now.symmetric_difference(&self.before).cloned().collect()
    }

    async fn first_vm(&self, is_running: bool) -> Result<u32> {
        until("a VM", || async {
            let mut vms = self.site.vms().into_iter();
            let vm = vms.find(|vm| vm.running == is_running);
            Ok(vm.context("there is none")?.vmid)
        })
        .await
    }
}

/// Fails unless the program ends with this code, says all of `words` and shows no secret.
async fn ends(child: Child, code: i32, words: &[&str]) -> Result<String> {
    let output = child.wait_with_output().await?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    let plain = text.split_whitespace().collect::<Vec<_>>().join(" ");
    ensure!(
        output.status.code() == Some(code) && words.iter().all(|it| plain.contains(it)),
        "expected exit code {code} and {words:?}, but got {}:\n{text}",
        output.status
    );
    ensure!(!text.contains(ADMIN_SECRET), "it showed the secret");
    println!("{text}");
    Ok(text)
}

#[tokio::test]
async fn the_main_job_passes_with_the_narrow_token_and_leaves_nothing() -> Result<()> {
    let proxmox = Proxmox::start(Config::typical().with_import(LOCAL_FILES), 1).await?;
    let mut command = proxmox.command("run");
    command.envs([
        ("CAPVE_E2E_STORAGE", IMAGE_STORAGE),
        ("CAPVE_E2E_IMAGE_URL", IMAGE_URL),
        (
            "CAPVE_E2E_IMAGE_CHECKSUM",
            &format!("sha256:{IMAGE_SHA256}"),
        ),
        ("CAPVE_E2E_HA", "1"),
    ]);
    ends(command.spawn()?, 0, &["15 passed, 0 failed, 0 skipped"]).await?;
    assert_eq!(proxmox.changes(), [""; 0]);
    let ended = proxmox.site.sim.state().ended;
    assert_eq!(ended.len(), 9);
    for vm in ended {
        assert!((5000..=5007).contains(&vm.vmid));
        for origin in [&vm.created, &vm.ended.unwrap()] {
            assert!(origin.caller.starts_with("capve-e2e-"), "{origin:?}");
        }
    }
    proxmox.site.check_schema()
}

#[tokio::test]
async fn a_leak_fails_the_comparison_and_what_a_site_lacks_is_skipped() -> Result<()> {
    let mut config = Config::typical().with_nodes(1);
    config.version = Version::V8;
    // The template's disk is smaller than a machine's may be.
    config.vms[0] = config.vms[0].clone().with("scsi0", "local-lvm:1");
    let proxmox = Proxmox::start(config, 2).await?;
    let (child, sim) = (proxmox.command("run").spawn()?, &proxmox.site.sim);
    let vm = sim.vm(proxmox.first_vm(true).await?).unwrap();
    let (_, id) = vm
        .get("description")
        .unwrap()
        .split_once("cluster=")
        .unwrap();
    let leaked = format!("capve-{}-leaked.iso", &id[..16]);
    for name in [&leaked, "theirs.iso"] {
        sim.act(Action::PutIso {
            node: "pve1".into(),
            storage: LOCAL_FILES.into(),
            name: name.into(),
            content: vec![1],
        })?;
    }
    let words = [
        "FAILED nothing left",
        &format!("new: volume local:iso/{leaked}"),
        "skipped image by URL CAPVE_E2E_IMAGE_URL",
        "skipped second host no other host",
        "skipped HA CAPVE_E2E_HA",
        "10 passed, 2 failed, 3 skipped",
    ];
    ends(child, 1, &words).await?;
    assert_eq!(proxmox.changes(), ["volume local:iso/theirs.iso on pve1"]);
    Ok(())
}

#[tokio::test]
async fn an_interruption_during_a_clone_leaves_nothing() -> Result<()> {
    let proxmox = Proxmox::start(Config::typical(), 3).await?;
    let duration = Duration::from_secs(8);
    let slow = Rule::new(Fault::TaskSlow { duration }).on("POST", CLONE);
    proxmox.site.sim.inject(slow);
    let child = proxmox.command("run").spawn()?;
    let vmid = proxmox.first_vm(false).await?;
    signal(child.id().unwrap(), Signal::INT)?;
    let removed = format!("removed VM {vmid}");
    ends(child, 1, &["FAILED interrupted", &removed, "ok as before"]).await?;
    assert_eq!(proxmox.changes(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn after_a_kill_the_clean_up_removes_only_what_the_run_made() -> Result<()> {
    let proxmox = Proxmox::start(Config::typical(), 4).await?;
    let (mut child, sim) = (proxmox.command("run").spawn()?, &proxmox.site.sim);
    let vmid = proxmox.first_vm(true).await?;
    child.kill().await?;
    let again = proxmox.command("run").spawn()?;
    ends(again, 2, &["another run", "make e2e-proxmox-clean"]).await?;

    // Someone's copy has the run's mark, and is in its range and its pool.
    let copy = if vmid == 5000 { 5001 } else { 5000 };
    sim.act(Action::Copy {
        vmid,
        new_vmid: copy,
        keep_uuid: false,
    })?;
    sim.act(Action::Ha { vmid, on: true })?;
    let clean = proxmox.command("clean").spawn()?;
    ends(clean, 1, &[&format!("not empty (contains VM {copy})")]).await?;
    let changes = proxmox.changes();
    let of_copy = changes.iter().filter(|it| it.contains(&copy.to_string()));
    assert_eq!((of_copy.count(), changes.len()), (2, 3), "{changes:?}");

    sim.act(Action::Delete { vmid: copy })?;
    ends(proxmox.command("clean").spawn()?, 0, &["ok clean up"]).await?;
    assert_eq!(proxmox.changes(), [""; 0]);
    let clean = proxmox.command("clean").spawn()?;
    ends(clean, 0, &["no run has left anything"])
        .await
        .map(drop)
}

#[tokio::test]
async fn the_shell_gets_setups_commands_outlives_ctrl_c_and_shows_no_output() -> Result<()> {
    let proxmox = Proxmox::start(Config::typical(), 5).await?;
    let script = tempfile::NamedTempFile::new()?;
    let mut command = proxmox.command("run");
    let shell = r#"kill -INT $$ $PPID; cat > "$SCRIPT"; echo hush; echo no route >&2; exit 1"#;
    command.env("CAPVE_E2E_SHELL", shell);
    let child = command.env("SCRIPT", script.path()).spawn()?;
    let report = ends(child, 1, &["no route FAILED interrupted", "ok as before"]).await?;
    assert!(!report.contains("hush"));
    let script = std::fs::read_to_string(script.path())?;
    assert!(script.starts_with("set -e\npveum user add capve-e2e-"));
    assert!(script.contains("\npveum acl modify /pool/capve-e2e "));
    assert_eq!(proxmox.changes(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_run_is_refused_without_its_own_url_pool_and_vmids() -> Result<()> {
    let mut config = Config::typical();
    config.vms.push(VmSpec::new(6003, "pve2", "theirs"));
    let proxmox = Proxmox::start(config, 6).await?;
    let site = &proxmox.site;
    for verb in ["run", "clean"] {
        let mut command = proxmox.command(verb);
        command.env_remove("CAPVE_E2E_URL");
        command.envs(site.credential_variables());
        ends(command.spawn()?, 2, &["CAPVE_E2E_URL"]).await?;
    }
    assert_eq!(site.sim.calls(), []);

    site.sim.act(Action::AttachCsiVolume {
        vmid: 6003,
        storage: IMAGE_STORAGE.into(),
        name: "pvc".into(),
    })?;
    for (verb, variable, value, cause) in [
        ("run", "CAPVE_E2E_POOL", VM_POOL, "no run made it"),
        ("clean", "CAPVE_E2E_POOL", VM_POOL, "no run made it"),
        ("run", "CAPVE_E2E_VMIDS", "6000-6010", "has the id 6003"),
        ("run", "CAPVE_E2E_VMIDS", "9990-9999", "has the id 9999"),
        ("run", "CAPVE_E2E_VMIDS", "5000-5006", "at least 8"),
    ] {
        let child = proxmox.command(verb).env(variable, value).spawn()?;
        ends(child, 2, &[cause]).await?;
    }
    let mut command = proxmox.command("run");
    command.env("CAPVE_E2E_TOKEN", capve_bed::TOKEN);
    command.env("CAPVE_E2E_SECRET", &site.secret);
    ends(command.spawn()?, 2, &["needs the role Administrator"]).await?;
    assert!(site.sim.calls().iter().all(|call| call.method == "GET"));
    Ok(())
}
