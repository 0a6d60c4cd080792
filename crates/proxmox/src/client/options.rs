//! How a client behaves, and what it reports.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use derive_more::Debug;
use http::Method;

use crate::ErrorKind;

/// A callback for every request that was sent, retries and logins included. It must not block.
pub type Observer = Arc<dyn Fn(&CallReport) + Send + Sync>;

/// One request and its outcome. Method, route and error take few values, so they suit labels.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallReport {
    /// The HTTP method.
    pub method: Method,
    /// The path with its placeholders, such as `/nodes/{node}/qemu/{vmid}/config`.
    pub route: &'static str,
    /// The time from sending to the outcome.
    pub duration: Duration,
    /// Why the request failed, if it did.
    pub error: Option<ErrorKind>,
}

/// The limits of a client, shared by its clones.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many requests may await a reply at once; the rest wait their turn. Default: 8.
    pub max_in_flight: NonZeroUsize,
    /// How long a request may await its reply. A call sends nothing once it is this old, so none
    /// lasts longer than twice this. Default: 35 s, just over Proxmox's 30 s between nodes.
    pub timeout: Duration,
    /// How long a request to a guest agent may await its reply. Default: 5 s.
    pub agent_timeout: Duration,
    /// The callback for each request.
    #[debug(skip)]
    pub observer: Option<Observer>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_in_flight: NonZeroUsize::MIN.saturating_add(7),
            timeout: Duration::from_secs(35),
            agent_timeout: Duration::from_secs(5),
            observer: None,
        }
    }
}
