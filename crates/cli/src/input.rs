//! Reads what the user names, up to a limit: a device or a pipe may never end.

use std::io::{self, Read};

/// The most that is read of one file.
pub const MAX_BYTES: usize = 32 * MIB;
pub const MIB: usize = 1024 * 1024;

/// Everything in `source`, unless that is over [`MAX_BYTES`].
pub fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        let message = format!("it is over the limit of {} MiB", MAX_BYTES / MIB);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}
