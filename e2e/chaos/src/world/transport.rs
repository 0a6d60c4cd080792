//! The transport from the Proxmox client to the simulator.

use std::sync::Arc;

use bytes::Bytes;
use capve_backend::proxmox::Dialer;
use capve_proxmox::{Transport, TransportError};
use capve_sim::{ConnectionDropped, Simulator};
use futures::future::BoxFuture;
use http::{Request, Response};
use hyper::ext::ReasonPhrase;

use super::URL;
use crate::wire::{Call, Line, Mishap, Peer};

/// Connects to the site at [`URL`], or to a host at its URL. Other addresses refuse connections.
pub(super) fn dialer(site: Simulator, line: Line) -> Dialer {
    Arc::new(move |endpoint, _| {
        let url = endpoint.to_string();
        let host = super::HOSTS
            .into_iter()
            .find(|host| super::platform::url_of(host) == url);
        let site = (url == URL || host.is_some()).then(|| site.clone());
        Ok(Arc::new(Connection {
            site,
            host,
            line: line.clone(),
        }))
    })
}

struct Connection {
    site: Option<Simulator>,
    host: Option<&'static str>,
    line: Line,
}

impl Transport for Connection {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<Bytes>, TransportError>> {
        let refused = || TransportError::NotSent("connection refused".to_owned());
        Box::pin(async move {
            let site = self.site.clone().ok_or_else(refused)?;
            let uri = request.uri().to_string();
            let path = uri.trim_start_matches("/api2/json");
            let call = Call::new(Peer::Proxmox, request.method(), path, request.body());
            let host = self.host;
            let serve = async move {
                match host {
                    Some(host) => site.handle_at(host, request).await,
                    None => site.handle(request).await,
                }
            };
            match self.line.carry(call, serve, summary).await {
                Ok(reply) if reply.extensions().get::<ConnectionDropped>().is_none() => Ok(reply),
                Ok(_) | Err(Mishap::Lost(_)) => {
                    Err(TransportError::MaybeSent("connection reset".to_owned()))
                }
                Err(Mishap::Failed(_) | Mishap::Conflict) => Err(refused()),
            }
        })
    }
}

fn summary(reply: &Response<Bytes>) -> String {
    let reason = reply
        .extensions()
        .get::<ReasonPhrase>()
        .filter(|_| !reply.status().is_success());
    let text = reason.map_or(&**reply.body(), ReasonPhrase::as_bytes);
    format!(
        "{} {:.160}",
        reply.status().as_u16(),
        String::from_utf8_lossy(text)
    )
}
