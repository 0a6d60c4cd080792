//! `make e2e-guest`: a real Debian guest boots the seed that the manager made.
//!
//! This program may depend on the test bed and the simulator, and on none of the shipped crates.
//! Start reading at `story.rs`, which has the steps of a run.

mod agent;
mod channel;
mod checks;
mod cluster;
mod host;
mod image;
mod network;
mod qemu;
mod story;

use anyhow::Result;
use clap::Parser;

use crate::image::Image;

/// Boots a real Debian guest in QEMU, on the seed that the manager made.
#[derive(Parser)]
enum Command {
    /// Builds the image unless it is cached, and prints where it is. Building needs root.
    Image,
    /// Makes a cluster whose worker is the real guest, and checks it from inside.
    Run,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Image => println!("{}", Image::cached().await?.disk().display()),
        Command::Run => {
            qemu::check_installed().await?;
            Box::pin(story::run(&Image::cached().await?)).await?;
        }
    }
    Ok(())
}
