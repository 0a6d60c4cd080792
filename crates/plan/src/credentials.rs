//! Which credentials a cluster may use, and how they are parsed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxSite, ProxmoxSiteSpec};
use capve_proxmox::{Credentials, Endpoint, Trust};
use k8s_openapi::api::core::v1::Secret;

use crate::{Cause, Key, Reason, annotation, list};

/// The Secret from which the manager's Deployment fills its environment.
const MANAGER_SECRET: &str = "capmox-manager-credentials";

const MANAGER_CREDENTIALS: &str =
    "the manager's credentials (PROXMOX_URL, PROXMOX_TOKEN, PROXMOX_SECRET)";

/// The credentials Secret that a cluster names.
pub fn secret_key(infra: &ProxmoxCluster) -> Option<Key> {
    let reference = infra.spec.credentials_ref.as_ref();
    let reference = reference.filter(|reference| !reference.name.is_empty())?;
    Some(match reference.namespace.as_deref() {
        None | Some("") => Key::of(&infra.metadata).sibling(&reference.name),
        Some(namespace) => Key::new(namespace, &reference.name),
    })
}

/// Whose credentials a cluster may use besides those in its own namespace.
#[derive(Clone, Copy, Debug)]
pub struct Lending<'a> {
    /// The manager's namespace.
    pub own_namespace: &'a str,
    /// Whether the manager keeps its own credentials to itself.
    pub is_strict: bool,
}

impl Lending<'_> {
    /// The Secret of a cluster that names no site, or `None` for the manager's credentials.
    pub fn secret_of(self, infra: &ProxmoxCluster) -> Result<Option<Key>, Cause> {
        let secret = secret_key(infra);
        if self.is_strict && secret.is_none() {
            let message = "the ProxmoxCluster needs spec.siteRef or spec.credentialsRef, since the \
                           manager runs with --strict-tenancy";
            return Err(Cause::new(Reason::CredentialsNotFound, message));
        }
        Ok(secret)
    }

    /// Fails unless the Secret serves the ProxmoxCluster with this key.
    pub fn check(self, secret: &Secret, cluster: &Key) -> Result<(), Cause> {
        let (key, namespace) = (Key::of(&secret.metadata), &cluster.namespace);
        let is_lent = !self.is_strict && key == Key::new(self.own_namespace, MANAGER_SECRET);
        if key.namespace == *namespace
            || is_lent
            || annotation::admits(&secret.metadata, namespace)
            || (!self.is_strict && holders(secret).contains(cluster))
        {
            return Ok(());
        }
        let message = format!(
            "spec.credentialsRef: Secret {key} does not serve the namespace {namespace}; its owner \
             can annotate it with {}={namespace}",
            annotation::ALLOWED_NAMESPACES
        );
        Err(Cause::new(Reason::CredentialsNotFound, message))
    }
}

/// The ProxmoxClusters that a Secret lists as its users.
pub fn holders(secret: &Secret) -> BTreeSet<Key> {
    let list = annotation::get(&secret.metadata, annotation::HELD_BY).unwrap_or_default();
    let names = list.split(',');
    names.filter_map(|name| name.parse().ok()).collect()
}

/// How to reach one Proxmox, and as whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// The address of the API.
    pub endpoint: Endpoint,
    /// How the API's certificate is checked.
    pub trust: Trust,
    /// The token or the password.
    pub credentials: Credentials,
    /// Further endpoints of the same Proxmox, for when the first fails.
    pub fallbacks: Vec<(Endpoint, Trust)>,
}

impl Access {
    /// Reads `values`, which come from `source`. No error quotes a value, since a secret may be
    /// under the wrong key.
    pub fn parse(source: &str, values: &BTreeMap<&str, &[u8]>) -> Result<Self, Cause> {
        parse(values).map_err(|problem| invalid(source, problem))
    }

    /// Reads a cluster's credentials Secret, or that of `site`.
    pub fn of_secret(secret: &Secret, site: Option<&ProxmoxSite>) -> Result<Self, Cause> {
        let source = format!("Secret {}", Key::of(&secret.metadata));
        let values = (secret.data.iter().flatten())
            .map(|(key, value)| (key.as_str(), &value.0[..]))
            .collect();
        match site {
            Some(site) => Self::of_site(&site.spec, &source, &values),
            None => Self::parse(&source, &values),
        }
    }

    /// Reads the manager's own credentials, for a cluster that names none.
    pub fn of_manager(values: &BTreeMap<&str, &[u8]>) -> Result<Self, Cause> {
        let is_unset = |key| values.get(key).is_none_or(|value| value.is_empty());
        if ["url", "token", "secret"].into_iter().all(is_unset) {
            let message = format!(
                "the ProxmoxCluster has no spec.credentialsRef, and {MANAGER_CREDENTIALS} are not \
                 set"
            );
            return Err(Cause::new(Reason::CredentialsNotFound, message));
        }
        Self::parse(MANAGER_CREDENTIALS, values)
    }

    /// The access to a site, as the user in the `values` of its Secret, which is `source`.
    pub fn of_site(
        site: &ProxmoxSiteSpec,
        source: &str,
        values: &BTreeMap<&str, &[u8]>,
    ) -> Result<Self, Cause> {
        let field = |path: &str| format!("the ProxmoxSite's spec.{path}");
        let root_ca = site.root_ca.as_deref();
        let by_ca = root_ca.map_or(Ok(Trust::SystemRoots), Trust::ca);
        let by_ca = by_ca.map_err(|error| invalid(field("rootCA"), error))?;

        let mut endpoints = Vec::new();
        for (index, entry) in site.endpoints.iter().enumerate() {
            let field = |name| field(&format!("endpoints[{index}].{name}"));
            let url = entry.url.parse();
            let url = url.map_err(|error| invalid(field("url"), error))?;
            let fingerprint = entry.fingerprint.as_deref();
            let trust = fingerprint.map_or(Ok(by_ca.clone()), Trust::pinned);
            let trust = trust.map_err(|error| invalid(field("fingerprint"), error))?;
            endpoints.push((url, trust));
        }
        if endpoints.is_empty() {
            return Err(invalid(field("endpoints"), "is required"));
        }
        let (endpoint, trust) = endpoints.remove(0);
        let credentials = credentials(&texts(values)).map_err(|error| invalid(source, error))?;
        Ok(Self {
            endpoint,
            trust,
            credentials,
            fallbacks: endpoints,
        })
    }
}

fn invalid(source: impl Display, problem: impl Display) -> Cause {
    Cause::new(Reason::InvalidCredentials, format!("{source}: {problem}"))
}

type Texts<'a> = BTreeMap<&'a str, String>;

fn texts<'a>(values: &BTreeMap<&'a str, &[u8]>) -> Texts<'a> {
    let mut texts = BTreeMap::new();
    for (&key, value) in values {
        // A key that capve does not read may hold anything.
        let text = String::from_utf8_lossy(value);
        let text = text.trim_start_matches('\u{feff}');
        if !text.trim().is_empty() {
            texts.insert(key, text.to_owned());
        }
    }
    texts
}

fn present(texts: &Texts<'_>) -> String {
    format!("the keys that have a value are: {}", list(texts.keys()))
}

fn credentials(texts: &Texts<'_>) -> Result<Credentials, String> {
    let text = |key: &str| texts.get(key).map(String::as_str);
    match ["token", "secret", "tokenid", "username", "password"].map(text) {
        [Some(secret), _, Some(id), ..] => Credentials::token(id, secret)
            .map_err(|error| format!("keys tokenid and token: {error}")),
        [Some(id), Some(secret), ..] => Credentials::token(id, secret)
            .map_err(|error| format!("keys token and secret: {error}")),
        [.., Some(user), Some(password)] => Credentials::password(user, password)
            .map_err(|error| format!("keys username and password: {error}")),
        _ => Err(format!(
            "needs token and secret, tokenid and token, or username and password; {}",
            present(texts)
        )),
    }
}

fn parse(values: &BTreeMap<&str, &[u8]>) -> Result<Access, String> {
    let texts = texts(values);
    let text = |key: &str| texts.get(key).map(String::as_str);
    let url = text("url").ok_or_else(|| format!("key url is missing; {}", present(&texts)))?;
    let endpoint = url.parse().map_err(|error| format!("key url: {error}"))?;
    let credentials = credentials(&texts)?;
    let is_insecure = text("insecure").map(flag).transpose()?;
    let trust = match (is_insecure, text("fingerprint"), text("root_ca")) {
        (Some(true), ..) => Trust::Insecure,
        (_, Some(pins), _) => {
            Trust::pinned(pins).map_err(|error| format!("key fingerprint: {error}"))?
        }
        (_, _, Some(pem)) => Trust::ca(pem).map_err(|error| format!("key root_ca: {error}"))?,
        _ => Trust::SystemRoots,
    };
    Ok(Access {
        endpoint,
        trust,
        credentials,
        fallbacks: Vec::new(),
    })
}

fn flag(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" | "y" => Ok(true),
        "0" | "off" | "false" | "no" | "n" => Ok(false),
        _ => Err("key insecure: expected true or false".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "9f8e7d6c-hush";

    fn read(pairs: &[(&str, &str)]) -> Result<Access, Cause> {
        let url = [("url", "https://pve.example:8006/api2/json/\n")];
        let values = url.iter().chain(pairs);
        Access::parse(
            "Secret a/b",
            &values.map(|(k, v)| (*k, v.as_bytes())).collect(),
        )
    }

    fn with_token(pairs: &[(&str, &str)]) -> Result<Access, Cause> {
        read(&[&[("token", "u@pve!t"), ("secret", SECRET)], pairs].concat())
    }

    #[test]
    fn both_spellings_of_a_token_mean_the_same() {
        let typed = read(&[
            ("tokenid", "\u{feff}u@pve!t\r\n"),
            ("token", "9f8e7d6c-hush\n"),
        ]);
        assert_eq!(typed.unwrap(), with_token(&[]).unwrap());
        let user = read(&[("username", "u@pve"), ("password", SECRET)]).unwrap();
        assert_eq!(user.credentials.user(), "u@pve");
    }

    #[test]
    fn certificates_are_verified_unless_the_secret_says_otherwise() {
        let trust = |pairs| with_token(pairs).unwrap().trust;
        assert_eq!(trust(&[]), Trust::SystemRoots);
        assert_eq!(
            trust(&[("insecure", ""), ("root_ca", "")]),
            Trust::SystemRoots
        );
        assert_eq!(trust(&[("insecure", "False")]), Trust::SystemRoots);
        assert_eq!(trust(&[("insecure", "Yes\n")]), Trust::Insecure);
    }

    #[test]
    fn an_error_names_its_key_and_never_a_secret() {
        for key in ["token", "fingerprint", "root_ca", "insecure"] {
            let message = with_token(&[(key, SECRET)]).unwrap_err().message;
            assert!(
                message.contains(key) && !message.contains("hush"),
                "{message}"
            );
        }
        let message = read(&[("tokenID", "u@pve!t")]).unwrap_err().message;
        assert!(message.ends_with("are: tokenID, url"), "{message}");
    }
}
