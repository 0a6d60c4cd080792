//! File operations whose errors name the file.

use std::{fs, path::Path};

use anyhow::{Context, Result};

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Makes the file's directory too.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The sorted names of a directory's YAML files, without the extension.
pub(crate) fn yaml_stems(directory: &Path) -> Result<Vec<String>> {
    let context = || format!("cannot list {}", directory.display());
    let mut stems = Vec::new();
    for entry in fs::read_dir(directory).with_context(context)? {
        let name = entry.with_context(context)?.file_name();
        stems.extend(
            name.to_string_lossy()
                .strip_suffix(".yaml")
                .map(str::to_owned),
        );
    }
    stems.sort();
    Ok(stems)
}

/// Leaves exactly these YAML files, given by stem and contents, in the directory.
pub(crate) fn replace_yaml(directory: &Path, files: &[(String, String)]) -> Result<()> {
    for (stem, contents) in files {
        write(&directory.join(format!("{stem}.yaml")), contents)?;
    }
    for stem in yaml_stems(directory)? {
        if !files.iter().any(|(wanted, _)| *wanted == stem) {
            let path = directory.join(format!("{stem}.yaml"));
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    Ok(())
}
