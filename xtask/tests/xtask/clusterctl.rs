use std::{fs, path::PathBuf, process::Command, sync::LazyLock};

use capve_bed::Tools;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const IMAGE: &str = "registry.example.com/team/capve:test";

static CLUSTERCTL: LazyLock<PathBuf> = LazyLock::new(|| {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(Tools::install()).unwrap().clusterctl
});

/// A release that is registered with a clusterctl that knows no cluster.
pub struct Release {
    home: TempDir,
    pub components: PathBuf,
}

impl Release {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let components = xtask::write_release(home.path(), IMAGE).unwrap();
        let provider =
            json!({ "name": "proxmox", "type": "InfrastructureProvider", "url": components });
        let config = json!({ "providers": [provider] });
        fs::write(home.path().join("clusterctl.yaml"), config.to_string()).unwrap();
        Self { home, components }
    }

    /// What `clusterctl generate` prints, or its complaint.
    pub fn generate(
        &self,
        arguments: &[&str],
        variables: &[(&str, &str)],
    ) -> Result<String, String> {
        let output = Command::new(&*CLUSTERCTL)
            .arg("generate")
            .args(arguments)
            .args([
                "--infrastructure",
                &format!("proxmox:{}", xtask::VERSION),
                "--config",
            ])
            .arg(self.home.path().join("clusterctl.yaml"))
            .env_clear()
            .env("HOME", self.home.path())
            .envs([
                ("CLUSTERCTL_DISABLE_VERSIONCHECK", "true"),
                ("GOPROXY", "off"),
            ])
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stderr))
        }
    }

    pub fn provider(&self, variables: &[(&str, &str)]) -> Objects {
        Objects::parse(&self.generate(&["provider"], variables).unwrap())
    }

    pub fn generate_cluster(
        &self,
        flavor: &str,
        variables: &[(&str, &str)],
    ) -> Result<String, String> {
        let flavor = if flavor == "default" { "" } else { flavor };
        let arguments = [
            "cluster",
            "demo",
            "--target-namespace",
            "team",
            "--flavor",
            flavor,
        ];
        self.generate(&arguments, variables)
    }

    /// A flavor filled from the example variables, and then from `overrides`.
    pub fn cluster(&self, flavor: &str, overrides: &[(&str, &str)]) -> Objects {
        let examples = xtask::example_variables().unwrap();
        let examples = examples
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        let variables: Vec<_> = examples.chain(overrides.iter().copied()).collect();
        let text = self.generate_cluster(flavor, &variables);
        Objects::parse(&text.unwrap_or_else(|error| panic!("{flavor}: {error}")))
    }
}

pub struct Objects(pub Vec<Value>);

impl Objects {
    pub fn parse(text: &str) -> Self {
        Self(serde_saphyr::from_multiple(text).unwrap())
    }

    pub fn of_kind(&self, kind: &str) -> Vec<&Value> {
        self.0
            .iter()
            .filter(|object| object["kind"] == kind)
            .collect()
    }

    pub fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self
            .of_kind(kind)
            .into_iter()
            .find(|object| object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    /// Every value at any depth.
    pub fn descendants(&self) -> Vec<&Value> {
        let mut found: Vec<_> = self.0.iter().collect();
        let mut next = 0;
        while let Some(value) = found.get(next).copied() {
            found.extend(value.as_array().into_iter().flatten());
            found.extend(
                value
                    .as_object()
                    .into_iter()
                    .flat_map(|fields| fields.values()),
            );
            next += 1;
        }
        found
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
