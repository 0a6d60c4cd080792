//! Prometheus and promtool, which only the tests of monitoring need.

use std::path::PathBuf;

use anyhow::{Context as _, Result};

use super::{Cache, on_path, releases};

pub(super) const VERSION: &str = "2.42.0";

/// Where each program is.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each field is named after its program")]
pub struct PrometheusTools {
    pub prometheus: PathBuf,
    pub promtool: PathBuf,
}

impl PrometheusTools {
    /// Finds both programs, and installs them if one is missing. Safe to run concurrently.
    pub async fn install() -> Result<Self> {
        if let (Some(prometheus), Some(promtool)) = (on_path("prometheus"), on_path("promtool")) {
            return Ok(Self {
                prometheus,
                promtool,
            });
        }
        // conda-forge's package has no promtool.
        let (cache, name) = (Cache::open()?, format!("prometheus-{VERSION}"));
        let bin = cache.entry(&name, async |bin| {
            eprintln!("Downloading Prometheus {VERSION}");
            let downloads = releases::prometheus(&releases::Origins::makers())?;
            releases::fetch(downloads, bin).await.context(
                "cannot download Prometheus: put prometheus and promtool on PATH, as Debian's \
                 package prometheus does",
            )
        });
        let bin = bin.await?;
        Ok(Self {
            prometheus: bin.join("prometheus"),
            promtool: bin.join("promtool"),
        })
    }
}
