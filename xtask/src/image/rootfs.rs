//! What the image holds: the manager, the libraries that it links, and CA roots.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::USER;
use crate::{files, tree::Tree};

pub(super) const ENTRYPOINT: &str = "/manager";
pub(super) const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// The files, and the architecture that they are for.
pub(super) fn gather(manager: &Path) -> Result<(Tree, &'static str)> {
    let program = files::read(manager)?;
    let architecture = architecture(&program).with_context(|| manager.display().to_string())?;
    let mut tree = Tree::default();
    tree.add_program(ENTRYPOINT, program);
    for library in libraries(manager)? {
        tree.add_program(&library, files::read(&library)?);
    }
    tree.add_file(CA_BUNDLE, ca_bundle());
    tree.add_file("/etc/nsswitch.conf", "hosts: files dns\n");
    tree.add_file(
        "/etc/passwd",
        format!("nonroot:x:{USER}:{USER}::/:/sbin/nologin\n"),
    );
    tree.add_file("/etc/group", format!("nonroot:x:{USER}:\n"));
    Ok((tree, architecture))
}

pub(crate) fn architecture(program: &[u8]) -> Result<&'static str> {
    const MACHINE_FIELD: std::ops::Range<usize> = 18..20;
    match program
        .get(MACHINE_FIELD)
        .filter(|_| program.starts_with(b"\x7fELF"))
    {
        Some([0x3e, 0]) => Ok("amd64"),
        Some([0xb7, 0]) => Ok("arm64"),
        _ => bail!("not a Linux program for amd64 or arm64; on other systems use the Dockerfile"),
    }
}

/// The loader and the shared libraries, at the paths where the loader looks for them.
fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let output = Command::new("ldd")
        .arg(program)
        .env("LC_ALL", "C")
        .env_remove("LD_LIBRARY_PATH")
        .env_remove("LD_PRELOAD")
        .output()
        .context("cannot run ldd")?;
    let listing = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && !listing.contains("not found"),
        "ldd cannot find the libraries of {}: {listing}{}",
        program.display(),
        String::from_utf8_lossy(&output.stderr)
    );
    let paths = listing
        .split_whitespace()
        .filter(|word| word.starts_with('/'));
    Ok(paths.map(PathBuf::from).collect())
}

/// Mozilla's roots. The build host's own bundle may trust private authorities.
fn ca_bundle() -> String {
    const BYTES_PER_LINE: usize = 48;
    let mut bundle = String::new();
    for certificate in webpki_root_certs::TLS_SERVER_ROOT_CERTS {
        bundle.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(BYTES_PER_LINE) {
            BASE64_STANDARD.encode_string(line, &mut bundle);
            bundle.push('\n');
        }
        bundle.push_str("-----END CERTIFICATE-----\n");
    }
    bundle
}
