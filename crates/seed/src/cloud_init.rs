//! cloud-init's `vendor-data`: our own scripts, and what users add.

use crate::{VendorData, mime::Multipart, vendor::Kind};

/// Without this setting, cloud-init treats a boot with no seed as a new instance, and replaces the
/// static addresses and the SSH host keys. A script writes it because cloud-init's schema refuses
/// the key in a cloud-config.
const KEEP_INSTANCE: &str = "\
#!/bin/sh
# The seed is ejected once this machine has joined its cluster. Keep its settings after that.
mkdir -p /etc/cloud/cloud.cfg.d
echo 'manual_cache_clean: true' > /etc/cloud/cloud.cfg.d/90-capve-keep-instance.cfg
";

/// The merge rule: the first part's single values win, and a later part's list is prepended.
/// cloud-init cannot both join lists and let a later value win.
const MERGE: &str = "dict(no_replace,recurse_list)+list(prepend)";

const SCRIPT: (&str, &str) = ("Content-Type", "text/x-shellscript");

/// Renders the file. `additions` are in the order in which their commands run.
pub(crate) fn vendor_data(ssh_keys: &[&str], additions: &[VendorData]) -> String {
    if ssh_keys.is_empty() && additions.is_empty() {
        return KEEP_INSTANCE.to_owned();
    }
    // Scripts run in the order of their names. Cloud-configs merge in the order of the parts.
    let mut message = Multipart::new();
    message.add("capve-keep-instance", &[SCRIPT], KEEP_INSTANCE);
    if !ssh_keys.is_empty() {
        message.add("capve-ssh-keys", &[SCRIPT], &authorize(ssh_keys));
    }
    for (index, addition) in additions.iter().enumerate().rev() {
        let content_type = match addition.kind() {
            Kind::CloudConfig => "text/cloud-config",
            Kind::Script => SCRIPT.1,
            Kind::Template => "text/jinja2",
        };
        let headers = [("Content-Type", content_type), ("Merge-Type", MERGE)];
        message.add(&format!("vendor-{index:02}"), &headers, addition.text());
    }
    if additions.iter().any(|each| each.kind() != Kind::Script) {
        let headers = [("Content-Type", "text/cloud-config-jsonp")];
        message.add("capve-merge", &headers, &merge_with_user_data());
    }
    message.finish()
}

/// By default a list in the user-data, such as kubeadm's `runcmd`, hides the vendor's. `merge_how`
/// in the combined vendor config changes that. It takes a patch to put it there, since cloud-init
/// removes the key from an ordinary part.
fn merge_with_user_data() -> String {
    format!(r#"[{{"op": "add", "path": "/merge_how", "value": "{MERGE}"}}]"#)
}

/// A script that adds the keys for root. cloud-init's own settings do not fit: a `users` entry
/// displaces the image's default user, and `public-keys` serves only that user, whom a `users` list
/// usually omits, and bars the same keys from logging in as root.
///
/// A key has a space and no line break, so none can end the here-document. The empty line is for an
/// existing file that does not end in a line break.
fn authorize(ssh_keys: &[&str]) -> String {
    format!(
        "\
#!/bin/sh
set -e
umask 077
mkdir -p /root/.ssh
cat >> /root/.ssh/authorized_keys <<'KEYS'

{}
KEYS
if command -v restorecon > /dev/null; then restorecon -R /root/.ssh; fi
",
        ssh_keys.join("\n")
    )
}
