//! Reads requests, and keeps the large ones out of the way of all others.
//!
//! The servers share their thread with the connections that renew the Lease, so only a small
//! request is answered there. A large request waits for the others of its namespace before the rest
//! of its body is read, and is then answered on a thread of its own.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use http::StatusCode;
use tokio::{runtime::Handle, sync::Semaphore};
use tokio_util::sync::CancellationToken;

use super::{
    queues::Queues,
    request::{Refusal, bad_request},
};

pub(super) const MIB: usize = 1024 * 1024;
/// An ordinary update, with its old and its new object, is a fraction of this.
const MAX_SMALL_BYTES: usize = 64 * 1024;
/// How many large requests are answered at once.
const MAX_THREADS: usize = 4;
/// The longest that the API server waits for any webhook.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// What a request asks for.
#[derive(Clone, Copy)]
pub(super) enum Review {
    Admission,
    Conversion,
}

impl Review {
    pub(super) fn max_bytes(self) -> usize {
        match self {
            // The API server takes objects of up to 3 MiB, and sends both the old and the new one.
            Self::Admission => 8 * MIB,
            // A conversion can hold a whole list.
            Self::Conversion => 64 * MIB,
        }
    }

    /// The queue of a large request that begins with `head`.
    fn queue(self, head: &[u8]) -> String {
        match self {
            // The API server writes the request's namespace before the objects.
            Self::Admission => {
                let head = String::from_utf8_lossy(head);
                let (_, rest) = head.split_once(r#""namespace":""#).unwrap_or_default();
                rest.split('"').next().unwrap_or_default().to_owned()
            }
            // A list has no one namespace, and no namespace has this name.
            Self::Conversion => "/convert".to_owned(),
        }
    }
}

pub(super) struct Intake {
    queues: Queues,
    threads: Arc<Semaphore>,
}

impl Intake {
    pub(super) fn new() -> Self {
        Self {
            queues: Queues::default(),
            threads: Arc::new(Semaphore::new(MAX_THREADS)),
        }
    }

    /// Reads the body, and has `answer` reply to it.
    pub(super) async fn receive<Reply: Future<Output: IntoResponse>>(
        &self,
        review: Review,
        body: Body,
        answer: impl FnOnce(Vec<u8>) -> Reply + Send + 'static,
    ) -> Result<Response, Refusal> {
        let limit = review.max_bytes();
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large(limit));
        }
        let read = async {
            let (mut body, mut bytes) = (body.into_data_stream(), Vec::new());
            if read_all(&mut body, &mut bytes, MAX_SMALL_BYTES).await? {
                return Ok((bytes, None));
            }
            let queue = review.queue(&bytes[..MAX_SMALL_BYTES]);
            let turn = self.queues.wait(&queue).await;
            if read_all(&mut body, &mut bytes, limit).await? {
                Ok((bytes, Some(turn)))
            } else {
                Err(too_large(limit))
            }
        };
        let late = |_| {
            let message = "the request's body was not read in time";
            (StatusCode::REQUEST_TIMEOUT, message.to_owned())
        };
        let (bytes, turn) = (tokio::time::timeout(BODY_TIMEOUT, read).await).map_err(late)??;
        let Some(turn) = turn else {
            return Ok(answer(bytes).await.into_response());
        };

        let thread = self.threads.clone().acquire_owned().await;
        // The thread must not go on waiting for anything once the caller has left.
        let abandoned = CancellationToken::new();
        let _cancel_on_leaving = abandoned.clone().drop_guard();
        let work = tokio::task::spawn_blocking(move || {
            let _held = (turn, thread);
            let reply = Handle::current().block_on(abandoned.run_until_cancelled(answer(bytes)));
            reply.map(IntoResponse::into_response)
        });
        work.await.ok().flatten().ok_or_else(|| {
            let message = "the review ended without an answer";
            (StatusCode::INTERNAL_SERVER_ERROR, message.to_owned())
        })
    }
}

/// Appends the body to `bytes`. Returns false, leaving the rest unread, once they exceed `limit`.
async fn read_all(
    body: &mut BodyDataStream,
    bytes: &mut Vec<u8>,
    limit: usize,
) -> Result<bool, Refusal> {
    while bytes.len() <= limit {
        match body.next().await {
            Some(Ok(chunk)) => bytes.extend_from_slice(&chunk),
            Some(Err(error)) => return Err(bad_request(format!("the body broke off: {error}"))),
            None => return Ok(true),
        }
    }
    Ok(false)
}

fn too_large(limit: usize) -> Refusal {
    let message = format!("the request is over the limit of {} MiB", limit / MIB);
    (StatusCode::PAYLOAD_TOO_LARGE, message)
}
