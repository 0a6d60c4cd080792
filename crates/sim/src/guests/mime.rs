//! Multipart MIME, as far as cloud-init's vendor-data uses it.

use base64::{Engine, engine::general_purpose::STANDARD};

/// The decoded parts, or the text itself if it is not MIME. `None` if it is broken.
pub fn parts(text: &str) -> Option<Vec<String>> {
    // cloud-init uses the same test to recognise MIME.
    let start = text.chars().take(4096).collect::<String>().to_lowercase();
    if text.starts_with('#') || !start.contains("mime-version:") {
        return Some(vec![text.into()]);
    }
    let text = text.replace("\r\n", "\n");
    let (head, body) = text.split_once("\n\n")?;
    let content_type = header(head, "content-type")?;
    let Some((_, boundary)) = content_type.split_once("boundary=") else {
        return Some(vec![decode(head, body)?]);
    };
    let boundary = boundary.split(';').next()?.trim().trim_matches('"');
    let body = format!("\n{body}");
    let (body, _) = body.split_once(&format!("\n--{boundary}--"))?;
    let part = |part: &str| {
        let (head, body) = part.split_once("\n\n").unwrap_or((part, ""));
        decode(head, body)
    };
    body.split(&format!("\n--{boundary}"))
        .skip(1)
        .map(part)
        .collect()
}

fn header(head: &str, name: &str) -> Option<String> {
    let unfolded = head.replace("\n ", " ").replace("\n\t", " ");
    let mut fields = unfolded.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(field, _)| field.eq_ignore_ascii_case(name))?;
    Some(value.trim().into())
}

fn decode(head: &str, body: &str) -> Option<String> {
    let encoding = header(head, "content-transfer-encoding").unwrap_or_default();
    if !encoding.eq_ignore_ascii_case("base64") {
        return Some(body.into());
    }
    let bytes = STANDARD
        .decode(body.split_whitespace().collect::<String>())
        .ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
