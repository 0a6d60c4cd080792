//! A cluster of the default flavor, with a simulated control plane and a real worker.

use std::fs;

use anyhow::{Context as _, Result};
use capve_bed::{Scenario, parse_yaml, variables};
use capve_sim::{
    Config,
    config::{IMAGE_STORAGE, VmSpec},
    guests::Behaviour,
    state::Vm,
};
use serde_json::json;
use tokio::process::Command;

use crate::host::run;

const REAL_TEMPLATE: u32 = 9001;

pub struct KeyPair {
    pub public: String,
    pub private: String,
}

/// One SSH key for each way in which a key gets into a guest.
pub struct Keys {
    /// The ProxmoxMachine's `sshAuthorizedKeys`, through the vendor-data.
    pub machine: KeyPair,
    /// The flavor's `VM_SSH_KEYS`, through the bootstrap data.
    pub bootstrap: KeyPair,
}

impl Keys {
    pub async fn generate() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let pair = async |name: &str| -> Result<KeyPair> {
            let file = dir.path().join(name);
            let options = ["-q", "-t", "ed25519", "-N", "", "-C", name, "-f"];
            run(Command::new("ssh-keygen").args(options).arg(&file)).await?;
            Ok(KeyPair {
                public: fs::read_to_string(file.with_extension("pub"))?
                    .trim()
                    .into(),
                private: fs::read_to_string(file)?,
            })
        };
        Ok(Self {
            machine: pair("machine").await?,
            bootstrap: pair("bootstrap").await?,
        })
    }
}

/// The typical site, and a template whose clones the simulator leaves to QEMU.
pub fn proxmox() -> Config {
    let mut config = Config::typical();
    config.vms.push(VmSpec {
        guest: Some(Behaviour::External),
        ..VmSpec::template(REAL_TEMPLATE, "pve1", IMAGE_STORAGE)
    });
    config
}

pub async fn create(s: &Scenario<'_>, keys: &Keys) -> Result<()> {
    let key = variables([("VM_SSH_KEYS", keys.bootstrap.public.clone())]);
    let mut objects = s.generate("default", key).await?;
    let mut changes = parse_yaml(include_str!("cluster.yaml"))?;
    changes.push(json!({
        "kind": "ProxmoxMachineTemplate",
        "metadata": { "name": "test-worker" },
        "spec": { "template": { "spec": {
            "templateID": REAL_TEMPLATE,
            "sshAuthorizedKeys": [keys.machine.public],
        } } },
    }));
    for change in changes {
        let same = objects.iter_mut().find(|it| {
            it["kind"] == change["kind"] && it["metadata"]["name"] == change["metadata"]["name"]
        });
        match same {
            Some(object) => json_patch::merge(object, &change),
            None => objects.insert(0, change),
        }
    }
    s.apply_all(objects).await
}

/// The worker's VM, once the manager has started it.
pub fn started_worker(s: &Scenario<'_>) -> Result<Vm> {
    let is_worker = |vm: &Vm| vm.name().is_some_and(|it| it.starts_with("test-workers-"));
    let mut vms = s.site.machine_vms().into_iter();
    vms.find(|vm| vm.running && is_worker(vm))
        .context("it is not running")
}
