//! What was measured, and the targets.

use std::fmt;

use serde_json::{Map, Value};

/// The upper bound for each figure.
const TARGETS: [(&str, f64); 18] = [
    ("overhead_p50_s", 0.5),
    ("overhead_p99_s", 1.5),
    ("scale_100_ratio", 1.05),
    ("scale_1000_ratio", 1.10),
    ("delete_100_ratio", 1.5),
    ("calls_per_machine", 15.0),
    ("polls_per_s_per_busy_host", 4.0),
    ("kube_writes_per_machine", 12.0),
    ("idle_calls_per_min", 15.0),
    ("idle_kube_writes_per_min", 0.0),
    ("idle_cpu_percent", 1.0),
    ("rss_100_mib", 30.0),
    ("rss_1000_mib", 80.0),
    ("restart_1000_s", 15.0),
    ("drift_p99_s", 20.0),
    ("neighbours_ratio", 1.10),
    ("overhead_share_of_peer", 0.05),
    ("calls_share_of_peer", 0.5),
];

/// Figures by key, in the order in which they were taken.
#[derive(Default)]
pub struct Figures(Vec<(String, f64)>);

impl Figures {
    pub fn put(&mut self, key: impl Into<String>, value: f64) {
        let key = key.into();
        eprintln!("  {key} = {value:.3}");
        self.0.push((key, value));
    }

    fn get(&self, key: &str) -> Option<f64> {
        let found = self.0.iter().find(|(known, _)| known == key);
        found.map(|&(_, value)| value)
    }

    /// Adds the peer's figures, and how ours compare.
    pub fn compare_with(&mut self, peer: &Self) {
        let theirs = peer.0.iter();
        self.0
            .extend(theirs.map(|(key, value)| (format!("peer_{key}"), *value)));
        for (share, key) in [
            ("overhead_share_of_peer", "overhead_p50_s"),
            ("calls_share_of_peer", "calls_100_total"),
        ] {
            if let Some((ours, theirs)) = self.get(key).zip(peer.get(key)) {
                self.0.push((share.into(), ours / theirs));
            }
        }
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        let pairs = self.0.iter().cloned();
        let object: Map<_, _> = pairs
            .map(|(key, value)| (key, Value::from(value)))
            .collect();
        serde_json::to_string_pretty(&object).map(|text| text + "\n")
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<36}{:>12}{:>9}", "figure", "measured", "target")?;
        for (key, value) in &self.0 {
            write!(f, "{key:<36}{value:>12.3}")?;
            if let Some((_, target)) = TARGETS.iter().find(|(known, _)| known == key) {
                let verdict = if value <= target { "met" } else { "MISSED" };
                write!(f, "{target:>9}  {verdict}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// The percentile by the nearest-rank method, or NaN if there are no samples.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() * percent).div_ceil(100).max(1);
    sorted.get(rank - 1).copied().unwrap_or(f64::NAN)
}

#[expect(clippy::cast_precision_loss, reason = "counts stay far below 2^53")]
pub fn real(count: u64) -> f64 {
    count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_samples_by_nearest_rank() {
        let samples: Vec<_> = (1..=100).rev().map(f64::from).collect();
        let ranks = [50, 99, 100].map(|percent| percentile(&samples, percent));
        assert_eq!(
            ranks.map(f64::to_bits),
            [50.0, 99.0, 100.0].map(f64::to_bits)
        );
        assert!(percentile(&[], 50).is_nan());
    }

    #[test]
    fn targets_apply_only_to_capve_and_a_nan_figure_misses_its_target() {
        let (mut ours, mut peer) = (Figures::default(), Figures::default());
        ours.put("overhead_p50_s", 0.5);
        ours.put("overhead_p99_s", f64::NAN);
        peer.put("overhead_p50_s", 5.0);
        ours.compare_with(&peer);
        let table = ours.to_string();
        let ends = table.lines().filter_map(|row| row.rsplit(' ').next());
        let ends: Vec<_> = ends.collect();
        assert_eq!(ends, ["target", "met", "MISSED", "5.000", "MISSED"]);
    }
}
