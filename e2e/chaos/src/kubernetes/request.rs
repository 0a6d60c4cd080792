//! What a request's URL and headers ask for.

use std::collections::BTreeMap;

use http::{header::ACCEPT, request::Parts};
use serde_json::{Value, json};

use super::{Key, Kind, Object, Part, Refusal, text};

/// The objects that a request is about, and the form in which it wants them.
pub(super) struct Target {
    pub kind: Kind,
    pub namespace: String,
    pub name: Option<String>,
    pub part: Part,
    query: BTreeMap<String, String>,
    wants_metadata_only: bool,
}

impl Target {
    pub fn parse(request: &Parts) -> Result<Self, Refusal> {
        let path = request.uri.path();
        let unknown = || Refusal::new(404, "NotFound", format!("{path} is not served"));
        let segments: Vec<&str> = path.trim_start_matches('/').split('/').collect();
        let (api_version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Err(unknown()),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let (plural, name, part) = match *rest {
            [plural] => (plural, None, Part::Main),
            [plural, name] => (plural, Some(name), Part::Main),
            [plural, name, "status"] => (plural, Some(name), Part::Status),
            _ => return Err(unknown()),
        };
        let is_asked = |kind: &Kind| kind.plural() == plural && kind.api_version() == api_version;
        let query = request.uri.query().unwrap_or_default();
        let accept = request
            .headers
            .get(ACCEPT)
            .and_then(|accept| accept.to_str().ok());
        Ok(Self {
            kind: Kind::ALL.into_iter().find(is_asked).ok_or_else(unknown)?,
            namespace: namespace.to_owned(),
            name: name.map(str::to_owned),
            part,
            query: form_urlencoded::parse(query.as_bytes())
                .into_owned()
                .collect(),
            wants_metadata_only: accept.is_some_and(|it| it.contains("as=PartialObjectMetadata")),
        })
    }

    pub fn key(&self) -> Option<Key> {
        self.name
            .as_ref()
            .map(|name| self.kind.key(&self.namespace, name))
    }

    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    /// Whether a list or watch covers an object.
    pub fn selects(&self, object: &Object) -> bool {
        let field = |path: &str| {
            path.split('.')
                .try_fold(&**object, |value, step| value.get(step))
        };
        let label = |name: &str| object["metadata"]["labels"].get(name);
        object.key().kind == self.kind
            && (self.namespace.is_empty() || object.key().namespace == self.namespace)
            && matches(self.parameter("fieldSelector"), field)
            && matches(self.parameter("labelSelector"), label)
    }

    pub fn present(&self, object: &Object) -> Value {
        if self.wants_metadata_only {
            json!({
                "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata",
                "metadata": object["metadata"],
            })
        } else {
            (**object).clone()
        }
    }
}

/// Evaluates a selector of equality and existence terms.
fn matches<'a>(selector: &str, lookup: impl Fn(&str) -> Option<&'a Value>) -> bool {
    selector.split_terminator(',').all(|term| {
        if let Some((name, value)) = term.split_once("!=") {
            lookup(name).map(text) != Some(value)
        } else if let Some((name, value)) = term.split_once('=') {
            lookup(name).map(text) == Some(value.trim_start_matches('='))
        } else if let Some(name) = term.strip_prefix('!') {
            lookup(name).is_none()
        } else {
            lookup(term).is_some()
        }
    })
}
