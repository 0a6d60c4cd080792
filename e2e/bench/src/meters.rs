//! Readings that need no help from the contender: the kernel's and the API server's.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context as _, Result};
use capve_bed::Kube;

use crate::figures::real;

/// `USER_HZ`, which is part of Linux's ABI.
const TICKS_PER_SECOND: f64 = 100.0;

/// The most memory that a process has had resident.
pub fn peak_rss_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.context("no VmHWM")?.trim_end_matches("kB").trim();
    Ok(kib.parse::<f64>()? / 1024.0)
}

/// A process's user and system time so far.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("no command in stat")?;
    let times = fields.split_whitespace().skip(11).take(2);
    let ticks: Result<u64, _> = times.map(str::parse::<u64>).sum();
    Ok(real(ticks?) / TICKS_PER_SECOND)
}

/// Counts the writes to Cluster API's and the providers' kinds, Secrets and ConfigMaps that are not
/// the benchmark's own. Those that the API server refuses count too.
#[derive(Clone, Default)]
pub struct Writes {
    own: Arc<AtomicU64>,
}

impl Writes {
    /// Runs and counts a write. Every write of the benchmark to those kinds must go through here.
    pub async fn own<T>(&self, write: impl Future<Output = T>) -> T {
        let reply = write.await;
        self.own.fetch_add(1, Ordering::Relaxed);
        reply
    }

    /// Reads the counter. Only the difference between two readings is meaningful.
    pub async fn read(&self, kube: &Kube) -> Result<f64> {
        let request = http::Request::get("/metrics").body(Vec::new())?;
        let metrics = kube.client().request_text(request).await?;
        Ok(writes_in(&metrics) - real(self.own.load(Ordering::Relaxed)))
    }
}

fn writes_in(metrics: &str) -> f64 {
    const VERBS: [&str; 5] = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];
    const KINDS: [&str; 3] = ["cluster.x-k8s.io\"", "\"secrets\"", "\"configmaps\""];
    let is_write = |labels: &str| {
        let has_verb = |verb| labels.contains(&format!("verb=\"{verb}\""));
        VERBS.iter().any(has_verb) && KINDS.iter().any(|kind| labels.contains(kind))
    };
    metrics
        .lines()
        .filter_map(|line| line.strip_prefix("apiserver_request_total{"))
        .filter_map(|series| series.split_once("} "))
        .filter(|(labels, _)| is_write(labels))
        .filter_map(|(_, count)| count.parse::<f64>().ok())
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_writes_count_but_reads_events_and_leases_do_not() {
        let metrics = r#"
apiserver_request_total{code="409",group="ipam.cluster.x-k8s.io",verb="PATCH"} 1
apiserver_request_total{code="201",group="",resource="secrets",verb="POST"} 2
apiserver_request_total{code="200",group="",resource="secrets",verb="GET"} 4
apiserver_request_total{code="201",group="events.k8s.io",resource="events",verb="POST"} 8
apiserver_request_total{code="200",group="coordination.k8s.io",verb="PUT"} 16
apiserver_request_duration_seconds_count{group="cluster.x-k8s.io",verb="PUT"} 32"#;
        assert_eq!(writes_in(metrics).to_string(), "3");
    }
}
