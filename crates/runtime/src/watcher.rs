//! kube's watcher, with a deadline on its lists.

use std::{fmt::Debug, time::Duration};

use futures::{Stream, StreamExt, stream};
use kube::{
    Api, Resource,
    runtime::{
        WatchStreamExt,
        watcher::{self, Config, Event},
    },
};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

/// Longer than the API server's own limit on a request, and than any pause between tries.
const PAGE_DEADLINE: Duration = Duration::from_secs(90);

/// Lists and watches for ever, backing off after errors. kube gives up on a silent watch, but would
/// wait without end for a list whose connection has died.
pub fn watch_events<K>(
    api: Api<K>,
    config: Config,
) -> impl Stream<Item = watcher::Result<Event<K>>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let start = move || {
        watcher::watcher(api.clone(), config.clone())
            .default_backoff()
            .boxed()
    };
    let first = start();
    stream::unfold(
        (start, first, true),
        |(start, mut events, is_listing)| async move {
            let event = loop {
                if !is_listing {
                    break events.next().await?;
                }
                if let Ok(event) = timeout(PAGE_DEADLINE, events.next()).await {
                    break event?;
                }
                tracing::warn!("a list got no answer; trying again");
                events = start();
            };
            let is_listing = match event {
                Ok(Event::Init) => true,
                Ok(Event::InitDone) => false,
                _ => is_listing,
            };
            Some((event, (start, events, is_listing)))
        },
    )
}
