//! Reads Proxmox's replies: the `data` of a success, or the message of a failure.

use bytes::Bytes;
use http::{Response, StatusCode};
use hyper::ext::ReasonPhrase;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    Error, Upid,
    wire::{Object, Scalar},
};

/// The body of a successful reply.
pub(crate) struct Reply(String);

#[derive(Deserialize)]
struct Success<T> {
    // `deserialize_with` makes the key required even where `T` is an `Option`.
    #[serde(deserialize_with = "T::deserialize", bound = "T: Deserialize<'de>")]
    data: T,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Failure<'a> {
    message: Scalar<'a>,
    errors: Option<Object<'a>>,
}

impl Reply {
    /// Turns a response into a reply or an error. `secret` is redacted, as a proxy may echo it.
    pub(super) fn from_response(response: Response<Bytes>, secret: &str) -> Result<Self, Error> {
        let (head, body) = response.into_parts();
        // One guest's notes in the wrong encoding must not make a whole list unreadable.
        let body = String::from_utf8(body.into())
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        if head.status == StatusCode::OK {
            return Ok(Self(body));
        }
        // Before late 8.3, and for errors of the HTTP layer, only the status line has the message.
        let failure: Failure = serde_json::from_str(&body).unwrap_or_default();
        let reason = match head.extensions.get::<ReasonPhrase>() {
            Some(reason) => String::from_utf8_lossy(reason.as_bytes()),
            None => head.status.canonical_reason().unwrap_or_default().into(),
        };
        let text = failure.message.text().unwrap_or(&reason);
        let parameters = failure.errors.unwrap_or_default().strings();
        let parameters = parameters.map(|(name, problem)| (name, redact(&problem, secret)));
        let text = redact(text, secret);
        Err(Error::from_reply(head.status, &text, parameters.collect()))
    }

    pub fn data<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        // serde's own messages quote the input, which may be a ticket.
        let refuse = |error: serde_json::Error| {
            Error::bad_reply(if error.is_data() {
                "its JSON has another shape"
            } else {
                "it is not complete JSON"
            })
        };
        let success: Success<T> = serde_json::from_str(&self.0).map_err(refuse)?;
        Ok(success.data)
    }

    /// The rows of a list. Rows that cannot be parsed are skipped.
    pub fn rows<'a, T: Deserialize<'a>>(&'a self) -> Result<impl Iterator<Item = T>, Error> {
        let rows: Vec<&RawValue> = self.data()?;
        let read = |row: &'a RawValue| serde_json::from_str(row.get()).ok();
        Ok(rows.into_iter().filter_map(read))
    }

    /// Checks that the successful reply has Proxmox's format, and so is not another server's.
    pub fn done(&self) -> Result<(), Error> {
        self.data().map(|IgnoredAny| ())
    }

    pub fn task(&self) -> Result<Upid, Error> {
        let task = self.optional_task()?;
        task.ok_or_else(|| Error::bad_reply("it has no task id"))
    }

    pub fn optional_task(&self) -> Result<Option<Upid>, Error> {
        let text: Option<String> = self.data()?;
        let task = text.map(|text| text.parse()).transpose();
        task.map_err(Error::bad_reply)
    }
}

fn redact(text: &str, secret: &str) -> String {
    // A very short password occurs in ordinary words, where redacting it would reveal it.
    if secret.len() < 8 {
        return text.to_owned();
    }
    text.replace(secret, "[secret]")
}
