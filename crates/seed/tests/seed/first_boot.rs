//! What cloud-init's own code makes of a seed.

use std::fs;

use capve_seed::Seed;
use serde_json::Value;

use crate::tools::{CLOUD_INIT, run};

pub struct FirstBoot {
    /// User-data, vendor-data and the image's settings, merged as the modules get them.
    pub config: Value,
    /// The vendor scripts, in the order in which they run.
    pub scripts: Vec<String>,
}

/// Fails on any warning.
pub fn first_boot(seed: &Seed) -> FirstBoot {
    let root = tempfile::tempdir().unwrap();
    for (name, contents) in seed.files() {
        fs::write(root.path().join(name), contents).unwrap();
    }
    let output = run(CLOUD_INIT
        .install()
        .python()
        .args(["-c", include_str!("first_boot.py")])
        .arg(root.path()));
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let mut found: Value = serde_json::from_slice(&output.stdout).unwrap();
    FirstBoot {
        config: found["config"].take(),
        scripts: serde_json::from_value(found["scripts"].take()).unwrap(),
    }
}
