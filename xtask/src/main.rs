//! `cargo xtask`: what `make generate` and `make release` run.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use serde_json::Value;
use xtask::{ImageName, VERSION, root};

/// Generates the project's files and builds its releases.
#[derive(Parser)]
enum Task {
    /// Write api/crds/ from the Rust types.
    Generate {
        /// Change nothing, and fail if a file is out of date.
        #[arg(long)]
        check: bool,
    },
    /// Write the folder that clusterctl reads, and the manager's image.
    Release(Release),
}

#[derive(Args)]
struct Release {
    /// Where the image will be pushed, such as registry.example.com/team.
    #[arg(long, env = "REGISTRY", default_value = "localhost")]
    registry: String,
    /// The image's full name, in place of REGISTRY/capve:VERSION.
    #[arg(long, env = "IMAGE")]
    image: Option<ImageName>,
    /// Where to write, in place of dist/.
    #[arg(long)]
    output: Option<PathBuf>,
    /// Leave out the image, as when it is built from the Dockerfile.
    #[arg(long)]
    no_image: bool,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Generate { check: true } => xtask::check_crds(&root().join("api/crds")),
        Task::Generate { check: false } => xtask::write_crds(&root().join("api/crds")),
        Task::Release(options) => release(options),
    }
}

fn release(options: Release) -> Result<()> {
    let output = options.output.unwrap_or_else(|| root().join("dist"));
    let image = match options.image {
        Some(image) => image,
        None => format!("{}/capve", options.registry.trim_end_matches('/')).parse()?,
    };
    let components = xtask::write_release(&output, &image.to_string())?;
    println!("components: {}", components.display());
    if !options.no_image {
        let archive = output.join(format!("capve-{VERSION}.oci.tar"));
        let digest = xtask::write_image(&archive, &image, &build_manager()?)?;
        println!("image:      {} ({image}@{digest})", archive.display());
    }
    Ok(())
}

/// Returns the path that cargo reports, wherever its target directory is.
fn build_manager() -> Result<PathBuf> {
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let output = Command::new(cargo)
        .args([
            "build",
            "--release",
            "--locked",
            "--package",
            "capve-manager",
        ])
        .args([
            "--bin",
            "manager",
            "--message-format",
            "json-render-diagnostics",
        ])
        .current_dir(root())
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the manager did not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no program")
}
