//! Logging to standard error.

use std::sync::Arc;

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*, reload};

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people.
    Text,
    /// One JSON object a line.
    Json,
}

/// Changes the verbosity of a running process.
pub type Verbosity = Arc<dyn Fn(u32) + Send + Sync>;

/// Installs the process's logger.
pub fn init(format: Format, verbosity: u32) -> Verbosity {
    let (targets, handle) = reload::Layer::new(filter(verbosity));
    let lines = fmt::layer().with_writer(std::io::stderr).with_ansi(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(targets)
        .with(lines)
        .init();
    Arc::new(move |verbosity| {
        // A reload fails only once the subscriber is dropped, which never happens.
        let _ = handle.reload(filter(verbosity));
    })
}

/// Libraries stay silent at every verbosity: even their warnings can quote a Secret's body.
fn filter(verbosity: u32) -> Targets {
    let level = match verbosity {
        0 => Level::INFO,
        1..=4 => Level::DEBUG,
        _ => Level::TRACE,
    };
    Targets::new().with_target("capve_", level)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verbosity_opens_our_own_logs_only() {
        let ours =
            |verbosity, level| filter(verbosity).would_enable("capve_proxmox::client", &level);
        assert!(ours(0, Level::INFO) && !ours(0, Level::DEBUG));
        assert!(ours(4, Level::DEBUG) && !ours(4, Level::TRACE));
        assert!(ours(5, Level::TRACE));
        for library in ["kube_client::client", "hyper_util", "reqwest", "rustls"] {
            assert!(
                !filter(u32::MAX).would_enable(library, &Level::ERROR),
                "{library}"
            );
        }
    }
}
