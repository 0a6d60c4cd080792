//! A real Prometheus scrapes the manager while a cluster is created, meets faults, and is deleted.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capve_bed::{CREDENTIALS, Kind, Monitoring, Object, Prometheus, Scenario, wait::until};
use capve_sim::faults::Action;
use serde_json::json;

use super::on_a_missing_bridge;
use crate::platform::add_quota;

#[test]
fn every_query_of_the_dashboard_has_data_and_trouble_raises_alerts() -> Result<()> {
    Scenario::heavy().run(async |s| {
        let monitoring = Monitoring::build().await?;
        let prometheus = Prometheus::start(s.bed, &monitoring).await?;
        let seen = Seen {
            prometheus: &prometheus,
            namespace: &s.namespace,
        };
        seen.gives(r#"up{job="capve"}"#, &[1.0]).await?;

        add_quota(s.bed, &s.namespace, json!({ "machines": 3 })).await?;
        s.create("default").await?;
        let ready = r#"capve_machines{namespace="$namespace",cluster="test",state="ready"}"#;
        seen.gives(ready, &[2.0]).await?;
        seen.gives(r#"ALERTS{namespace="$namespace"}"#, &[]).await?;

        trouble_raises_alerts(s, &seen).await?;
        for query in queries(&monitoring.dashboard()?) {
            seen.has_had_data(&query).await?;
        }
        for metric in metrics_in(&monitoring.rules()?.to_string()) {
            seen.has_had_data(&format!("count({metric})")).await?;
        }

        s.delete_clusters().await?;
        seen.gives(r#"{__name__=~"capve_.*",namespace="$namespace"}"#, &[])
            .await?;
        s.bed.kube().delete(Kind::PROXMOX_QUOTA, &s.namespace).await
    })
}

async fn trouble_raises_alerts(s: &Scenario<'_>, seen: &Seen<'_>) -> Result<()> {
    let [bootstrap, ..] = s.cluster_objects(&json!({}));
    s.kube.apply(bootstrap).await?;
    s.add_machine("wrong", on_a_missing_bridge()).await?;
    seen.alerts("CapveMachinesBlocked", "BridgeNotFound")
        .await?;

    s.add_machine("stopped", json!({})).await?;
    s.provisioned("stopped").await?;
    let vmid = s.site.vm("stopped")?.vmid;
    s.site.sim.act(Action::Stop { vmid })?;
    seen.alerts("CapveMachinesUnready", "VMStopped").await?;
    let full = r#"ALERTS{alertname="CapveQuotaNearlyFull",quota="$namespace"}"#;
    seen.gives(full, &[1.0]).await?;

    let set_secret = async |secret: &str| {
        let patch = json!({ "stringData": { "secret": secret } });
        s.kube.patch(Kind::SECRET, CREDENTIALS, patch).await
    };
    set_secret("00000000-0000-4000-8000-000000000000").await?;
    seen.alerts("CapveProxmoxUnavailable", "CredentialsRefused")
        .await?;
    set_secret(&s.site.secret).await.map(drop)
}

/// Every panel's queries and the variable's, without the fallback that would hide a wrong name.
fn queries(dashboard: &Object) -> Vec<String> {
    let panels = dashboard.items("/panels").iter();
    let mut all = Vec::new();
    for panel in panels.filter(|panel| panel["type"] != "row") {
        let panel = Object(panel.clone());
        let targets = panel.items("/targets");
        assert!(!targets.is_empty(), "{} has no query", panel["title"]);
        let expressions = targets.iter().map(|it| it["expr"].as_str().unwrap());
        all.extend(expressions.map(|expression| expression.replace(" or vector(0)", "")));
    }
    assert!(!all.is_empty());
    let variable = dashboard.text("/templating/list/1/query");
    let variable = variable.strip_prefix("label_values(").unwrap();
    all.push(variable.strip_suffix(", namespace)").unwrap().into());
    all
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let prefixes = ["capve_", "controller_runtime_", "workqueue_"];
    words
        .filter(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
        .collect()
}

/// Asks Prometheus, with Grafana's variables filled in.
struct Seen<'a> {
    prometheus: &'a Prometheus,
    namespace: &'a str,
}

impl Seen<'_> {
    fn expand(&self, query: &str) -> String {
        (query.replace("$namespace", self.namespace)).replace("$__rate_interval", "1m")
    }

    async fn gives(&self, query: &str, expected: &[f64]) -> Result<()> {
        let query = self.expand(query);
        until(&format!("{query} to give {expected:?}"), || async {
            let values = self.prometheus.values(&query).await?;
            ensure!(values == expected, "it gives {values:?}");
            Ok(())
        })
        .await
    }

    /// A pending alert counts, because the promtool tests cover how long each alert waits.
    async fn alerts(&self, name: &str, reason: &str) -> Result<()> {
        let labels = format!(r#"alertname="{name}",reason="{reason}",cluster="test""#);
        self.gives(
            &format!(r#"ALERTS{{{labels},namespace="$namespace"}}"#),
            &[1.0],
        )
        .await
    }

    async fn has_had_data(&self, query: &str) -> Result<()> {
        let query = self.expand(query);
        // A query that Prometheus refuses is not worth waiting for.
        self.prometheus.history(&query).await?;
        until(&format!("data from {query}"), || async {
            let values = self.prometheus.history(&query).await?;
            ensure!(values.iter().any(|it| it.is_finite()), "it gave {values:?}");
            Ok(())
        })
        .await
    }
}
