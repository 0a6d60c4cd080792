//! A MIME multipart message, in which cloud-init takes several documents as one file.

use base64::{Engine, engine::general_purpose::STANDARD};

/// No line of base64 begins with a hyphen, so no content can end its part.
const BOUNDARY: &str = "capve-part";
/// Makes lines of 76 characters, the most that MIME allows.
const BYTES_PER_LINE: usize = 57;

pub(crate) struct Multipart(Vec<String>);

impl Multipart {
    pub(crate) fn new() -> Self {
        Self(vec![
            "MIME-Version: 1.0".to_owned(),
            format!("Content-Type: multipart/mixed; boundary=\"{BOUNDARY}\""),
            String::new(),
        ])
    }

    /// Only `content` may come from a user.
    pub(crate) fn add(&mut self, name: &str, headers: &[(&str, &str)], content: &str) {
        let lines = &mut self.0;
        lines.push(format!("--{BOUNDARY}"));
        lines.extend(headers.iter().map(|(key, value)| format!("{key}: {value}")));
        lines.push(format!(
            "Content-Disposition: attachment; filename=\"{name}\""
        ));
        lines.push("Content-Transfer-Encoding: base64".to_owned());
        lines.push(String::new());
        let chunks = content.as_bytes().chunks(BYTES_PER_LINE);
        lines.extend(chunks.map(|chunk| STANDARD.encode(chunk)));
    }

    pub(crate) fn finish(mut self) -> String {
        self.0.push(format!("--{BOUNDARY}--\n"));
        self.0.join("\n")
    }
}
