//! A real Prometheus that scrapes the manager as `manifests/monitoring` says.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Bed,
    net::{free_address, plain_http},
    objects::{Kind, Object, parse_yaml},
    process::{Group, Process, output},
    repository,
    tools::{PrometheusTools, Tools},
    wait::until,
};

const OPERATORS_GROUP: &str = "monitoring.coreos.com/";
const INTERVAL: &str = "3s";

/// The objects that kustomize builds from `manifests/monitoring`.
pub struct Monitoring(Vec<Object>);

impl Monitoring {
    /// Runs kustomize.
    pub async fn build() -> Result<Self> {
        let group = Group::new()?;
        let mut command = group.command(&Tools::install().await?.kustomize);
        let folder = repository().join("manifests/monitoring");
        let yaml = output(command.arg("build").arg(folder), None).await?;
        Ok(Self(parse_yaml(&yaml)?.into_iter().map(Object).collect()))
    }

    fn get(&self, kind: &str) -> Result<&Object> {
        let found = self.0.iter().find(|object| object["kind"] == kind);
        found.with_context(|| format!("manifests/monitoring has no {kind}"))
    }

    /// The content of a rule file.
    pub fn rules(&self) -> Result<Object> {
        Ok(Object(self.get("PrometheusRule")?["spec"].clone()))
    }

    /// The dashboard, as Grafana gets it.
    pub fn dashboard(&self) -> Result<Object> {
        let json = self.get("ConfigMap")?.text("/data/capve.json");
        Ok(serde_json::from_str(json)?)
    }

    /// Runs `promtool test rules` on `tests`, which find the rules in `rules.json`.
    pub async fn test_rules(&self, tests: &str) -> Result<()> {
        let group = Group::new()?;
        let file = group.scratch().join("tests.yaml");
        fs::write(&file, tests)?;
        self.write_rules(group.scratch())?;
        let mut command = group.command(&PrometheusTools::install().await?.promtool);
        output(command.args(["test", "rules"]).arg(file), None).await?;
        Ok(())
    }

    fn write_rules(&self, dir: &Path) -> Result<()> {
        Ok(fs::write(
            dir.join("rules.json"),
            self.rules()?.to_string(),
        )?)
    }

    /// Plays the Prometheus operator, and gives the scrape configuration for the ServiceMonitor.
    async fn install(&self, bed: &Bed) -> Result<Value> {
        for object in &self.0 {
            if !object.text("/apiVersion").starts_with(OPERATORS_GROUP) {
                bed.kube().apply(object.0.clone()).await?;
            }
        }
        let monitor = self.get("ServiceMonitor")?;
        let endpoint = Object(monitor["spec"]["endpoints"][0].clone());
        let kube = bed.kube().namespace(monitor.text("/metadata/namespace"));
        // No controller of the bed fills in a ServiceAccount's Secret.
        let secret = endpoint.text("/authorization/credentials/name");
        let secret = kube.get(Kind::SECRET, secret).await?;
        let account = secret.text("/metadata/annotations/kubernetes.io~1service-account.name");
        let relabelings = endpoint.items("/relabelings").iter().map(|rule| {
            let fields = rule.as_object().into_iter().flatten();
            let snake_case =
                |(name, value): (&String, &Value)| (name.replace("Label", "_label"), value.clone());
            fields.map(snake_case).collect::<Value>()
        });
        Ok(json!({
            "job_name": monitor.name(),
            "scheme": endpoint["scheme"],
            "honor_labels": endpoint["honorLabels"] == true,
            "authorization": { "credentials": kube.token(account).await? },
            "tls_config": { "insecure_skip_verify": endpoint["tlsConfig"]["insecureSkipVerify"] == true },
            "relabel_configs": relabelings.collect::<Vec<_>>(),
            "static_configs": targets(bed, monitor).await?,
        }))
    }
}

/// What service discovery would find for a ServiceMonitor.
async fn targets(bed: &Bed, monitor: &Object) -> Result<Vec<Value>> {
    let namespace = monitor.text("/metadata/namespace");
    let labels = monitor["spec"]["selector"]["matchLabels"].as_object();
    let selector: Vec<_> = (labels.into_iter().flatten())
        .map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()))
        .collect();
    let kube = bed.kube().namespace(namespace);
    let mut targets = Vec::new();
    for service in kube.select(Kind::SERVICE, &selector.join(",")).await? {
        let is_wanted = |port: &&Value| port["name"] == monitor["spec"]["endpoints"][0]["port"];
        for port in service.items("/spec/ports").iter().filter(is_wanted) {
            let addresses = bed.manager().replicas().into_iter().map(|replica| {
                if port["targetPort"] == "metrics" {
                    replica.metrics
                } else {
                    replica.webhook
                }
            });
            targets.push(json!({
                "targets": addresses.collect::<Vec<_>>(),
                "labels": { "namespace": namespace, "__meta_kubernetes_service_name": service.name() },
            }));
        }
    }
    Ok(targets)
}

/// A running Prometheus. Dropping it ends it.
pub struct Prometheus {
    address: SocketAddr,
    started: u64,
    _process: Process,
}

impl Prometheus {
    /// Installs `monitoring`, and starts a Prometheus with its rules and its scrape.
    pub async fn start(bed: &Bed, monitoring: &Monitoring) -> Result<Self> {
        let (dir, address) = (bed.host.dir()?, free_address()?);
        let config = json!({
            "global": { "scrape_interval": INTERVAL, "evaluation_interval": INTERVAL },
            "rule_files": ["rules.json"],
            "scrape_configs": [monitoring.install(bed).await?],
        });
        fs::write(dir.join("prometheus.json"), config.to_string())?;
        monitoring.write_rules(&dir)?;
        let mut command = (bed.host).command(&PrometheusTools::install().await?.prometheus);
        command.current_dir(&dir).args([
            "--config.file=prometheus.json",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ]);
        let mut process = bed.host.spawn("prometheus", &mut command)?;
        let ready = until("Prometheus", || get(address, "labels", &[]));
        process.alive_during(ready).await?;
        Ok(Self {
            address,
            started: now()?,
            _process: process,
        })
    }

    /// The value of each series that `query` gives now.
    pub async fn values(&self, query: &str) -> Result<Vec<f64>> {
        let reply = get(self.address, "query", &[("query", query)]).await?;
        let series = reply.items("/data/result").iter();
        series.map(|series| value(&series["value"])).collect()
    }

    /// Every value that `query` has had since the start, as a graph would show them.
    pub async fn history(&self, query: &str) -> Result<Vec<f64>> {
        let (start, end) = (self.started.to_string(), now()?.to_string());
        let range = [
            ("query", query),
            ("start", &start),
            ("end", &end),
            ("step", INTERVAL),
        ];
        let reply = get(self.address, "query_range", &range).await?;
        let series = reply.items("/data/result").iter();
        let samples = series.filter_map(|series| series["values"].as_array());
        samples.flatten().map(value).collect()
    }
}

async fn get(address: SocketAddr, path: &str, parameters: &[(&str, &str)]) -> Result<Object> {
    let url = format!("http://{address}/api/v1/{path}");
    let url = reqwest::Url::parse_with_params(&url, parameters)?;
    let reply: Object = plain_http()?.get(url).send().await?.json().await?;
    ensure!(reply["status"] == "success", "{}", reply["error"]);
    Ok(reply)
}

fn value(sample: &Value) -> Result<f64> {
    Ok(sample[1]
        .as_str()
        .context("a sample has no value")?
        .parse()?)
}

fn now() -> Result<u64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs())
}
