//! Reads files and pipes up to a limit, because a device or a pipe may never end.

use std::io::{self, Read};

/// The size limit of one file.
pub const MAX_BYTES: usize = 32 * MIB;
pub const MIB: usize = 1024 * 1024;

/// Reads all of `source`, and fails if it is longer than [`MAX_BYTES`].
pub fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        let message = format!("it is over the limit of {} MiB", MAX_BYTES / MIB);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}
