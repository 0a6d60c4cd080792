//! A QEMU process that follows one of the simulator's VMs.

use std::{
    fs::{self, File},
    path::Path,
    process::Stdio,
};

use anyhow::{Context as _, Result, bail, ensure};
use capve_bed::wait::until;
use capve_sim::{Simulator, guests::Hardware};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{
    agent::Agent,
    channel::Channel,
    host::{is_root, run},
    image::Image,
};

const PROGRAM: &str = "qemu-system-x86_64";
const MONITOR: &str = "monitor.sock";
const AGENT: &str = "agent.sock";

/// A running QEMU process. Dropping it kills QEMU.
pub struct Qemu {
    process: Child,
    monitor: Channel,
    /// The hardware that QEMU currently has.
    hardware: Hardware,
    _files: TempDir,
}

impl Qemu {
    /// Boots a throwaway copy of `image`. QEMU's messages and the console go to `log`.
    pub async fn start(image: &Image, hardware: Hardware, log: &Path) -> Result<(Self, Agent)> {
        let files = tempfile::Builder::new().prefix("capve-guest-").tempdir()?;
        // QEMU's options then name every file without a path, which could hold a comma.
        std::os::unix::fs::symlink(image.disk(), files.path().join("disk.img"))?;
        for (slot, disc) in &hardware.discs {
            if let Some(disc) = disc {
                fs::write(files.path().join(format!("{slot}.iso")), disc)?;
            }
        }
        let output = File::create(log)?;
        let mut command = confined();
        command.args(options(&hardware)?.iter().flat_map(|it| it.split(' ')));
        command.arg("-kernel").arg(image.kernel());
        command.arg("-initrd").arg(image.initrd());
        command.args(["-append", "root=/dev/sda rw console=ttyS0"]);
        command.current_dir(&files).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(output.try_clone()?);
        let mut process = command.stderr(output).spawn()?;

        let connect = async |name: &str| {
            let socket = files.path().join(name);
            until("QEMU to listen", || Channel::connect(&socket)).await
        };
        let (monitor, agent) = tokio::select! {
            channels = async { tokio::try_join!(connect(MONITOR), connect(AGENT)) } => channels?,
            status = process.wait() => bail!("QEMU ended with {}: see {}", status?, log.display()),
        };
        monitor.call("qmp_capabilities", json!({})).await?;
        let qemu = Self {
            process,
            monitor,
            hardware,
            _files: files,
        };
        Ok((qemu, Agent(agent)))
    }

    /// Ejects what the simulator ejects, and ends QEMU when the simulator stops the VM.
    pub async fn follow(mut self, sim: &Simulator, vmid: u32) -> Result<()> {
        let mut changes = sim.changes();
        while let Some(wanted) = sim.hardware(vmid) {
            for (slot, disc) in &mut self.hardware.discs {
                if disc.is_some() && wanted.discs.get(slot) == Some(&None) {
                    let eject = json!({ "id": slot, "force": true });
                    self.monitor.call("eject", eject).await?;
                    *disc = None;
                }
            }
            ensure!(
                self.hardware == wanted,
                "the running VM's hardware changed by more than an eject"
            );
            tokio::select! {
                outcome = changes.changed() => outcome?,
                status = self.process.wait() => bail!("QEMU ended with {}", status?),
            }
        }
        Ok(self.process.kill().await?)
    }
}

pub async fn check_installed() -> Result<()> {
    run(confined().arg("--version")).await.map(drop).context(
        "cannot run QEMU in a network namespace: that needs the packages qemu-system-x86 and \
         util-linux, and root or user namespaces",
    )
}

/// A VM without nested virtualisation can have a `/dev/kvm` that runs no ordinary kernel.
pub fn has_kvm() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let device = || File::options().read(true).write(true).open("/dev/kvm");
    cpu.split_whitespace().any(|it| matches!(it, "vmx" | "svm")) && device().is_ok()
}

/// QEMU in a network namespace that has only loopback, and that dies with this process.
fn confined() -> Command {
    let mut command = Command::new("unshare");
    command.args((!is_root()).then_some("--map-root-user"));
    command.args(["--net", "setpriv", "--pdeathsig=KILL", PROGRAM]);
    command
}

fn options(hardware: &Hardware) -> Result<Vec<String>> {
    let Hardware {
        uuid,
        cpus,
        memory_mib,
        ..
    } = hardware;
    ensure!(!hardware.q35, "only the i440fx chipset is supported");
    let accelerator = if has_kvm() { "kvm" } else { "tcg" };
    let mut options = vec![
        format!("-nodefaults -display none -serial stdio -machine pc -accel {accelerator}"),
        format!("-smp {cpus} -m {memory_mib} -smbios type=1,uuid={uuid}"),
        format!("-qmp unix:{MONITOR},server=on,wait=off"),
        format!("-chardev socket,id=agent,path={AGENT},server=on,wait=off -device virtio-serial"),
        "-device virtserialport,chardev=agent,name=org.qemu.guest_agent.0".into(),
        "-drive if=none,id=disk,file=disk.img,format=raw,snapshot=on".into(),
        "-device virtio-scsi-pci -device scsi-hd,drive=disk".into(),
    ];
    for (index, card) in hardware.nics.iter().enumerate() {
        ensure!(card.model == "virtio", "only virtio NICs are supported");
        // The second port leads nowhere. Without it, packets are held and the NIC times out.
        options.push(format!(
            "-netdev hubport,id=net{index},hubid={index} -netdev hubport,id=sink{index},hubid={index} \
             -device virtio-net-pci,netdev=net{index},mac={},romfile=",
            card.mac
        ));
    }
    for (slot, disc) in &hardware.discs {
        let port = slot.strip_prefix("ide").and_then(|n| n.parse::<u8>().ok());
        let port = port.with_context(|| format!("the CD drive {slot} is not on IDE"))?;
        let file = disc
            .as_ref()
            .map(|_| format!(",format=raw,file={slot}.iso"));
        options.push(format!(
            "-drive if=none,id=drive-{slot},media=cdrom{} \
             -device ide-cd,id={slot},drive=drive-{slot},bus=ide.{},unit={}",
            file.unwrap_or_default(),
            port / 2,
            port % 2
        ));
    }
    Ok(options)
}
