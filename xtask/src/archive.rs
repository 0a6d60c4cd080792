//! The archive of programs, for those who have no Rust.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{
    VERSION, files, image, root,
    tree::{Tree, gzip},
};

/// Writes `capve-<version>-linux-<architecture>.tar.gz` in `directory`, and returns its path.
pub fn write_archive(directory: &Path, capve: &Path, manager: &Path) -> Result<PathBuf> {
    let command = files::read(capve)?;
    let architecture =
        image::architecture(&command).with_context(|| capve.display().to_string())?;
    let name = format!("capve-{VERSION}-linux-{architecture}");
    let mut tree = Tree::default();
    tree.add_program(format!("{name}/capve"), command.clone());
    tree.add_program(format!("{name}/kubectl-capve"), command);
    tree.add_program(format!("{name}/manager"), files::read(manager)?);
    tree.add_file(
        format!("{name}/LICENSE"),
        files::read(&root().join("LICENSE"))?,
    );
    let path = directory.join(format!("{name}.tar.gz"));
    files::write(&path, gzip(&tree.tar()?)?)?;
    Ok(path)
}
