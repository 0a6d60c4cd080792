//! The secrets of a run. Each holds one marker, so that a leak of any can be found.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use regex::Regex;
use serde_json::{Value, json};

pub(crate) const MARKER: &str = "dec0dedbeef5";

/// The secret of every Proxmox token.
pub const TOKEN_SECRET: &str = "00000000-0000-4000-8000-dec0dedbeef5";

/// A cloud-config that, like kubeadm's, holds a join token and takes its Node's id from the seed.
pub(crate) fn bootstrap_data() -> String {
    format!(
        "## template: jinja\n#cloud-config\nwrite_files:\n- path: /run/kubeadm/join.yaml\n  \
         content: |\n    token: abcdef.{MARKER}\n    \
         provider-id: proxmox://{{{{ ds.meta_data.instance_id }}}}\nruncmd:\n- kubeadm join\n"
    )
}

/// The `data` of a Secret with these keys and values.
pub fn secret_data(entries: &[(&str, &str)]) -> Value {
    let encode = |value: &str| json!(base64::prelude::BASE64_STANDARD.encode(value));
    entries
        .iter()
        .map(|(key, value)| (*key, encode(value)))
        .collect()
}

/// Whether a text shows a secret: plainly, in base64 at any offset, or as a list of bytes.
pub(crate) fn is_revealed_in(text: &str) -> bool {
    static DISGUISES: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let in_base64 = (0..3).map(|skip| BASE64_STANDARD_NO_PAD.encode(&MARKER[skip..skip + 9]));
        let as_bytes = format!("{:?}", MARKER.as_bytes()).replace(['[', ']'], "");
        let forms = in_base64.chain([MARKER.to_owned(), as_bytes]);
        Regex::new(
            &forms
                .map(|form| regex::escape(&form))
                .collect::<Vec<_>>()
                .join("|"),
        )
        .ok()
    });
    DISGUISES
        .as_ref()
        .is_none_or(|disguises| disguises.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_secret_in_each_encoding() {
        for secret in [TOKEN_SECRET.to_owned(), bootstrap_data()] {
            assert!(is_revealed_in(&secret));
            assert!(is_revealed_in(&format!("{:?}", secret.as_bytes())));
            for prefix in ["", "a", "ab"] {
                assert!(is_revealed_in(
                    &BASE64_STANDARD_NO_PAD.encode(format!("{prefix}{secret}"))
                ));
            }
        }
        assert!(!is_revealed_in("token capve@pve!home was refused"));
    }
}
