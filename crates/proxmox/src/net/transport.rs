//! The interface between the client and the network.

use bytes::Bytes;
use futures::future::BoxFuture;

use crate::Fingerprint;

/// The longest reply that is read: 32 MiB.
pub const MAX_REPLY_BYTES: usize = 32 << 20;

/// Carries one request to Proxmox and its reply back, without retrying.
///
/// The request's URI is a path and query that begins with `/api2/json`. The reply carries its
/// status line's text, where Proxmox puts error messages, as a [`hyper::ext::ReasonPhrase`]
/// extension.
pub trait Transport: Send + Sync {
    /// Sends the request. The client drops the future when its deadline passes.
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'_, Result<http::Response<Bytes>, TransportError>>;
}

/// Why a request got no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportError {
    /// No part of the request was sent.
    #[error("{0}")]
    NotSent(String),
    /// The server may have received the request.
    #[error("{0}")]
    MaybeSent(String),
    /// The server's certificate was refused, before anything was sent.
    #[error(
        "the server's certificate is not trusted: {cause}. Its SHA-256 fingerprint is \
         {fingerprint}. Give the CA that signed it (Proxmox's own is /etc/pve/pve-root-ca.pem), \
         or pin this fingerprint after comparing it with the node's, or set insecure to skip the \
         check"
    )]
    Certificate {
        /// The fingerprint of the certificate that the server showed.
        fingerprint: Fingerprint,
        /// Why the certificate was refused.
        cause: String,
    },
    /// The reply is longer than [`MAX_REPLY_BYTES`].
    #[error("the reply is larger than the limit of {} MiB", MAX_REPLY_BYTES >> 20)]
    ReplyTooLarge,
}
