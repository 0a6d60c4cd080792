//! Proxmox's dialect of HTTP: how parameters come in, and how answers and errors go out.

pub mod multipart;

use std::{collections::BTreeMap, fmt::Display};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::ext::ReasonPhrase;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::{Value, json};

use crate::ConnectionDropped;

const LARGEST_FORM: usize = 512 * 1024;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// The error of a call or a task.
#[derive(Clone, Debug)]
pub struct Failure {
    pub status: u16,
    pub message: String,
    errors: BTreeMap<String, String>,
    /// What a task prints before it fails. Its exit status has none of this.
    pub log: Vec<String>,
    /// Whether the HTTP layer raised the error, in which case no JSON is sent.
    bare: bool,
}

/// Returns the 500 that Proxmox gives for nearly everything.
macro_rules! die {
    ($($message:tt)+) => {
        return Err($crate::wire::Failure::from(format!($($message)+)))
    };
}
pub(crate) use die;

impl Failure {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            errors: BTreeMap::new(),
            log: Vec::new(),
            bare: false,
        }
    }

    pub fn bare(status: u16, message: impl Into<String>) -> Self {
        Self {
            bare: true,
            ..Self::new(status, message)
        }
    }

    pub fn without_body(self) -> Self {
        Self { bare: true, ..self }
    }

    /// A task's failure whose cause is only in its log.
    pub fn logged(message: &str, log: impl Into<Vec<String>>) -> Self {
        Self {
            log: log.into(),
            ..Self::new(500, message)
        }
    }

    pub fn parameters(errors: BTreeMap<String, String>) -> Self {
        Self {
            errors,
            ..Self::new(400, "Parameter verification failed.")
        }
    }

    pub fn parameter(name: &str, problem: impl Into<String>) -> Self {
        Self::parameters([(name.to_owned(), problem.into())].into())
    }

    pub fn forbidden(detail: impl Display) -> Self {
        Self::new(403, format!("Permission check failed ({detail})"))
    }

    /// The whole error on one line, as a task's exit status has it.
    pub fn line(&self) -> String {
        self.text().replace('\n', " ").trim_end().into()
    }

    /// The whole error as Perl prints it, for another error to quote.
    pub fn text(&self) -> String {
        let mut parts = vec![match self.status {
            500 => self.message.clone(),
            status => format!("{status} {}", self.message),
        }];
        parts.extend(
            self.errors
                .iter()
                .map(|(name, problem)| format!("{name}: {problem}")),
        );
        parts.join("\n")
    }

    pub fn response(&self) -> Response<Bytes> {
        let mut response = if self.bare {
            Response::new(if matches!(self.status, 401 | 403) {
                Bytes::new()
            } else {
                self.message.clone().into()
            })
        } else {
            let end = if self.status == 501 { "" } else { "\n" };
            let mut body = json!({ "data": null, "message": format!("{}{end}", self.message) });
            if !self.errors.is_empty() {
                body["errors"] = json!(self.errors);
            }
            json_response(body.to_string())
        };
        *response.status_mut() =
            StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let first_line = self.message.lines().next().unwrap_or_default();
        if let Ok(reason) = ReasonPhrase::try_from(first_line.as_bytes()) {
            response.extensions_mut().insert(reason);
        }
        response
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::new(500, message)
    }
}

/// The JSON body of a successful answer.
pub struct Answer(pub String);

pub fn data(data: impl Serialize) -> Result<Answer> {
    Ok(Answer(format!(r#"{{"data":{}}}"#, encode(&data)?)))
}

pub fn page(rows: impl Serialize, total: usize) -> Result<Answer> {
    Ok(Answer(format!(
        r#"{{"total":{total},"data":{}}}"#,
        encode(&rows)?
    )))
}

pub fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| error.to_string().into())
}

/// Drops an object's null fields: Proxmox leaves out what it does not have.
pub fn sparse(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

pub fn json_response(body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    let json = HeaderValue::from_static("application/json;charset=UTF-8");
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    response
}

pub fn dropped() -> Response<Bytes> {
    let mut response = Failure::bare(599, "connection dropped").response();
    response.extensions_mut().insert(ConnectionDropped);
    response
}

pub fn header<'a>(request: &'a Request<Bytes>, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

pub fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// A call's parameters. A repeated key has several values.
#[derive(Clone, Debug, Default)]
pub struct Params(pub BTreeMap<String, Vec<String>>);

impl Params {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.first().map(String::as_str)
    }

    /// A parameter that validation has shown to be there.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == Some("1")
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.into(), vec![value.into()]);
    }

    pub fn flatten(&self) -> BTreeMap<String, String> {
        self.0
            .iter()
            .map(|(name, values)| (name.clone(), values.join(",")))
            .collect()
    }

    /// Splits on `;` as well as `&`, and cuts a value at a raw `=`.
    pub fn add_form(&mut self, form: &str) {
        for pair in form.split(['&', ';']) {
            let mut parts = pair
                .split('=')
                .map(|part| unescape(&part.replace('+', " ")));
            if let (Some(name), Some(value)) = (parts.next(), parts.next()) {
                self.0.entry(name).or_default().push(value);
            }
        }
    }

    fn add_json(&mut self, body: &[u8]) -> Result<()> {
        let Ok(fields) = serde_json::from_slice::<BTreeMap<String, Value>>(body) else {
            return Err(Failure::bare(500, "malformed JSON string"));
        };
        let scalar = |value: Value| match value {
            Value::String(text) => text,
            Value::Bool(flag) => u8::from(flag).to_string(),
            other => other.to_string(),
        };
        for (name, value) in fields {
            match value {
                Value::Null => {}
                Value::Array(items) => {
                    drop(self.0.insert(name, items.into_iter().map(scalar).collect()));
                }
                single => self.set(&name, scalar(single)),
            }
        }
        Ok(())
    }
}

/// Applies the HTTP layer's rules, and returns the parameters and any uploaded file.
pub fn decode(request: &Request<Bytes>) -> Result<(Params, Option<Bytes>)> {
    let (method, body) = (request.method(), request.body());
    if !matches!(
        request.version(),
        http::Version::HTTP_10 | http::Version::HTTP_11
    ) {
        return Err(Failure::bare(506, "http protocol version not supported"));
    }
    let reads = [Method::GET, Method::DELETE].contains(method);
    if !reads && ![Method::POST, Method::PUT].contains(method) {
        return Err(Failure::bare(
            501,
            format!("method '{method}' not available"),
        ));
    }
    if header(request, "transfer-encoding").is_some() {
        return Err(Failure::bare(
            501,
            "chunked transfer encoding not supported",
        ));
    }
    let mut params = Params::default();
    params.add_form(request.uri().query().unwrap_or_default());
    if reads && body.is_empty() {
        return Ok((params, None));
    }
    if reads {
        return Err(Failure::bare(
            501,
            format!("Unexpected content for method '{method}'"),
        ));
    }
    let content_type = header(request, "content-type").unwrap_or_default();
    match content_type.split(';').next().unwrap_or_default().trim() {
        "multipart/form-data" => {
            let file = multipart::parse(content_type, body, &mut params)?;
            return Ok((params, Some(file)));
        }
        _ if body.len() > LARGEST_FORM => return Err(Failure::bare(501, "for data too large")),
        "application/json" => params.add_json(body)?,
        "" | "application/x-www-form-urlencoded" => params.add_form(&String::from_utf8_lossy(body)),
        _ if body.is_empty() => {}
        other => {
            return Err(Failure::bare(
                506,
                format!("upload 'Content-Type '{other}' not implemented"),
            ));
        }
    }
    Ok((params, None))
}
