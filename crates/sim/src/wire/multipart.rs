//! pveproxy's upload parser, which knows one order of fields and one spelling of headers.

use bytes::Bytes;

use super::{Failure, Params, Result};

const DISPOSITION: &str = "Content-Disposition: form-data; name=\"";
const TEXT_FIELDS: [&str; 3] = ["content", "checksum-algorithm", "checksum"];

/// Adds the text fields and `filename` to `params`, and returns the file.
pub fn parse(content_type: &str, body: &Bytes, params: &mut Params) -> Result<Bytes> {
    let failed = || Failure::bare(500, "upload failed");
    let (_, boundary) = content_type.split_once("boundary=").ok_or_else(failed)?;
    let boundary = boundary
        .split(';')
        .next()
        .unwrap_or_default()
        .trim_matches('"');
    let delimiter = format!("\r\n--{boundary}");
    let opening = &delimiter.as_bytes()[2..];
    let mut rest = &body[find(body, opening).ok_or_else(failed)? + opening.len()..];
    let mut allowed = TEXT_FIELDS.iter();
    loop {
        let (head, tail) = split(rest, b"\r\n\r\n").ok_or_else(failed)?;
        let (value, tail) = split(tail, delimiter.as_bytes()).ok_or_else(failed)?;
        let head = String::from_utf8_lossy(head);
        let disposition = head
            .trim_start()
            .strip_prefix(DISPOSITION)
            .ok_or_else(failed)?;
        let (name, attributes) = disposition.split_once('"').ok_or_else(failed)?;
        if let Some(filename) = attributes.strip_prefix("; filename=\"") {
            if name != "filename" {
                let text =
                    format!("wrong field name '{name}' for file upload, expected 'filename'");
                return Err(Failure::bare(500, text));
            }
            params.set("filename", filename.split('"').next().unwrap_or_default());
            return Ok(body.slice_ref(value));
        }
        if !allowed.any(|&field| field == name) {
            return Err(Failure::bare(400, "Bad Request"));
        }
        params.set(name, String::from_utf8_lossy(value));
        rest = tail;
    }
}

fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    memchr::memmem::find(haystack, needle)
}

fn split<'a>(bytes: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = find(bytes, separator)?;
    Some((&bytes[..at], &bytes[at + separator.len()..]))
}
