//! `capve doctor` on the shipped flavors, as clusterctl renders them.

use std::{collections::BTreeMap, process::Command};

use capve_bed::{Tools, with_privileges_for};
use capve_sim::{Config, config::LOCAL_FILES};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

/// A clusterctl that knows a fresh release, and no cluster.
pub struct Clusterctl {
    home: TempDir,
    tools: Tools,
}

impl Clusterctl {
    /// `settings` are further lines of its configuration.
    pub fn new(settings: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let url = xtask::write_release(home.path(), "registry.example.com/capve:test").unwrap();
        let providers =
            json!([{ "name": "proxmox", "type": "InfrastructureProvider", "url": url }]);
        std::fs::write(
            home.path().join("clusterctl.yaml"),
            format!("providers: {providers}\n{settings}"),
        )
        .unwrap();
        let tools = tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(Tools::install());
        Self {
            home,
            tools: tools.unwrap(),
        }
    }

    pub fn generate(&self, flavor: &str, variables: &BTreeMap<String, String>) -> String {
        let mut command = Command::new(&self.tools.clusterctl);
        command
            .env_clear()
            .env("HOME", self.home.path())
            .envs(variables);
        command.envs([
            ("CLUSTERCTL_DISABLE_VERSIONCHECK", "true"),
            ("GOPROXY", "off"),
        ]);
        command.args(["generate", "cluster", "web", "--target-namespace", "team"]);
        command.args([
            "--control-plane-machine-count",
            "3",
            "--worker-machine-count",
            "2",
        ]);
        command.args(["--infrastructure", &format!("proxmox:{}", xtask::VERSION)]);
        command.args(["--flavor", if flavor == "default" { "" } else { flavor }]);
        let ran = run(
            command
                .arg("--config")
                .arg(self.home.path().join("clusterctl.yaml")),
            "",
        );
        ran.says(0, &[]);
        ran.out
    }
}

fn equipped() -> (Proxmox, BTreeMap<String, String>) {
    let mut config = Config::typical().with_import(LOCAL_FILES);
    config
        .nodes
        .iter_mut()
        .for_each(|host| host.bridges.push("vmbr2".into()));
    let features = ["Downloading an image", "An identity for each cluster"];
    let proxmox = Proxmox::new(with_privileges_for(config, &features).unwrap());
    let mut variables = xtask::example_variables().unwrap();
    variables.extend(proxmox.site.credential_variables());
    variables.insert("TEMPLATE_TAGS".into(), "capi, ubuntu".into());
    variables.insert("ALLOWED_NODES".into(), "[pve1, pve2, pve3]".into());
    (proxmox, variables)
}

#[test]
fn every_shipped_flavor_passes_and_has_each_machine_placed() {
    let ((proxmox, variables), clusterctl) = (equipped(), Clusterctl::new(""));
    for flavor in xtask::flavors().unwrap() {
        let ran = proxmox.doctor(clusterctl.generate(&flavor, &variables));
        assert_eq!(
            (ran.code, ran.warnings()),
            (0, Vec::new()),
            "{flavor}: {}",
            ran.out
        );
        let machines = if flavor == "cilium-load-balancer" {
            6
        } else {
            5
        };
        assert_eq!(ran.each("placements", "host").len(), machines, "{flavor}");
        let unchecked = ran.each("unchecked", "message").join("\n");
        match flavor.as_str() {
            "image" => assert!(unchecked.starts_with("the image's content"), "{unchecked}"),
            "blueprint" => {
                for part in [
                    "spec.image",
                    "ProxmoxSite east",
                    "GlobalInClusterIPPool nodes",
                ] {
                    assert!(unchecked.contains(part), "{unchecked}");
                }
                assert_eq!(
                    ran.each("placements", "memoryMiB"),
                    ["4096", "4096", "4096", "16384", "16384"]
                );
            }
            _ => assert_eq!(unchecked, "", "{flavor}"),
        }
    }
}

#[test]
fn a_error_in_a_topologys_variable_is_found_at_its_line() {
    let (proxmox, variables) = equipped();
    let sound = Clusterctl::new("").generate("topology", &variables);
    let edits = [
        ("numCores: 4", "numCors: 4"),
        ("templateID: 9000", "templateID: 9001"),
    ];
    let manifest = edited(&sound, &edits);
    let expected = [
        at("UnknownField", &manifest, "numCors"),
        at("TemplateNotFound", &manifest, "templateID: 9001"),
    ];
    assert_eq!(proxmox.doctor(&manifest).problems(), expected);
}

#[test]
fn an_image_needs_its_storage_and_its_privilege() {
    let (_, variables) = equipped();
    let manifest = Clusterctl::new("").generate("image", &variables);
    let ran = Proxmox::typical().doctor(&manifest);
    ran.says(1, &["needs a storage with the content type import"]);
    let ran = Proxmox::new(Config::local_only()).doctor(&manifest);
    ran.says(
        1,
        &["lacks Sys.AccessNetwork on /nodes/pve1", "needs VM.Migrate"],
    );
}
