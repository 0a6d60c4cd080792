//! Describes a call, and writes it as the request that Proxmox expects.

use std::fmt::Display;

use bytes::Bytes;
use http::{
    HeaderMap, Method, Request,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Error, ErrorKind};

/// Proxmox splits parameters at `;` and `=` as well as `&`, so all but the unreserved is escaped.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// Reverse proxies refuse or rewrite escapes in a path, so the punctuation in ids stays unescaped.
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED
    .remove(b':')
    .remove(b'@')
    .remove(b'!')
    .remove(b'+')
    .remove(b'=')
    .remove(b',');

/// Proxmox takes the rest of the path for a volume id, which has slashes of its own.
const ESCAPED_IN_VOLUME: &AsciiSet = &ESCAPED_IN_PATH.remove(b'/');

/// One API call. It has no `Debug`, because parameters and body may be secret.
pub(crate) struct Call {
    pub(super) method: Method,
    pub(super) route: &'static str,
    pub(super) path: String,
    pub(super) is_for_agent: bool,
    form: String,
    body: Option<(String, Bytes)>,
}

/// The values of a route's placeholders, in order.
type Segments<'a> = &'a [&'a (dyn Display + Sync)];

impl Call {
    pub fn get(route: &'static str, segments: Segments) -> Self {
        Self::new(Method::GET, route, segments)
    }

    pub fn post(route: &'static str, segments: Segments) -> Self {
        Self::new(Method::POST, route, segments)
    }

    pub fn put(route: &'static str, segments: Segments) -> Self {
        Self::new(Method::PUT, route, segments)
    }

    pub fn delete(route: &'static str, segments: Segments) -> Self {
        Self::new(Method::DELETE, route, segments)
    }

    fn new(method: Method, route: &'static str, segments: Segments) -> Self {
        debug_assert_eq!(route.matches('{').count(), segments.len(), "{route}");
        let mut values = segments.iter();
        let fill = |part: &str| match part.starts_with('{').then(|| values.next()) {
            Some(Some(value)) if part == "{volume}" => escape(value, ESCAPED_IN_VOLUME),
            Some(Some(value)) => escape(value, ESCAPED_IN_PATH),
            _ => part.to_owned(),
        };
        Self {
            method,
            route,
            path: route.split('/').map(fill).collect::<Vec<_>>().join("/"),
            is_for_agent: false,
            form: String::new(),
            body: None,
        }
    }

    /// Adds a parameter. Repeating a name makes an array.
    pub fn param(mut self, name: &str, value: impl Display) -> Self {
        let separator = if self.form.is_empty() { "" } else { "&" };
        let (name, value) = (escape(name, ESCAPED), escape(value, ESCAPED));
        self.form.extend([separator, &name, "=", &value]);
        self
    }

    pub fn optional(self, name: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.param(name, value),
            None => self,
        }
    }

    /// Sends a boolean only when it is set, so that releases which lack it accept the call.
    pub fn flag(self, name: &str, is_set: bool) -> Self {
        self.optional(name, is_set.then_some(1))
    }

    pub fn body(mut self, content_type: String, body: Bytes) -> Self {
        self.body = Some((content_type, body));
        self
    }

    pub fn for_agent(mut self) -> Self {
        self.is_for_agent = true;
        self
    }

    pub(super) fn is_repeatable(&self) -> bool {
        self.method == Method::GET && !self.is_for_agent
    }

    pub(super) fn to_request(&self, auth: HeaderMap) -> Result<Request<Bytes>, Error> {
        // A URL parser or a proxy resolves `.` and `..`, which would send the call elsewhere.
        let mut parts = self.path.split('/').skip(1);
        if parts.any(|part| matches!(part, "" | "." | "..")) {
            let message = format!("the path {} has a part that is empty, . or ..", self.path);
            return Err(Error::new(ErrorKind::InvalidParameter, message));
        }
        // Proxmox refuses a body on GET and DELETE, and a chunked one anywhere.
        let takes_body = matches!(self.method, Method::POST | Method::PUT);
        let (query, body) = match &self.body {
            Some((content_type, body)) => (&*self.form, Some((&**content_type, body.clone()))),
            None if takes_body => {
                let form = Bytes::from(self.form.clone());
                ("", Some(("application/x-www-form-urlencoded", form)))
            }
            None => (&*self.form, None),
        };
        let separator = if query.is_empty() { "" } else { "?" };
        let builder = Request::builder()
            .method(&self.method)
            .uri(format!("/api2/json{}{separator}{query}", self.path))
            .header(ACCEPT, "application/json");
        let request = match body {
            Some((content_type, body)) => builder
                .header(CONTENT_TYPE, content_type)
                .header(CONTENT_LENGTH, body.len())
                .body(body),
            None => builder.body(Bytes::new()),
        };
        let mut request =
            request.map_err(|error| Error::new(ErrorKind::InvalidParameter, error.to_string()))?;
        request.headers_mut().extend(auth);
        Ok(request)
    }
}

fn escape(value: impl Display, set: &'static AsciiSet) -> String {
    utf8_percent_encode(&value.to_string(), set).to_string()
}
