//! Whole clusters, from the release's templates.

use anyhow::Result;
use serde_json::{Value, json};

use super::{CLUSTER, CREDENTIALS, Scenario};
use crate::{
    Variables, checks,
    objects::{Kind, Kube, parse_yaml},
    wait::until,
};

impl Scenario<'_> {
    /// Runs `clusterctl generate cluster` for a flavor, or for "default". `overrides` replace the
    /// site's variables. A ProxmoxCluster that names no credentials or site is given the scenario's.
    pub async fn generate(&self, flavor: &str, overrides: Variables) -> Result<Vec<Value>> {
        let mut variables = xtask::example_variables()?;
        variables.extend(self.site.cluster_variables(self.subnet));
        variables.extend(
            ["NAMESPACE", "BLUEPRINT_NAMESPACE"]
                .map(|name| (name.to_owned(), self.namespace.clone())),
        );
        variables.extend(overrides);
        let mut args = vec![
            "generate",
            "cluster",
            CLUSTER,
            "--target-namespace",
            &self.namespace,
        ];
        if flavor != "default" {
            args.extend(["--flavor", flavor]);
        }
        let mut objects = parse_yaml(&self.bed.clusterctl(&args, &variables).await?)?;
        for object in &mut objects {
            let spec = match object["kind"].as_str() {
                Some("ProxmoxCluster") => &mut object["spec"],
                Some("ProxmoxClusterTemplate") => &mut object["spec"]["template"]["spec"],
                _ => continue,
            };
            if spec["credentialsRef"].is_null() && spec["siteRef"].is_null() {
                spec["credentialsRef"] = json!({ "name": CREDENTIALS });
            }
        }
        Ok(objects)
    }

    /// Applies a flavor with one control plane Machine and one worker, and waits until they run.
    pub async fn create(&self, flavor: &str) -> Result<()> {
        self.apply_all(self.generate(flavor, Variables::new()).await?)
            .await?;
        self.running(1, 1).await
    }

    /// Waits for [`checks::running`].
    pub async fn running(&self, control_planes: usize, workers: usize) -> Result<()> {
        let what = format!("{control_planes} control plane and {workers} worker Machines to run");
        until(&what, || {
            checks::running(&self.kube, &self.site, control_planes, workers)
        })
        .await
    }

    /// A client for the workload cluster, from the kubeconfig that Cluster API made.
    pub async fn workload(&self) -> Result<Kube> {
        let secret = self
            .kube
            .get(Kind::SECRET, &format!("{CLUSTER}-kubeconfig"))
            .await?;
        let kubeconfig = base64::Engine::decode(
            &base64::engine::general_purpose::STANDARD,
            secret.text("/data/value"),
        )?;
        let kubeconfig = String::from_utf8(kubeconfig)?;
        anyhow::ensure!(
            kubeconfig.contains("server: https://127."),
            "the workload cluster's endpoint is not on loopback"
        );
        Kube::connect(&kubeconfig).await
    }
}
