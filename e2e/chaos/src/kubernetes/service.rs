//! The API server's HTTP interface, as a `kube::Client`.

use std::{convert::Infallible, io};

use bytes::Bytes;
use futures::StreamExt;
use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE, request::Parts};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tower::BoxError;

use super::{ApiServer, Kind, Refusal, request::Target, watch};
use crate::wire::{Call, Line, Mishap, Peer};

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

impl ApiServer {
    /// A client whose calls travel over `line`.
    pub(crate) fn client(&self, line: Line) -> kube::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().serve(line.clone(), request));
        kube::Client::new(service, "default")
    }

    async fn serve(
        self,
        line: Line,
        request: Request<kube::client::Body>,
    ) -> Result<Reply, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let target = match Target::parse(&head) {
            Ok(target) => target,
            Err(refusal) => return Ok(self.refuse(&refusal)),
        };
        // An event's name may come from the wall clock, which would make traces differ.
        let path = if target.kind == Kind::Event {
            "events"
        } else {
            head.uri.path()
        };
        let call = Call::new(Peer::Kubernetes, &head.method, path, &body);
        let server = self.clone();
        let answer = async move {
            server
                .answer(&head, target, &body)
                .unwrap_or_else(|refusal| server.refuse(&refusal))
        };
        match line
            .carry(call, answer, |reply| reply.status().to_string())
            .await
        {
            Ok(reply) => Ok(reply),
            Err(Mishap::Conflict) => Ok(self.refuse(&Refusal::conflict())),
            Err(Mishap::Failed(dice)) if dice % 2 == 0 => Ok(self.refuse(&Refusal::new(
                500,
                "InternalError",
                "etcdserver: leader changed",
            ))),
            Err(Mishap::Lost(dice)) if dice % 2 == 0 => {
                Ok(self.refuse(&Refusal::new(504, "Timeout", "the request timed out")))
            }
            Err(Mishap::Failed(_)) => Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
            Err(Mishap::Lost(_)) => Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
        }
    }

    fn answer(&self, head: &Parts, target: Target, body: &[u8]) -> Result<Reply, Refusal> {
        let mut body = match body {
            [] => Value::Null,
            body => {
                serde_json::from_slice(body).map_err(|it| Refusal::bad_request(it.to_string()))?
            }
        };
        let is_merge = head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|it| it == "application/merge-patch+json");
        let object = match (&head.method, target.key()) {
            (&Method::GET, None) if target.parameter("watch") == "true" => {
                let lines = watch::events(self, target)?;
                let frames = lines.map(|event| Ok(Frame::data(Bytes::from(encode(&event)))));
                return Ok(Response::new(StreamBody::new(frames).boxed_unsync()));
            }
            (&Method::GET, None) => return Ok(reply(StatusCode::OK, &self.page(&target)?)),
            (&Method::GET, Some(key)) => self
                .store()
                .get(&key)
                .ok_or_else(|| Refusal::not_found(&key))?,
            (&Method::POST, None) if body["kind"] == target.kind.name() => {
                body["metadata"]["namespace"] = target.namespace.as_str().into();
                self.store().create(body)?
            }
            (&Method::PATCH, Some(key)) if is_merge => {
                self.store().patch(&key, target.part, &body)?
            }
            (&Method::DELETE, Some(key)) => self.store().delete(&key, &body)?,
            (method, _) => {
                return Err(Refusal::bad_request(format!(
                    "{method} {} is not served",
                    head.uri
                )));
            }
        };
        Ok(reply(StatusCode::OK, &target.present(&object)))
    }

    /// One page of a list. The token holds the list's version and the number of items sent.
    fn page(&self, target: &Target) -> Result<Value, Refusal> {
        let store = self.store();
        let (version, sent) = match target.parameter("continue").split_once('/') {
            None => (store.history().len(), 0),
            Some((version, sent)) => version
                .parse()
                .ok()
                .zip(sent.parse().ok())
                .ok_or_else(Refusal::expired)?,
        };
        if version < self.0.trouble.lock().compacted {
            return Err(Refusal::expired());
        }
        let mut objects = store.list_at(target.kind, version);
        objects.retain(|object| target.selects(object));
        let limit = target.parameter("limit").parse().unwrap_or(usize::MAX);
        let page: Vec<Value> = objects
            .iter()
            .skip(sent)
            .take(limit)
            .map(|it| target.present(it))
            .collect();
        let mut list = json!({
            "apiVersion": target.kind.api_version(),
            "kind": format!("{}List", target.kind.name()),
            "metadata": { "resourceVersion": version.to_string() },
        });
        if sent + page.len() < objects.len() {
            list["metadata"]["continue"] = format!("{version}/{}", sent + page.len()).into();
        }
        list["items"] = page.into();
        Ok(list)
    }

    fn refuse(&self, refusal: &Refusal) -> Reply {
        if refusal.is_clients_mistake() {
            self.0.mistakes.lock().push(refusal.message.clone());
        }
        let status =
            StatusCode::from_u16(refusal.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        reply(status, &refusal.status())
    }
}

fn encode(value: &Value) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

fn reply(status: StatusCode, body: &Value) -> Reply {
    let mut reply = Response::new(Full::from(encode(body)).boxed_unsync());
    *reply.status_mut() = status;
    reply
}
