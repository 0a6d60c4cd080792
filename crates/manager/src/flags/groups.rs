//! The flags of the process around the controllers.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use capve_runtime::{RateLimit, election::Timing};
use clap::Args;

use super::go;
use crate::{
    logging::Format,
    serve::{CipherSuite, OptionalAddress, TlsPolicy, TlsVersion},
};

#[derive(Debug, Args)]
pub struct KubernetesFlags {
    /// The kubeconfig to use, in place of KUBECONFIG, ~/.kube/config or the pod's service account
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Requests a second that the controllers may send to the API server
    #[arg(long, value_name = "RATE", default_value = "100", value_parser = rate)]
    kube_api_qps: f64,
    /// Requests that they may send at once after a quiet time
    #[arg(long, value_name = "N", default_value = "200", value_parser = clap::value_parser!(u32).range(1..))]
    kube_api_burst: u32,
}

impl KubernetesFlags {
    pub fn rate_limit(&self) -> RateLimit {
        RateLimit {
            per_second: self.kube_api_qps,
            burst: self.kube_api_burst,
        }
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate: &f64| rate.is_finite() && *rate > 0.0)
        .ok_or("expected a number above 0")
}

#[derive(Debug, Args)]
pub struct ElectionFlags {
    /// Run the controllers only while holding the Lease
    #[arg(long, default_value = "false")]
    pub leader_elect: bool,
    /// How long other replicas respect a Lease that is not renewed
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = go::period)]
    lease_duration: Duration,
    /// How long the leader goes on without a renewal before it exits
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = go::period)]
    renew_deadline: Duration,
    /// The time between attempts to take or renew the Lease
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = go::period)]
    retry_period: Duration,
}

impl ElectionFlags {
    pub fn timing(&self) -> Timing {
        Timing {
            lease_duration: self.lease_duration,
            renew_deadline: self.renew_deadline,
            retry_period: self.retry_period,
        }
    }
}

#[derive(Debug, Args)]
pub struct ServingFlags {
    /// Where /healthz and /readyz are served, or 0 for nowhere
    #[arg(
        long,
        visible_alias = "health-addr",
        value_name = "ADDRESS",
        default_value = ":8081"
    )]
    pub health_probe_bind_address: OptionalAddress,
    /// Where /metrics and /debug/flags/v are served, or 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8443")]
    pub diagnostics_address: OptionalAddress,
    /// Serve only /metrics, over plain HTTP and to anyone
    #[arg(long, default_value = "false")]
    pub insecure_diagnostics: bool,
    /// Serve the admission and conversion webhooks
    #[arg(long, default_value = "true")]
    pub enable_webhooks: bool,
    /// The webhooks' IP address, if not all interfaces
    #[arg(long, alias = "webhook-bind-host", value_name = "IP")]
    pub webhook_bind_address: Option<IpAddr>,
    /// The webhooks' port
    #[arg(long, value_name = "PORT", default_value = "9443")]
    pub webhook_port: u16,
    /// The folder with the webhooks' certificate and key, which are reloaded when they change
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/tmp/k8s-webhook-server/serving-certs/"
    )]
    pub webhook_cert_dir: PathBuf,
    /// The certificate's file
    #[arg(long, value_name = "NAME", default_value = "tls.crt")]
    pub webhook_cert_name: PathBuf,
    /// The key's file
    #[arg(long, value_name = "NAME", default_value = "tls.key")]
    pub webhook_key_name: PathBuf,
    /// The oldest TLS version that the webhooks and the diagnostics accept
    #[arg(long, value_name = "VERSION", default_value = "VersionTLS12")]
    tls_min_version: TlsVersion,
    /// The TLS 1.2 cipher suites that they accept, if not all
    #[arg(long, value_name = "NAMES", default_value = "", hide_default_value = true, value_parser = cipher_suites)]
    // The full path keeps clap from treating the field as a flag that repeats.
    pub tls_cipher_suites: std::vec::Vec<CipherSuite>,
}

impl ServingFlags {
    pub fn tls_policy(&self) -> TlsPolicy {
        TlsPolicy {
            min_version: self.tls_min_version,
            cipher_suites: self.tls_cipher_suites.clone(),
        }
    }
}

fn cipher_suites(names: &str) -> Result<Vec<CipherSuite>, String> {
    let names = names.split(',').filter(|name| !name.trim().is_empty());
    names.map(str::parse).collect()
}

#[derive(Debug, Args)]
pub struct LoggingFlags {
    /// Verbosity: 0 for what happens, 1 to 4 for why, 5 and up for everything
    #[arg(long, short, value_name = "LEVEL", default_value = "0")]
    pub v: u32,
    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub logging_format: Format,
}
