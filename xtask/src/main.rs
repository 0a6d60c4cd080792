//! `cargo xtask`: what `make generate` and `make release` run.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use serde_json::Value;
use xtask::{ImageName, VERSION, root};

/// Generates the project's files and builds its releases.
#[derive(Parser)]
enum Task {
    /// Write the CRDs and the field reference in api/ from the Rust types.
    Generate {
        /// Change nothing, and fail if a file is out of date.
        #[arg(long)]
        check: bool,
    },
    /// Write the folder that clusterctl reads, the manager's image, and an archive of the programs.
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
    /// Leave out the image and the archive, as when the image is built from the Dockerfile.
    #[arg(long)]
    no_image: bool,
    /// Put this program in the image instead of building one, and leave out the archive.
    #[arg(long, conflicts_with = "no_image")]
    manager: Option<PathBuf>,
}

fn main() -> Result<()> {
    let (crds, reference) = (root().join("api/crds"), root().join("api/reference.md"));
    match Task::parse() {
        Task::Generate { check: true } => {
            xtask::check_crds(&crds).and_then(|()| xtask::check_reference(&reference))
        }
        Task::Generate { check: false } => {
            xtask::write_crds(&crds).and_then(|()| xtask::write_reference(&reference))
        }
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
    if options.no_image {
        return Ok(());
    }
    let manager = if let Some(manager) = options.manager {
        manager
    } else {
        let [capve, manager] = build_programs()?;
        let archive = xtask::write_archive(&output, &capve, &manager)?;
        println!("programs:   {}", archive.display());
        manager
    };
    let archive = output.join(format!("capve-{VERSION}.oci.tar"));
    let digest = xtask::write_image(&archive, &image, &manager)?;
    println!("image:      {} ({image}@{digest})", archive.display());
    Ok(())
}

/// Builds `capve` and `manager`. Returns the paths that cargo reports, wherever its target directory is.
fn build_programs() -> Result<[PathBuf; 2]> {
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let output = Command::new(cargo)
        .args(["build", "--release", "--locked"])
        .args(["--package", "capve-cli", "--bin", "capve"])
        .args(["--package", "capve-manager", "--bin", "manager"])
        .args(["--message-format", "json-render-diagnostics"])
        .current_dir(root())
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the programs did not build");
    let built = |name: &str| {
        serde_json::Deserializer::from_slice(&output.stdout)
            .into_iter::<Value>()
            .map_while(Result::ok)
            .filter(|message| message["target"]["name"] == name)
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo built no program {name}"))
    };
    Ok([built("capve")?, built("manager")?])
}
