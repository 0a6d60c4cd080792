//! What runs in place of a container image.

use std::path::PathBuf;

/// A manager's binary, and how to make it fit on a host that it shares with others.
#[derive(Clone, Debug)]
pub struct Program {
    /// The binary.
    pub path: PathBuf,
    /// Flags that replace the Deployment's flags of the same name. `{webhook_port}`,
    /// `{cert_dir}`, `{health}` and `{metrics}` stand for what the bed picked for the replica.
    pub flags: Vec<String>,
    /// The webhook port, for a program with no flag for it. Only one of those can run at a time.
    pub webhook_port: Option<u16>,
    /// Whether the program gets an `HTTPS_PROXY` that lets it dial only loopback.
    pub proxied: bool,
}

const WEBHOOK_FLAGS: [&str; 2] = [
    "--webhook-port={webhook_port}",
    "--webhook-cert-dir={cert_dir}",
];

impl Program {
    /// capve's manager.
    pub fn capve(path: PathBuf) -> Self {
        let own = [
            "--webhook-bind-address=127.0.0.1",
            "--health-addr={health}",
            "--diagnostics-address={metrics}",
        ];
        let flags = WEBHOOK_FLAGS
            .iter()
            .chain(&own)
            .map(ToString::to_string)
            .collect();
        Self {
            path,
            flags,
            webhook_port: None,
            proxied: false,
        }
    }

    /// CAPMOX's manager, which finds its certificate through `TMPDIR`.
    pub fn capmox(path: PathBuf) -> Self {
        let flags = ["--health-probe-bind-address={health}"];
        Self {
            webhook_port: Some(9443),
            ..Self::controller_runtime(path, &flags)
        }
    }

    /// One of the providers that the bed installs beside capve.
    pub(crate) fn upstream(path: PathBuf, label: &str) -> Self {
        let health = if label.starts_with("ipam-") {
            "--health-probe-bind-address={health}"
        } else {
            "--health-addr={health}"
        };
        Self::controller_runtime(path, &[health, WEBHOOK_FLAGS[0], WEBHOOK_FLAGS[1]])
    }

    fn controller_runtime(path: PathBuf, own: &[&str]) -> Self {
        // Upstream's leader election reads the namespace from a file that only a Pod has.
        let common = ["--leader-elect=false", "--diagnostics-address=0"];
        let flags = common.iter().chain(own).map(ToString::to_string).collect();
        Self {
            path,
            flags,
            webhook_port: None,
            proxied: true,
        }
    }
}

/// `args`, with each of `flags` in place of any flag of the same name.
pub(crate) fn with_flags(mut args: Vec<String>, flags: Vec<String>) -> Vec<String> {
    let same = |a: &str, b: &str| a.split('=').next() == b.split('=').next();
    args.retain(|arg| !flags.iter().any(|flag| same(arg, flag)));
    args.extend(flags);
    args
}
