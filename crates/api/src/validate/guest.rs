//! Checks of what both a cluster and a machine can add to a guest.

use super::{Report, is_host_name};
use crate::{net::excerpt, v1alpha2::SecretKeyRef};

pub fn check(keys: &[String], vendor_data: Option<&SecretKeyRef>, report: &mut Report<'_>) {
    for (index, key) in keys.iter().enumerate() {
        // The message does not quote the key, since it may be a private one.
        if !is_public_key(key.trim()) {
            report.item("sshAuthorizedKeys", index).error(
                "is not one line of an authorized_keys file, such as \"ssh-ed25519 AAAA... name\"",
            );
        }
    }
    if vendor_data.is_some_and(|secret| secret.name.trim().is_empty()) {
        report.field("vendorDataRef.name").error("is required");
    }
}

pub fn check_search_domains(domains: &[String], report: &mut Report<'_>) {
    for (index, domain) in domains.iter().enumerate() {
        if !is_host_name(domain.trim()) {
            report
                .item("searchDomains", index)
                .error(format_args!("{:?} is not a domain name", excerpt(domain)));
        }
    }
}

/// Options may come before the key's type.
fn is_public_key(line: &str) -> bool {
    let words: Vec<_> = line.split_whitespace().collect();
    let is_type = |word: &str| {
        ["ssh-", "ecdsa-", "sk-"]
            .iter()
            .any(|start| word.starts_with(start))
    };
    !line.contains(['\n', '\r'])
        && (words.windows(2)).any(|pair| is_type(pair[0]) && pair[1].starts_with("AAAA"))
}
