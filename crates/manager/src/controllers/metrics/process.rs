//! The process's memory and processor time, under the names that Prometheus's clients use.

use std::{fmt, fs};

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder},
    metrics::{MetricType, counter::ConstCounter},
};

use super::catalogue::{Catalogue, Reading};

/// `USER_HZ`, which is part of Linux's ABI.
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) fn register(catalogue: &mut Catalogue<'_>) {
    catalogue.add_with(
        "process_resident_memory_bytes",
        "Resident memory",
        Reading::of(|| read("status", resident_bytes)),
    );
    catalogue.add_with("process_cpu_seconds", "User and system time", CpuTime);
}

#[derive(Clone, Debug)]
struct CpuTime;

impl EncodeMetric for CpuTime {
    fn encode(&self, encoder: MetricEncoder<'_>) -> fmt::Result {
        ConstCounter::new(read("stat", cpu_seconds)).encode(encoder)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Counter
    }
}

/// Parses a file of `/proc/self`, or returns NaN where there is no `/proc`.
fn read(file: &str, parse: fn(&str) -> Option<f64>) -> f64 {
    let text = fs::read_to_string(format!("/proc/self/{file}"));
    text.ok().as_deref().and_then(parse).unwrap_or(f64::NAN)
}

fn resident_bytes(status: &str) -> Option<f64> {
    let (_, rest) = status.split_once("\nVmRSS:")?;
    let kib: f64 = rest.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024.0)
}

fn cpu_seconds(stat: &str) -> Option<f64> {
    let (_, fields) = stat.rsplit_once(')')?;
    let times = fields.split_whitespace().skip(11).take(2);
    let ticks: Option<f64> = times.map(|time| time.parse::<f64>().ok()).sum();
    Some(ticks? / TICKS_PER_SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_files_are_read_whatever_the_program_is_called() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194560 900 0 3 0 150 25 8 9 20 0 2";
        assert_eq!(cpu_seconds(stat), Some(1.75));
        let status = "Name:\ta\nVmHWM:\t  9 kB\nVmRSS:\t  2 kB\n";
        assert_eq!(resident_bytes(status), Some(2048.0));
    }
}
