//! Watches, and the ways in which they fail.

use std::{collections::BTreeMap, time::Duration};

use futures::{Stream, StreamExt, future, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{ApiServer, Change, Kind, Refusal, request::Target};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(30);

/// The faults that currently affect watches.
#[derive(Default)]
pub(super) struct Trouble {
    /// Watches of these kinds deliver nothing until the given time.
    pub stalled: BTreeMap<Kind, Instant>,
    /// How often all watches have been cut.
    pub cuts: usize,
    /// The oldest version from which a watch can start.
    pub compacted: usize,
}

struct Watch {
    server: ApiServer,
    target: Target,
    version: usize,
    cuts: usize,
    ends: Instant,
}

/// The events after the requested version, until the watch times out or is cut.
pub(super) fn events(
    server: &ApiServer,
    target: Target,
) -> Result<impl Stream<Item = Value> + use<>, Refusal> {
    let version = target.parameter("resourceVersion").parse().map_err(|_| {
        Refusal::bad_request("this server watches only from the resourceVersion of a list")
    })?;
    let timeout = target.parameter("timeoutSeconds").parse();
    let ends = Instant::now() + timeout.map_or(DEFAULT_TIMEOUT, Duration::from_secs);
    let trouble = server.0.trouble.lock();
    if version < trouble.compacted {
        let gone = json!({ "type": "ERROR", "object": Refusal::expired().status() });
        return Ok(stream::once(future::ready(gone)).left_stream());
    }
    let watch = Watch {
        server: server.clone(),
        target,
        version,
        cuts: trouble.cuts,
        ends,
    };
    let next = |mut watch: Watch| async move { watch.next().await.map(|event| (event, watch)) };
    Ok(stream::unfold(watch, next).right_stream())
}

impl Watch {
    async fn next(&mut self) -> Option<Value> {
        let server = self.server.clone();
        while Instant::now() < self.ends {
            let stalled = {
                let trouble = server.0.trouble.lock();
                if trouble.cuts != self.cuts {
                    return None;
                }
                trouble
                    .stalled
                    .get(&self.target.kind)
                    .copied()
                    .filter(|end| *end > Instant::now())
            };
            if stalled.is_none() {
                let store = server.store();
                for change in store.history().iter().skip(self.version) {
                    self.version += 1;
                    if let Some(event) = self.event(change) {
                        return Some(event);
                    }
                }
            }
            let wake = stalled.map_or(self.ends, |end| end.min(self.ends));
            timeout_at(wake, server.changed()).await.ok();
        }
        None
    }

    fn event(&self, change: &Change) -> Option<Value> {
        let was_selected = change
            .before
            .as_ref()
            .is_some_and(|it| self.target.selects(it));
        let is_selected = change.remains && self.target.selects(&change.after);
        let kind = match (was_selected, is_selected) {
            (false, false) => return None,
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) => "DELETED",
        };
        let mut event = json!({ "type": kind });
        event["object"] = self.target.present(&change.after);
        Some(event)
    }
}
