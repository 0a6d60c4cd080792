//! Archives that are the same bytes every time.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use tar::{Builder, EntryType, Header};

/// Files that become the same tar archive every time: sorted, owned by root, dated 1970.
#[derive(Default)]
pub(crate) struct Tree(BTreeMap<PathBuf, (u32, Vec<u8>)>);

impl Tree {
    pub(crate) fn add_file(&mut self, path: impl AsRef<Path>, contents: impl Into<Vec<u8>>) {
        self.add(path.as_ref(), 0o644, contents.into());
    }

    pub(crate) fn add_program(&mut self, path: impl AsRef<Path>, contents: Vec<u8>) {
        self.add(path.as_ref(), 0o755, contents);
    }

    fn add(&mut self, path: &Path, mode: u32, contents: Vec<u8>) {
        let relative = path.strip_prefix("/").unwrap_or(path);
        self.0.insert(relative.to_owned(), (mode, contents));
    }

    pub(crate) fn tar(&self) -> Result<Vec<u8>> {
        let directories: BTreeSet<&Path> = self
            .0
            .keys()
            .flat_map(|path| path.ancestors().skip(1))
            .filter(|directory| !directory.as_os_str().is_empty())
            .collect();
        let mut archive = Builder::new(Vec::new());
        for directory in directories {
            let mut header = header(EntryType::Directory, 0o755, 0);
            archive.append_data(&mut header, directory, std::io::empty())?;
        }
        for (path, (mode, contents)) in &self.0 {
            let mut header = header(EntryType::Regular, *mode, contents.len());
            archive.append_data(&mut header, path, contents.as_slice())?;
        }
        Ok(archive.into_inner()?)
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// Compresses at the fastest level, because this runs unoptimised and the programs are small.
pub(crate) fn gzip(contents: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(contents)?;
    Ok(encoder.finish()?)
}
