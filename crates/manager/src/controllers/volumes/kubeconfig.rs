//! Builds a client from an untrusted kubeconfig.

use std::time::Duration;

use kube::{Client, Config, config::Kubeconfig};

/// This timeout is longer than a healthy watch may be silent.
const READ_TIMEOUT: Duration = Duration::from_secs(310);

/// No error quotes the kubeconfig, which holds a key.
pub(super) fn client(text: &[u8]) -> Result<Client, String> {
    let file = str::from_utf8(text).ok();
    let file = file.and_then(|text| Kubeconfig::from_yaml(text).ok());
    let file = file.ok_or("it is not a kubeconfig")?;
    if let Some(key) = refused_key(&file) {
        return Err(format!(
            "it uses {key}, but only embedded certificates and tokens are accepted"
        ));
    }
    let mut config = Config::try_from(file)
        .map_err(|_| "its current context does not lead to a server and its certificate")?;
    if config.cluster_url.scheme_str() != Some("https") {
        return Err("its server is not https".into());
    }
    config.default_retry = false;
    config.proxy_url = None;
    config.read_timeout = Some(READ_TIMEOUT);
    Client::try_from(config).map_err(|_| "its certificates or its key cannot be read".into())
}

/// Finds a key with which the Secret's author could make the manager run a program or send a file.
fn refused_key(file: &Kubeconfig) -> Option<&'static str> {
    let users = file.auth_infos.iter().flat_map(|named| &named.auth_info);
    let users = users.flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = file.clusters.iter().flat_map(|named| &named.cluster);
    let clusters = clusters.flat_map(|cluster| {
        let has_file = cluster.certificate_authority.is_some();
        [
            ("certificate-authority", has_file),
            ("proxy-url", cluster.proxy_url.is_some()),
        ]
    });
    let mut keys = users.chain(clusters);
    keys.find_map(|(key, is_used)| is_used.then_some(key))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn refusal(user: &Value, mut cluster: Value) -> String {
        if cluster["server"].is_null() {
            cluster["server"] = json!("https://127.0.0.1:1");
        }
        let file = json!({
            "clusters": [{ "name": "c", "cluster": cluster }],
            "users": [{ "name": "u", "user": user }],
            "contexts": [{ "name": "x", "context": { "cluster": "c", "user": "u" } }],
            "current-context": "x",
        });
        client(file.to_string().as_bytes()).err().unwrap()
    }

    #[test]
    fn programs_and_files_are_refused_by_name() {
        for (key, value) in [
            ("exec", json!({ "command": "no-such-program" })),
            ("auth-provider", json!({ "name": "oidc" })),
            ("tokenFile", json!("no-such-file")),
            ("client-certificate", json!("no-such-file")),
            ("client-key", json!("no-such-file")),
        ] {
            let message = refusal(&json!({ key: value }), json!({}));
            assert!(message.starts_with(&format!("it uses {key},")), "{message}");
        }
        for key in ["certificate-authority", "proxy-url"] {
            let message = refusal(&json!({}), json!({ key: "no-such-file" }));
            assert!(message.starts_with(&format!("it uses {key},")), "{message}");
        }
    }

    #[test]
    fn a_token_is_neither_sent_in_the_clear_nor_quoted() {
        let plain = json!({ "server": "http://127.0.0.1:1" });
        let token = json!({ "token": "hush" });
        assert_eq!(refusal(&token, plain), "its server is not https");
        assert_eq!(refusal(&json!("hush"), json!({})), "it is not a kubeconfig");
    }
}
