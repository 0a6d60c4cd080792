//! Kubernetes Events, published beside the work so that they never delay it.

use k8s_openapi::api::core::v1::ObjectReference;
pub use kube::runtime::events::EventType as Severity;
use kube::runtime::events::{Event, Recorder};
use tokio::sync::mpsc;

use super::{Kubernetes, call};

const BACKLOG: usize = 1024;
/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

type Entry = (ObjectReference, Event);

/// A bounded queue of events.
pub struct Events(mpsc::Sender<Entry>);

impl Events {
    /// The queue, and the future that sends its events to the API server.
    pub fn new(kubernetes: &Kubernetes) -> (Self, impl Future<Output = ()> + use<>) {
        let (sender, mut entries) = mpsc::channel::<Entry>(BACKLOG);
        let client = kubernetes.client();
        let publisher = async move {
            while let Some((object, event)) = entries.recv().await {
                // A recorder that is kept folds events of one reason into the first one's note.
                let recorder = Recorder::new(client.clone(), "capve".into());
                let published = call("create", "an Event", recorder.publish(&event, &object)).await;
                if let Err(error) = published {
                    tracing::debug!(%error, "an event was dropped");
                }
            }
        };
        (Self(sender), publisher)
    }

    /// Publishes an event. It is also logged, since it is dropped if the API server cannot keep up.
    pub fn publish(&self, object: ObjectReference, severity: Severity, reason: &str, note: &str) {
        let (kind, namespace, name) = (
            object.kind.as_deref(),
            object.namespace.as_deref(),
            object.name.as_deref(),
        );
        match severity {
            Severity::Normal => tracing::info!(kind, namespace, name, reason, "{note}"),
            Severity::Warning => tracing::warn!(kind, namespace, name, reason, "{note}"),
        }
        let event = Event {
            type_: severity,
            reason: reason.into(),
            note: Some(note[..note.floor_char_boundary(NOTE_BYTES)].into()),
            action: "Reconcile".into(),
            secondary: None,
        };
        self.0.try_send((object, event)).ok();
    }
}
